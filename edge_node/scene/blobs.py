"""Cuts a map into the blobs that the tracker follows."""

import cv2
import numpy as np

from link_core.arrays import Array, Mask
from link_core.scene.motion import Box
from link_core.scene.sprite import VEHICLE

Blob = tuple[Box, Mask]
_LEAST_PX = 14
_LEAST_DEPTH_PX = 4
NOTCH, SLIGHT_NOTCH = 1.06, 1.015
"""A lump is a vehicle of its own if it is this much thicker than the neck that joins it to the next."""


def tight(box: Box, mask: Mask) -> Blob:
    inner = Box(*cv2.boundingRect(mask.view(np.uint8)))
    return inner._replace(left=box.left + inner.left, top=box.top + inner.top), mask[inner.slices()].copy()


def _lumps(box: Box, mask: Mask, notch: float) -> list[Blob]:
    depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
    cores: list[Mask] = []
    for level in np.geomspace(depth.max() / notch, _LEAST_DEPTH_PX / 2, 16):
        count, parts = cv2.connectedComponents((depth >= level).view(np.uint8))
        for part in (parts == index for index in range(1, count)):
            if depth[part].max() >= max(notch * level, _LEAST_DEPTH_PX) - 1e-3 and not any(
                part[core].any() for core in cores
            ):
                cores.append(part & (depth >= 0.95 * depth[part].max()))
    if len(cores) < 2:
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
