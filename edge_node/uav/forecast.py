"""Forecasts each slot of the next horizon from the SNR reports that came back, and from the flight."""

import math

import numpy as np

from edge_node.uav.slot_scheduler import Forecast
from link_core.arrays import Array
from link_core.uav.flight import HORIZON_SLOTS, SLOT_MS, Positions
from link_core.uav.forecast_features import AHEAD, HISTORY, USUAL_THRESHOLD_DB, forecast_features
from link_core.wire.uplink_pb2 import SnrReport
from link_models.catalogue import Model
from link_models.runtime import load_graph

_REPORT_LAG_SLOTS = 2
_SILENCE_SLOTS = 100
"""Reports that are later than this are missing, not slow."""


class Forecaster:
    def __init__(self, model: Model, positions: Positions | None, oracle_error_db: float | None) -> None:
        self._graph, self._positions, self._error_db = load_graph(model, "forecast"), positions, oracle_error_db
        self._history_db, self._next_slot = np.full(HISTORY, np.nan), 0
        self._threshold_db = -math.inf
        self._oracle: SnrReport | None = None

    def hear(self, report: SnrReport) -> None:
        self._threshold_db = report.threshold_db if report.HasField("threshold_db") else -math.inf
        if report.oracle_db:
            self._oracle = report
        if report.snr_db and report.first_slot >= self._next_slot:
            gap = np.full(min(HISTORY, report.first_slot - self._next_slot), np.nan)
            self._history_db = np.concatenate([self._history_db, gap, np.clip(report.snr_db, -50, 60)])[-HISTORY:]
            self._next_slot = report.first_slot + len(report.snr_db)

    def forecast(self, first_slot: int) -> Forecast:
        if self._error_db is not None and self._oracle is not None:
            offset = first_slot - self._oracle.oracle_first_slot
            if 0 <= offset <= len(self._oracle.oracle_db) - HORIZON_SLOTS:
                return self._from_oracle(np.array(self._oracle.oracle_db), offset)
        if not self._next_slot:  # no word yet: every slot is as good as any other
            hope_db = np.full(HORIZON_SLOTS, max(self._threshold_db, USUAL_THRESHOLD_DB) + 10)
            return Forecast(hope_db, np.ones(HORIZON_SLOTS), hope_db, self._threshold_db)
        return self._neural(first_slot)

    def _neural(self, first_slot: int) -> Forecast:
        shift_db = USUAL_THRESHOLD_DB - self._threshold_db if math.isfinite(self._threshold_db) else 0.0
        now = self._next_slot if first_slot - self._next_slot < _SILENCE_SLOTS else first_slot - _REPORT_LAG_SLOTS
        history_db = np.concatenate([self._history_db, np.full(min(HISTORY, now - self._next_slot), np.nan)])
        path_m = self._positions.at(np.arange(now - HISTORY, now + AHEAD) * SLOT_MS / 1000) if self._positions else None
        features, anchor_db = forecast_features(history_db[-HISTORY:] + shift_db, path_m)
        change_db, spread_db, usable = (output[0].astype(float) for output in self._graph(features[None]))
        slots = np.clip(first_slot - now + np.arange(HORIZON_SLOTS), 0, AHEAD - 1)
        snr_db, spread_db = (anchor_db + change_db)[slots] - shift_db, spread_db[slots]
        if not math.isfinite(self._threshold_db):
            return Forecast(snr_db, np.ones(HORIZON_SLOTS), snr_db, self._threshold_db)
        chance = 0.5 + 0.5 * np.tanh(usable[slots] / 2)
        return Forecast(
            snr_db, chance, np.maximum(snr_db + (1 - chance) * spread_db, self._threshold_db), self._threshold_db
        )

    def _from_oracle(self, noisy_db: Array, offset: int) -> Forecast:
        """Weighs the truth-plus-noise of the paper's section V-C against how this channel has behaved."""
        horizon = slice(offset, offset + HORIZON_SLOTS)
        assert self._error_db is not None
        if self._error_db < 0.5 or not math.isfinite(self._threshold_db):
            chance, snr_db = (noisy_db >= self._threshold_db).astype(float), noisy_db
        else:
            past_db = self._history_db[-max(1, min(HISTORY, self._next_slot)) :]
            chance, snr_db = _smooth(noisy_db, self._error_db, past_db, self._threshold_db)
        return Forecast(noisy_db[horizon], chance[horizon], snr_db[horizon], self._threshold_db)


def _smooth(noisy_db: Array, error_db: float, past_db: Array, threshold_db: float) -> tuple[Array, Array]:
    """Forward-backward over two states, usable and out. Returns the chance of the first, and its SNR."""
    out = np.isnan(past_db)
    counts = np.array([[8.0, 1], [1, 2]])
    np.add.at(counts, (out[:-1].astype(int), out[1:].astype(int)), 1)
    moves = counts / counts.sum(1, keepdims=True)
    levels_db = np.concatenate([past_db[~out], threshold_db + np.array([6.0, 14])])
    means_db, variance = np.array([levels_db.mean(), threshold_db - 9]), levels_db.var() + 1
    fit = np.exp(-((noisy_db[:, None] - means_db) ** 2) / (2 * (variance + error_db**2))) + 1e-30
    belief, forward = moves[int(out[-1])], []
    for slot_fit in fit:
        belief = belief @ moves * slot_fit
        forward.append(belief := belief / belief.sum())
    backward, chance = np.ones(2), np.zeros(len(fit))
    for slot in reversed(range(len(fit))):
        chance[slot] = forward[slot][0] * backward[0] / (forward[slot] @ backward)
        backward = moves @ (backward * fit[slot])
        backward /= backward.sum()
    return chance, means_db[0] + (noisy_db - means_db[0]) * variance / (variance + error_db**2)
