"""Where a picture's blocks lie in its slots."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from link_core.arrays import Array
from link_core.errors import PeerError
from link_core.uav.flight import HORIZON_SLOTS
from link_core.uav.patches import PATCH_PX, STRUCTURE_SYMBOLS, TEXTURE_SYMBOLS
from link_core.wire.uplink_pb2 import UavPicture, UavSlot

SIXTEENTHS = 16
TEXTURE_BLOCKS = 16
MIN_BUDGET = 512
_NATIVE_SYMBOLS, _SHRUNK_SYMBOLS = 23, 32
"""For each patch: the least at which a picture keeps its size, and what it is otherwise shrunk to have."""
_BAYER = np.array([[0, 4, 1, 5], [12, 8, 13, 9], [2, 6, 3, 7], [14, 10, 15, 11]])


def picture_budget(symbols: int, width: int, height: int) -> int:
    """`symbols` is for each 256x256 of area."""
    return max(MIN_BUDGET, symbols * width * height // 256**2)


def _block_of_patch(rows: int, columns: int) -> Array:
    row, column = np.indices((rows, columns)).reshape(2, -1)
    return row * 4 // rows * 4 + column * 4 // columns


def texture_order(rows: int, columns: int) -> Array:
    """Block by block, and to and fro within each, so that a patch follows a neighbour."""
    row, column = np.indices((rows, columns)).reshape(2, -1)
    return np.lexsort((np.where(row % 2, -column, column), row, _block_of_patch(rows, columns)))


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
        return self.spendable >= _NATIVE_SYMBOLS * -(-self.width // PATCH_PX) * -(-self.height // PATCH_PX)

    @cached_property
    def grid(self) -> tuple[int, int]:
        """Rows and columns."""
        if self.native:
            return -(-self.height // PATCH_PX), -(-self.width // PATCH_PX)
        patches = max(1, self.spendable // _SHRUNK_SYMBOLS)
        columns = min(patches, max(1, math.isqrt(patches * self.width // self.height)))
        return patches // columns, columns

    @property
    def patches(self) -> int:
        return self.grid[0] * self.grid[1]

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
        return _block_of_patch(*self.grid)

    @cached_property
    def texture_order(self) -> Array:
        return texture_order(*self.grid)


geometry_of = lru_cache(maxsize=256)(Geometry)


@dataclass(frozen=True)
class Part:
    """One slot's contents: some sixteenths of the structure block, then a run of texture patches."""

    geometry: Geometry
    structure: range
    texture: range = range(0)
    band: int = 0
    """The price band that its spectra were chosen in."""

    @property
    def structure_patches(self) -> Array:
        return self.geometry.structure_patches(self.structure)

    @property
    def texture_patches(self) -> Array:
        return self.geometry.texture_order[self.texture.start : self.texture.stop]

    @property
    def structure_symbols(self) -> int:
        return STRUCTURE_SYMBOLS * len(self.structure_patches)

    def positions(self, sent: Array) -> tuple[Array, Array]:
        """The channel and patch of each of the slot's symbols, in order. `sent` is [texture patch, coefficient]."""
        patch, channel = np.divmod(np.flatnonzero(sent), TEXTURE_SYMBOLS)
        structure = self.structure_patches
        return (
            np.concatenate([np.tile(np.arange(STRUCTURE_SYMBOLS), len(structure)), channel + STRUCTURE_SYMBOLS]),
            np.concatenate([structure.repeat(STRUCTURE_SYMBOLS), self.texture_patches[patch]]),
        )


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
