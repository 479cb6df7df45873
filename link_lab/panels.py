"""Pictures side by side, for people to compare."""

from collections.abc import Sequence

import cv2
import numpy as np

from link_core.arrays import Array, Image, fit_area
from link_core.captions import captioned

_PANEL_PX = 512 * 384
_CLASS_COLOURS = np.zeros((1, 256, 3), np.uint8)
_CLASS_COLOURS[0, :4] = (24, 28, 36), (255, 150, 40), (60, 170, 255), (190, 120, 255)


def panel_size(image: Image) -> tuple[int, int]:
    width, height = fit_area(image.shape[1], image.shape[0], _PANEL_PX)
    return max(16, min(1024, width // 2 * 2)), max(16, min(1024, height // 2 * 2))


def side_by_side(panels: Sequence[tuple[str, Image]]) -> Image:
    size = panel_size(panels[0][1])
    return cv2.hconcat([captioned(cv2.resize(image, size), words) for words, image in panels])


def map_picture(labels: Array, size: tuple[int, int]) -> Image:
    return cv2.LUT(
        cv2.cvtColor(cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST), cv2.COLOR_GRAY2RGB), _CLASS_COLOURS
    )


def blocks_picture(blocks: Sequence[float], size: tuple[int, int]) -> Image:
    """Green for a texture block that arrived, and red for one that did not."""
    share = np.reshape(list(blocks)[1:] or [0] * 16, (4, 4, 1))
    colours = (share * (40, 150, 90) + (1 - share) * (170, 45, 45)).astype(np.uint8)
    picture = cv2.resize(colours, size, interpolation=cv2.INTER_NEAREST)
    picture[:: size[1] // 4] = picture[:, :: size[0] // 4] = 24
    return picture
