"""The motion model that both ends run, in integers so that every processor agrees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from link_core.arrays import Array

POSITION_UNITS, SPEED_UNITS, GROWTH_UNITS = 4, 2, 128
NUDGE_BITS = 26
_UNIT = GROWTH_UNITS * 1000
_LARGEST = 2**17
_SHIFTS = (1, 2, 4, 6, 8, 11, 14, 18, 23, 29, 37, 47, 60, 77, 100)
_ZOOMS = (2, 5, 9, 14, 21, 31, 45)
_SPEEDS = (2, 5, 9, 16, 28, 48, 84)
_GROWTHS = (3, 7, 13, 22, 36, 58, 90)
_STEPS = [
    (0, 0, *steps, *(-step for step in steps)) for steps in (_SHIFTS, _SHIFTS, _ZOOMS, _SPEEDS, _SPEEDS, _GROWTHS)
]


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
        (x, y, width, height), (other_x, other_y, across, down) = self, other
        left, top = max(x, other_x), max(y, other_y)
        right, bottom = min(x + width, other_x + across), min(y + height, other_y + down)
        return Box(left, top, max(0, right - left), max(0, bottom - top))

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
    """A box on the map grid in quarter pixels, with speeds in half pixels a second and growth in 1/128 a second."""

    left: int = 0
    top: int = 0
    width: int = 0
    height: int = 0
    speed_x: int = 0
    speed_y: int = 0
    growth: int = 0

    @staticmethod
    def of(box: Box, velocity: Sequence[float] = (0, 0, 0)) -> "Motion":
        """`velocity` is x and y in pixels a second, and growth a second."""
        left, top, width, height = box.scaled(POSITION_UNITS, POSITION_UNITS).pixels()
        x, y = (round(speed * SPEED_UNITS) for speed in velocity[:2])
        return Motion(left, top, max(1, width), max(1, height), x, y, round(velocity[2] * GROWTH_UNITS))

    @property
    def box(self) -> Box:
        return Box._make([value / POSITION_UNITS for value in self[:4]])

    def after(self, elapsed_ms: int) -> "Motion":
        """Steady motion in the world, seen in perspective: size goes as 1 / (1 - growth * t), speed as its square."""
        _, _, width, height, speed_x, speed_y, growth = self
        if not growth:  # what follows gives the same, slowly
            x, y = (_rounded(speed * elapsed_ms * POSITION_UNITS, 1000 * SPEED_UNITS) for speed in self[4:6])
            return self._moved(x, y, width, height, speed_x, speed_y, 0)
        distance = min(max(_UNIT - growth * elapsed_ms, _UNIT // 4), _UNIT * 8)
        travel, square = elapsed_ms * POSITION_UNITS * GROWTH_UNITS // SPEED_UNITS, distance * distance
        return self._moved(
            _rounded(speed_x * travel, distance),
            _rounded(speed_y * travel, distance),
            _rounded(width * _UNIT, distance),
            _rounded(height * _UNIT, distance),
            _rounded(speed_x * _UNIT**2, square),
            _rounded(speed_y * _UNIT**2, square),
            _rounded(growth * _UNIT, distance),
        )

    def _moved(self, x: int, y: int, width: int, height: int, *rates: int) -> "Motion":
        """Its centre shifted by x and y, with a new size and new rates."""
        width, height = max(1, width), max(1, height)
        left, top = self.left + x + _rounded(self.width - width, 2), self.top + y + _rounded(self.height - height, 2)
        values = [left, top, width, height, *rates]
        if max(values) > _LARGEST or min(values) < -_LARGEST:
            values = [min(max(value, -_LARGEST), _LARGEST) for value in values]
        return Motion(*values)

    def nudged(self, nudge: int) -> "Motion":
        """Corrected by the low 26 bits of `nudge`: one of `_STEPS` for each of x, y, size, both speeds and growth."""
        changes = []
        for steps in _STEPS:
            nudge, index = divmod(nudge, len(steps))
            changes.append(steps[index])
        size = (_rounded(side * (GROWTH_UNITS + changes[2]), GROWTH_UNITS) for side in self[2:4])
        return self._moved(
            *changes[:2], *size, *(rate + change for rate, change in zip(self[4:], changes[3:], strict=True))
        )

    def nudge_towards(self, goal: "Motion") -> int:
        shift = (POSITION_UNITS * (to - at) for at, to in zip(self.box.centre, goal.box.centre, strict=True))
        zoom = GROWTH_UNITS * ((goal.box.area / self.box.area) ** 0.5 - 1)
        changes, nudge = [*shift, zoom, *(to - at for at, to in zip(self[4:], goal[4:], strict=True))], 0
        for steps, change in reversed(list(zip(_STEPS, changes, strict=True))):
            nudge = nudge * len(steps) + min((abs(step - change), at) for at, step in enumerate(steps))[1]
        return nudge


def _rounded(numerator: int, denominator: int) -> int:
    """Halves go to the even side, so that many corrections leave no drift."""
    quotient, rest = divmod(numerator, denominator)
    return quotient + (2 * rest + quotient % 2 > denominator)
