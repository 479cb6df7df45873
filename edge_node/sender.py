"""What a mode provides at the edge."""

from abc import ABC, abstractmethod
from collections.abc import Container
from dataclasses import dataclass

from edge_node.frames import Frame
from link_core.arrays import Array
from link_core.wire.uplink_pb2 import PublishRequest, SnrReport


@dataclass(frozen=True)
class Allowance:
    """What may be sent now. `room_bytes` is for a message's body."""

    room_bytes: int
    rate_bytes_s: float
    saved_bytes: float = 0
    """The part of the room that is being saved up for something large."""

    @property
    def seconds(self) -> float:
        return (self.room_bytes - self.saved_bytes) / self.rate_bytes_s


class Sender(ABC):
    """Plain and synchronous: handed frames and news from the link, it returns messages."""

    model_version: str
    backfills = False
    """Whether a lost message is worth sending later, for the history."""

    def labels(self) -> Array | None:
        """The last frame's semantic map, in a mode that makes one."""
        return None

    @abstractmethod
    def step(self, frame: Frame, seq: int, allowance: Allowance) -> PublishRequest | None:
        """The body to send for this frame, which will be numbered `seq`."""

    def settle(self, through_seq: int, lost: Container[int], digest: int) -> bool:
        """Learns what arrived. Returns false if the two ends turned out to disagree."""
        return True

    def hear(self, report: SnrReport) -> None:  # noqa: B027
        """Learns what the channel did."""
