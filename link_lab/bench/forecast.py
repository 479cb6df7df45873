"""The SNR forecast against repeating the last value, and against knowing the channel's true statistics."""

from pathlib import Path

import numpy as np

from channel_emulator.radios.air_to_ground import AirToGround
from channel_emulator.radios.trace import read_trace
from link_core.arrays import Array
from link_core.settings import Settings
from link_core.uav.flight import HORIZON_SLOTS, SLOT_MS
from link_core.uav.forecast_features import AHEAD
from link_lab.report import Report
from link_lab.training.forecast import Series, random_flight, windows
from link_models.catalogue import find_model
from link_models.runtime import load_graph

_FLIGHTS, _SLOTS = 30, 4000
_UNSEEN = 2**40
"""Training draws its seeds below this."""


def _errors(settings: Settings, series: Series, nows: Array) -> dict[str, Array]:
    features, anchors, truth = map(np.array, zip(*windows(series, nows, censored=False), strict=True))
    change = load_graph(find_model("forecast", settings.models), "forecast")(features)[0]
    return {"forecast": anchors + change - truth, "last value": series[0][nows - 1, None] - truth}


def _flight_errors(settings: Settings, index: int) -> dict[str, Array]:
    seed = _UNSEEN + settings.seed * _FLIGHTS + index
    radio = AirToGround(settings.model_copy(update={"seed": seed}), "", random_flight(np.random.default_rng(seed)))
    slots, nows = np.arange(_SLOTS), np.arange(HORIZON_SLOTS, _SLOTS - AHEAD, HORIZON_SLOTS)
    snr_db, ahead = radio.snr_db(0, _SLOTS), nows[:, None] + np.arange(AHEAD)
    mean_db, spread_db, correlations = radio.statistics(slots)
    shadowing = ((snr_db - mean_db) / spread_db)[nows - 1, None] * correlations[ahead].cumprod(1)
    errors = _errors(settings, (snr_db, radio.flight.at(slots * SLOT_MS / 1000)), nows)
    return errors | {"true statistics": (mean_db[ahead] + spread_db[ahead] * shadowing) - snr_db[ahead]}


def bench_forecast(settings: Settings, report: Report) -> None:
    runs = {f"{_FLIGHTS} unseen a2g flights": [_flight_errors(settings, index) for index in range(_FLIGHTS)]}
    if settings.source:
        path = Path(settings.source.get_secret_value())
        for log in sorted(path.glob("*.csv")) if path.is_dir() else [path]:
            snr_db = np.pad(read_trace(log)[1], (0, AHEAD - HORIZON_SLOTS), "edge")
            if len(snr_db) > AHEAD + 1:
                runs[log.name] = [_errors(settings, (snr_db, None), np.arange(1, len(snr_db) - AHEAD))]
    rows = [
        {"channel": name}
        | {key: float(np.sqrt(np.mean([part[key][:, :HORIZON_SLOTS] ** 2 for part in parts]))) for key in parts[0]}
        for name, parts in runs.items()
    ]
    report.table("forecast", "RMS error over the next 10 slots or samples (dB)", rows)
