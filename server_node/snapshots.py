"""Orders for true frames, and the chunks that answer them."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from link_core.errors import LimitError, PeerError
from link_core.wire.uplink_pb2 import SnapshotChunk, SnapshotOrder

MAX_ORDERS = 4
MAX_SNAPSHOT_BYTES = 8 * 2**20


@dataclass
class Delivery:
    order: SnapshotOrder
    chunks: dict[int, bytes] = field(default_factory=dict)
    received_bytes: int = 0
    total_bytes: int = 0
    captured_ms: int = 0
    refusal: str = ""

    @property
    def data(self) -> bytes | None:
        if not 0 < self.total_bytes <= self.received_bytes:
            return None
        return b"".join(chunk for _, chunk in sorted(self.chunks.items()))


class Orders:
    def __init__(self) -> None:
        self._open: dict[int, Delivery] = {}

    @contextmanager
    def place(self, session_ms: int, region: Sequence[int]) -> Iterator[Delivery]:
        if len(self._open) >= MAX_ORDERS:
            raise LimitError(f"{MAX_ORDERS} snapshots of this stream are already on their way")
        order = SnapshotOrder(id=secrets.randbits(28), time_ms=session_ms, region=region)
        self._open[order.id] = Delivery(order)
        try:
            yield self._open[order.id]
        finally:
            del self._open[order.id]

    def unanswered(self) -> list[SnapshotOrder]:
        return [delivery.order for delivery in list(self._open.values()) if not delivery.total_bytes]

    def take(self, chunk: SnapshotChunk, epoch_ms: int) -> None:
        if not chunk.offset + len(chunk.data) <= chunk.total_bytes <= MAX_SNAPSHOT_BYTES:
            raise PeerError("a snapshot's chunk lies outside it, or it is too large")
        delivery = self._open.get(chunk.id)
        if delivery is not None and chunk.offset not in delivery.chunks and delivery.data is None:
            delivery.refusal = " ".join(chunk.refusal[:200].split())
            delivery.chunks[chunk.offset], delivery.captured_ms = chunk.data, epoch_ms + chunk.captured_ms
            delivery.received_bytes, delivery.total_bytes = delivery.received_bytes + len(chunk.data), chunk.total_bytes
