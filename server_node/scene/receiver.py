"""Scene mode at the server: sprites moved along their tracks, over the reference."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Self

import cv2
import numpy as np

from link_core.arrays import Array, resize
from link_core.errors import PeerError
from link_core.scene.motion import Box
from link_core.scene.sprite import KIND_NAMES, limb_blur
from link_core.scene.state import Scene, Shown
from link_core.wire.query_pb2 import ObjectBox
from link_core.wire.uplink_pb2 import Hello, PublishRequest
from server_node.receiver import Picture, Receiver, Sighting
from server_node.scene.generation import decode_shape, make_sprites
from server_node.scene.video_prediction import predicted
from server_node.shelf import Shelf


def _labels(whole: Box, placed: list[tuple[Box, Shown]]) -> Array:
    labels = np.zeros(whole.pixels()[:1:-1], np.uint8)
    for box, shown in placed:
        if (window := Box(*box.within(whole).pixels())).area:
            with suppress(PeerError):
                shape = decode_shape(shown.shape) * np.uint8(255)
                cover = cv2.warpAffine(shape, box.placing(shape.shape, window), window.pixels()[2:])
                labels[window.slices()][cover > 120] = shown.kind
    return labels


class SceneReceiver(Receiver):
    model_name = "decoder"

    def __init__(self, version: str, scene: Scene) -> None:
        self._version, self._scene = version, scene
        behind = bool(scene.video and scene.video.waiting)  # a newer frame exists, and has not all arrived
        self.digest, self.silence_is_evidence = scene.digest, not behind
        self.updated_ms = scene.video.frames[-1].time_ms if behind else scene.updated_ms

    @classmethod
    def load(cls, hello: Hello, saved: bytes) -> Self:
        return cls(hello.model_version, Scene.load(saved))

    def save(self) -> bytes:
        return self._scene.save()

    def check(self, request: PublishRequest) -> None:
        if not request.HasField("scene"):
            raise PeerError("a scene stream got another kind of update")
        self._scene.check(request.scene)

    def apply(self, request: PublishRequest, time_ms: int) -> Self:
        return type(self)(self._version, self._scene.apply(request.scene, time_ms))

    def sightings(self, time_ms: int) -> Mapping[int, Sighting]:
        grid, time_ms = self._scene.grid, self._scene.moment_at(time_ms)

        def box_of(shown: Shown) -> Box:
            return shown.box_at(time_ms).scaled(1 / grid.width, 1 / grid.height)

        objects = self._scene.objects.items()
        return {identity: (KIND_NAMES[shown.kind], partial(box_of, shown)) for identity, shown in objects}

    def render(self, shelf: Shelf, time_ms: int) -> Picture | None:
        scene = self._scene
        if scene.reference is None:
            return None
        whole, moment_ms = Box(0, 0, scene.reference.width, scene.reference.height), scene.moment_at(time_ms)
        zoom = whole.width / scene.grid.width, whole.height / scene.grid.height
        boxes = {identity: shown.box_at(moment_ms).scaled(*zoom) for identity, shown in scene.objects.items()}
        back_to_front = sorted(boxes, key=lambda identity: (boxes[identity].bottom, identity))
        visible = {
            identity: scene.objects[identity] for identity in back_to_front if boxes[identity].within(whole).area >= 1
        }
        if scene.video and (image := predicted(scene.video, time_ms)) is not None:
            image = resize(image, scene.reference.width, scene.reference.height)
        elif visible:
            sprites = make_sprites(shelf, self._version, scene.reference.picture(), visible, zoom)
            image = scene.reference.picture().copy()
            visible = {identity: shown for identity, shown in visible.items() if identity in sprites}
            for identity, shown in visible.items():
                sprites[identity].draw(image, boxes[identity], limb_blur(shown.kind, shown.motion, shown.look))
        else:
            image = scene.reference.picture()
        objects = [
            ObjectBox(id=identity, kind=KIND_NAMES[shown.kind], left=left, top=top, width=width, height=height)
            for identity, shown in visible.items()
            for left, top, width, height in [boxes[identity].within(whole).pixels()]
        ]
        return Picture(
            image, objects, partial(_labels, whole, [(boxes[identity], visible[identity]) for identity in visible])
        )
