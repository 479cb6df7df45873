"""Generates each object once, as a sprite that can then be moved over the reference at any frame rate."""

import zlib
from collections import deque
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from link_core.arrays import Array, Image, Mask, resize
from link_core.errors import PeerError
from link_core.scene.map_codec import decode_map
from link_core.scene.motion import Box
from link_core.scene.picture_codec import decode_picture
from link_core.scene.sprite import is_learned, soft_shape
from link_core.scene.state import Shown
from link_models import diffusion
from link_models.diffusion import MARGIN, Condition
from link_models.look_code import picture_level
from link_models.looks import SIDE, Looks, load_looks
from server_node.scene.sprite import Sprite, SpriteCache
from server_node.shelf import Shelf

_LARGE_OVER_PX, _LARGE_OVER_BYTES = 6000, 60
"""A box with more source pixels than this, and a longer look, is generated on the large crop."""
_SHARP_BYTES = 400
"""A longer look needs no help from the decoder."""


class _Pending(NamedTuple):
    identity: int
    key: Hashable
    backdrop: Image
    condition: Condition


def _backdrop(reference: Image, box: Box, size: tuple[int, int]) -> Image:
    crop = box.grown(box.width * MARGIN, box.height * MARGIN)
    inverse = crop.placing(size[::-1], Box(0, 0, 0, 0))
    return cv2.warpAffine(reference, inverse, size, None, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE)


def _lifted(generated: Array, backdrop: Image, cover: Array) -> Sprite:
    """Separates what the decoder drew from the backdrop that it drew it on."""
    height, width = cover.shape
    fade = np.outer(*(np.minimum(np.minimum(np.arange(n), np.arange(n)[::-1]) / (n / 12), 1) for n in (height, width)))
    body = np.maximum(cover, cv2.GaussianBlur(cv2.dilate(cover, np.ones((3, 3))), (0, 0), 0.6) * 0.85)
    shade = ((generated.mean(2) + 5) / (backdrop.mean(2) + 5) + 0.02).clip(0.3, 1)
    clear = ((1 - body) * (1 - (1 - shade) * fade))[..., None]
    paint = generated * body[..., None]
    return Sprite(paint.round().astype(np.uint8), (clear * 255).round().astype(np.uint8).repeat(3, 2))


def _from_look(look: Image, shape: Array) -> Sprite:
    height, width = (max(1, round(side / 6)) * 6 for side in look.shape[:2])
    border = (height // 6,) * 2, (width // 6,) * 2
    cover = np.pad(soft_shape(shape, width, height), border)[..., None]
    paint = np.pad(resize(look, width, height), (*border, (0, 0)), "edge") * cover
    return Sprite(paint.round().astype(np.uint8), ((1 - cover) * 255).round().astype(np.uint8).repeat(3, 2))


_CACHE = SpriteCache()
decode_shape = lru_cache(maxsize=512)(decode_map)


def _condition(looks: Looks, shown: Shown, backdrop: Image, shape: Mask) -> Condition:
    aspect = shown.drawn_at.width / shown.drawn_at.height
    if not shown.look:
        return Condition.of(backdrop, shape, None, diffusion.traits_of(shown.kind, aspect, None))
    if is_learned(shown.look):
        return Condition.of(backdrop, shape, *looks.decode(shown.look, shape, shown.kind, aspect))
    paint = diffusion.to_signal(resize(decode_picture(shown.look), SIDE, SIDE))
    return Condition.of(backdrop, shape, paint, diffusion.traits_of(shown.kind, aspect, picture_level(shown.look)))


def make_sprites(
    shelf: Shelf, version: str, reference: Image, objects: Mapping[int, Shown], zoom: tuple[float, float]
) -> dict[int, Sprite]:
    """`zoom` takes the map grid to source pixels. An object whose data does not decode is left out."""
    sprites: dict[int, Sprite] = {}
    batches: dict[int, list[_Pending]] = {}
    own, seed, decoder = shelf.settings.scene, shelf.settings.seed, shelf.graph("decoder", version, "decoder")
    for identity, shown in objects.items():
        box = shown.drawn_at.scaled(*zoom)
        side = diffusion.LARGE if box.area > _LARGE_OVER_PX and len(shown.look) > _LARGE_OVER_BYTES else diffusion.SMALL
        backdrop = _backdrop(reference, box, (side, side))
        key = decoder, own, seed, identity, shown.kind, shown.shape, shown.look, box, zlib.crc32(backdrop.data)
        if sprite := _CACHE.get(key):
            sprites[identity] = sprite
            continue
        with suppress(PeerError):
            shape = decode_shape(shown.shape)
            if len(shown.look) > _SHARP_BYTES and not is_learned(shown.look):
                sprites[identity] = _CACHE.put(key, _from_look(decode_picture(shown.look), shape))
            else:
                condition = _condition(
                    load_looks(shelf.model("decoder", version), shelf.device), shown, backdrop, shape
                )
                batches.setdefault(side, []).append(_Pending(identity, key, backdrop, condition))
    for batch in batches.values():
        conditions, seeds = [item.condition for item in batch], [seed * 2**32 + item.identity for item in batch]
        (results,) = deque(
            diffusion.denoise(decoder, conditions, seeds, own.sampler, own.steps, own.guidance), maxlen=1
        )
        for item, result in zip(batch, results, strict=True):
            sprite = _lifted(diffusion.to_pixels(result), item.backdrop, item.condition.planes[6])
            sprites[item.identity] = _CACHE.put(item.key, sprite)
    return sprites
