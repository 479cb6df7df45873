"""An object as generated once, which can then be drawn anywhere; and the cache of those in use."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

import cv2

from link_core.arrays import Image
from link_core.scene.motion import Box
from link_core.scene.sprite import with_moving_limbs
from link_models.diffusion import MARGIN

MAX_CACHE_BYTES, MAX_IDLE_S = 96 * 2**20, 3
_BLUR_STEPS = 4
"""In one width of the box."""


@dataclass(frozen=True)
class Sprite:
    """Drawn as `paint + picture * clear / 255`, which carries its shadow too. Both cover the box and its margin."""

    paint: Image
    clear: Image
    _blurred: dict[int, tuple[Image, Image]] = field(default_factory=dict)

    def _layers(self, limb_blur: float) -> tuple[Image, Image]:
        if not (steps := round(limb_blur * _BLUR_STEPS)):
            return self.paint, self.clear
        if (layers := self._blurred.get(steps)) is None:
            inner = Box(1, 1, 6, 6).scaled(self.paint.shape[1] / 8, self.paint.shape[0] / 8)
            paint, clear = (
                with_moving_limbs(layer, inner, steps / _BLUR_STEPS, beyond)[0]
                for layer, beyond in ((self.paint, 0), (self.clear, 255))
            )
            self._blurred.clear()
            layers = self._blurred[steps] = paint, clear
        return layers

    def draw(self, picture: Image, box: Box, limb_blur: float) -> None:
        paint, clear = self._layers(limb_blur)
        crop = box.grown(box.width * MARGIN, box.height * MARGIN)
        crop = crop.grown(crop.width * (paint.shape[1] / self.paint.shape[1] - 1) / 2, 0)
        window = Box(*crop.within(Box(0, 0, picture.shape[1], picture.shape[0])).pixels())
        if not window.area:
            return
        # Halving is several times faster than any other ratio, and the warp does the rest.
        while crop.width < 0.55 * paint.shape[1] and crop.height < 0.9 * len(paint) and min(paint.shape[:2]) >= 8:
            paint, clear = (cv2.resize(layer, (layer.shape[1] // 2, len(layer) // 2)) for layer in (paint, clear))
        place, size = crop.placing(paint.shape, window), window.pixels()[2:]
        behind = picture[window.slices()]
        clear = cv2.warpAffine(clear, place, size, borderValue=(255, 255, 255))
        cv2.add(cv2.multiply(behind, clear, scale=1 / 255), cv2.warpAffine(paint, place, size), dst=behind)


class SpriteCache:
    """Keyed by everything that a sprite depends on, so it changes no picture."""

    def __init__(self) -> None:
        self._sprites: OrderedDict[Hashable, tuple[Sprite, float]] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()

    def get(self, key: Hashable) -> Sprite | None:
        with self._lock:
            if key not in self._sprites:
                return None
            self._sprites[key] = (sprite := self._sprites.pop(key)[0]), time.monotonic()
            return sprite

    def put(self, key: Hashable, sprite: Sprite) -> Sprite:
        with self._lock:
            if self._sprites.setdefault(key, (sprite, now := time.monotonic()))[0] is sprite:
                self._bytes += 6 * sprite.paint.nbytes
            while self._bytes > MAX_CACHE_BYTES or now - next(iter(self._sprites.values()), (0, now))[1] > MAX_IDLE_S:
                self._bytes -= 6 * self._sprites.popitem(last=False)[1][0].paint.nbytes
        return sprite
