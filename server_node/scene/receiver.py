"""Scene mode at the server: sprites moved along their tracks, over the reference."""

from collections.abc import Mapping
from functools import partial
from typing import Self

import cv2
import numpy as np

from link_core.arrays import Array
from link_core.errors import PeerError
from link_core.scene.motion import Box
from link_core.scene.sprite import KIND_NAMES
from link_core.scene.state import Scene
from link_core.wire.query_pb2 import ObjectBox
from link_core.wire.uplink_pb2 import Hello, PublishRequest
from server_node.receiver import Picture, Receiver, Sighting
from server_node.scene.sprites import Sprite, make_sprites
from server_node.shelf import Shelf


def _labels(whole: Box, drawn: list[tuple[Box, int, Sprite]]) -> Array:
    labels = np.zeros(whole.pixels()[:1:-1], np.uint8)
    for box, kind, sprite in drawn:
        if (window := Box(*box.within(whole).pixels())).area:
            shape = sprite.shape * np.uint8(255)
            cover = cv2.warpAffine(shape, box.placing(shape.shape, window), window.pixels()[2:])
            labels[window.slices()][cover > 120] = kind
    return labels


class SceneReceiver(Receiver):
    model_name = "decoder"
    silence_is_evidence = True

    def __init__(self, version: str, scene: Scene) -> None:
        self._version, self._scene = version, scene
        self.digest, self.updated_ms = scene.digest, scene.updated_ms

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
        grid = self._scene.grid
        return {
            identity: (KIND_NAMES[shown.kind], *shown.box_at(time_ms).scaled(1 / grid.width, 1 / grid.height).centre)
            for identity, shown in self._scene.objects.items()
        }

    def render(self, shelf: Shelf, time_ms: int) -> Picture | None:
        scene = self._scene
        if scene.reference is None:
            return None
        image, whole = scene.reference.picture(), Box(0, 0, scene.reference.width, scene.reference.height)
        zoom = whole.width / scene.grid.width, whole.height / scene.grid.height
        boxes = {identity: shown.box_at(time_ms).scaled(*zoom) for identity, shown in scene.objects.items()}
        visible = {identity: scene.objects[identity] for identity, box in boxes.items() if box.within(whole).area >= 1}
        if not visible:
            return Picture(image, labels=partial(_labels, whole, []))
        decoder = shelf.graph(self.model_name, self._version, "decoder")
        sprites = make_sprites(decoder, shelf.settings, image, visible, zoom)
        image, drawn, objects = image.copy(), [], []
        for identity in sorted(sprites, key=lambda identity: (boxes[identity].bottom, identity)):
            box, kind = boxes[identity], visible[identity].kind
            sprites[identity].draw(image, box)
            drawn.append((box, kind, sprites[identity]))
            left, top, width, height = box.within(whole).pixels()
            objects.append(
                ObjectBox(id=identity, kind=KIND_NAMES[kind], left=left, top=top, width=width, height=height)
            )
        return Picture(image, objects, partial(_labels, whole, drawn))
