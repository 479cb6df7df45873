"""Measures a camera's move between two pictures."""

import cv2
import numpy as np

from link_core.arrays import Array, Image


def grey(image: Image) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def find_corners(picture: Array, count: int) -> Array:
    """[corner, (x, y)], spread over the whole of a grey picture."""
    spacing = (picture.size / count) ** 0.5 * 0.6
    corners = cv2.goodFeaturesToTrack(picture, count, 0.01, spacing, blockSize=5)
    return np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)


def follow(before: Array, after: Array, points: Array, window: int, levels: int = 2) -> tuple[Array, Array]:
    """Where `points` went, and which of them were found."""
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        before, after, points, points.copy(), winSize=(window, window), maxLevel=levels, criteria=criteria
    )
    return moved.reshape(-1, 2), found.ravel() > 0


def measure_move(before: Array, after: Array, corners: Array, tolerance_px: float, levels: int = 2) -> Array | None:
    """The 3x3 shift, turn and zoom from `before` to `after`, if most of the corners agree on one."""
    if len(corners) < 10:
        return None
    moved, found = follow(before, after, corners, 15, levels)
    if found.sum() < 10:
        return None
    matrix, agree = cv2.estimateAffinePartial2D(corners[found], moved[found], ransacReprojThreshold=tolerance_px)
    if matrix is None or agree.sum() < max(10, 0.45 * len(corners)):
        return None
    return np.vstack([matrix, [0, 0, 1]])


def rescaled(move: Array, factor: float) -> Array:
    """The same move for a picture `factor` times as large."""
    result = move.copy()
    result[:2, 2] *= factor
    return result
