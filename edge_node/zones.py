"""Named polygons: where to blank, where not to look, and what to tell the server."""

from functools import lru_cache

import cv2
import numpy as np

from edge_node.frames import Frame
from link_core.arrays import Mask
from link_core.settings import Zone
from link_core.wire import uplink_pb2

Polygon = tuple[tuple[float, float], ...]
_BLEED_PX = 2
"""A camera's chroma is at half resolution, so a pixel's colour reaches its neighbours."""


def polygons(zones: dict[str, Zone], *kinds: str) -> tuple[Polygon, ...]:
    return tuple(tuple(zone.polygon) for zone in zones.values() if zone.kind in kinds)


@lru_cache(maxsize=64)
def cover(outlines: tuple[Polygon, ...], width: int, height: int, grow_px: int = 0) -> Mask:
    mask = np.zeros((height, width), np.uint8)
    for outline in outlines:
        cv2.fillPoly(mask, [np.round(np.array(outline) * (width, height)).astype(np.int32)], 1)
    return cv2.dilate(mask, np.ones((2 * grow_px + 1,) * 2, np.uint8))


def blanked(frame: Frame, private: tuple[Polygon, ...]) -> Frame:
    """The frame with its privacy zones grey. Nothing else at the edge sees the original."""
    if not private:
        return frame
    mask = cover(private, frame.width, frame.height, _BLEED_PX)
    return Frame.of(cv2.copyTo(np.full_like(frame.rgb, 128), mask, frame.rgb.copy()), frame.time_ms)


def watched(zones: dict[str, Zone]) -> list[uplink_pb2.Zone]:
    return [
        uplink_pb2.Zone(name=name, outline=[round(1000 * value) for point in zone.polygon for value in point])
        for name, zone in zones.items()
        if zone.kind == "watch"
    ]
