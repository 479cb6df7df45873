"""Every stream that the server knows, and the upkeep of their history."""

import asyncio
import logging
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from link_core.errors import LimitError, NotFoundError
from link_core.metrics import Reading
from link_core.settings import Settings
from link_core.wire import query_pb2
from link_core.wire.query_pb2 import Event
from link_core.wire.store_pb2 import Progress
from link_core.wire.uplink_pb2 import Hello
from server_node.shelf import Shelf
from server_node.state import RECEIVERS, State
from server_node.store import Store
from server_node.stream import Stream

log = logging.getLogger(__name__)
_EVENT_BACKLOG = 1000
_TEND_EVERY_S, _PRUNE_AGE_EVERY = 0.5, 60


def wall_ms() -> int:
    return round(time.time() * 1000)


class Hub:
    """Stored streams are read back when first needed, so that start-up does not grow with the history."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.shelf = Shelf(settings, [receiver.model_name for receiver in RECEIVERS.values()])
        self.store = Store(settings.data)
        self._streams: dict[str, Stream | None] = dict.fromkeys(self.store.names())
        self._lock = threading.RLock()
        self._listeners: set[tuple[asyncio.AbstractEventLoop, asyncio.Queue[Event]]] = set()
        self.connected: set[str] = set()

    def names(self) -> list[str]:
        return sorted(self._streams)

    def loaded(self, name: str) -> Stream | None:
        return self._streams.get(name)

    def _restored(self, name: str) -> Stream | None:
        with self._lock:
            if name in self._streams and self._streams[name] is None:
                self._streams[name] = Stream.restore(name, self.store, self._announce)
            return self._streams.get(name)

    def find(self, name: str) -> Stream:
        if stream := self.loaded(name) or self._restored(name):
            return stream
        known = self.names()
        listed = ", ".join(known[:15]) + (f" and {len(known) - 15} more" if len(known) > 15 else "")
        raise NotFoundError(
            f"no stream {name[:64]!r}; " + (f"there is: {listed}" if known else "none has connected yet")
        )

    def admit(self, hello: Hello) -> Stream:
        with self._lock:
            first = State.first(hello, wall_ms())
            self.shelf.keep(first.receiver.model_name, hello.model_version)
            if (stream := self._restored(hello.stream)) is None:
                if len(self._streams) >= self.settings.limits.streams:
                    raise LimitError(f"the server holds its limit of {self.settings.limits.streams} streams")
                stream = self._streams[hello.stream] = Stream(
                    hello.stream, self.store, first, Progress(), self._announce
                )
            return stream

    def summaries(self) -> list[query_pb2.Stream]:
        return [self._summary(stream) for stream in map(self._restored, self.names()) if stream]

    @staticmethod
    def _summary(stream: Stream) -> query_pb2.Stream:
        state, now = stream.state, stream.now_ms(wall_ms())
        return query_pb2.Stream(
            name=stream.name,
            mode=state.hello.mode,
            health=state.health(now),
            first_ms=stream.first_ms(),
            last_ms=now,
            age_ms=now - state.evidence_ms,
            kbps=stream.kbps(now),
            snr_db=stream.snr_db,
            zones=[zone.name for zone in state.hello.zones],
            store_fault=stream.fault,
        )

    def readings(self) -> Iterator[Reading]:
        for summary in self.summaries():
            name, stream = summary.name, self.find(summary.name)
            yield Reading("stream_kbps", name, summary.kbps)
            yield Reading("stream_age_seconds", name, summary.age_ms / 1000)
            yield Reading("stream_live", name, summary.health == query_pb2.HEALTH_LIVE)
            yield Reading("stream_store_fault", name, bool(summary.store_fault))
            yield Reading("stream_energy_j_total", name, stream.energy_j)
            if summary.HasField("snr_db"):
                yield Reading("stream_snr_db", name, summary.snr_db)
            for count in ("uplink_bytes", "messages_lost", "duplicates", "backfilled", "dropped_events"):
                yield Reading(f"stream_{count}_total", name, stream.counts[count])
            yield from stream.stopwatch.readings("server", name)

    @contextmanager
    def listening(self) -> Iterator[asyncio.Queue[Event]]:
        """A listener that falls too far behind loses events, which are counted, and stay in the history."""
        self._listeners.add(listener := (asyncio.get_running_loop(), asyncio.Queue[Event](_EVENT_BACKLOG)))
        try:
            yield listener[1]
        finally:
            self._listeners.remove(listener)

    def _announce(self, event: Event) -> None:
        def offer(queue: asyncio.Queue[Event]) -> None:
            if not queue.full():
                queue.put_nowait(event)
            elif stream := self.loaded(event.stream):
                stream.counts["dropped_events"] += 1

        if event.type.startswith(("link", "camera")):
            log.info("%s: %s", event.stream, event.type.replace("_", " "))
        for loop, queue in list(self._listeners):
            loop.call_soon_threadsafe(offer, queue)

    def tend(self, now_ms: int, by_age: bool, busy_too: bool = True) -> None:
        for stream in list(self._streams.values()):
            if stream and (busy_too or stream.needs_tending(now_ms)):
                stream.tend(now_ms)
        try:
            if by_age:
                self._expire(now_ms - round(self.settings.history.keep_days * 86_400_000))
            while self.store.used_bytes() > self.settings.history.max_mb * 1e6 and self.store.shrink():
                pass
        except sqlite3.Error as error:
            if by_age:
                log.error("cannot prune the history: %s", error)

    def _expire(self, oldest_ms: int) -> None:
        for name in self.names():
            with self._lock:
                stream = self._restored(name)
                if name in self.connected or (stream and stream.state.heard_ms >= oldest_ms):
                    self.store.drop_before(name, oldest_ms)
                else:
                    self.store.drop_before(name)
                    del self._streams[name]

    async def keep_tending(self) -> None:
        for turn in range(1, 2**62):
            await asyncio.sleep(_TEND_EVERY_S)
            await asyncio.to_thread(self.tend, wall_ms(), turn % _PRUNE_AGE_EVERY == 4, busy_too=False)
