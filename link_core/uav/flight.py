"""Where the aircraft is, relative to the ground station."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from link_core.arrays import Array

SLOT_MS = 10
HORIZON_SLOTS = 10


class Positions(Protocol):
    """A flight plan, or live telemetry."""

    def at(self, times_s: Array) -> Array:
        """[time, (east, north, up)] in metres: flown for past times, planned for future ones."""


@dataclass(frozen=True)
class Flight:
    """Straight legs between timed points. At its end the flight starts again."""

    times_s: Array
    points_m: Array

    @staticmethod
    def through(points_m: Array, speeds_m_s: Array | float) -> "Flight":
        """`speeds_m_s` is for each leg."""
        legs_s = np.linalg.norm(np.diff(points_m, axis=0), axis=1) / speeds_m_s
        return Flight(np.concatenate([[0], legs_s.cumsum()]), points_m)

    def at(self, times_s: Array) -> Array:
        within = np.maximum(times_s, 0) % self.times_s[-1]
        return np.stack([np.interp(within, self.times_s, axis) for axis in self.points_m.T], 1)


DEFAULT_FLIGHT = Flight.through(
    np.array([[120, 0, 50], [170, 45, 50], [190, 20, 50], [150, -60, 60], [40, -120, 70], [-90, 40, 70], [120, 0, 50]]),
    15.0,
)
"""A 50-second circuit that dips under 15 degrees of elevation for about 2 s, 5 s in."""


def distance_and_elevation(positions_m: Array) -> tuple[Array, Array]:
    """Eq. 1 and 2, in metres (at least 1) and degrees."""
    distance_m = np.linalg.norm(positions_m, axis=1).clip(1)
    return distance_m, np.degrees(np.arcsin(positions_m[:, 2] / distance_m))
