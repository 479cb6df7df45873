"""Names for the array shapes that cross module boundaries."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Image = NDArray[Any]
"""[y, x, RGB], uint8."""
Mask = NDArray[Any]
"""[y, x], bool or uint8; zero is background."""


def psnr_db(original: Image, result: Image) -> float:
    """RGB PSNR, capped at 100 dB for identical pictures."""
    return min(100.0, float(cv2.PSNR(np.ascontiguousarray(original), np.ascontiguousarray(result))))


def resize(image: Array, width: int, height: int) -> Array:
    """Averages when shrinking and interpolates when enlarging."""
    if image.shape[:2] == (height, width):
        return image
    shrinking = width * height < image.shape[0] * image.shape[1]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)


def fit_area(width: int, height: int, area_px: float) -> tuple[int, int]:
    """The size with this aspect that covers at most about `area_px`, never enlarged."""
    scale = min(1.0, (area_px / (width * height)) ** 0.5)
    return max(1, round(width * scale)), max(1, round(height * scale))
