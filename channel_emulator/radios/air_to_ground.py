"""The UAV paper's air-to-ground channel along a flight."""

from statistics import NormalDist

import numpy as np

from channel_emulator.radio import Radio, Shadowing
from link_core.arrays import Array
from link_core.settings import Settings
from link_core.uav.flight import SLOT_MS, Flight, distance_and_elevation
from link_core.uav.flight_plans import load_flight

_LIGHT_M_S = 299_792_458


class AirToGround(Radio):
    def __init__(self, settings: Settings, stream: str, flight: Flight | None = None) -> None:
        super().__init__(settings, stream)
        self._own, self.flight = settings.channel.a2g, flight or load_flight(settings.uav.plan)
        self._shadowing, self._obstacles = Shadowing(), Shadowing()
        distance_m, elevation_deg = distance_and_elevation(
            self.flight.at(np.linspace(0, self.flight.times_s[-1], 4001))
        )
        order = np.argsort(distance_m)
        in_sight = (self.sight_chance(elevation_deg)[order] + 1e-9).cumsum()
        median_m = distance_m[order][np.searchsorted(in_sight, in_sight[-1] / 2)]
        self._budget_db = settings.channel.snr_db + self.path_loss_db(median_m, np.array(True))

    def sight_chance(self, elevation_deg: Array) -> Array:
        own = self._own
        if own.sight == "threshold":
            return (elevation_deg >= own.threshold_deg).astype(float)  # eq. 4
        return 1 / (1 + own.alpha * np.exp(np.minimum(-own.beta * (elevation_deg - own.theta0_deg), 50)))  # eq. 3

    def path_loss_db(self, distance_m: Array, in_sight: Array) -> Array:
        """Eq. 5."""
        free_space_db = 20 * np.log10(4 * np.pi * self._own.carrier_hz * distance_m / _LIGHT_M_S)
        return free_space_db + np.where(in_sight, *self._own.excess_loss_db)

    def _geometry(self, slots: Array) -> tuple[Array, Array, Array]:
        """Distance, the chance of a line of sight, and the metres flown in each slot."""
        positions = self.flight.at(slots * SLOT_MS / 1000)
        distance_m, elevation_deg = distance_and_elevation(positions)
        flown_m = np.linalg.norm(positions - self.flight.at((slots - 1) * SLOT_MS / 1000), axis=1)
        return distance_m, self.sight_chance(elevation_deg), flown_m

    def statistics(self, slots: Array, in_sight: Array | None = None) -> tuple[Array, Array, Array]:
        """Each slot's mean SNR, its shadowing's spread, and the correlation with the slot before."""
        distance_m, chance, flown_m = self._geometry(slots)
        in_sight = chance >= 0.5 if in_sight is None else in_sight
        mean_db = self._budget_db - self.path_loss_db(distance_m, in_sight)  # eq. 8
        return mean_db, np.where(in_sight, *self._own.shadowing_db), np.exp(-flown_m / self._own.decorrelation_m)

    def draw(self, slots: Array, rng: np.random.Generator) -> Array:
        _, chance, flown_m = self._geometry(slots)
        # Obstacles last for metres, not for one slot. The chance in each slot is still exactly eq. 3.
        obstacles = self._obstacles.draw(np.exp(-flown_m / self._own.sight_decorrelation_m), rng)
        mean_db, spread_db, correlations = self.statistics(slots, np.vectorize(NormalDist().cdf)(obstacles) < chance)
        return mean_db - spread_db * self._shadowing.draw(correlations, rng)
