"""Measures how the light and the camera have changed between two pictures of one scene."""

import cv2
import numpy as np

from link_core.arrays import Array, Image


def fit_light(before: Image, after: Image) -> tuple[Array, Array]:
    """The gain and offset for each channel that best turn `before` into `after`, ignoring what moved."""
    x, y = (
        cv2.resize(cv2.blur(image, (3, 3)), (40, 30)).reshape(-1, 3).astype(np.float32) for image in (before, after)
    )
    gain, offset = np.median((y + 8) / (x + 8), 0), np.zeros(3)
    for _ in range(2):
        error = np.abs(y - x * gain - offset).max(1)
        near = error <= 2 * np.median(error) + 1
        mean_x, mean_y = x[near].mean(0), y[near].mean(0)
        own, ratio = x[near] - mean_x, (mean_y + 8) / (mean_x + 8)
        # On a flat scene the slope says nothing, and the ratio of the means takes over.
        gain = ((own * (y[near] - mean_y)).mean(0) + 60 * ratio) / ((own**2).mean(0) + 60)
        gain = gain.clip(0.25, 4)
        offset = mean_y - gain * mean_x
    return gain, offset


def light_change(gain: Array, offset: Array) -> float:
    """The most that a dark or a bright tone moves, in levels."""
    return float(np.abs(np.array([[40], [190]]) * (gain - 1) + offset).max())
