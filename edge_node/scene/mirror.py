"""The edge's copy of what the server shows."""

from collections import deque
from collections.abc import Container

from link_core.scene.state import Scene
from link_core.wire.uplink_pb2 import SceneUpdate

MAX_UNSETTLED = 2000
"""In a longer outage the oldest updates are forgotten; the digest shows whether that mattered."""


class Mirror:
    """`scene` assumes that everything in flight arrives. A loss rebuilds it from what did."""

    def __init__(self) -> None:
        self.scene = self.confirmed = Scene()
        self._unsettled: deque[tuple[int, int, SceneUpdate]] = deque()
        self._forgot = False

    def sent(self, seq: int, time_ms: int, update: SceneUpdate) -> None:
        self.scene = self.scene.apply(update, time_ms)
        self._unsettled.append((seq, time_ms, update))
        if len(self._unsettled) > MAX_UNSETTLED:
            self._unsettled.popleft()
            self._forgot = True

    def settle(self, through_seq: int, lost: Container[int], digest: int) -> list[SceneUpdate] | None:
        """Returns the updates that were lost, or None if the server holds something unexpected."""
        missing = [update for seq, _, update in self._unsettled if seq in lost]
        self._unsettled = deque(entry for entry in self._unsettled if entry[0] not in lost)
        if not missing and (not self._unsettled or self._unsettled[-1][0] <= through_seq) and not self._forgot:
            self.confirmed = self.scene
            self._unsettled.clear()
        while self._unsettled and self._unsettled[0][0] <= through_seq:
            _, time_ms, update = self._unsettled.popleft()
            self.confirmed = self.confirmed.apply(update, time_ms)
        # Until a canvas arrives, the server still shows whatever an earlier session left.
        agreed = self.confirmed.reference is None or self.confirmed.digest == digest
        if not agreed:
            self.confirmed = Scene()
        if missing or not agreed or self._forgot:
            self.scene, self._forgot = self.confirmed, False
            for _, time_ms, update in self._unsettled:
                self.scene = self.scene.apply(update, time_ms)
        return missing if agreed else None
