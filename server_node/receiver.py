"""What a mode provides at the server."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from link_core.arrays import Array, Image
from link_core.scene.motion import Box
from link_core.wire.query_pb2 import Horizon, ObjectBox
from link_core.wire.uplink_pb2 import Hello, PublishRequest
from server_node.shelf import Shelf

Sighting = tuple[str, Callable[[], Box]]
"""An object's class, and what works out its box as shares of the picture's width and height."""


@dataclass(frozen=True)
class Picture:
    """`labels` draws the semantic map, in a mode that has one."""

    image: Image
    objects: Sequence[ObjectBox] = ()
    labels: Callable[[], Array] | None = None
    horizon: Horizon | None = None


class Receiver(ABC):
    """Immutable, so that rendering needs no lock, and history is the same code as live."""

    model_name: ClassVar[str]
    silence_is_evidence = False
    """Whether a heartbeat confirms the picture."""
    digest = 0
    updated_ms = 0

    @classmethod
    @abstractmethod
    def load(cls, hello: Hello, saved: bytes) -> Self:
        """From what `save` returned, or from nothing."""

    @abstractmethod
    def save(self) -> bytes: ...

    @abstractmethod
    def check(self, request: PublishRequest) -> None:
        """Raises for an update that must not be applied."""

    @abstractmethod
    def apply(self, request: PublishRequest, time_ms: int) -> Self: ...

    @abstractmethod
    def render(self, shelf: Shelf, time_ms: int) -> Picture | None:
        """None until there is something to show."""

    def sightings(self, time_ms: int) -> Mapping[int, Sighting]:
        return {}
