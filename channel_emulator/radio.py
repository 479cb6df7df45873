"""What every channel model provides: conditions for each 10 ms slot."""

import math
import zlib
from abc import ABC, abstractmethod

import numpy as np

from link_core.arrays import Array
from link_core.settings import Settings

CHUNK_SLOTS = 1000
_CHUNKS_KEPT = 32
"""Longer than a message can wait in the emulator's queue."""


class Radio(ABC):
    """Slots are drawn in order, a chunk at a time, so the result does not depend on who asks for which."""

    has_threshold = True
    round_trip_ms = 0.0

    def __init__(self, settings: Settings, stream: str) -> None:
        self.settings = settings.channel
        self._seed = [settings.seed, zlib.crc32(stream.encode())]
        self._chunks: dict[int, tuple[Array, Array]] = {}

    @abstractmethod
    def draw(self, slots: Array, rng: np.random.Generator) -> Array:
        """The SNR in dB of consecutive slots, carrying on from the call before."""

    def draw_with_power(self, slots: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.draw(slots, rng), np.full(len(slots), self.settings.power_w)

    @property
    def default_rate_bps(self) -> float:
        """Scene paper, eq. 2."""
        return self.settings.bandwidth_hz * math.log2(1 + 10 ** (self.settings.snr_db / 10))

    @property
    def threshold_db(self) -> float:
        return self.settings.threshold_db if self.has_threshold else -math.inf

    def rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([*self._seed, *purpose])

    def _chunk(self, index: int) -> tuple[Array, Array]:
        if index not in self._chunks:
            newest = next(reversed(self._chunks), -1)
            for chunk in range(newest + 1 if 0 < index - newest < _CHUNKS_KEPT else index, index + 1):
                slots = np.arange(chunk * CHUNK_SLOTS, (chunk + 1) * CHUNK_SLOTS)
                self._chunks[chunk] = self.draw_with_power(slots, self.rng(0, chunk))
            for old in list(self._chunks)[:-_CHUNKS_KEPT]:
                del self._chunks[old]
        return self._chunks[index]

    def slot(self, slot: int) -> tuple[float, float]:
        """SNR in dB and transmit power in watts."""
        chunk, offset = divmod(slot, CHUNK_SLOTS)
        snr_db, power_w = self._chunk(chunk)
        return float(snr_db[offset]), float(power_w[offset])

    def snr_db(self, first: int, count: int) -> Array:
        return np.array([self.slot(slot)[0] for slot in range(first, first + count)])


class Shadowing:
    """The first-order autoregressive process of the UAV paper's eq. 6, with unit variance."""

    def __init__(self) -> None:
        self._last: float | None = None

    def draw(self, correlations: Array, rng: np.random.Generator) -> Array:
        value, values = rng.normal() if self._last is None else self._last, []
        innovations = np.sqrt(1 - correlations**2) * rng.normal(size=len(correlations))
        for correlation, innovation in zip(correlations.tolist(), innovations.tolist(), strict=True):
            value = correlation * value + innovation
            values.append(value)
        self._last = value
        return np.array(values)


class Outages:
    """A two-state Markov chain over slots."""

    def __init__(self, start_chance: float, end_chance: float, out: bool | None = None) -> None:
        self._start, self._end, self._out = start_chance, end_chance, out

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        out = rng.random() < self._start / (self._start + self._end) if self._out is None else self._out
        states = []
        for chance in rng.random(count).tolist():
            out = chance >= self._end if out else chance < self._start
            states.append(out)
        self._out = out
        return np.array(states)
