"""The scene paper's F composite fading, with power control."""

import math

import numpy as np

from channel_emulator.radio import Radio
from channel_emulator.radios.outages import NO_SIGNAL_DB
from link_core.arrays import Array
from link_core.settings import ChannelSettings, FadingSettings


def _watts(dbm: float) -> float:
    return float(10 ** (dbm / 10 - 3))


def mean_gain(fading: FadingSettings) -> float:
    return float(10 ** (-(35.3 + 37.6 * math.log10(fading.distance_m)) / 10))


def draw_gains(fading: FadingSettings, count: int, rng: np.random.Generator) -> Array:
    """Eq. 1 is a scaled F distribution."""
    return mean_gain(fading) * (fading.m_s - 1) / fading.m_s * rng.f(2 * fading.m, 2 * fading.m_s, count)


def mean_power_w(channel: ChannelSettings) -> float:
    """Eq. 6, with its gamma functions cancelled."""
    m, m_s = channel.fading.m, channel.fading.m_s
    return _watts(channel.snr_db + channel.fading.noise_dbm) / mean_gain(channel.fading) * m * m_s / (m - 1) / (m_s - 1)


class Fading(Radio):
    """Power control holds the SNR at `snr_db`. A slot that would need too much power is an outage."""

    @property
    def threshold_db(self) -> float:
        return min(self.settings.threshold_db, self.settings.snr_db)

    def draw_with_power(self, slots: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        own = self.settings.fading
        power_w = _watts(self.settings.snr_db + own.noise_dbm) / draw_gains(own, len(slots), rng)  # eq. 3
        usable = power_w <= _watts(own.max_power_dbm)
        return np.where(usable, self.settings.snr_db, NO_SIGNAL_DB), power_w * usable

    def draw(self, slots: Array, rng: np.random.Generator) -> Array:
        return self.draw_with_power(slots, rng)[0]
