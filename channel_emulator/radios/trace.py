"""A measured SNR log, interpolated to slots and repeated."""

from pathlib import Path

import numpy as np

from channel_emulator.radio import Radio
from link_core.arrays import Array
from link_core.errors import InputError
from link_core.settings import Settings
from link_core.uav.flight import SLOT_MS
from link_core.uav.flight_plans import rising_times
from link_core.user_files import read_table

_COLUMNS = {
    "time": ("t_s", "time_s", "time", "t", "seconds", "time_sec", "elapsed_s"),
    "snr": ("snr_db", "sinr_db", "snr", "sinr", "sinr_reported"),
}


def read_trace(path: Path) -> tuple[Array, Array]:
    """Times in seconds from zero, and SNRs in dB. A row with no SNR is a missed sample."""
    rows = [(number, row) for number, row in read_table(path, _COLUMNS) if "snr" in row]
    if not rows:
        raise InputError(f"{path}: holds no SNR values")
    for number, row in rows:
        if abs(row["snr"]) > 150:
            raise InputError(f"{path}, row {number}: {row['snr']:g} is not an SNR in dB")
    return rising_times(path, rows), np.array([row["snr"] for _, row in rows])


class Trace(Radio):
    def __init__(self, settings: Settings, stream: str) -> None:
        super().__init__(settings, stream)
        self._times_s, self._snr_db = read_trace(Path(settings.channel.name.partition(":")[2]))

    def draw(self, slots: Array, rng: np.random.Generator) -> Array:
        return np.interp(slots * SLOT_MS / 1000 % self._times_s[-1], self._times_s, self._snr_db)
