"""Codes an object's shape and look, as finely as its size and the link's rate deserve."""

import math

import numpy as np

from edge_node.scene.likeness import Likeness, View
from edge_node.scene.tracker import Track, clipped
from link_core.arrays import Image, Mask
from link_core.scene.map_codec import encode_map
from link_core.scene.picture_codec import decode_picture
from link_core.scene.records import sprite_update
from link_core.scene.sprite import encode_look, shrink_shape
from link_core.settings import SceneSettings
from link_core.wire.uplink_pb2 import SceneObject, SceneUpdate
from link_models.catalogue import Model
from link_models.diffusion import to_pixels
from link_models.look_code import level_for
from link_models.looks import load_looks

_SHAPE_PX, _LOOK_BYTES = 260, 36
"""For an object that covers 1% of the frame, at a richness of 1."""
_PICTURE_ABOVE_BYTES = 90
"""Below this the learned codec is the better one, and above it AV1."""


class SpriteMaker:
    def __init__(self, settings: SceneSettings, model: Model) -> None:
        self._settings, self._looks = settings, load_looks(model, "cpu")

    def __call__(self, track: Track, view: View, richness: float) -> tuple[SceneUpdate, Likeness]:
        box, grid = track.box, view.grid
        growth = float(np.clip(1 + 0.7 * track.velocity[2], 0.8, 1.6))
        size = (growth**2 * math.sqrt(box.area * track.bulk_px) / grid.area / 0.01) ** 0.55
        richness *= 0.6 if clipped(box, grid) else 1  # more of it is about to show
        mask = shrink_shape(track.mask, min(6000, _SHAPE_PX * size * richness**0.6))
        shape = encode_map(mask, self._settings.map_codec)
        look, paint = self._look(track, mask, view, _LOOK_BYTES * size * richness**0.85)
        update = sprite_update(track.identity, track.motion_from(box), track.kind, shape, look)
        return update, Likeness(track, mask, SceneObject(shape=shape, look=look), paint, view, richness)

    def _look(self, track: Track, shape: Mask, view: View, wanted_bytes: float) -> tuple[bytes, Image | None]:
        """The look, and what it decodes to."""
        if not self._settings.appearance:
            return b"", None
        frame, grid = view.frame, view.grid
        crop = frame.rgb[track.box.scaled(frame.width / grid.width, frame.height / grid.height).slices()]
        if wanted_bytes > _PICTURE_ABOVE_BYTES:
            look = encode_look(crop, track.mask, wanted_bytes)
            return look, decode_picture(look)
        aspect = track.box.width / track.box.height
        look, paint = self._looks.encode(crop, track.mask, shape, track.kind, aspect, level_for(wanted_bytes))
        return look, to_pixels(paint)
