"""Where a picture's blocks lie in its slots, and the side information that says so.

Each slot describes itself, so that losing one costs nothing but what it held.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from link_core.arrays import Array
from link_core.errors import PeerError
from link_core.limits import check_frame_size
from link_core.uav.flight import HORIZON_SLOTS
from link_core.uav.rates import LEVELS, PATCH_PX, STRUCTURE_SYMBOLS, TEXTURE_SYMBOLS, fill_rates, ladder
from link_core.wire.uplink_pb2 import UavPicture, UavSlot

SIXTEENTHS = 16
TEXTURE_BLOCKS = 16
GAIN_STEPS = 256
MIN_BUDGET = 512
BITS_PER_LEVEL = math.log2(LEVELS)
_USUAL_SIZE = (256, 256)
_SIDE_RANGE = 4097
_BAYER = np.array([[0, 4, 1, 5], [12, 8, 13, 9], [2, 6, 3, 7], [14, 10, 15, 11]])


def picture_budget(symbols: int, width: int, height: int) -> int:
    """`symbols` is for each 256x256 of area."""
    return max(MIN_BUDGET, symbols * width * height // 256**2)


def gain_of(step: int) -> float:
    """What the encoder's output is multiplied by to reach unit power."""
    return float(2 ** (step / 48 - 2))


@dataclass(frozen=True)
class Geometry:
    """The patch grid for a picture that is sent with `share` sixteenths of its budget."""

    width: int
    height: int
    symbols: int
    share: int = SIXTEENTHS

    @property
    def spendable(self) -> int:
        return picture_budget(self.symbols, self.width, self.height) * self.share // SIXTEENTHS

    @cached_property
    def native(self) -> bool:
        """Otherwise the picture is shrunk first: few patches coded well beat many coded badly."""
        return self.spendable >= 23 * -(-self.width // PATCH_PX) * -(-self.height // PATCH_PX)

    @cached_property
    def grid(self) -> tuple[int, int]:
        """Rows and columns."""
        if self.native:
            return -(-self.height // PATCH_PX), -(-self.width // PATCH_PX)
        patches = max(1, self.spendable // 32)
        columns = min(patches, max(1, math.isqrt(patches * self.width // self.height)))
        return patches // columns, columns

    @property
    def patches(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def mean_rate(self) -> int:
        return min(TEXTURE_SYMBOLS, max(0, self.spendable // self.patches - STRUCTURE_SYMBOLS - 2))

    @cached_property
    def _structure_order(self) -> Array:
        rows, columns = np.indices(self.grid)
        return np.argsort(_BAYER[rows % 4, columns % 4], axis=None, kind="stable")

    def structure_patches(self, sixteenths: range) -> Array:
        """Any run of sixteenths is spread evenly over the picture, so the rest can stand in for it."""
        first, end = (bound * self.patches // SIXTEENTHS for bound in (sixteenths.start, sixteenths.stop))
        return self._structure_order[first:end]

    @cached_property
    def block_of_patch(self) -> Array:
        rows, columns = np.indices(self.grid)
        return (rows * 4 // self.grid[0] * 4 + columns * 4 // self.grid[1]).ravel()

    @cached_property
    def texture_order(self) -> Array:
        return np.argsort(self.block_of_patch, kind="stable")


geometry_of = lru_cache(maxsize=256)(Geometry)


@dataclass(frozen=True)
class Part:
    """One slot's contents: some sixteenths of the structure block, then a run of texture patches."""

    geometry: Geometry
    structure: range
    first_texture: int = 0
    levels: tuple[int, ...] = ()
    gain_step: int = 0

    def _digits(self) -> list[tuple[int, int]]:
        """Side information as (value, number of possible values)."""
        geometry, size = self.geometry, (self.geometry.width, self.geometry.height)
        digits = [(0, 2)] if size == _USUAL_SIZE else [(1, 2), (size[0], _SIDE_RANGE), (size[1], _SIDE_RANGE)]
        if geometry.share == SIXTEENTHS and len(self.structure) == 4 and self.structure.start % 4 == 0:
            digits += [(0, 2), (self.structure.start // 4, 4)]
        else:
            digits += [(1, 2), (geometry.share - 1, 16), (self.structure.start, 17), (len(self.structure), 17)]
        digits += [(self.gain_step, GAIN_STEPS), (self.first_texture, geometry.patches + 1)]
        return [*digits, (len(self.levels), geometry.patches + 1 - self.first_texture)]

    @property
    def side_bits(self) -> int:
        return (math.prod(base for _, base in self._digits()) * LEVELS ** len(self.levels) - 1).bit_length()

    def side(self) -> bytes:
        number = 0
        for value, base in reversed([*self._digits(), *((level, LEVELS) for level in self.levels)]):
            number = number * base + value
        return number.to_bytes(-(-self.side_bits // 8))

    @property
    def structure_patches(self) -> Array:
        return self.geometry.structure_patches(self.structure)

    @property
    def texture_patches(self) -> Array:
        return self.geometry.texture_order[self.first_texture :][: len(self.levels)]

    @property
    def structure_symbols(self) -> int:
        return STRUCTURE_SYMBOLS * len(self.structure_patches)

    def rates(self, analog_symbols: int) -> Array:
        """The texture rates, when the slot has room for this many symbols after its side information."""
        rungs = ladder(self.geometry.mean_rate)
        return fill_rates(np.array(self.levels, int), rungs, analog_symbols - self.structure_symbols)

    def positions(self, rates: Array) -> tuple[Array, Array]:
        """The channel and patch of each of the slot's symbols, in order."""
        patch, channel = np.nonzero(np.arange(TEXTURE_SYMBOLS) < rates[:, None])
        structure = self.structure_patches
        return (
            np.concatenate([np.tile(np.arange(STRUCTURE_SYMBOLS), len(structure)), channel + STRUCTURE_SYMBOLS]),
            np.concatenate([structure.repeat(STRUCTURE_SYMBOLS), self.texture_patches[patch]]),
        )


def read_part(slot: UavSlot, symbols: int) -> Part:
    """Parses and checks a slot's side information. `symbols` is the stream's budget."""
    if len(slot.side) > 2**14 or len(slot.side) != -(-slot.side_bits // 8):
        raise PeerError("a slot's side information has the wrong length")
    number = int.from_bytes(slot.side)

    def digit(base: int) -> int:
        nonlocal number
        number, value = divmod(number, base)
        return value

    width, height = (digit(_SIDE_RANGE), digit(_SIDE_RANGE)) if digit(2) else _USUAL_SIZE
    check_frame_size(width, height)
    share, start, count = (digit(16) + 1, digit(17), digit(17)) if digit(2) else (SIXTEENTHS, 4 * digit(4), 4)
    geometry = geometry_of(width, height, symbols, share)
    gain_step, first = digit(GAIN_STEPS), digit(geometry.patches + 1)
    levels = tuple(digit(LEVELS) for _ in range(digit(geometry.patches + 1 - first)))
    part = Part(geometry, range(start, start + count), first, levels, gain_step)
    analog = len(slot.symbols) / 2
    if start + count > SIXTEENTHS or part.side_bits != slot.side_bits:
        raise PeerError("a slot's side information is malformed")
    if part.structure_symbols + part.rates(int(analog)).sum() != analog:
        raise PeerError("a slot's symbols do not match its side information")
    return part


def slot_symbols(slot: UavSlot) -> Array:
    if len(slot.symbols) % 2 or not np.isfinite(symbols := np.frombuffer(slot.symbols, "<f2")).all():
        raise PeerError("a slot holds a NaN, an infinity or half a symbol")
    return symbols.astype(np.float32)


def check_slots(picture: UavPicture) -> None:
    indices = [slot.index for slot in picture.slots[: HORIZON_SLOTS + 1]]
    if len(set(indices)) < len(indices) or max(indices, default=0) >= HORIZON_SLOTS:
        raise PeerError("a picture names a slot twice, or one outside its horizon")
    for values in (picture.snr_db, picture.forecast_db):
        if len(values) not in (0, HORIZON_SLOTS) or not np.isfinite(values).all():
            raise PeerError("a picture's SNRs are not one finite number for each slot")
