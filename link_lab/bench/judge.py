"""An independent detector decides whether the objects are still there. It takes no part in training."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from link_core.arrays import Image, psnr_db
from link_core.errors import InputError
from link_core.scene.motion import Box

DETECTOR = "facebook/detr-resnet-50"
USABLE_F1 = 0.8
_CLASSES = ("person", "bicycle", "car", "motorcycle", "bus", "train", "truck")
_MEAN, _SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@dataclass(frozen=True)
class Score:
    """F1 is NaN where the detector finds nothing in either picture."""

    f1: float
    object_psnr_db: float
    psnr_db: float


def matches(truth: list[Box], found: list[Box]) -> int:
    """One to one, at IoU 0.5."""
    close = np.array([[a.iou(b) >= 0.5 for b in found] for a in truth]).reshape(len(truth), len(found))
    return int(close[linear_sum_assignment(close, maximize=True)].sum())


class Judge:
    """Detections are remembered in `cache` by the picture's hash, because they are most of a benchmark's time."""

    def __init__(self, cache: Path) -> None:
        cache.parent.mkdir(parents=True, exist_ok=True)
        self._cache = sqlite3.connect(cache, isolation_level=None, timeout=30)
        self._cache.execute("CREATE TABLE IF NOT EXISTS detections (picture TEXT PRIMARY KEY, boxes TEXT)")

    @cached_property
    def _detector(self) -> Any:
        import transformers

        transformers.logging.set_verbosity_error()
        try:
            return transformers.DetrForObjectDetection.from_pretrained(DETECTOR).eval()
        except OSError as error:
            raise InputError(f"cannot download the judge, {DETECTOR}") from error

    def _detect(self, image: Image) -> list[Box]:
        height, width = image.shape[:2]
        zoom = min(max(1.5 * height, 360), 480) / height
        scaled = cv2.resize(
            image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR if zoom > 1 else cv2.INTER_AREA
        )
        pixels = torch.from_numpy((scaled / 255 - _MEAN) / _SPREAD).float()[None].permute(0, 3, 1, 2)
        with torch.inference_mode():
            found = self._detector(pixel_values=pixels)
        classes = [self._detector.config.label2id[name] for name in _CLASSES]
        chances, kept = found.logits[0].softmax(-1)[:, classes].sum(1), list[Box]()
        for index in chances.argsort(descending=True):
            x, y, across, down = found.pred_boxes[0, index].tolist()
            box = Box(x - across / 2, y - down / 2, across, down).scaled(width, height)
            if chances[index] > 0.8 and across * down >= 0.002 and all(box.iou(other) <= 0.6 for other in kept):
                kept.append(box)
        return kept

    def boxes(self, image: Image) -> list[Box]:
        key = hashlib.sha256(repr(image.shape).encode() + image.tobytes()).hexdigest()
        for (boxes,) in self._cache.execute("SELECT boxes FROM detections WHERE picture = ?", [key]).fetchall():
            return [Box(*box) for box in json.loads(boxes)]
        found = self._detect(image)
        self._cache.execute("REPLACE INTO detections VALUES (?, ?)", [key, json.dumps(found)])
        return found

    def score(self, originals: Mapping[int, Image], delivered: Mapping[int, Image], indices: Iterable[int]) -> Score:
        matched, total, inside_db, whole_db = 0, 0, [], []
        for index in indices:
            original, result = originals[index], delivered[index]
            truth, found = self.boxes(original), self.boxes(result)
            matched, total = matched + matches(truth, found), total + len(truth) + len(found)
            inside = np.zeros(original.shape[:2], bool)
            for box in truth:
                inside[box.within(Box(0, 0, *original.shape[1::-1])).slices()] = True
            inside_db += [psnr_db(original[inside], result[inside])] if inside.any() else []
            whole_db.append(psnr_db(original, result))
        return Score(
            2 * matched / total if total else np.nan, float(np.mean(inside_db or whole_db)), float(np.mean(whole_db))
        )
