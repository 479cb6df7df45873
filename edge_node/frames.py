"""A captured frame. Colour conversion waits until somebody needs those pixels."""

from collections.abc import Callable
from functools import cached_property

from link_core.arrays import Image, fit_area, resize
from link_core.limits import check_frame_size

GRID_PX = 384 * 288


class Frame:
    def __init__(self, time_ms: int, width: int, height: int, convert: Callable[[int, int], Image]) -> None:
        """`convert(width, height)` gives the picture at that size."""
        check_frame_size(width, height)
        self.time_ms, self.width, self.height, self.scaled = time_ms, width, height, convert

    @staticmethod
    def of(image: Image, time_ms: int) -> "Frame":
        return Frame(time_ms, image.shape[1], image.shape[0], lambda width, height: resize(image, width, height))

    @cached_property
    def rgb(self) -> Image:
        return self.scaled(self.width, self.height)

    @cached_property
    def small(self) -> Image:
        """On the grid that maps are made on."""
        size = fit_area(self.width, self.height, GRID_PX)
        return self.rgb if size == (self.width, self.height) else self.scaled(*size)
