"""Generates each object once, as a sprite that can then be moved over the reference at any frame rate."""

import threading
import zlib
from collections import OrderedDict, deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from link_core.arrays import Array, Image, resize
from link_core.errors import PeerError
from link_core.scene.map_codec import decode_map
from link_core.scene.motion import Box
from link_core.scene.picture_codec import decode_picture
from link_core.scene.sprite import soft_shape
from link_core.scene.state import Shown
from link_core.settings import Settings
from link_models import diffusion
from link_models.diffusion import MARGIN, Condition
from link_models.runtime import Graph

MAX_CACHE_BYTES = 96 * 2**20
_LARGE_OVER_PX = 6000
"""A box with more source pixels than this is generated on a crop of twice the side."""
_SHARP_LOOK = 0.8
"""A look with this share of a crop's pixels needs no help from the decoder."""


@dataclass(frozen=True)
class Sprite:
    """Drawn as `paint + picture * clear / 255`, which carries its shadow too. Both cover the box and its margin."""

    paint: Image
    clear: Image
    shape: Array

    def draw(self, picture: Image, box: Box) -> None:
        crop = box.grown(box.width * MARGIN, box.height * MARGIN)
        window = Box(*crop.within(Box(0, 0, picture.shape[1], picture.shape[0])).pixels())
        if not window.area:
            return
        paint, clear = self.paint, self.clear
        if crop.width < 0.7 * paint.shape[1]:
            paint, clear = (
                resize(layer, max(2, round(crop.width)), max(2, round(crop.height))) for layer in (paint, clear)
            )
        place, size = crop.placing(paint.shape, window), window.pixels()[2:]
        behind = picture[window.slices()]
        clear = cv2.warpAffine(clear, place, size, borderValue=(255, 255, 255))
        cv2.add(cv2.multiply(behind, clear, scale=1 / 255), cv2.warpAffine(paint, place, size), dst=behind)


def _backdrop(reference: Image, box: Box, size: tuple[int, int]) -> Image:
    crop = box.grown(box.width * MARGIN, box.height * MARGIN)
    inverse = crop.placing(size[::-1], Box(0, 0, 0, 0))
    return cv2.warpAffine(reference, inverse, size, None, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE)


def _lifted(generated: Array, backdrop: Image, cover: Array, shape: Array) -> Sprite:
    """Separates what the decoder drew from the backdrop that it drew it on."""
    height, width = cover.shape
    fade = np.outer(*(np.minimum(np.minimum(np.arange(n), np.arange(n)[::-1]) / (n / 12), 1) for n in (height, width)))
    body = np.maximum(cover, cv2.GaussianBlur(cv2.dilate(cover, np.ones((3, 3))), (0, 0), 0.6) * 0.85)
    shade = ((generated.mean(2) + 5) / (backdrop.mean(2) + 5) + 0.02).clip(0.3, 1)
    clear = ((1 - body) * (1 - (1 - shade) * fade))[..., None]
    paint = generated * body[..., None]
    return Sprite(paint.round().astype(np.uint8), (clear * 255).round().astype(np.uint8).repeat(3, 2), shape)


def _from_look(look: Image, shape: Array) -> Sprite:
    height, width = (max(1, round(side / 6)) * 6 for side in look.shape[:2])
    border = (height // 6,) * 2, (width // 6,) * 2
    cover = np.pad(soft_shape(shape, width, height), border)[..., None]
    paint = np.pad(resize(look, width, height), (*border, (0, 0)), "edge") * cover
    return Sprite(paint.round().astype(np.uint8), ((1 - cover) * 255).round().astype(np.uint8).repeat(3, 2), shape)


class SpriteCache:
    """Keyed by everything that a sprite depends on, so it changes no picture."""

    def __init__(self) -> None:
        self._sprites: OrderedDict[Hashable, Sprite] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()

    def get(self, key: Hashable) -> Sprite | None:
        with self._lock:
            if key in self._sprites:
                self._sprites.move_to_end(key)
            return self._sprites.get(key)

    def put(self, key: Hashable, sprite: Sprite) -> Sprite:
        with self._lock:
            if self._sprites.setdefault(key, sprite) is sprite:
                self._bytes += 3 * sprite.paint.nbytes + sprite.shape.nbytes
            while self._bytes > MAX_CACHE_BYTES or len(self._sprites) > 1000:
                _, old = self._sprites.popitem(last=False)
                self._bytes -= 3 * old.paint.nbytes + old.shape.nbytes
        return sprite


_CACHE = SpriteCache()


def make_sprites(
    decoder: Graph, settings: Settings, reference: Image, objects: Mapping[int, Shown], zoom: tuple[float, float]
) -> dict[int, Sprite]:
    """`zoom` takes the map grid to source pixels. An object whose data does not decode is left out."""
    sprites: dict[int, Sprite] = {}
    batches: dict[tuple[int, int], list[tuple[int, Hashable, Image, Array, Condition]]] = {}
    for identity, shown in objects.items():
        box = shown.drawn_at.scaled(*zoom)
        size = diffusion.crop_size(box.width, box.height, box.area > _LARGE_OVER_PX and len(shown.look) > 150)
        backdrop = _backdrop(reference, box, size)
        key = (
            decoder,
            settings.scene,
            settings.seed,
            identity,
            shown.kind,
            shown.shape,
            shown.look,
            zlib.crc32(backdrop.data),
        )
        if sprite := _CACHE.get(key):
            sprites[identity] = sprite
            continue
        try:
            shape, look = decode_map(shown.shape), decode_picture(shown.look) if shown.look else None
        except PeerError:
            continue
        if look is not None and len(shown.look) > 400 and look[..., 0].size > _SHARP_LOOK * size[0] * size[1]:
            sprites[identity] = _CACHE.put(key, _from_look(look, shape))
        else:
            condition = Condition.of(backdrop, shape, shown.kind, look, len(shown.look))
            batches.setdefault(size, []).append((identity, key, backdrop, shape, condition))
    for batch in batches.values():
        own, seeds = settings.scene, [settings.seed * 2**32 + entry[0] % 2**32 for entry in batch]
        steps = diffusion.denoise(decoder, [entry[4] for entry in batch], seeds, own.sampler, own.steps, own.guidance)
        (results,) = deque(steps, maxlen=1)
        for (identity, entry_key, backdrop, shape, condition), result in zip(batch, results, strict=True):
            sprites[identity] = _CACHE.put(
                entry_key, _lifted(diffusion.to_pixels(result), backdrop, condition.planes[6], shape)
            )
    return sprites
