"""Channels that never change."""

import math

import numpy as np

from channel_emulator.radio import Radio
from link_core.arrays import Array


class Awgn(Radio):
    has_threshold = False

    def draw(self, slots: Array, rng: np.random.Generator) -> Array:
        return np.full(len(slots), self.settings.snr_db)


class Clear(Awgn):
    default_rate_bps = math.inf

    def draw(self, slots: Array, rng: np.random.Generator) -> Array:
        return np.full(len(slots), 100.0)  # far below the precision of a symbol
