"""Reads the training data folder: fixed cameras, photos and their outlines. Only `train/` is opened."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from link_core.arrays import Array, Image, Mask, fit_area, resize
from link_core.errors import InputError
from link_core.scene.sprite import PERSON, VEHICLE

UNSCORED = 255
VEHICLE_CAMERAS = ("highway", "highway_shadows", "fall", "traffic_jitter")
FRAMES_OPEN_TO_TRAINING = {"highway": 1360}
"""The rest of `highway` is the benchmark's."""


@dataclass
class Camera:
    """`frames` is [n, y, x, RGB]; `labels` is [n, y, x] with 0, a class or UNSCORED."""

    name: str
    frames: Array
    labels: Array | None
    background: Image


@dataclass
class Cutout:
    """An object in the picture it came from, cropped with some of its surroundings."""

    image: Image
    mask: Mask
    kind: int
    backdrop: Image | None = None
    """The same crop with nothing in front of it, where the camera has shown that."""


def find(folder: Path, pattern: str) -> list[Path]:
    paths = sorted(folder.glob(pattern))
    if not paths:
        raise InputError(f"{folder}: no training data matches {pattern}")
    return paths


def read_image(path: Path) -> Image:
    image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    if image is None:
        raise InputError(f"{path}: not a picture")
    return image


def read_frames(video: Path, wanted: Array, area_px: int) -> Array:
    frames, indices, capture = [], set(wanted.tolist()), cv2.VideoCapture(video)
    for index in range(max(indices) + 1):
        if capture.grab() and index in indices:
            frame = cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB)
            frames.append(resize(frame, *fit_area(frame.shape[1], frame.shape[0], area_px)))
    if not frames:
        raise InputError(f"{video}: not a video")
    return np.stack(frames)


def spread(indices: Array, most: int) -> Array:
    return indices[np.unique(np.linspace(0, len(indices) - 1, most).astype(int))]


def clean_background(frames: Array, labels: Array | None) -> Image:
    """The median over time, leaving out labelled objects wherever the scene behind them was ever seen."""
    picks = spread(np.arange(len(frames)), 31)
    stack = frames[picks].astype(np.int16)
    covered = np.zeros(stack.shape[:3], bool)
    if labels is not None:
        covered = (labels[picks] > 0) & (labels[picks] != UNSCORED)
        covered &= ~covered.all(0)
    stack[covered] = 256
    stack.sort(0)
    middle = ((~covered).sum(0) - 1) // 2
    return np.take_along_axis(stack, middle[None, ..., None], 0)[0].astype(np.uint8)


def read_camera(video: Path, most: int = 450, area_px: int = 130_000) -> Camera:
    name, masks_path = video.parent.name, video.parent / "masks.npz"
    if not masks_path.exists():
        count = max(1, int(cv2.VideoCapture(video).get(cv2.CAP_PROP_FRAME_COUNT)))
        frames = read_frames(video, spread(np.arange(count), most // 4), area_px)
        return Camera(name, frames, None, clean_background(frames, None))
    masks = np.load(masks_path)["masks"][: FRAMES_OPEN_TO_TRAINING.get(name)]
    wanted = spread(np.flatnonzero((masks == 0).any((1, 2))), most)
    frames = read_frames(video, wanted, area_px)
    meaning = np.full(256, UNSCORED, np.uint8)
    meaning[[0, 50, 255]] = 0, 0, VEHICLE if name in VEHICLE_CAMERAS else PERSON
    size = frames.shape[2], frames.shape[1]
    labels = np.stack(
        [cv2.resize(meaning[mask], size, interpolation=cv2.INTER_NEAREST_EXACT) for mask in masks[wanted]]
    )
    return Camera(name, frames, labels, clean_background(frames, labels))


def read_cameras(data: Path) -> list[Camera]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(read_camera, find(data, "fixed/train/*/video.*")))


def _cut(image: Image, mask: Mask, kind: int, background: Image | None = None) -> Cutout:
    x, y, width, height = cv2.boundingRect(mask)
    rows = slice(max(0, y - height // 4), y + height + height // 4)
    columns = slice(max(0, x - width // 4), x + width + width // 4)
    backdrop = None if background is None else background[rows, columns]
    return Cutout(image[rows, columns].copy(), mask[rows, columns].copy(), kind, backdrop)


def photo_cutouts(data: Path) -> list[Cutout]:
    cutouts = []
    for name, objects in json.loads(find(data, "images/train/coco_objects.json")[0].read_text()).items():
        image = read_image(data / "images/train/coco" / name)
        for item in objects:
            mask = np.zeros(image.shape[:2], np.uint8)
            for outline in item["polygons"]:
                cv2.fillPoly(mask, [np.round(np.reshape(outline, (-1, 2))).astype(np.int32)], 1)
            if mask.sum() > 300:
                cutouts.append(_cut(image, mask, PERSON if item["label"] == "person" else VEHICLE))
    return cutouts


def camera_cutouts(camera: Camera, every: int = 3, least_px: int = 300) -> list[Cutout]:
    if camera.labels is None:
        return []
    cutouts = []
    for frame, labels in zip(camera.frames[::every], camera.labels[::every], strict=True):
        objects = (labels > 0) & (labels != UNSCORED)
        # Half of the unscored rim that surrounds an object belongs to it.
        rim = cv2.dilate(objects.astype(np.uint8), np.ones((3, 3), np.uint8)) & (labels > 0)
        count, parts, stats, _ = cv2.connectedComponentsWithStats(rim)
        for part in range(1, count):
            if stats[part, cv2.CC_STAT_AREA] > least_px:
                mask = parts == part
                kind = int(np.bincount(labels[mask & objects]).argmax())
                cutouts.append(_cut(frame, mask.astype(np.uint8), kind, camera.background))
    return cutouts
