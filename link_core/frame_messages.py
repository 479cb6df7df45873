"""Pixels into and out of the query API's Frame."""

from typing import Any

import cv2
import numpy as np

from link_core.arrays import Array, Image
from link_core.wire.query_pb2 import ENCODING_PNG, ENCODING_RAW, Frame

JPEG_QUALITY = 88


def name_of(enum: Any, value: int) -> str:
    """PROVENANCE_STALE is "stale", and HEALTH_LINK_LOST "link_lost"."""
    return enum.Name(value).partition("_")[2].lower()


def encode(image: Array, encoding: int) -> bytes:
    if encoding == ENCODING_RAW:
        return image.tobytes()
    bgr = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    if encoding == ENCODING_PNG:
        return cv2.imencode(".png", bgr)[1].tobytes()
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


def image_of(frame: Frame) -> Image:
    data = np.frombuffer(frame.image, np.uint8)
    if frame.encoding == ENCODING_RAW:
        return data.reshape(frame.height, frame.width, 3)
    return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR_RGB))


def map_of(frame: Frame) -> Array | None:
    if not len(data := np.frombuffer(frame.map, np.uint8)):
        return None
    return (
        data.reshape(frame.height, frame.width)
        if frame.encoding == ENCODING_RAW
        else cv2.imdecode(data, cv2.IMREAD_GRAYSCALE)
    )
