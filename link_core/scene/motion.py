"""The motion model that both ends run, in integers so that every processor agrees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from link_core.arrays import Array

SUBPIXELS = 16
SPEED_UNITS, GROWTH_UNITS = 2, 128
_UNIT = GROWTH_UNITS * 1000


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height

    @property
    def area(self) -> float:
        return self.width * self.height

    @property
    def centre(self) -> tuple[float, float]:
        return self.left + self.width / 2, self.top + self.height / 2

    def scaled(self, x: float, y: float) -> "Box":
        return Box(self.left * x, self.top * y, self.width * x, self.height * y)

    def grown(self, x: float, y: float) -> "Box":
        return Box(self.left - x, self.top - y, self.width + 2 * x, self.height + 2 * y)

    def within(self, other: "Box") -> "Box":
        left, top = max(self.left, other.left), max(self.top, other.top)
        return Box(left, top, max(0, min(self.right, other.right) - left), max(0, min(self.bottom, other.bottom) - top))

    def around(self, other: "Box") -> "Box":
        left, top = min(self.left, other.left), min(self.top, other.top)
        return Box(left, top, max(self.right, other.right) - left, max(self.bottom, other.bottom) - top)

    def iou(self, other: "Box") -> float:
        shared = self.within(other).area
        return shared / max(self.area + other.area - shared, 1e-9)

    def pixels(self) -> tuple[int, int, int, int]:
        """Left, top, width and height, with the edges rounded."""
        left, top = round(self.left), round(self.top)
        return left, top, round(self.right) - left, round(self.bottom) - top

    def slices(self) -> tuple[slice, slice]:
        left, top, width, height = self.pixels()
        return slice(top, top + height), slice(left, left + width)

    def placing(self, shape: Sequence[int], window: "Box") -> Array:
        """The affine map that stretches an array of `shape` over this box, as seen through `window`."""
        zoom_x, zoom_y = self.width / shape[1], self.height / shape[0]
        shift_x, shift_y = self.left - window.left + (zoom_x - 1) / 2, self.top - window.top + (zoom_y - 1) / 2
        return np.array([[zoom_x, 0, shift_x], [0, zoom_y, shift_y]])


class Motion(NamedTuple):
    """A box on the map grid, with speeds in half pixels a second and growth in 1/128 a second."""

    left: int = 0
    top: int = 0
    width: int = 0
    height: int = 0
    speed_x: int = 0
    speed_y: int = 0
    growth: int = 0

    @staticmethod
    def of(box: Box, velocity: Sequence[float]) -> "Motion":
        """`velocity` is x and y in pixels a second, and growth a second."""
        left, top, width, height = box.pixels()
        speeds = (round(speed * SPEED_UNITS) for speed in velocity[:2])
        return Motion(left, top, max(1, width), max(1, height), *speeds, round(velocity[2] * GROWTH_UNITS))

    def box_after(self, elapsed_ms: int) -> Box:
        """Steady motion in the world, seen in perspective: size and speed both go as 1 / (1 - growth * t)."""
        distance = min(max(_UNIT - self.growth * elapsed_ms, _UNIT // 4), _UNIT * 8)
        width, height = (side * SUBPIXELS * _UNIT // distance for side in (self.width, self.height))
        travel = elapsed_ms * SUBPIXELS * GROWTH_UNITS // SPEED_UNITS
        left = self.left * SUBPIXELS + self.speed_x * travel // distance + (self.width * SUBPIXELS - width) // 2
        top = self.top * SUBPIXELS + self.speed_y * travel // distance + (self.height * SUBPIXELS - height) // 2
        return Box(left / SUBPIXELS, top / SUBPIXELS, width / SUBPIXELS, height / SUBPIXELS)
