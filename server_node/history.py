"""Rebuilds a stream's state at any past time."""

from contextlib import suppress

from link_core.errors import SemlinkError
from link_core.wire.uplink_pb2 import PublishRequest
from server_node.state import State, is_update
from server_node.store import BACKFILL, LIVE, Store


def live_state_at(store: Store, name: str, time_ms: int, earlier: State | None = None) -> State | None:
    """As the server held it. `earlier`, an answer of this function, saves replay when time is stepped through."""
    if earlier is not None and earlier.heard_ms > time_ms:
        earlier = None
    checkpoint, records = store.replay(name, LIVE, earlier.heard_ms + 1 if earlier else 0, time_ms)
    state = earlier if checkpoint is None else State.load(checkpoint)
    for record_ms, data in records if state else ():
        assert state
        state = state.apply(PublishRequest.FromString(data), record_ms)
    return state


def backfilled(store: Store, name: str, live: State, time_ms: int) -> State:
    """Backfill counts only up to the next request that arrived live, since the edge built that one without it."""
    checkpoint, records = store.replay(name, BACKFILL, live.heard_ms, time_ms)
    state = live if checkpoint is None else State.load(checkpoint)
    for record_ms, data in records:
        state = with_backfill(state, PublishRequest.FromString(data), record_ms)
    return state


def with_backfill(state: State, request: PublishRequest, time_ms: int) -> State:
    """Other backfill may since have changed what a request lands on, so it is checked each time."""
    with suppress(SemlinkError):
        if is_update(request):
            state.receiver.check(request)
        return state.apply(request, time_ms)
    return state
