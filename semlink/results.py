"""What the client returns."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, cast

import numpy as np
from numpy.typing import NDArray

from link_core.frame_messages import image_of, map_of, name_of
from link_core.times import from_ms
from link_core.wire import query_pb2 as pb

Provenance = Literal["generated", "predicted", "stale", "true"]
Health = Literal["live", "camera_lost", "link_lost"]


@dataclass(frozen=True)
class ObjectBox:
    """In the frame's pixels. `kind` is person, vehicle or other."""

    id: int
    kind: str
    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True, eq=False)
class Frame:
    """`image` is [y, x, RGB]. `age_s` is how long before `time` the newest evidence was captured."""

    stream: str
    time: datetime
    image: NDArray[np.uint8] = field(repr=False)
    provenance: Provenance
    health: Health
    age_s: float
    objects: tuple[ObjectBox, ...]
    map: NDArray[np.uint8] | None = field(repr=False)
    """If asked for, in scene mode: [y, x] with 0 background, 1 person, 2 vehicle, 3 other."""

    @staticmethod
    def of(frame: pb.Frame) -> "Frame":
        return Frame(
            frame.stream,
            from_ms(frame.time_ms),
            np.require(image_of(frame), requirements="W"),
            cast(Provenance, name_of(pb.Provenance, frame.provenance)),
            cast(Health, name_of(pb.Health, frame.health)),
            frame.age_ms / 1000,
            tuple(ObjectBox(box.id, box.kind, box.left, box.top, box.width, box.height) for box in frame.objects),
            map_of(frame),
        )


@dataclass(frozen=True)
class Stream:
    """Frames can be had from `first` to `last`."""

    name: str
    mode: str
    health: Health
    first: datetime
    last: datetime
    age_s: float
    kbps: float
    snr_db: float | None
    zones: tuple[str, ...]
    store_fault: str

    @staticmethod
    def of(stream: pb.Stream) -> "Stream":
        return Stream(
            stream.name,
            stream.mode,
            cast(Health, name_of(pb.Health, stream.health)),
            from_ms(stream.first_ms),
            from_ms(stream.last_ms),
            stream.age_ms / 1000,
            round(stream.kbps, 3),
            round(stream.snr_db, 2) if stream.HasField("snr_db") else None,
            tuple(stream.zones),
            stream.store_fault,
        )


@dataclass(frozen=True)
class Event:
    """`type` is appeared, left, entered_zone, camera_lost, camera_back, link_lost or link_back."""

    time: datetime
    stream: str
    type: str
    kind: str
    object_id: int
    zone: str

    @staticmethod
    def of(event: pb.Event) -> "Event":
        return Event(from_ms(event.time_ms), event.stream, event.type, event.kind, event.object_id, event.zone)
