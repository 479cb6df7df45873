"""Fills lost blocks, and whole lost frames, from earlier pictures moved by the camera's motion."""

import math

import cv2
import numpy as np

from link_core.arrays import Array, Image, fit_area, resize
from link_core.camera_motion import find_corners, grey, measure_move, rescaled
from link_core.scene.reference import corner_travel
from link_core.uav.patches import PATCH_PX
from server_node.uav.decoder import Decoded

_WORKING_PX = 320 * 180
_CUT_LEVELS = 18
"""Two pictures that differ by more than this, once aligned, show different scenes."""
_COAST_MS = 900
"""A camera's motion is trusted less and less, with this time constant."""


def move_between(before: Image, after: Image) -> Array | None:
    """The camera's move in source pixels, or None across a scene cut."""
    if before.shape != after.shape:
        return None
    size = fit_area(after.shape[1], after.shape[0], _WORKING_PX)
    first, second = (resize(grey(image), *size) for image in (before, after))
    move = measure_move(first, second, find_corners(first, 80), 1.5, 3)
    if move is None or corner_travel(move, *size) > size[0] / 3:
        move = np.eye(3)
    if cv2.absdiff(moved(first, move), second).mean() > _CUT_LEVELS:
        return None
    return rescaled(move, after.shape[1] / size[0])


def moved(image: Image, move: Array) -> Image:
    return cv2.warpAffine(image, move[:2], image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)


def carried_on(image: Image, move: Array, span_ms: int, ahead_ms: int) -> Image:
    """`move` took `span_ms`."""
    share = _COAST_MS * -math.expm1(-ahead_ms / _COAST_MS) / max(span_ms, 50)
    return moved(image, np.eye(3) + share * (move - np.eye(3)))


def filled(newest: Decoded, earlier: Decoded, move: Array) -> Decoded:
    """Takes from `earlier` the patches that it had and `newest` lacks, except where the scene has visibly changed."""
    height, width = newest.image.shape[:2]
    rows, columns = newest.geometry.grid
    donor = moved(earlier.image, move)
    had = resize(earlier.arrived.min(0), width, height)
    had = resize(cv2.warpAffine(had, move[:2], (width, height)), columns, rows)
    difference = np.abs(resize(cv2.subtract(donor, newest.image, dtype=cv2.CV_32F), columns, rows)).max(2)
    known = cv2.blur(newest.arrived[0], (3, 3)) > 0
    agrees = np.where(known, (1.5 - difference / (24 - 10 * newest.arrived[0])).clip(0, 1), 1)
    weight = (had * agrees * (1 - newest.arrived.min(0))).clip(0, 1).astype(np.float32)
    span = (columns * PATCH_PX, rows * PATCH_PX) if newest.geometry.native else (width, height)
    alpha = np.ascontiguousarray(cv2.resize(weight, span)[:height, :width])
    image = cv2.blendLinear(donor, np.ascontiguousarray(newest.image), alpha, 1 - alpha)
    return Decoded(image, np.maximum(newest.arrived, weight), newest.geometry)
