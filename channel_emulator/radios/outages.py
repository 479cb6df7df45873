"""Channels that are either up or out."""

import numpy as np

from channel_emulator.radio import Outages, Radio, Shadowing
from link_core.arrays import Array
from link_core.settings import Settings
from link_core.uav.flight import SLOT_MS

NO_SIGNAL_DB = -50.0


class Blockage(Radio):
    def __init__(self, settings: Settings, stream: str) -> None:
        super().__init__(settings, stream)
        self._own, self._shadowing = settings.channel.blockage, Shadowing()
        self._blocked = Outages(self._own.block_chance, self._own.clear_chance)

    def draw(self, slots: Array, rng: np.random.Generator) -> Array:
        shadowing_db = self._own.shadowing_db * self._shadowing.draw(np.full(len(slots), self._own.correlation), rng)
        return self.settings.snr_db + shadowing_db - self._own.depth_db * self._blocked.draw(len(slots), rng)


class Satellite(Radio):
    default_rate_bps = 20_000.0
    round_trip_ms = 700.0

    def __init__(self, settings: Settings, stream: str) -> None:
        super().__init__(settings, stream)
        own, slot_s = settings.channel.satellite, SLOT_MS / 1000
        self._outages = Outages(slot_s / own.outage_every_s, slot_s / own.outage_s, out=False)

    def draw(self, slots: Array, rng: np.random.Generator) -> Array:
        return np.where(self._outages.draw(len(slots), rng), NO_SIGNAL_DB, self.settings.snr_db)
