"""The learned look codec: an object's own pixels in about 10 to 90 bytes, given its shape and class."""

from functools import cache

import numpy as np

from link_core.arrays import Array, Image, Mask, resize
from link_core.scene.sprite import soft_shape
from link_models.catalogue import Model
from link_models.diffusion import traits_of
from link_models.look_code import PRIOR_FILE, LookCode
from link_models.runtime import Device, load_graph

SIDE = 64
"""Every box is stretched to this square."""


def _told(shape: Mask, traits: Array) -> tuple[Array, Array]:
    return soft_shape(shape, SIDE, SIDE)[None, None], traits[None]


class Looks:
    """A paint is [RGB, y, x] in -1 to 1, and means something only inside the shape."""

    def __init__(self, model: Model, device: Device = "cpu") -> None:
        self._model, self._device, self._code = model, device, LookCode(model.read(PRIOR_FILE))

    def encode(self, crop: Image, mask: Mask, shape: Mask, kind: int, aspect: float, level: int) -> tuple[bytes, Array]:
        """The look and its paint. Pixels outside `mask` play no part. `shape` is the mask that the server gets."""
        picture = np.dstack([resize(crop, SIDE, SIDE), resize(mask * np.uint8(255), SIDE, SIDE)])
        told = _told(shape, traits_of(kind, aspect, level))
        values = load_graph(self._model, "decoder_look_encoder", self._device)(picture[None], *told)[0][0].round()
        return self._code.pack(values.astype(np.int32), level), self._paint(values, told)

    def decode(self, look: bytes, shape: Mask, kind: int, aspect: float) -> tuple[Array, Array]:
        """The paint, and the traits that go with it."""
        values, level = self._code.unpack(look)
        return self._paint(values, _told(shape, traits := traits_of(kind, aspect, level))), traits

    def _paint(self, values: Array, told: tuple[Array, Array]) -> Array:
        painter = load_graph(self._model, "decoder_look_painter", self._device)
        return painter(values[None].astype(np.float32), *told)[0][0]


load_looks = cache(Looks)
