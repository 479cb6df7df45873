"""The edge's maps against true masks, beside OpenCV's KNN subtractor."""

from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np

from edge_node.sources import Source
from link_core.arrays import Array
from link_core.errors import InputError
from link_core.settings import Settings
from link_lab.bench.promptness import Promptness, read_boxes
from link_lab.lockstep import Moment, play
from link_lab.report import Report

_OBJECT, _UNSCORED = 255, (85, 170)
_WARM_UP_MS = 1000


def true_masks(settings: Settings) -> Array | None:
    """CDnet's masks, if masks.npz lies beside the video."""
    path = Path(Source(settings).name).with_name("masks.npz")
    return np.load(path)["masks"] if path.exists() else None


def bench_segmentation(settings: Settings, report: Report, from_frame: int) -> None:
    boxes_path = Path(Source(settings).name).with_name("boxes.csv")
    if (masks := true_masks(settings)) is not None:
        promptness = _score_masks(settings, report, masks, from_frame)
    elif boxes_path.exists():
        boxes, promptness = read_boxes(boxes_path), Promptness()

        def add(moment: Moment) -> None:
            if moment.index >= from_frame and moment.time_ms >= _WARM_UP_MS:
                promptness.add(boxes.get(moment.index, {}), moment)

        play(settings, Source(settings).frames(), add)
    else:
        raise InputError("scoring the segmenter needs masks.npz or boxes.csv beside the video")
    report.table("promptness", "Objects at the server within 0.5 s", [promptness.result()])


def _score_masks(settings: Settings, report: Report, masks: Array, from_frame: int) -> Promptness:
    knn, promptness = cv2.createBackgroundSubtractorKNN(), Promptness()
    tallies: dict[str, Counter[str]] = defaultdict(Counter)

    def score(moment: Moment) -> None:
        assert moment.edge_map is not None
        rival = cv2.medianBlur((knn.apply(moment.source) == _OBJECT).view(np.uint8), 5)
        if not from_frame <= moment.index < len(masks) or moment.time_ms < _WARM_UP_MS:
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
        promptness.add(promptness.boxes_in(truth), moment)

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
    return promptness
