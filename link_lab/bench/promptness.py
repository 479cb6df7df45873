"""How many true objects reach the server in time."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from link_core.arrays import Mask
from link_core.scene.motion import Box
from link_core.user_files import read_table
from link_lab.lockstep import Moment

_LEAST_SHARE, _LEAST_MS, _PROMPT_MS = 0.002, 1000, 500


@dataclass
class _Life:
    first_ms: int
    first: Box
    last_ms: int
    shown_ms: float = math.inf
    moved: bool = False


def read_boxes(path: Path) -> dict[int, dict[int, Box]]:
    """By frame, then by track."""
    frames: dict[int, dict[int, Box]] = {}
    for _, row in read_table(path, {name: (name,) for name in ("frame", "track", *"xywh")}):
        frames.setdefault(int(row["frame"]), {})[int(row["track"])] = Box(*(row[name] for name in "xywh"))
    return frames


class Promptness:
    def __init__(self) -> None:
        self._lives: dict[int, _Life] = {}
        self._open: dict[int, Box] = {}

    def boxes_in(self, truth: Mask) -> dict[int, Box]:
        """A mask's objects, followed from the last frame's by overlap."""
        boxes, unused = {}, len(self._lives)
        for row in cv2.connectedComponentsWithStats(truth.view(np.uint8))[2][1:].tolist():
            if (box := Box(*row[:4])).area >= _LEAST_SHARE * truth.size:
                overlap, track = max(((there.iou(box), track) for track, there in self._open.items()), default=(0, 0))
                boxes[track if overlap else (unused := unused + 1)] = box
        self._open = boxes
        return boxes

    def add(self, truth: dict[int, Box], moment: Moment) -> None:
        shown = (
            [Box(item.left, item.top, item.width, item.height) for item in moment.reply.objects] if moment.reply else []
        )
        for track, box in truth.items():
            if box.area >= _LEAST_SHARE * moment.source[..., 0].size:
                life = self._lives.setdefault(track, _Life(moment.time_ms, box, moment.time_ms))
                life.last_ms, life.moved = moment.time_ms, life.moved or box.iou(life.first) < 0.3
                if any(box.within(other).area > 0.3 * min(box.area, other.area) for other in shown):
                    life.shown_ms = min(life.shown_ms, moment.time_ms)

    def result(self) -> dict[str, int]:
        """Of the objects that moved, and lasted a second."""
        lives = [life for life in self._lives.values() if life.moved and life.last_ms - life.first_ms >= _LEAST_MS]
        return {"objects": len(lives), "in time": sum(life.shown_ms - life.first_ms <= _PROMPT_MS for life in lives)}
