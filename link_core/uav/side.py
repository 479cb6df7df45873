"""A slot's side information: one range code for its header and its spectra's names, then the gain.

Each slot describes itself, so that losing one costs nothing but what it held. At the least budget this is a quarter of
the symbols, so the header's usual values are made cheap.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import constriction
import numpy as np

from link_core.errors import PeerError
from link_core.limits import MAX_SIDE_PX, check_frame_size
from link_core.range_coding import Bits, decoder_of, prefix_free_bits
from link_core.uav.layout import SIXTEENTHS, Geometry, Part, geometry_of
from link_core.uav.patches import PRICE_BANDS, TEXTURE_SYMBOLS
from link_core.wire.uplink_pb2 import UavSlot

GAIN_BITS = 7
_USUAL_SIZE = (256, 256)


def gain_of(step: int) -> float:
    """What the encoder's output is multiplied by to reach unit power."""
    return float(2 ** (step / 24 - 2))


def _odds(weights: Any) -> object:
    return constriction.stream.model.Categorical(np.array(weights, float), perfect=False)


_RARELY, _SIDE = _odds([20, 1]), constriction.stream.model.Uniform(MAX_SIDE_PX + 1)
_SHARE, _LENGTH = (_odds(1 + 250 * (np.arange(SIXTEENTHS + 1) == usual)) for usual in (SIXTEENTHS, 4))
_START = _odds([60, 1, 1, 1] * 4 + [4])
_BAND = {True: _odds([1] * PRICE_BANDS), False: _odds([1, 2, 6, 15, 40])}
"""By whether the picture keeps its size."""


@lru_cache(maxsize=64)
def _cut_near(sixteenths: int, patches: int) -> object:
    """Texture is cut about where structure is, and surely so at either end."""
    distance = np.arange(patches + 1) - sixteenths * patches // SIXTEENTHS
    width = 1 + np.square(distance * (12 / patches))
    return _odds(1 / (width * width) + 0.003 + (distance == 0) * 2 * patches * (sixteenths % SIXTEENTHS == 0))


def _header(field: Callable[[int, object], int], part: Part) -> Part:
    """Both ends walk this. `field` writes the value that it is given, or reads one in its place."""
    size = part.geometry.width, part.geometry.height
    width, height = [field(side, _SIDE) for side in size] if field(size != _USUAL_SIZE, _RARELY) else _USUAL_SIZE
    check_frame_size(width, height)
    geometry = geometry_of(width, height, part.geometry.symbols, field(part.geometry.share, _SHARE))
    start = field(part.structure.start, _START)
    structure = range(start, start + field(len(part.structure), _LENGTH))
    if field(not part.texture, _RARELY):
        return Part(geometry, structure)
    first = field(part.texture.start, _cut_near(structure.start, geometry.patches))
    end = field(part.texture.stop, _cut_near(structure.stop, geometry.patches))
    return Part(geometry, structure, range(first, end), field(part.band, _BAND[geometry.native]))


def header_coder(part: Part) -> Any:
    """A range encoder that holds the header, ready for the names."""
    encoder = constriction.stream.queue.RangeEncoder()

    def write(value: int, odds: object) -> int:
        encoder.encode(int(value), odds)
        return value

    _header(write, part)
    return encoder


@lru_cache(maxsize=1024)
def least_symbols(geometry: Geometry, structure: range) -> int:
    """What a slot with no texture takes."""
    part = Part(geometry, structure)
    return prefix_free_bits(header_coder(part)).length + GAIN_BITS + part.structure_symbols


def with_gain(code: Bits, gain_step: int) -> Bits:
    return Bits(code.value << GAIN_BITS | gain_step, code.length + GAIN_BITS)


class Side(NamedTuple):
    """`names` is a range decoder that stands after the header."""

    part: Part
    gain: float
    names: Any


def read_side(slot: UavSlot, symbols: int) -> Side:
    """Checks it too. `symbols` is the stream's budget."""
    if not 0 < len(slot.side) == -(-slot.side_bits // 8) <= 2**17:
        raise PeerError("a slot's side information has the wrong length")
    decoder = decoder_of(slot.side)
    try:
        part = _header(lambda _, odds: int(decoder.decode(odds)), Part(Geometry(1, 1, symbols), range(0)))
    except AssertionError as error:
        raise PeerError("a slot's side information does not decode") from error
    if part.structure.stop > SIXTEENTHS or not part.geometry.share:
        raise PeerError("a slot's side information is malformed")
    if not 0 <= len(slot.symbols) / 2 - part.structure_symbols <= TEXTURE_SYMBOLS * len(part.texture):
        raise PeerError("a slot's symbols do not match its side information")
    return Side(part, gain_of((int.from_bytes(slot.side[-2:]) >> -slot.side_bits % 8) % 2**GAIN_BITS), decoder)
