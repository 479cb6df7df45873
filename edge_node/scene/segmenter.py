"""Finds objects in a frame, given the reference beside it."""

import cv2
import numpy as np

from link_core.arrays import Array, Image
from link_models.catalogue import Model
from link_models.runtime import load_graph

_STRIDE = 16


class Segmenter:
    def __init__(self, model: Model) -> None:
        self._graph = load_graph(model, "segmenter")

    def __call__(self, frame: Image, reference: Image) -> Array:
        """Returns [y, x] uint8: 0 for background, else the class."""
        height, width = frame.shape[:2]
        padding = 0, -height % _STRIDE, 0, -width % _STRIDE
        objects, classes = self._graph(
            *(cv2.copyMakeBorder(image, *padding, cv2.BORDER_REFLECT)[None] for image in (frame, reference))
        )
        kinds = (classes[0].argmax(0) + 1).astype(np.uint8)
        kinds = cv2.resize(kinds, None, fx=8, fy=8, interpolation=cv2.INTER_NEAREST)
        return (kinds * (objects[0, 0] > 0))[:height, :width]
