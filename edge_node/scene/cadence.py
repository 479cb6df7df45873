"""Some cameras, recorders and relays repeat frames and then jump. This finds the moment that a frame shows."""

import math
from collections import deque

import cv2
import numpy as np

from edge_node.scene.tracker import Flows, Track
from link_core.arrays import Array
from link_core.scene.sprite import VEHICLE
from link_core.scene.state import MAX_MOMENT_OFFSET_MS

_LONGEST_STALL_MS, _MEMORY_MS = 300, 3000
_CHANGE_LEVELS, _LEAST_CHANGED_SHARE = 12, 0.015
_PULL_S = 0.6
"""The moment is drawn back to the clock in about this time."""


class Cadence:
    """`moment_ms` is the clock's time unless the camera is `uneven`."""

    def __init__(self) -> None:
        self.moment_ms = self._fresh_ms = 0
        self.uneven = self._stalled = False
        self._grey: Array | None = None
        self._stalls_ms: deque[int] = deque(maxlen=2)
        self._offset_ms = 0.0

    def repeats(self, grey: Array, tracks: list[Track], time_ms: int) -> bool:
        """Whether things that should have moved have not."""
        seconds = (time_ms - self._fresh_ms) / 1000
        moving_px = sum(track.box.area for track in tracks if math.hypot(*track.velocity[:2]) * seconds > 0.5)
        if (
            moving_px
            and seconds * 1000 < _LONGEST_STALL_MS
            and self._grey is not None
            and self._grey.shape == grey.shape
        ):
            if np.count_nonzero(cv2.absdiff(grey, self._grey) > _CHANGE_LEVELS) < _LEAST_CHANGED_SHARE * moving_px:
                self._stalled = True
                return True
            self._stalls_ms += [time_ms] * self._stalled
        self._grey, self._stalled = grey, False
        return False

    def advance(self, time_ms: int, flows: Flows, followed: bool) -> int:
        """The moment of a fresh frame, from how far vehicles moved. Only a `followed` camera can be uneven."""
        self.uneven = followed and len(self._stalls_ms) == 2 and time_ms - self._stalls_ms[0] < _MEMORY_MS
        elapsed_ms, self._fresh_ms = time_ms - self._fresh_ms, time_ms
        steps_ms, weights = [float(elapsed_ms)], [1.0]
        for track, flow in flows.items() if self.uneven else ():
            speed = math.hypot(*track.velocity[:2])
            if track.kind == VEHICLE and track.seen_ms == self.moment_ms and len(track.path) > 3 and speed > 3:
                step_s = float(np.dot(flow[:2], track.velocity[:2])) / speed**2
                steps_ms.append(1000 * step_s / max(0.5, 1 + track.velocity[2] * step_s))
                weights.append(min(speed, 40))
        step_ms = float(np.quantile(steps_ms, 0.5, weights=weights, method="inverted_cdf"))
        offset_ms = (self._offset_ms + step_ms - elapsed_ms) * math.exp(-elapsed_ms / 1000 / _PULL_S)
        self._offset_ms = float(np.clip(offset_ms, -MAX_MOMENT_OFFSET_MS, MAX_MOMENT_OFFSET_MS)) * self.uneven
        self.moment_ms = max(self.moment_ms + (elapsed_ms > 0), time_ms + round(self._offset_ms))
        return self.moment_ms
