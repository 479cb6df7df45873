"""An object's shape and look: both are stretched over its box, at whatever grid the budget allows."""

import math

import cv2
import numpy as np

from link_core.arrays import Array, Image, Mask, fit_area, resize
from link_core.scene.motion import SPEED_UNITS, Box, Motion
from link_core.scene.picture_codec import encode_picture

PERSON, VEHICLE, OTHER = 1, 2, 3
KIND_NAMES = {PERSON: "person", VEHICLE: "vehicle", OTHER: "other"}
MAX_LOOK_PX = 2**18
LEARNED = 0x40
"""In a look's first byte, marks the learned codec's. Any other look is a picture."""
_BRISK = 0.3
"""A walk of this many of its own heights a second has a full stride."""
_BODY_SWING, _LEG_SWING = 0.03, 0.075
"""Standard deviations, in heights."""
_PLENTY_QUALITY = 26
"""Above this, bits are less scarce than time."""


def is_learned(look: bytes) -> bool:
    return bool(look and look[0] & LEARNED)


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


def limb_blur(kind: int, motion: Motion, look: bytes) -> float:
    """A walker's pose between looks is unknown. So legs, and arms a little, are drawn as over a long exposure.

    Returns its reach, in widths of the box. Richer looks come more often, and get less.
    """
    pace = min(1.0, math.hypot(motion.speed_x, motion.speed_y) / SPEED_UNITS / motion.box.height / _BRISK)
    doubt = float(np.interp(len(look), (30, 110), (1, 0.3)))
    return pace * doubt * motion.height / motion.width if kind == PERSON and pace > 0.1 else 0


def with_moving_limbs(layer: Array, box: Box, blur: float, beyond: float) -> tuple[Array, int]:
    """`box` is where the walker lies in `layer`. Returns the layer, and the columns of `beyond` it gained each side."""
    reach_px = blur * box.width
    gained = min(4 * layer.shape[1], math.ceil(2.2 * _LEG_SWING * reach_px))
    layer = cv2.copyMakeBorder(layer, 0, 0, gained, gained, cv2.BORDER_CONSTANT, value=(beyond,) * 4)
    body, legs = (cv2.GaussianBlur(layer, (2 * gained + 1, 1), swing * reach_px) for swing in (_BODY_SWING, _LEG_SWING))
    lower = np.clip(((np.arange(len(layer), dtype=np.float32) - box.top) / box.height - 0.53) * 3, 0, 1)
    weights = np.repeat(lower[:, None], layer.shape[1], 1)
    return cv2.blendLinear(legs, body, weights, 1 - weights), gained


def encode_look(crop: Image, mask: Mask, wanted_bytes: float) -> bytes:
    """The object's own pixels as a picture of about this size. Those around it become a cheap blur of them."""
    area_px, quality = 14 * wanted_bytes, round(float(np.interp(math.log2(wanted_bytes), (6, 9, 12), (18, 36, 55))))
    width, height = fit_area(crop.shape[1], crop.shape[0], min(area_px, MAX_LOOK_PX * 0.9))
    # AV1 codes whole 8x8 blocks, so a grid just past a multiple of 8 pays for pixels that it drops.
    width, height = (max(4, side if side < 8 or side > 64 else (side + 3) // 8 * 8) for side in (width, height))
    weight = resize(mask.astype(np.float32), crop.shape[1], crop.shape[0]).clip(0, 1)[..., None]
    packed = resize(np.dstack([crop * weight, weight]), width, height).clip(0)
    filled = packed + 0.02 * cv2.GaussianBlur(packed, (0, 0), 1.2) + 1e-4 * packed.mean((0, 1))
    pixels = (filled[..., :3] / (filled[..., 3:] + 1e-12)).round().clip(0, 255).astype(np.uint8)
    return encode_picture(pixels, quality, hurry=quality > _PLENTY_QUALITY)
