"""Shares a picture's symbols among the slots of a horizon, and places the structure block."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from link_core.arrays import Array
from link_core.uav.layout import SIXTEENTHS, Geometry, geometry_of, picture_budget
from link_core.uav.side import least_symbols

SLOTS_TO_FILL = 4
"""A slot holds at most a quarter of the budget."""


@dataclass(frozen=True)
class Forecast:
    """For each slot of the horizon: the SNR, the chance of passing the threshold, and the SNR if it does."""

    snr_db: Array
    usable_chance: Array
    usable_snr_db: Array
    threshold_db: float


@dataclass(frozen=True)
class Grant:
    slot: int
    symbols: int
    structure: range


@dataclass(frozen=True)
class Schedule:
    """Grants run from the best slot to the worst. With `whole_blocks` no texture block spans slots (eq. 28)."""

    geometry: Geometry
    grants: tuple[Grant, ...] = ()
    whole_blocks: bool = False


def _capacity(snr_db: Array) -> Array:
    return np.logaddexp2(0, snr_db * (np.log2(10) / 10))


def proportional_shares(forecast: Forecast, budget: int) -> list[tuple[int, int]]:
    """Eq. 24-27, clipped to the slot limit. Returns (slot, symbols), best first."""
    weights = np.where(forecast.snr_db >= forecast.threshold_db, _capacity(forecast.snr_db), 0)
    exact = budget * weights / (weights.sum() + 1e-12)
    shares = np.floor(exact).astype(int)
    by_fraction = [slot for slot in np.argsort(shares - exact, kind="stable") if weights[slot]]
    shares[by_fraction[: budget - shares.sum()]] += 1
    order = np.argsort(-forecast.snr_db, kind="stable").tolist()
    return [(slot, min(int(shares[slot]), budget // SLOTS_TO_FILL)) for slot in order if shares[slot]]


def uniform_shares(forecast: Forecast, budget: int) -> list[tuple[int, int]]:
    return [(slot, budget // len(forecast.snr_db)) for slot in range(len(forecast.snr_db))]


def best_shares(forecast: Forecast, budget: int) -> list[tuple[int, int]]:
    """Fills the slots most worth having. A doubtful slot is left empty, and the picture coded to fit the rest."""
    chance = forecast.usable_chance
    # Losing a slot costs about as much as 12 dB of SNR in it, on top of its capacity.
    order = np.argsort(-chance * (_capacity(forecast.usable_snr_db) + 4), kind="stable")[:SLOTS_TO_FILL].tolist()
    floor = max(0.02, min(0.6, 0.7 * chance.max()))
    return [(slot, budget // SLOTS_TO_FILL) for slot in order if chance[slot] >= floor]


RULES: dict[str, Callable[[Forecast, int], list[tuple[int, int]]]] = {
    "best": best_shares,
    "paper": proportional_shares,
    "uniform": uniform_shares,
}


def _place_structure(geometry: Geometry, shares: list[tuple[int, int]], spread_over: int) -> list[Grant] | None:
    """Fills slots in order, giving each at most an equal part of the first `spread_over`."""
    grants, placed = [], 0
    for rank, (slot, symbols) in enumerate(shares):
        most = -(-(SIXTEENTHS - placed) // max(1, spread_over - rank))
        for count in range(most, -1, -1):
            if least_symbols(geometry, structure := range(placed, placed + count)) <= symbols:
                grants.append(Grant(slot, symbols, structure))
                placed += count
                break
    return grants if placed == SIXTEENTHS else None


def schedule(rule: str, forecast: Forecast, width: int, height: int, symbols: int) -> Schedule:
    """Structure is placed before any texture. If it cannot be, nothing is sent."""
    budget = picture_budget(symbols, width, height)
    shares = RULES[rule](forecast, budget)
    spread_over = 1
    if rule == "best" and shares:
        chances = forecast.usable_chance[[slot for slot, _ in shares]]
        spread_over = int((chances >= chances.max() - 0.1).sum())
    for share in range(round(SIXTEENTHS * sum(count for _, count in shares) / budget), 0, -1):
        geometry = geometry_of(width, height, symbols, share)
        if grants := _place_structure(geometry, shares, spread_over):
            return Schedule(geometry, tuple(grants), whole_blocks=rule != "best")
    return Schedule(geometry_of(width, height, symbols, SIXTEENTHS))
