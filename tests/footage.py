"""Real frames of the sample clip, and scenes staged on its empty street."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np

from link_core.scene.motion import Box
from link_lab.run import sample_clip
from tests.tools import ffmpeg

RED, BLUE = (200, 30, 30), (30, 50, 200)


@cache
def campus():
    """300 frames at 10 a second, 320x240."""
    with av.open(sample_clip()) as container:
        return [
            f.to_ndarray(width=320, height=240, format="rgb24", interpolation="AREA") for f in container.decode(video=0)
        ]


@cache
def street():
    return np.median(campus()[::6], 0).astype(np.uint8)


@cache
def small_clip(seconds=30, key_every=10):
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    ffmpeg(
        "-i", sample_clip(), f"-t {seconds} -s 320x240 -preset ultrafast -crf 20 -g {key_every}", folder / "clip.mp4"
    )
    return folder / "clip.mp4"


def with_person(image, x, y=150, colour=RED):
    image = image.copy()
    cv2.circle(image, (x, y - 24), 4, (190, 140, 120), -1)
    cv2.rectangle(image, (x - 6, y - 19), (x + 6, y + 2), colour, -1)
    for side in (-3, 3):
        cv2.line(image, (x + side, y), (x + side * 2, y + 21), (25, 25, 35), 4)
    return image


def with_car(image, x, y=130, colour=BLUE):
    image = image.copy()
    cv2.rectangle(image, (x - 26, y - 6), (x + 26, y + 9), colour, -1)
    cv2.rectangle(image, (x - 14, y - 17), (x + 14, y), colour, -1)
    cv2.rectangle(image, (x - 11, y - 14), (x + 11, y - 7), (30, 35, 45), -1)
    for wheel in (-16, 16):
        cv2.circle(image, (x + wheel, y + 10), 5, (15, 15, 15), -1)
    return image


def crowd(step):
    image = street()
    for person in range(70):
        x = (person * 47 + step * (person % 5 - 2) * 2) % 320
        image = with_person(image, x, 50 + person * 13 % 170, (person * 40 % 255, 30, 255 - person * 3))
    return image


def noisy(image, seed, sigma=2):
    return (
        (image + np.random.default_rng(seed).normal(0, sigma, image.shape[:2])[..., None]).clip(0, 255).astype(np.uint8)
    )


def worst_patch(a, b):
    """The mean difference in the 12-pixel square where it is greatest. A ghost or a missing object is over 40."""
    return float(np.abs(cv2.blur(a.astype(np.float32) - b, (12, 12))).max())


def people_in(image):
    """Boxes of what differs clearly from the empty street."""
    differs = (cv2.absdiff(cv2.resize(image, (320, 240)), street()).max(2) > 50).view(np.uint8)
    _, _, stats, _ = cv2.connectedComponentsWithStats(cv2.morphologyEx(differs, cv2.MORPH_CLOSE, np.ones((5, 3))))
    return [Box(*row[:4]) for row in stats[1:].tolist() if row[4] > 90]


def found_share(truth, boxes):
    return np.mean([any(box.iou(other) > 0.25 for other in boxes) for box in truth])
