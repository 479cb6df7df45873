"""Codes parts of the reference at a fineness, which first buys resolution and then quality."""

import math

import cv2
import numpy as np

from link_core.arrays import Image, resize
from link_core.scene.motion import Box
from link_core.scene.picture_codec import encode_picture
from link_core.wire.uplink_pb2 import ReferenceChange

FULL_SIZE, FINEST = 6.0, 13.0
GROWTH = 1.55
"""Bytes grow by about this much for each step of fineness."""
_TILE_PX = 300_000
"""Bounds the time that one frame spends on the reference."""


def _scale(fineness: float) -> float:
    return float(min(1.0, 2 ** ((fineness - FULL_SIZE) / 2)))


def _encode(pixels: Image, fineness: float) -> bytes:
    size = (max(min(side, 4), round(side * _scale(fineness))) for side in pixels.shape[1::-1])
    return encode_picture(resize(pixels, *size), round(16 + 8 * max(0.0, fineness - FULL_SIZE)))


def coded(plate: Image, shown: Image | None, region: Box, fineness: float) -> ReferenceChange:
    """The region's own pixels, or their difference from what is shown if that is shorter."""
    pixels, where = plate[region.slices()], () if region.area == plate[..., 0].size else region.pixels()
    choices = [ReferenceChange(picture=_encode(pixels, fineness), region=where)]
    if shown is not None and (cv2.blur(cv2.absdiff(pixels, shown[region.slices()]), (5, 5)) < 128).all():
        difference = cv2.addWeighted(pixels, 1, shown[region.slices()], -1, 128)
        choices.append(ReferenceChange(picture=_encode(difference, fineness), region=where, adds=True))
    return min(choices, key=lambda change: len(change.picture))


def coded_within(
    plate: Image, shown: Image | None, region: Box, fineness: float, most_bytes: float
) -> tuple[ReferenceChange | None, float]:
    """As near to `fineness` as fits."""
    for _ in range(5):
        if len((change := coded(plate, shown, region, fineness)).picture) <= most_bytes:
            return change, fineness
        fineness -= math.log(len(change.picture) / most_bytes, GROWTH) + 0.15
    return None, fineness


def rough_fineness(area_px: float, wanted_bytes: float) -> float:
    return min(FULL_SIZE, FULL_SIZE + math.log2(wanted_bytes * 60 / area_px))


def fineness_for(plate: Image, wanted_bytes: float) -> tuple[float, float]:
    """The fineness at which the plate costs about this much, and its cost there."""
    fineness = rough_fineness(plate[..., 0].size, wanted_bytes)
    for attempt in range(4):
        every = math.ceil(plate[..., 0].size * _scale(fineness) ** 2 / _TILE_PX)
        sample = plate[np.arange(len(plate)) // 64 % every == 0]
        cost = len(_encode(sample, fineness)) * len(plate) / len(sample)
        step = min(FINEST - fineness, float(np.clip(math.log(wanted_bytes / cost, GROWTH), -3, 3)))
        if abs(step) < 0.3 or attempt == 3:
            break
        fineness += step
    return fineness + step, cost * GROWTH**step


def tiling(whole: Box, fineness: float, count: float) -> list[Box]:
    count = max(1, count, whole.area * _scale(fineness) ** 2 / _TILE_PX)
    columns = max(1, min(int(whole.width) // 16, round(math.sqrt(count))))
    rows = max(1, min(int(whole.height) // 16, round(count / columns)))
    tiles = (Box(column, row, 1, 1) for row in range(rows) for column in range(columns))
    return [Box(*tile.scaled(whole.width / columns, whole.height / rows).pixels()) for tile in tiles]


def halves(tile: Box) -> list[Box]:
    left, top, width, height = tile.pixels()
    if width > height:
        return [Box(left, top, width // 2, height), Box(left + width // 2, top, width - width // 2, height)]
    return [Box(left, top, width, height // 2), Box(left, top + height // 2, width, height - height // 2)]
