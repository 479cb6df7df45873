"""Makes the scene decoder's examples: one object, turned, toned and cut, alone on a backdrop."""

from typing import NamedTuple

import cv2
import numpy as np

from link_core.arrays import Array, Image, Mask, fit_area, resize
from link_core.scene.motion import Box
from link_core.scene.picture_codec import decode_picture
from link_core.scene.sprite import OTHER, encode_look, shrink_shape, soft_shape
from link_lab.training.footage import Cutout
from link_models import diffusion
from link_models.look_code import LEVELS, picture_level
from link_models.looks import SIDE

_MOST_PX, _PICTURED_SHARE = 130**2, 0.25


class Crop(NamedTuple):
    """The first three are the denoiser's crop, and the next four are for the look codec.

    The denoiser is told `drawn_traits`. Where they differ from `traits`, its look is the AV1 picture `pictured`.
    """

    target: Image
    backdrop: Image
    cover: Array
    picture: Array
    look_cover: Array
    traits: Array
    level: Array
    pictured: Image
    drawn_traits: Array


def _shrunk(cutout: Cutout) -> Cutout:
    size = fit_area(cutout.mask.shape[1], cutout.mask.shape[0], _MOST_PX)
    backdrop = None if cutout.backdrop is None else resize(cutout.backdrop, *size)
    return Cutout(resize(cutout.image, *size), resize(cutout.mask * np.uint8(255), *size), cutout.kind, backdrop)


def _posed(rng: np.random.Generator, mask: Mask) -> tuple[Array, Box]:
    """A flip and a slight turn, and the box of the part that is then in view."""
    pose = np.eye(3)
    pose[:2, :2] = (np.eye(2) + rng.normal(0, 0.05, (2, 2)) * (rng.random() < 0.7)) * [[rng.choice([-1, 1])], [1]]
    outlines, _ = cv2.findContours((mask > 100).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    outline = np.concatenate(outlines)[:, 0]
    low, high = (ends(outline @ pose[:2, :2].T, 0) + reach for ends, reach in ((np.min, 0), (np.max, 1)))
    if rng.random() < 0.15:  # the picture's edge cuts it
        axis, share = rng.integers(2), rng.uniform(-0.55, 0.55)
        (low if share > 0 else high)[axis] += share * (high - low)[axis]
    return pose, Box(*low, *(high - low))


class Crops:
    def __init__(self, pools: list[list[Cutout]], photos: list[Image]) -> None:
        """Each pool is drawn from in proportion to the square root of its size. `photos` make objects of no class."""
        weighed = [(_shrunk(cutout), len(pool) ** -0.5) for pool in pools for cutout in pool]
        self._cutouts, self._photos = [cutout for cutout, _ in weighed], photos
        self._backdrops = [cutout.backdrop for cutout in self._cutouts if cutout.backdrop is not None]
        areas = np.array([np.count_nonzero(cutout.mask) for cutout in self._cutouts])
        # Sharp objects teach more than ones of a few pixels.
        self._odds = {
            side: np.cumsum([weight for _, weight in weighed] * np.minimum(1, areas / enough) ** power)
            for side, enough, power in ((diffusion.SMALL, 1200, 0.7), (diffusion.LARGE, 3000, 1.5))
        }

    def batch(self, rng: np.random.Generator, count: int) -> list[Array]:
        side, count = (diffusion.LARGE, count // 2) if rng.random() < 0.2 else (diffusion.SMALL, count)
        picks = self._odds[side].searchsorted(rng.random(count) * self._odds[side][-1])
        crops = (self._crop(rng, self._cutouts[pick], side) for pick in picks)
        return [np.stack(part) for part in zip(*crops, strict=True)]

    def _crop(self, rng: np.random.Generator, cutout: Cutout, side: int) -> Crop:
        if self._photos and rng.random() < 0.2:
            photo, span = self._photos[rng.integers(len(self._photos))], rng.integers(60, 260)
            y, x = (rng.integers(max(1, extent - span)) for extent in photo.shape[:2])
            cutout = Cutout(resize(photo[y : y + span, x : x + span], *cutout.mask.shape[::-1]), cutout.mask, OTHER)
        pose, box = _posed(rng, cutout.mask)
        order = rng.permutation(3) if rng.random() < 0.3 else np.arange(3)
        curve = np.linspace(0, 1, 256)[:, None] ** np.exp(rng.normal(0, 0.2)) * rng.uniform(200, 340)
        tone = (curve * rng.uniform(0.93, 1.07, 3) + rng.normal(0, 8)).clip(0, 255).astype(np.uint8)[None]

        def seen(picture: Array, window: Box, size: int) -> Array:
            inverse = np.linalg.inv(pose)[:2] @ np.vstack([window.placing((size, size), Box(0, 0, 0, 0)), [0, 0, 1]])
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(picture, inverse, (size, size), None, flags, cv2.BORDER_REPLICATE)

        image, crop = cv2.LUT(cutout.image.take(order, 2), tone), box.grown(box.width / 6, box.height / 6)
        picture, inner = seen(image, crop, side), side * 3 // 4
        alpha: Array = np.zeros((side, side), np.float32)
        alpha[side // 8 :, side // 8 :][:inner, :inner] = seen(cutout.mask, box, inner) / 255
        shade: Array = np.ones_like(alpha)
        if cutout.backdrop is None:
            backdrop = cv2.LUT(resize(self._backdrops[rng.integers(len(self._backdrops))], side, side), tone)
        else:
            backdrop = cv2.LUT(seen(cutout.backdrop, crop, side).take(order, 2), tone)
            lit, unlit = (cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) + np.float32(5) for x in (picture, backdrop))
            shade = cv2.GaussianBlur((lit / unlit).clip(0.3, 1), (5, 5), 0.8)
        backdrop, alpha = (
            cv2.GaussianBlur(backdrop, (5, 5), rng.uniform(0.2, 1.5)),
            cv2.GaussianBlur(alpha, (3, 3), 0.5),
        )
        target = (picture * alpha[..., None] + backdrop * (shade * (1 - alpha))[..., None]).round().astype(np.uint8)

        # The edge knows the mask only on the map grid, and sends it coarser still.
        level, own = int(rng.integers(LEVELS)), (max(2, round(box.width)), max(2, round(box.height)))
        mask = resize(seen(cutout.mask, box, SIDE), *fit_area(*own, rng.uniform(400, 4000))) > 120
        shape = shrink_shape(mask, np.exp(rng.uniform(4.3, 6.3) + 0.09 * level))
        kind = OTHER if rng.random() < 0.04 else cutout.kind if rng.random() < 0.97 else int(rng.integers(1, 3))
        picture, aspect = seen(image, box, SIDE), box.width / box.height
        pictured, traits = picture, diffusion.traits_of(kind, aspect, level)
        drawn_traits = traits
        if rng.random() < _PICTURED_SHARE:
            look = encode_look(resize(picture, *own), mask, np.exp(rng.uniform(4.2, 5.8)))
            pictured = resize(decode_picture(look), SIDE, SIDE)
            drawn_traits = diffusion.traits_of(kind, aspect, picture_level(look))
        return Crop(
            target,
            backdrop,
            diffusion.crop_cover(shape, side).astype(np.float16),
            np.dstack([picture, resize(mask * np.uint8(255), SIDE, SIDE)]),
            soft_shape(shape, SIDE, SIDE)[None].astype(np.float16),
            traits,
            np.eye(LEVELS, dtype=np.float32)[level],
            pictured,
            drawn_traits,
        )
