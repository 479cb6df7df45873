"""The edge's maps against true masks, beside OpenCV's KNN subtractor."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edge_node.sources import Source
from link_core.arrays import Array, Mask
from link_core.errors import InputError
from link_core.scene.motion import Box
from link_core.settings import Settings
from link_core.wire import query_pb2
from link_lab.lockstep import Moment, play
from link_lab.report import Report

_OBJECT, _UNSCORED = 255, (85, 170)
_LEAST_SHARE, _LEAST_MS, _PROMPT_MS = 0.002, 1000, 500


def true_masks(settings: Settings) -> Array | None:
    """CDnet's masks, if masks.npz lies beside the video."""
    path = Path(Source(settings).name).with_name("masks.npz")
    return np.load(path)["masks"] if path.exists() else None


class Promptness:
    """Follows true objects by overlap, and notes how long each took to be shown."""

    def __init__(self) -> None:
        self._open: list[dict[str, Any]] = []
        self._all: list[dict[str, Any]] = []

    def add(self, truth: Mask, shown: list[Box], time_ms: int) -> None:
        _, _, stats, _ = cv2.connectedComponentsWithStats(truth.view(np.uint8))
        following = []
        for box in (Box(*row[:4]) for row in stats[1:].tolist() if row[2] * row[3] >= _LEAST_SHARE * truth.size):
            item = max(self._open, key=lambda item: item["box"].iou(box), default=None)
            if item is None or not item["box"].iou(box):
                self._all.append(item := {"first_ms": time_ms, "shown_ms": None})
            if item["shown_ms"] is None and any(
                box.within(other).area > 0.3 * min(box.area, other.area) for other in shown
            ):
                item["shown_ms"] = time_ms
            item["last_ms"] = time_ms
            following.append((item, box))
        for item, box in following:
            item["box"] = box
        self._open = [item for item, _ in following]

    def result(self) -> tuple[int, int]:
        """How many of the objects that lasted a second were shown in time, and how many there were."""
        lasting = [item for item in self._all if item["last_ms"] - item["first_ms"] >= _LEAST_MS]
        return sum(i["shown_ms"] is not None and i["shown_ms"] - i["first_ms"] <= _PROMPT_MS for i in lasting), len(
            lasting
        )


def bench_segmentation(settings: Settings, report: Report, from_frame: int) -> None:
    if (masks := true_masks(settings)) is None:
        raise InputError("scoring the segmenter needs masks.npz beside the video")
    knn, promptness = cv2.createBackgroundSubtractorKNN(), Promptness()
    tallies: dict[str, Counter[str]] = defaultdict(Counter)

    def score(moment: Moment) -> None:
        assert moment.edge_map is not None
        rival = cv2.medianBlur((knn.apply(moment.source) == _OBJECT).view(np.uint8), 5)
        if not from_frame <= moment.index < len(masks) or moment.time_ms < 1000:
            return
        truth, scored = masks[moment.index] == _OBJECT, ~np.isin(masks[moment.index], _UNSCORED)
        ours = cv2.resize(moment.edge_map, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        for name, found in (
            ("semlink", ours),
            ("OpenCV KNN", cv2.morphologyEx(rival, cv2.MORPH_CLOSE, np.ones((5, 5)))),
        ):
            tallies[name].update(
                both=int((truth & (found > 0)).sum()), either=int((scored & (truth | (found > 0))).sum())
            )
        objects = (moment.reply or query_pb2.Frame()).objects
        promptness.add(truth, [Box(item.left, item.top, item.width, item.height) for item in objects], moment.time_ms)

    play(settings, Source(settings).frames(), score, edge_maps=True)
    rows = [
        {
            "segmenter": name,
            "f_measure": 2 * t["both"] / max(1, t["both"] + t["either"]),
            "iou": t["both"] / max(1, t["either"]),
        }
        for name, t in tallies.items()
    ]
    report.table("segmentation", "Segmentation (the scene paper's Table I, where its own IoU is 0.656)", rows)
    prompt, objects = promptness.result()
    report.table("promptness", "Objects at the server within 0.5 s", [{"objects": objects, "in time": prompt}])
