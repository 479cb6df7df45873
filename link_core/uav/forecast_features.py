"""What the SNR forecast sees (UAV paper, eq. 10), shared by the edge and by training."""

import numpy as np

from link_core.arrays import Array
from link_core.uav.flight import distance_and_elevation

HISTORY = 512
AHEAD = 14
"""A horizon of 10 slots, and the few before it whose reports are still on their way."""
SCALE_DB = 8.0
USUAL_THRESHOLD_DB = 5.0
_RECENT = 12
_SPANS = (16, 48, 160, HISTORY)
FEATURES = 2 * _RECENT + 3 * len(_SPANS) + 7 + 2 * AHEAD
_SIGHT_DEG = 15.0


def forecast_features(history_db: Array, path_m: Array | None) -> tuple[Array, Array]:
    """Returns the features, and the anchor in dB that each slot's forecast is a change from.

    `history_db` is the last HISTORY slots, NaN where no report came. `path_m` is east, north and up
    from the ground station for those slots and the AHEAD after them, if the position is known.
    """
    heard = ~np.isnan(history_db)
    loss_db, sight, step = np.zeros(HISTORY + AHEAD), np.zeros(HISTORY + AHEAD), 0.0
    if path_m is not None:
        distance, elevation_deg = distance_and_elevation(path_m)
        loss_db = 20 * np.log10(distance / distance[HISTORY - 1])
        sight = elevation_deg - _SIGHT_DEG
        step = float(np.linalg.norm(path_m[HISTORY] - path_m[HISTORY - 1]))
    level = np.where(heard, history_db + loss_db[:HISTORY], 0)
    last = level[-1] if heard[-1] else 0.0
    relative = (level - last) * heard / SCALE_DB
    side = np.sign(sight)
    alike = side[:HISTORY] == side[HISTORY - 1]
    spans = []
    for span in _SPANS:
        counted = (heard & alike)[-span:]
        values = relative[-span:][counted] if counted.any() else np.zeros(1)
        spans += [values.mean(), values.std(), counted.mean()]
    jumps = np.abs(np.diff(history_db))
    jumps = jumps[~np.isnan(jumps)] if (~np.isnan(jumps)).any() else np.zeros(1)
    state = [
        (last - 12) / (2 * SCALE_DB),
        path_m is not None,
        np.exp(-step / 0.2),
        np.tanh(sight[HISTORY - 1] / 15),
        np.median(jumps) / 2,
        np.sqrt((jumps > 10).mean()) * 3,
        np.sqrt((heard[1:] != heard[:-1]).mean()) * 3,
    ]
    ahead = [(side[HISTORY:] - side[HISTORY - 1]) / 2, loss_db[HISTORY:].clip(-8, 8) / SCALE_DB]
    features = np.concatenate([relative[-_RECENT:], 1.0 - heard[-_RECENT:], spans, state, *ahead])
    return features.astype(np.float32), last - loss_db[HISTORY:]
