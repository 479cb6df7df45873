"""One camera's side of the uplink protocol, with no I/O: frames, replies and the time go in, requests come out."""

import logging
import secrets
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from edge_node import zones
from edge_node.budget import DEPTH_S, Budget
from edge_node.frames import Frame
from edge_node.scene.sender import SceneSender
from edge_node.sender import Allowance, Sender
from edge_node.snapshots import Snapshots
from edge_node.spool import Spool
from edge_node.uav.sender import UavSender
from link_core.errors import InputError
from link_core.settings import Settings
from link_core.token_bucket import TokenBucket
from link_core.wire import WIRE_VERSION
from link_core.wire.uplink_pb2 import Ack, Hello, PublishRequest, PublishResponse

log = logging.getLogger(__name__)
SENDERS: dict[str, Callable[[Settings], Sender]] = {"scene": SceneSender, "uav": UavSender}
_ENVELOPE_BYTES = 16
_PROBE_MS = 1000
_SILENCE_MS = 4000
"""With nothing acknowledged for this long, updates go to the spool, so that no backlog delays the live picture."""
_MAX_IN_FLIGHT = 2000
_SNAPSHOT_SHARE, _BACKFILL_SHARE = 0.6, 0.3


@dataclass(frozen=True)
class _InFlight:
    request: PublishRequest
    size: int
    sent_ms: int
    spool_id: int = 0


class _Gaps:
    def __init__(self, ack: Ack, beyond: bool) -> None:
        """With `beyond`, everything after the acknowledged request is lost too."""
        self._ranges = list(zip(ack.missing[::2], ack.missing[1::2], strict=False))
        self._ranges += [(ack.through_seq + 1, 2**64)] * beyond

    def __contains__(self, seq: object) -> bool:
        return any(first <= seq <= last for first, last in self._ranges)  # type: ignore[operator]


class Session:
    def __init__(
        self, settings: Settings, spool: Spool | None = None, stills: bool = False, lockstep: bool = False
    ) -> None:
        self.sender, self.budget = SENDERS[settings.mode](settings), Budget(settings.max_kbps)
        self._settings, self._spool, self._snapshots = settings, spool, Snapshots(settings)
        self._private = zones.polygons(settings.zones, "privacy")
        self._hello = Hello(
            wire_version=WIRE_VERSION,
            stream=settings.stream,
            mode=settings.mode,
            session=secrets.randbits(32) | 1,
            publisher=spool.publisher if spool else 1,
            model_version=self.sender.model_version,
            lockstep=lockstep,
            zones=zones.watched(settings.zones),
            symbols=settings.uav.symbols if settings.mode == "uav" else 0,
            stale_after_ms=round(settings.stale_after_s * 1000),
            stills=stills and settings.mode == "uav",
        )
        if self._hello.ByteSize() + settings.overhead_bytes + _ENVELOPE_BYTES > self.budget.cap.level:
            raise InputError(f"the watch zones take more than {DEPTH_S} s of max_kbps to send; simplify them")
        self.connected = False
        self.counts: Counter[str] = Counter()
        self._seq = self._time_ms = self._sent_ms = self._made_ms = self._acked_ms = self._backfilled_id = 0
        self._calm_since_ms = 0
        self._camera_lost = False
        self._in_flight: deque[_InFlight] = deque()
        self._side_money = TokenBucket(0, 1, 0)

    def hello(self, time_ms: int) -> PublishRequest | None:
        """None while the budget cannot pay for it."""
        request = PublishRequest(time_ms=time_ms, hello=self._hello)
        if not self.budget.cap.take(size := self._size(request), time_ms):
            return None
        self.counts["uplink_bytes"] += size
        self._sent_ms = time_ms
        return request

    def resume(self, ack: Ack, time_ms: int) -> None:
        """The server answered the hello. What it lacks now will never arrive."""
        self.budget.reconnected()
        self.budget.delivered(0, self._sent_ms, self._sent_ms, time_ms)
        self.connected, self._calm_since_ms = True, time_ms
        self._settle(ack, _Gaps(ack, beyond=True), self._seq, time_ms)

    def disconnect(self) -> None:
        self.connected = False
        while self._in_flight:
            self._lose(self._in_flight.popleft())

    def hear(self, response: PublishResponse, time_ms: int) -> None:
        if response.HasField("snr"):
            self.sender.hear(response.snr)
        elif response.HasField("ack"):
            ack = response.ack
            gaps = _Gaps(ack, beyond=False)
            arrived = [e for e in self._in_flight if e.request.seq <= ack.through_seq and e.request.seq not in gaps]
            if arrived and all(entry.size for entry in arrived):
                self.budget.delivered(sum(e.size for e in arrived), arrived[0].sent_ms, arrived[-1].sent_ms, time_ms)
            self._settle(ack, gaps, ack.through_seq, time_ms)

    def _settle(self, ack: Ack, gaps: _Gaps, through_seq: int, time_ms: int) -> None:
        self._acked_ms = time_ms
        agreed = self.sender.settle(ack.through_seq, gaps, ack.digest)
        if not agreed:
            log.warning("%s: the server holds another scene than expected; sending it anew", self._settings.stream)
            self.counts["resyncs"] += 1
        while self._in_flight and self._in_flight[0].request.seq <= through_seq:
            entry = self._in_flight.popleft()
            if entry.request.seq in gaps or entry.request.seq <= ack.unstored_seq or not agreed:
                self._lose(entry)
                self._calm_since_ms = time_ms if ack.unstored_seq >= entry.request.seq else self._calm_since_ms
            elif entry.spool_id and self._spool:
                self._spool.remove(entry.spool_id)
        for order in ack.snapshots[:8]:
            self._snapshots.order(order, self.budget.pace.rate_per_s)

    def _lose(self, entry: _InFlight) -> None:
        self.counts["messages_lost"] += 1
        body = entry.request.WhichOneof("body")
        if body == "snapshot":
            self._snapshots.waiting.appendleft(entry.request.snapshot)
        elif body == "backfill":
            self._backfilled_id = 0
        elif self._spool and self.sender.backfills:
            self._spool.put(self._hello.session, entry.request, self._time_ms - entry.request.time_ms)

    @property
    def quiet(self) -> bool:
        return not self._in_flight

    def step(self, frame: Frame) -> list[PublishRequest]:
        frame.time_ms = self._time_ms = max(frame.time_ms, self._time_ms)
        frame = zones.blanked(frame, self._private)
        self._snapshots.keep(frame)
        self.counts["frames"] += 1
        rate = self.budget.pace.rate_per_s
        backed_up = self._in_flight_bytes() > self.budget.window_bytes and self._unanswered_ms() <= _SILENCE_MS
        request = self.sender.step(frame, self._seq + 1, Allowance(0 if backed_up else self._room(), rate))
        if request is None:
            return self.idle(frame.time_ms, camera_lost=False)
        self._camera_lost = False
        self.counts["updates_sent"] += 1
        return self._send(request) + self._upkeep()

    def idle(self, time_ms: int, camera_lost: bool) -> list[PublishRequest]:
        """No update is due, but a heartbeat, a snapshot or backfill may be."""
        self._time_ms = max(time_ms, self._time_ms)
        if camera_lost != self._camera_lost:
            self._camera_lost, self._made_ms = camera_lost, -(10**9)
        return self._upkeep()

    def _size(self, request: PublishRequest) -> int:
        return request.ByteSize() + self._settings.overhead_bytes

    def _in_flight_bytes(self) -> int:
        return sum(entry.size for entry in self._in_flight)

    def _room(self) -> int:
        """For a body, keeping back what one heartbeat needs."""
        return int(self.budget.room_bytes(self._time_ms)) - 2 * (self._settings.overhead_bytes + _ENVELOPE_BYTES)

    def _unanswered_ms(self) -> float:
        if not self._in_flight:
            return 0
        return self._time_ms - max(self._in_flight[0].sent_ms, self._acked_ms) - self.budget.round_trip_ms

    def _send(self, request: PublishRequest, spool_id: int = 0) -> list[PublishRequest]:
        self._seq += 1
        request.seq, request.time_ms, request.camera_lost = self._seq, self._time_ms, self._camera_lost
        analog = request.HasField("uav")
        size = 0 if analog else self._size(request)
        self._made_ms = self._time_ms
        self.budget.pace.take(size, self._time_ms)
        entry = _InFlight(PublishRequest(seq=self._seq) if analog else request, size, self._time_ms, spool_id)
        silent = self._unanswered_ms() > _SILENCE_MS + 1000 * self._settings.heartbeat_s * analog
        probing = self._time_ms - self._sent_ms >= _PROBE_MS and (analog or not request.WhichOneof("body"))
        if not self.connected or (silent and not probing) or not self.budget.cap.take(size, self._time_ms):
            self._lose(entry)
            return []
        self._in_flight.append(entry)
        if len(self._in_flight) > _MAX_IN_FLIGHT:
            self._lose(self._in_flight.popleft())
        self._sent_ms = self._time_ms
        self.counts["uplink_bytes"] += self._size(request)
        return [request]

    def _upkeep(self) -> list[PublishRequest]:
        now, rate = self._time_ms, self.budget.pace.rate_per_s
        overdue = self._unanswered_ms() > _PROBE_MS and now - self._sent_ms >= _PROBE_MS
        doubtful = any(entry.request.WhichOneof("body") for entry in self._in_flight)
        probe = overdue and (doubtful or self._unanswered_ms() > _SILENCE_MS)
        if (probe or now - self._made_ms >= 1000 * self._settings.heartbeat_s) and self.budget.room_bytes(now) >= (
            self._settings.overhead_bytes + _ENVELOPE_BYTES
        ):
            return self._send(PublishRequest())
        waiting = self._snapshots.waiting
        self._side_money.rate_per_s = rate * (_SNAPSHOT_SHARE if waiting else _BACKFILL_SHARE)
        self._side_money.advance(now)
        requests: list[PublishRequest] = []
        while self.connected and (self._side_money.level > 0 or self._room() > 6 * rate):
            if (
                self._in_flight_bytes() > min(2 * rate, self.budget.window_bytes / 2)
                or self._unanswered_ms() > 2 * _PROBE_MS
            ):
                break
            spool_id, request = (0, PublishRequest(snapshot=waiting[0])) if waiting else self._next_backfill()
            if request is None or request.ByteSize() > self._room():
                break
            if waiting:
                waiting.popleft()
            self._backfilled_id = spool_id or self._backfilled_id
            self._side_money.level = max(self._side_money.level - self._size(request), -2 * rate)
            requests += self._send(request, spool_id)
        return requests

    def _next_backfill(self) -> tuple[int, PublishRequest | None]:
        if self._spool is None or self._time_ms - self._calm_since_ms < 2000:
            return 0, None
        while row := self._spool.oldest(self._backfilled_id, self._hello.session):
            request = PublishRequest(backfill=row[1])
            if (
                self._size(request) + 2 * _ENVELOPE_BYTES + self._settings.overhead_bytes
                < self.budget.cap.rate_per_s * DEPTH_S
            ):
                return row[0], request
            self._backfilled_id = row[0]  # made under a larger budget; it waits for one
        return 0, None
