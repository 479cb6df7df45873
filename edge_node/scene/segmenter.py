"""Finds objects in a frame, given the reference beside it."""

import cv2
import numpy as np

from link_core.arrays import Array, Image
from link_core.scene.motion import Box
from link_models.catalogue import Model
from link_models.runtime import load_graph

_STRIDE = 16
_LEAST_CHANGE = 9
"""In levels, averaged over 4x4 pixels."""
_LEAST_LOGIT = 0.8
"""A doubtful pixel is left to the reference, where it costs less than as the rim of a sprite."""
_WINDOW_COST_CELLS = 20
"""One more call of the network costs about as much as this many cells of 16x16."""


def changed_windows(frame: Image, reference: Image) -> list[Box]:
    """A few boxes that hold everything that differs, with some of its surroundings."""
    whole = Box(0, 0, frame.shape[1], frame.shape[0])
    rows, columns = (-(-side // _STRIDE) for side in frame.shape[:2])
    change = cv2.absdiff(frame, reference)
    for zoom in (8, 4):  # each step averages 2x2
        change = cv2.resize(change, (columns * zoom, rows * zoom))
    red, green, blue = cv2.split(change)
    differs = cv2.dilate(cv2.max(cv2.max(red, green), blue), np.ones((5, 5), np.uint8)) > _LEAST_CHANGE
    cells = cv2.resize(differs.view(np.uint8) * np.uint8(255), (columns, rows), interpolation=cv2.INTER_AREA)
    windows: list[Box] = []
    for box in (Box(*row[:4]) for row in cv2.connectedComponentsWithStats(cells)[2][1:].tolist()):
        while near := [w for w in windows if w.around(box).area < w.area + box.area + _WINDOW_COST_CELLS or w.iou(box)]:
            windows.remove(near[0])
            box = box.around(near[0])
        windows.append(box)
    return [window.scaled(_STRIDE, _STRIDE).within(whole) for window in windows]


class Segmenter:
    def __init__(self, model: Model) -> None:
        self._graph = load_graph(model, "segmenter")
        self.share = 0.0
        """How much of the last frame it had to look at."""

    def __call__(self, frame: Image, reference: Image) -> Array:
        """Returns [y, x] uint8: 0 for background, else the class. Only what has changed is looked at."""
        labels = np.zeros(frame.shape[:2], np.uint8)
        windows = changed_windows(frame, reference)
        self.share = sum(window.area for window in windows) / labels.size
        for window in windows:
            labels[window.slices()] = self._segment(frame[window.slices()], reference[window.slices()])
        return labels

    def _segment(self, frame: Image, reference: Image) -> Array:
        height, width = frame.shape[:2]
        padding = 0, -height % _STRIDE, 0, -width % _STRIDE
        objects, classes = self._graph(
            *(cv2.copyMakeBorder(image, *padding, cv2.BORDER_REFLECT)[None] for image in (frame, reference))
        )
        kinds = (classes[0].argmax(0) + 1).astype(np.uint8)
        kinds = cv2.resize(kinds, None, fx=8, fy=8, interpolation=cv2.INTER_NEAREST)
        return (kinds * (objects[0, 0] > _LEAST_LOGIT))[:height, :width]
