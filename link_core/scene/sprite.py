"""An object's shape and look: both are stretched over its box, at whatever grid the budget allows."""

import cv2
import numpy as np

from link_core.arrays import Array, Image, Mask, fit_area, resize
from link_core.scene.picture_codec import encode_picture

PERSON, VEHICLE, OTHER = 1, 2, 3
KIND_NAMES = {PERSON: "person", VEHICLE: "vehicle", OTHER: "other"}
MAX_LOOK_PX = 2**18
_PLENTY_QUALITY = 26
"""Above this, bits are less scarce than time."""


def shrink_shape(mask: Mask, area_px: float) -> Mask:
    coarse = resize(mask.astype(np.float32), *fit_area(mask.shape[1], mask.shape[0], area_px))
    return coarse >= min(0.5, coarse.max() or 1)


def soft_shape(shape: Mask, width: int, height: int) -> Array:
    """Coverage in 0 to 1, with the grid's staircase smoothed away."""
    zoom = max(1.0, width / shape.shape[1])
    smooth = cv2.resize(shape.astype(np.float32), (width, height), interpolation=cv2.INTER_LINEAR)
    if zoom > 1.5:
        smooth = cv2.GaussianBlur(smooth, (0, 0), 0.35 * zoom)
    return np.clip((smooth - 0.45) * max(1.0, 0.8 * zoom) + 0.5, 0, 1) * (smooth > 0)


def encode_look(crop: Image, mask: Mask, area_px: float, quality: int) -> bytes:
    """Codes the object's own pixels. Those around it are replaced by a cheap blur of them."""
    width, height = fit_area(crop.shape[1], crop.shape[0], min(area_px, MAX_LOOK_PX * 0.9))
    # AV1 codes whole 8x8 blocks, so a grid just past a multiple of 8 pays for pixels that it drops.
    width, height = (max(4, side if side < 8 or side > 64 else (side + 3) // 8 * 8) for side in (width, height))
    weight = resize(mask.astype(np.float32), crop.shape[1], crop.shape[0]).clip(0, 1)[..., None]
    packed = resize(np.dstack([crop * weight, weight]), width, height).clip(0)
    filled = packed + 0.02 * cv2.GaussianBlur(packed, (0, 0), 1.2) + 1e-4 * packed.mean((0, 1))
    pixels = (filled[..., :3] / (filled[..., 3:] + 1e-12)).round().clip(0, 255).astype(np.uint8)
    return encode_picture(pixels, quality, hurry=quality > _PLENTY_QUALITY)
