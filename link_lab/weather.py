"""Synthetic rain, snow and fog, for training and for the energy benchmark."""

import cv2
import numpy as np

from link_core.arrays import Image

WEATHERS = ("clear", "rain", "snow", "fog")


def add_weather(image: Image, weather: str, rng: np.random.Generator, strength: float = 1.0) -> Image:
    if weather == "clear":
        return image
    height, width = image.shape[:2]
    cover = np.zeros((height, width), np.uint8)
    if weather == "fog":
        cover[:] = np.linspace(160, 70, height)[:, None] * strength
    else:
        slant = int(rng.integers(-3, 4))
        for x, y in rng.integers(0, (width, height), (int(strength * width * height / 300), 2)).tolist():
            if weather == "rain":
                cv2.line(cover, (x, y), (x + slant, y + 9), 90, 1, cv2.LINE_AA)
            else:
                cv2.circle(cover, (x, y), int(x % 3 == 0), 220, -1, cv2.LINE_AA)
    alpha = cover[..., None] * np.float32(1 / 255)
    return (image + (np.float32(225) - image) * alpha).astype(np.uint8)
