"""One stream's side of the uplink protocol: requests and the time go in, acknowledgements come out."""

import threading
from collections import Counter, deque
from collections.abc import Callable

from link_core.errors import PeerError
from link_core.limits import GRPC_FRAMING_BYTES, MAX_TIME_MS
from link_core.metrics import Stopwatch
from link_core.wire.query_pb2 import Event
from link_core.wire.store_pb2 import Progress
from link_core.wire.uplink_pb2 import Ack, Backfill, PublishRequest
from server_node import history
from server_node.journal import Journal
from server_node.snapshots import Orders
from server_node.state import State, is_update
from server_node.store import Store

ACK_EVERY_MS = 500
_ACK_AT_ONCE_BYTES = 900
_GAP_REPEATS, _MAX_GAPS = 6, 32
_DRIFT = 3e-4
"""How fast the edge's clock may run slow against ours."""
_RESYNC_MS = 120_000
RATE_WINDOW_S = 10


class Stream:
    """The edge's clock is never trusted for the date: its times are laid on ours by their earliest arrival."""

    def __init__(
        self, name: str, store: Store, state: State, progress: Progress, announce: Callable[[Event], None]
    ) -> None:
        self.name, self.state, self._store, self._progress = name, state, store, progress
        self._journal = Journal(name, store, state, announce)
        self._gaps = deque(
            (_GAP_REPEATS, *gap) for gap in zip(progress.missing[::2], progress.missing[1::2], strict=True)
        )
        self._epoch_ms: float = progress.epoch_ms
        self._acked_ms, self._arrived_ms, self._silent = 0, state.heard_ms, False
        self._lock = threading.Lock()
        self._recent: deque[list[int]] = deque(maxlen=RATE_WINDOW_S + 1)
        self._cursor: State | None = None
        self.lockstep = False
        """Whether the edge's clock is the only one."""
        self.orders, self.stopwatch = Orders(), Stopwatch()
        self.counts: Counter[str] = Counter()
        self.snr_db: float | None = None
        self.energy_j = 0.0

    @staticmethod
    def restore(name: str, store: Store, announce: Callable[[Event], None]) -> "Stream | None":
        state, progress = history.live_state_at(store, name, MAX_TIME_MS), store.progress(name)
        if state is None or progress is None:
            return None
        stream = Stream(name, store, state, progress, announce)
        stream._silent = any(event.type == "link_lost" for event in store.events(name, state.heard_ms + 1, MAX_TIME_MS))
        return stream

    @property
    def epoch_ms(self) -> int:
        return self._progress.epoch_ms

    @property
    def fault(self) -> str:
        return self._journal.fault

    def now_ms(self, wall_ms: int) -> int:
        return max(self.state.heard_ms, 0 if self.lockstep else wall_ms)

    def first_ms(self) -> int:
        return self._store.first_ms(self.name) or self.state.heard_ms

    def kbps(self, wall_ms: int) -> float:
        """An analog symbol counts as a bit."""
        second = self.now_ms(wall_ms) // 1000
        return sum(size for at, size in list(self._recent) if 0 < second - at <= RATE_WINDOW_S) / 1000 / RATE_WINDOW_S

    def greet(self, request: PublishRequest, wall_ms: int) -> Ack:
        with self._lock:
            hello, now = request.hello, max(wall_ms, self.state.heard_ms)
            state = self.state.apply(request, now)
            if hello.session != self._progress.session:
                self._flush()
                self._progress, self._epoch_ms = Progress(session=hello.session), now - request.time_ms
                self._gaps.clear()
                self._journal.unstored_seq = 0
            self.lockstep = hello.lockstep
            self._progress.epoch_ms = round(self._epoch_ms)
            self._accept(request, state, now)
            return self._ack(now)

    def _arrival_ms(self, request: PublishRequest, wall_ms: int) -> int:
        return self.epoch_ms + request.time_ms if self.lockstep else wall_ms

    def _earns_ack(self, request: PublishRequest, now: int) -> bool:
        notable = request.seq > self._progress.through_seq + 1 or request.ByteSize() > _ACK_AT_ONCE_BYTES
        urgent = request.camera_lost or (notable and not request.HasField("uav"))
        return urgent or now - self._acked_ms >= ACK_EVERY_MS

    def is_quick(self, request: PublishRequest, wall_ms: int) -> bool:
        """Whether `receive` is unlikely to wait for the disk or a decoder."""
        scene = request.scene
        plain = request.HasField("scene") and not (scene.reference or scene.whole_map or scene.video_ends)
        return plain and not self._earns_ack(request, self._arrival_ms(request, wall_ms)) and not self._lock.locked()

    def receive(self, request: PublishRequest, wall_ms: int) -> Ack | None:
        with self._lock:
            progress = self._progress
            if request.HasField("hello"):
                raise PeerError("a second hello")
            if request.seq <= progress.through_seq:
                self.counts["duplicates"] += 1
                return None
            now = self._arrival_ms(request, wall_ms)
            answer = self._earns_ack(request, now)
            if is_update(request):
                self.state.receiver.check(request)
            time_ms = self._place(request.time_ms, now)
            state = self.state.apply(request, time_ms)
            if request.HasField("snapshot"):
                self.orders.take(request.snapshot, self.epoch_ms)
            elif request.HasField("backfill"):
                self._backfill(request.backfill, time_ms)
            if gap := request.seq - progress.through_seq - 1:
                self._gaps.append((_GAP_REPEATS, progress.through_seq + 1, request.seq - 1))
                self.counts["messages_lost"] += gap
            progress.through_seq = request.seq
            self._accept(request, state, now)
            return self._ack(now) if answer else None

    def _place(self, session_ms: int, now: int) -> int:
        if not self.lockstep:
            self._epoch_ms = min(self._epoch_ms + _DRIFT * max(0, now - self._arrived_ms), now - session_ms)
            if now - session_ms - self._epoch_ms > _RESYNC_MS:
                self._epoch_ms = now - session_ms
            self._progress.epoch_ms = round(self._epoch_ms)
        return max(self.epoch_ms + session_ms, self.state.heard_ms)

    def _accept(self, request: PublishRequest, state: State, now: int) -> None:
        self._watch(now)
        if self._silent:
            self._journal.note(Event(stream=self.name, time_ms=state.heard_ms, type="link_back"))
        self.state, self._arrived_ms, self._silent = state, now, False
        self._journal.add(request, self._progress.session, state)
        if request.reception.HasField("snr_db") and abs(request.reception.snr_db) < 200:
            self.snr_db = request.reception.snr_db
        if 0 < request.reception.energy_j < 1e12:
            self.energy_j += request.reception.energy_j
        request.ClearField("reception")
        if not self._recent or self._recent[-1][0] != now // 1000:
            self._recent.append([now // 1000, 0])
        symbols = sum(len(slot.symbols) // 2 + slot.side_bits for slot in request.uav.slots)
        self._recent[-1][1] += symbols or 8 * (request.ByteSize() + GRPC_FRAMING_BYTES)
        self.counts["uplink_bytes"] += request.ByteSize() + GRPC_FRAMING_BYTES

    def _backfill(self, backfill: Backfill, sent_ms: int) -> None:
        request = backfill.request
        if request.WhichOneof("body") not in (None, "scene"):
            raise PeerError("backfill holds something that is not a scene update")
        progress = self._store.progress(self.name, backfill.session) if backfill.HasField("session") else self._progress
        time_ms = progress.epoch_ms + request.time_ms if progress else sent_ms - backfill.age_ms
        if 0 < time_ms < sent_ms:
            self._flush()
            self._journal.backfill(request, backfill.session or self._progress.session, time_ms)
            self.counts["backfilled"] += 1

    def _ack(self, now: int) -> Ack:
        """What it acknowledges is on disk first."""
        self._gaps = deque(((left - 1, first, last) for left, first, last in self._gaps if left), _MAX_GAPS)
        self._flush()
        self._acked_ms = now
        return Ack(
            through_seq=self._progress.through_seq,
            missing=self._progress.missing,
            digest=self.state.receiver.digest,
            unstored_seq=self._journal.unstored_seq,
            snapshots=self.orders.unanswered(),
        )

    def _flush(self) -> None:
        self._progress.missing[:] = [seq for _, *gap in self._gaps for seq in gap]
        self._journal.flush(self._progress)

    def _watch(self, now: int) -> None:
        if not self._silent and now - self._arrived_ms > self.state.hello.stale_after_ms:
            self._silent = True
            self._journal.note(Event(stream=self.name, time_ms=self.state.heard_ms + 1, type="link_lost"))

    def tend(self, wall_ms: int) -> None:
        """Notices a silent link, and stores what is waiting."""
        with self._lock:
            if not self.lockstep:
                self._watch(wall_ms)
            self._flush()

    def needs_tending(self, wall_ms: int) -> bool:
        """A busy stream stores what it has with each acknowledgement."""
        return not 0 <= wall_ms - self._acked_ms <= ACK_EVERY_MS

    def state_at(self, time_ms: int, wall_ms: int) -> State | None:
        if time_ms >= (state := self.state).heard_ms:
            return state
        self.tend(wall_ms)
        self._cursor = live = history.live_state_at(self._store, self.name, time_ms, self._cursor)
        return live and history.backfilled(self._store, self.name, live, time_ms)
