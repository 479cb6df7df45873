"""Writes one stream's history: what is waiting to be stored, when to checkpoint, and backfill."""

import logging
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass

from link_core.wire.query_pb2 import Event
from link_core.wire.store_pb2 import Progress
from link_core.wire.uplink_pb2 import PublishRequest
from server_node import history
from server_node.events import EventFinder
from server_node.state import State
from server_node.store import BACKFILL, LIVE, LIVE_CHECKPOINT, Record, Store

log = logging.getLogger(__name__)
CHECKPOINT_AFTER_RECORDS = 600
BACKFILL_WEIGHT = 6
"""Backfill is slower to replay, and is checkpointed this many times as often."""
CHECKPOINT_AFTER_BYTES = 2**18
_SAME_EVENT_MS = 4000


@dataclass
class _Chain:
    """A run of requests, each applied to the state that the one before left."""

    kind: int
    state: State
    finder: EventFinder
    last: tuple[int, int] = (0, 0)
    records: int = 0
    size: int = 0
    checkpoint_size: int = 0


class Journal:
    def __init__(self, name: str, store: Store, state: State, announce: Callable[[Event], None]) -> None:
        self._name, self._store, self._announce = name, store, announce
        self._live = _Chain(LIVE, state, EventFinder(name, state), records=CHECKPOINT_AFTER_RECORDS)
        self._past: _Chain | None = None
        self._records: list[Record] = []
        self._events: list[Event] = []
        self.fault = ""
        self.unstored_seq = 0

    def note(self, event: Event) -> None:
        self._events.append(event)

    def add(self, request: PublishRequest, session: int, state: State) -> None:
        """`state` is what the request left."""
        self._events += self._extend(self._live, request, session, state)

    def _extend(self, chain: _Chain, request: PublishRequest, session: int, state: State) -> list[Event]:
        kept = PublishRequest(camera_lost=request.camera_lost)
        if (body := request.WhichOneof("body")) not in (None, "backfill", "snapshot"):
            getattr(kept, str(body)).CopyFrom(getattr(request, str(body)))
        self._records.append(Record(chain.kind, state.heard_ms, session, request.seq, kept.SerializeToString()))
        chain.state, chain.last = state, (session, request.seq)
        chain.records, chain.size = (
            chain.records + (1 if chain.kind == LIVE else BACKFILL_WEIGHT),
            chain.size + len(self._records[-1].data),
        )
        if chain.records > CHECKPOINT_AFTER_RECORDS or chain.size > max(
            CHECKPOINT_AFTER_BYTES, 10 * chain.checkpoint_size
        ):
            self._records.append(Record(chain.kind + 1, state.heard_ms, 0, 0, state.save()))
            chain.records, chain.size, chain.checkpoint_size = 0, 0, len(self._records[-1].data)
        return chain.finder.advance(state)

    def backfill(self, request: PublishRequest, session: int, time_ms: int) -> None:
        """Call `flush` first."""
        if self._store.holds(self._name, session, request.seq, time_ms):
            return
        if self._past is None or self._past.last != (session, request.seq - 1) or self._past.state.heard_ms > time_ms:
            if live := history.live_state_at(self._store, self._name, time_ms):
                state = history.backfilled(self._store, self._name, live, time_ms)
            else:  # from before the stream's first contact, so the history now starts earlier
                state = State.first(self._live.state.hello, time_ms - 1)
                self._records.append(Record(LIVE_CHECKPOINT, state.heard_ms, 0, 0, state.save()))
            self._past = _Chain(BACKFILL, state, EventFinder(self._name, state))
        state = history.with_backfill(self._past.state, request, time_ms)
        if state is self._past.state:
            return
        for event in self._extend(self._past, request, session, state):
            # What was lost was also made good live, a moment later.
            near = self._store.events(self._name, event.time_ms, event.time_ms + _SAME_EVENT_MS)
            if not any((e.type, e.object_id, e.zone) == (event.type, event.object_id, event.zone) for e in near):
                self._events.append(event)

    def flush(self, progress: Progress) -> None:
        """If the disk refuses, what was waiting is dropped, and the next write starts from a checkpoint."""
        records, events, self._records, self._events = self._records, self._events, [], []
        if not (records or events):
            return
        try:
            self._store.write(self._name, records, events, progress, self._live.state.heard_ms)
        except sqlite3.Error as error:
            if not self.fault:
                log.error("%s: history is not being stored: %s", self._name, error)
            self.fault, self.unstored_seq = str(error), progress.through_seq
            self._live.records, self._past = CHECKPOINT_AFTER_RECORDS, None
        else:
            if self.fault:
                log.info("%s: history is being stored again", self._name)
            self.fault = ""
        for event in events:
            self._announce(event)
