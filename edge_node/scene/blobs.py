"""Cuts a map into the blobs that the tracker follows."""

import cv2
import numpy as np

from link_core.arrays import Array, Mask
from link_core.scene.motion import Box
from link_core.scene.sprite import VEHICLE

Blob = tuple[Box, Mask]
_LEAST_PX = 14
_LEAST_DEPTH_PX = 4
_END_REACH = 0.85
NOTCH, SLIGHT_NOTCH = 1.06, 1.015
"""A lump is a vehicle of its own if it is this much thicker than the neck that joins it to the next."""


def tight(box: Box, mask: Mask) -> Blob:
    inner = Box(*cv2.boundingRect(mask.view(np.uint8)))
    return inner._replace(left=box.left + inner.left, top=box.top + inner.top), mask[inner.slices()].copy()


def depth_of(mask: Mask, metric: int = cv2.DIST_L2) -> Array:
    """Each pixel's distance from the outside."""
    padded = cv2.copyMakeBorder(mask.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=(0,))
    return cv2.distanceTransform(padded, metric, 5)[1:-1, 1:-1]


def _is_end_of(lump: tuple[int, int, float], body: tuple[int, int, float]) -> bool:
    """A bonnet or a boot, seen from the side: level with the body, and too deep in it to be a neighbour.

    Each is the row, column and radius of a circle.
    """
    return 1.4 * abs(lump[0] - body[0]) < abs(lump[1] - body[1]) < _END_REACH * (lump[2] + body[2])


def _peaks(depth: Array, notch: float) -> list[Mask]:
    """The core of each lump, found by lowering a level until the lumps join."""
    spots = np.flatnonzero((depth >= cv2.dilate(depth, np.ones((3, 3), np.uint8))) & (depth >= _LEAST_DEPTH_PX - 1e-3))
    spots = spots[np.argsort(-depth.take(spots), kind="stable")]
    heights, cores, held = depth.take(spots).tolist(), list[Mask](), list[int]()
    lumps = [(*divmod(spot, depth.shape[1]), height) for spot, height in zip(spots.tolist(), heights, strict=True)]
    top = heights[0] / notch if len(heights) > 1 else 0
    for level in (top * (_LEAST_DEPTH_PX / 2 / top) ** (step / 15) for step in range(16 * bool(top))):
        parts = cv2.connectedComponents((depth >= level).view(np.uint8))[1]
        homes = parts.take(spots).tolist()
        taken = {0, *(homes[index] for index in held)}
        for index, (home, height) in enumerate(zip(homes, heights, strict=True)):
            if home not in taken and height >= notch * level - 1e-3:
                if not any(_is_end_of(lumps[index], lumps[other]) for other in held):
                    cores.append((parts == home) & (depth >= 0.95 * height))
                held.append(index)
                taken.add(home)
        if all(homes) and taken.issuperset(homes):
            break
    return cores


def _lumps(box: Box, mask: Mask, notch: float) -> list[Blob]:
    depth = depth_of(mask)
    if len(cores := _peaks(depth, notch)) < 2:
        return [(box, mask)]
    reach = [cv2.distanceTransform((~core).view(np.uint8), cv2.DIST_L2, 5) / depth[core].max() for core in cores]
    nearest = np.argmin(reach, 0)
    return [tight(box, mask & (nearest == index)) for index in range(len(cores))]


def find_blobs(labels: Array, notch: float) -> list[Blob]:
    """Largest first. A queue of vehicles is cut at its necks."""
    blobs: list[Blob] = []
    for outline in cv2.findContours(labels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        box = Box(*cv2.boundingRect(outline))
        if box.area >= _LEAST_PX:
            own = labels[box.slices()]
            filled = np.zeros(own.shape, np.uint8)
            cv2.drawContours(filled, [outline], 0, 1, cv2.FILLED, offset=(-int(box.left), -int(box.top)))
            mask = (filled > 0) & (own > 0)
            if np.count_nonzero(mask) >= _LEAST_PX:
                blobs += _lumps(box, mask, notch) if (own[mask] == VEHICLE).mean() > 0.5 else [(box, mask)]
    return sorted(blobs, key=lambda blob: -blob[0].area)
