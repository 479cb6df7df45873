"""How a picture's symbols are shared among its 16x16 patches."""

import numpy as np

from link_core.arrays import Array

PATCH_PX = 16
STRUCTURE_SYMBOLS = 8
"""Sent for every patch."""
TEXTURE_SYMBOLS = 248
"""The most that one patch can take."""
LEVELS = 5

_LADDERS = {
    0: (0, 2, 4, 8, 16),
    8: (0, 4, 10, 20, 40),
    24: (0, 10, 24, 46, 88),
    60: (4, 26, 56, 104, 180),
    120: (14, 56, 112, 176, 248),
    248: (120, 180, 220, 240, 248),
}


def ladder(mean_rate: int) -> Array:
    """The texture rates that a patch may take when the mean is `mean_rate`; integer arithmetic only."""
    means = list(_LADDERS)
    high = next(mean for mean in means[1:] if mean >= mean_rate)
    low = means[means.index(high) - 1]
    below, above = np.array(_LADDERS[low]), np.array(_LADDERS[high])
    return below + (above - below) * (mean_rate - low) // (high - low)


def choose_levels(energy: Array, rungs: Array, capacity: int) -> Array:
    """Each patch's rung, buying the most energy that `capacity` symbols can.

    `energy` is [patch, texture coefficient]. Every patch gets at least the lowest rung.
    """
    kept = np.pad(energy.cumsum(1), ((0, 0), (1, 0)))[:, rungs]
    costs = np.diff(rungs)
    value = np.minimum.accumulate(np.diff(kept) / np.maximum(costs, 1), axis=1)
    order = np.argsort(-value, axis=None, kind="stable")
    affordable = costs[order % len(costs)].cumsum() <= capacity - rungs[0] * len(energy)
    return np.bincount(order[affordable] // len(costs), minlength=len(energy))


def fill_rates(levels: Array, rungs: Array, capacity: int) -> Array:
    """The rates for `levels`, with what is left of `capacity` shared evenly. Both ends derive this."""
    rates = rungs[levels]
    while (left := capacity - int(rates.sum())) and (free := rates < TEXTURE_SYMBOLS if left > 0 else rates > 0).any():
        each, extra = divmod(left, count := int(free.sum()))
        rates[free] = np.clip(rates[free] + each + (np.arange(count) < extra), 0, TEXTURE_SYMBOLS)
    return rates
