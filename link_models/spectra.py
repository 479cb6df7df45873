"""The codebook of texture spectra, which says which of a patch's coefficients are sent and with what power.

The edge names one spectrum for each patch. A slot then carries those coefficients of its patches that the spectra
expect to be largest, so the receiver needs only the names and the number of symbols. Variances are integer levels,
eight to an octave, so that every processor ranks them alike.
"""

import io
import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import constriction
import numpy as np

from link_core.arrays import Array
from link_core.range_coding import Bits, prefix_free_bits
from link_core.uav.layout import Geometry, Part
from link_core.uav.patches import STRUCTURE_SYMBOLS, SYMBOLS
from link_models.catalogue import Model

SPECTRA = 128
UNKNOWN = SPECTRA
"""Stands for the patch before the first, and for a patch whose texture was lost."""
VARIANCES = np.exp2(np.arange(256, dtype=np.float32) / 8 - 24)
_BAND_EDGES, _LOWEST_WATER = (116, 134, 148, 160), 48
_NOISE = 0.2
"""The share of its variance that the channel takes from the weakest coefficient sent."""
_LEVELS_TO_HALVE = 13
"""Raising the water by this much about halves the symbols sent."""
_BIT_PRICE = 1.15


def level_of(variance: Array) -> Array:
    return np.clip(np.round(8 * np.log2(variance + 1e-12) + 192), 0, 255).astype(np.uint8)


@dataclass(frozen=True)
class Choice:
    """Each patch's spectrum, the bits that name it, and about how many symbols it takes with them.

    `water` is the level of variance above which a coefficient was worth a symbol.
    """

    names: Array
    water: int
    band: int
    bits: Array
    symbols: Array


@dataclass(frozen=True, eq=False)
class Spectra:
    """`levels` is [spectrum, coefficient], and `odds` is [band, spectrum before, spectrum]. Both know UNKNOWN."""

    levels: Array
    odds: Array

    @cached_property
    def _bits(self) -> Array:
        return np.log2(self.odds.sum(2, keepdims=True) / self.odds).astype(np.float32)

    @cached_property
    def _models(self) -> list[list[object]]:
        return [[constriction.stream.model.Categorical(row * 1.0, perfect=False) for row in band] for band in self.odds]

    @cached_property
    def _scales(self) -> Array:
        return np.ascontiguousarray(VARIANCES[self.levels].T ** 0.25)

    def choose_at(self, energy: Array, water: int) -> Choice:
        """Reverse water-filling with SoftCast's powers: the least error, when a symbol or a bit has a price."""
        spread = np.sqrt(VARIANCES / VARIANCES[water := min(255, max(_LOWEST_WATER, water))])
        levels, band, over = self.levels[:SPECTRA], int(np.digitize(water, _BAND_EDGES)), spread > 1
        saved = (over * (1 - _NOISE / spread) / VARIANCES[water]).take(levels)
        costs = (over * (1 + _NOISE * (spread - 2))).take(levels).sum(1) - energy @ saved.T
        bits = self._bits[band] * _BIT_PRICE
        onward = np.vstack([bits[:SPECTRA].T, np.zeros(SPECTRA, np.float32)])
        chain = np.concatenate([[UNKNOWN], (costs + 0.7 * bits[UNKNOWN]).argmin(1), [UNKNOWN]])
        for first in (0, 1, 0):  # every other name is chosen again, given the two beside it
            before, after = chain[first:-2:2], chain[first + 2 :: 2]
            chain[first + 1 : -1 : 2] = (costs[first::2] + bits[before] + onward[after]).argmin(1)
        names, bits = chain[1:-1], self._bits[band, chain[:-2], chain[1:-1]]
        return Choice(names, water, band, bits, (levels > water).sum(1)[names] + bits)

    def choose(self, energy: Array, room: float) -> Choice:
        """Names a spectrum for each row of `energy`, [patch, coefficient], so that all take about `room` symbols."""
        sample = energy[:: 1 + len(energy) // 50].ravel()
        rank = int(np.clip(len(sample) * (1 - room / energy.size), 0, len(sample) - 1))
        water = int(level_of(np.partition(sample, rank)[rank])) - 2
        for _ in range(3):
            choice = self.choose_at(energy, water)
            if abs(rise := round(_LEVELS_TO_HALVE * math.log2(max(1, choice.symbols.sum()) / max(1, room)))) < 2:
                break
            water = choice.water + rise
        return choice

    def sent(self, names: Array, symbols: int) -> Array:
        """Which [patch, coefficient] fill this many symbols."""
        levels = self.levels[names]
        above = np.bincount(levels.ravel(), minlength=257)[::-1].cumsum()
        rank = min(256, max(1, int(above.searchsorted(symbols))))
        chosen = levels > 256 - rank
        chosen.ravel()[np.flatnonzero(levels == 256 - rank)[: symbols - above[rank - 1]]] = True
        return chosen

    def worth(self, energy: Array, names: Array, sent: Array, water: int) -> float:
        """The error that sending these [patch, coefficient] saves, less the price of their power."""
        spread, noise = np.sqrt(VARIANCES.take(self.levels[names][sent])), _NOISE * np.sqrt(VARIANCES[water])
        return float((energy[sent] * spread / (spread + noise) - noise * spread).sum())

    def scales(self, names: Array) -> Array:
        """What each [coefficient, patch] is divided by to make a symbol: the root of its spread, as in SoftCast."""
        return self._scales.take(names, 1)

    def write(self, encoder: Any, names: Array, band: int) -> Bits:
        """Adds the names to a range encoder, and returns all that it holds."""
        models, before = self._models[band], UNKNOWN
        for name in names.tolist():
            encoder.encode(name, models[before])
            before = name
        return prefix_free_bits(encoder)

    def read(self, decoder: Any, count: int, band: int) -> Array:
        """Those that do not decode are unknown."""
        models, names, name = self._models[band], np.full(count, UNKNOWN), UNKNOWN
        with suppress(AssertionError):
            for index in range(count):
                names[index] = name = decoder.decode(models[name])
        return names

    def save(self) -> bytes:
        np.savez_compressed(file := io.BytesIO(), levels=self.levels, odds=self.odds)
        return file.getvalue()


class Selection:
    """What the networks are told of a picture's texture, gathered slot by slot at either end."""

    def __init__(self, spectra: Spectra, geometry: Geometry) -> None:
        self._spectra, self._grid = spectra, geometry.grid
        self._names = np.full(geometry.patches, UNKNOWN)
        self._sent = np.zeros((SYMBOLS, geometry.patches), np.float32)

    def add(self, part: Part, names: Array, sent: Array) -> tuple[Array, Array]:
        """Returns the channel and patch of each of the slot's symbols."""
        positions = part.positions(sent)
        self._names[part.texture_patches], self._sent[positions] = names, 1
        return positions

    def planes(self) -> list[Array]:
        """The networks' `scales` and `sent`."""
        planes = self._spectra.scales(self._names), self._sent[STRUCTURE_SYMBOLS:]
        return [plane.reshape(1, -1, *self._grid) for plane in planes]


def spectra_file(model_name: str) -> str:
    return f"{model_name}_spectra.npz"


@cache
def load_spectra(model: Model) -> Spectra:
    return Spectra(**np.load(io.BytesIO(model.read(spectra_file(model.name)))))
