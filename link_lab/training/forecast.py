"""Trains the SNR forecast on simulated flights, blockage, and real logs."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from channel_emulator.radios.air_to_ground import AirToGround
from channel_emulator.radios.outages import Blockage
from channel_emulator.radios.trace import read_trace
from link_core.arrays import Array
from link_core.settings import Settings
from link_core.uav.flight import DEFAULT_FLIGHT, SLOT_MS, Flight
from link_core.uav.forecast_features import AHEAD, HISTORY, USUAL_THRESHOLD_DB, forecast_features
from link_lab.training import footage
from link_lab.training.loop import History, Job, train
from link_models.networks.forecaster import Forecaster

Series = tuple[Array, Array | None]
"""SNR in dB, and positions where the ground station's place is known."""


def random_flight(rng: np.random.Generator) -> Flight:
    reach = rng.uniform(60, 350)
    points = np.column_stack([rng.uniform(-reach, reach, (6, 2)), rng.uniform(25, 120, 6)])
    return Flight.through(np.vstack([points, points[:1]]), rng.uniform(3, 25, 6))


def windows(series: Series, nows: Array, censored: bool) -> Iterator[tuple[Array, Array, Array]]:
    """Features, anchors and the true SNRs, for forecasts made just before each slot of `nows`."""
    snr_db, path_m = series
    heard = np.where(snr_db < USUAL_THRESHOLD_DB, np.nan, snr_db) if censored else snr_db
    heard = np.concatenate([np.full(HISTORY, np.nan), heard])
    if path_m is not None:
        path_m = np.pad(path_m, ((HISTORY, 0), (0, 0)), "edge")
    for now in nows:
        window = None if path_m is None else path_m[now : now + HISTORY + AHEAD]
        yield *forecast_features(heard[now : now + HISTORY], window), snr_db[now : now + AHEAD]


def _simulated(rng: np.random.Generator, logs: list[tuple[Array, Array]], slots: int = 2000) -> Series:
    kind, times_s = rng.random(), np.arange(slots) * SLOT_MS / 1000
    channel = {"snr_db": rng.uniform(8, 26), "a2g": {"sight": "logistic" if kind < 0.07 else "threshold"}}
    settings = Settings.model_validate({"seed": int(rng.integers(2**31)), "channel": channel})
    if kind < 0.62:
        radio = AirToGround(settings, "", random_flight(rng))
        return radio.snr_db(0, slots), radio.flight.at(times_s)
    if kind < 0.78:
        snr_db = Blockage(settings, "").snr_db(0, slots)
    elif kind < 0.81:
        log_s, log_db = logs[rng.integers(len(logs))]
        snr_db = np.interp(times_s + rng.uniform(0, log_s[-1]), log_s, log_db)
    elif kind < 0.83:
        snr_db = np.full(slots, settings.channel.snr_db)
    else:  # a log at its own sample rate
        log_db = logs[rng.choice(len(logs), p=_shares(logs))][1][:: rng.choice([-1, 1]) * rng.choice([1, 1, 2])]
        return (log_db - log_db.mean()) * rng.uniform(0.7, 1.3) + rng.uniform(5, 25), None
    return snr_db, DEFAULT_FLIGHT.at(times_s + rng.uniform(0, 50)) if rng.random() < 0.3 else None


def _shares(logs: list[tuple[Array, Array]]) -> Array:
    """Logs that repeat their values carry less."""
    changes = np.array([np.count_nonzero(np.diff(snr_db)) for _, snr_db in logs], float) ** 2
    return changes / changes.sum()


def train_forecast(job: Job) -> tuple[Forecaster, History]:
    rng = np.random.default_rng(job.seed)
    logs = [read_trace(path) for path in footage.find(job.data, "radio/train/*.csv")]
    examples: list[tuple[Array, Array, Array]] = []
    for _ in range(max(20, job.steps // 5)):
        series = _simulated(rng, logs)
        examples += windows(series, rng.integers(1, len(series[0]) - AHEAD, 120), censored=rng.random() < 0.5)
    features, anchors, truths = (
        torch.tensor(np.array(part), dtype=torch.float32, device=job.device) for part in zip(*examples, strict=True)
    )
    net, split = Forecaster(), len(features) // 20

    def draw(rng: np.random.Generator, held_out: bool) -> list[Array]:
        return [rng.integers(split, size=2048) if held_out else rng.integers(split, len(features), 512)]

    def loss_of(rows: Tensor) -> Tensor:
        change, spread, usable = (output.float() for output in net(features[rows]))
        error = (anchors[rows] + change - truths[rows]).square()
        likelihood = error.detach() / (2 * spread**2) + spread.log()
        usability = F.binary_cross_entropy_with_logits(usable, (truths[rows] >= USUAL_THRESHOLD_DB).float())
        return (
            (error / (spread.detach().mean(1, keepdim=True) + 3) ** 2).mean() * 4 + 0.1 * likelihood.mean() + usability
        )

    return net, train("forecast", net, draw, loss_of, job, 3e-3)
