"""Counts the compact map codec's probability table. A new table is a new wire format."""

from pathlib import Path

import cv2
import numpy as np

from link_core.scene.map_codec import CONTEXTS, contexts
from link_core.scene.sprite import shrink_shape
from link_lab.training import footage


def count_contexts(data: Path) -> str:
    """The contents of link_core/scene/map_contexts.txt."""
    rng, counts = np.random.default_rng(0), np.full(2 * CONTEXTS, 0.4)
    for video in footage.find(data, "fixed/train/*/video.*"):
        if not video.with_name("masks.npz").exists():
            continue
        camera = footage.read_camera(video, most=120)
        assert camera.labels is not None
        masks = [(labels > 0) & (labels != footage.UNSCORED) for labels in camera.labels[::4]]
        for cutout in footage.camera_cutouts(camera, every=1, least_px=60):
            x, y, width, height = cv2.boundingRect(cutout.mask)
            masks.append(shrink_shape(cutout.mask[y : y + height, x : x + width], rng.uniform(150, 900)))
        for mask in masks:
            counts += np.bincount((2 * contexts(mask) + mask).ravel(), minlength=2 * CONTEXTS)
    chances = (65536 * counts[1::2] / (counts[::2] + counts[1::2])).round().clip(1, 65535).astype(int)
    return "".join(" ".join(map(str, row)) + "\n" for row in chances.reshape(-1, 16))
