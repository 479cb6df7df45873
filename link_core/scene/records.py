"""An object's record in an update: as a message, or packed into bytes where it is small and usual.

Packed, it is 72 bits of header, the shape's length in one byte, the shape, and the look. A message's tags and
lengths would be a third of a typical record.
"""

from typing import NamedTuple

from link_core.errors import PeerError
from link_core.scene.motion import POSITION_UNITS, Motion
from link_core.wire.uplink_pb2 import SceneObject, SceneUpdate

_FIELDS = ((2, 0), (6, 0), (9, 0), (9, 0), (9, 0), (9, 0), (10, 512), (10, 512), (8, 128))
"""Bits and bias: class, identity, the box in whole pixels, both speeds, and growth."""
_PLACES = [(sum(later for later, _ in _FIELDS[at + 1 :]), 2**bits - 1, bias) for at, (bits, bias) in enumerate(_FIELDS)]
_HEADER_BYTES = 9


def object_record(identity: int, motion: Motion, kind: int = 0, shape: bytes = b"", look: bytes = b"") -> SceneObject:
    values = [identity, *motion]
    while not values[-1]:
        values.pop()
    return SceneObject(motion=values, kind=kind, shape=shape, look=look)


def sprite_update(identity: int, motion: Motion, kind: int, shape: bytes, look: bytes) -> SceneUpdate:
    """Packing rounds the box to whole pixels."""
    box, header = (round(value / POSITION_UNITS) for value in motion[:4]), 0
    for value, (bits, bias) in zip((kind, identity, *box, *motion[4:]), _FIELDS, strict=True):
        if not 0 <= value + bias < 2**bits or len(shape) > 255 or min(motion[2:4]) < POSITION_UNITS:
            return SceneUpdate(objects=[object_record(identity, motion, kind, shape, look)])
        header = header << bits | value + bias
    return SceneUpdate(packed_objects=[header.to_bytes(_HEADER_BYTES) + bytes([len(shape)]) + shape + look])


class Record(NamedTuple):
    identity: int
    motion: Motion
    kind: int
    shape: bytes
    look: bytes


def read_record(message: SceneObject) -> Record:
    if not 5 <= len(message.motion) <= 8:
        raise PeerError("an object has no box")
    return Record(message.motion[0], Motion(*message.motion[1:]), message.kind, message.shape, message.look)


def _unpacked(data: bytes) -> Record:
    if len(data) <= _HEADER_BYTES or (end := _HEADER_BYTES + 1 + data[_HEADER_BYTES]) > len(data):
        raise PeerError("a packed object is cut short")
    header = int.from_bytes(data[:_HEADER_BYTES])
    kind, identity, *values = [(header >> shift & mask) - bias for shift, mask, bias in _PLACES]
    motion = Motion(*[POSITION_UNITS * value for value in values[:4]], *values[4:])
    return Record(identity, motion, kind, data[_HEADER_BYTES + 1 : end], data[end:])


def records_of(update: SceneUpdate) -> list[Record]:
    return [*map(read_record, update.objects), *map(_unpacked, update.packed_objects)]
