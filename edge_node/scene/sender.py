"""Scene mode at the edge: segment, track, gate, and keep the reference true."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from edge_node import zones
from edge_node.frames import Frame
from edge_node.scene.background import Background
from edge_node.scene.crowd import Crowd
from edge_node.scene.likeness import View
from edge_node.scene.mirror import Mirror
from edge_node.scene.object_gate import ObjectGate
from edge_node.scene.painter import Painter
from edge_node.scene.segmenter import Segmenter
from edge_node.scene.tracker import Tracker
from edge_node.scene.voi_gate import VoiGate
from edge_node.sender import Allowance, Sender
from link_core.arrays import Array, Image, fit_area
from link_core.camera_motion import grey
from link_core.scene.motion import Box
from link_core.scene.sprite import PERSON
from link_core.scene.state import canvas_of
from link_core.settings import Settings
from link_core.wire.uplink_pb2 import PublishRequest, SceneUpdate
from link_models.catalogue import find_model

GRID_PX = 384 * 288
_PERSON_PATIENCE = 15
"""A person who stands still stays an object this many times longer than a parked car does."""


class SceneSender(Sender):
    backfills = True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings.scene
        self._segment = Segmenter(find_model("segmenter", settings.models))
        self.model_version = find_model("decoder", settings.models).version
        self._unwatched = zones.polygons(settings.zones, "ignore", "privacy")
        self.mirror = Mirror()
        self._object_gate, self._voi_gate = ObjectGate(settings.scene), VoiGate(settings.scene)
        self._view: tuple[Background, Painter] | None = None
        self._tracker, self._crowd = Tracker(not settings.scene.appearance), Crowd()
        self._parked: set[int] = set()
        self._map: Array = np.zeros((1, 1), np.uint8)
        self._mapped_ms = self._frame_ms = -(10**9)

    def labels(self) -> Array:
        return self._map if self._frame_ms == self._mapped_ms else self._tracker.carried_on(self._map, self._frame_ms)

    def settle(self, through_seq: int, lost: Container[int], digest: int) -> bool:
        missing = self.mirror.settle(through_seq, lost, digest)
        if missing != []:
            self._voi_gate.forget()
        for update in reversed(missing or []):
            for change in update.reference if self._view else ():
                assert self._view
                self._view[1].lost(change)
        return missing is not None

    def step(self, frame: Frame, seq: int, allowance: Allowance) -> PublishRequest | None:
        self._frame_ms = frame.time_ms
        if frame.time_ms - self._mapped_ms < 1000 / self._settings.segment_fps - 1:
            return None
        self._mapped_ms, size = frame.time_ms, fit_area(frame.width, frame.height, GRID_PX)
        small = frame.rgb if size == (frame.width, frame.height) else frame.scaled(*size)
        background, painter = self._watch(frame, small)
        update, scene = SceneUpdate(), self.mirror.scene
        if scene.reference is None or (scene.reference.width, scene.reference.height) != (frame.width, frame.height):
            update.canvas.CopyFrom(canvas_of(frame.width, frame.height, Box(0, 0, *size)))
            scene = scene.apply(update, frame.time_ms)
            painter.restart()
            self._voi_gate.forget()
        assert scene.reference is not None

        def left() -> Allowance:
            return replace(
                allowance, room_bytes=allowance.room_bytes - update.ByteSize(), saved_bytes=painter.saved_bytes
            )

        if background.learned_ms == frame.time_ms:
            update.reference.extend(painter.step(scene.reference, frame.time_ms, left()))
            if not painter.behind:
                self._parked &= {track.identity for track in self._tracker.tracks}
        if self._settings.gate == "paper":
            objects = self._voi_gate.choose(self._map, frame.time_ms, left())
        else:
            tracks = self._crowd.stand_in(self._tracker.tracks, scene, frame.time_ms)
            view, riding = View(small, background.image, self._map), bool(update.ByteSize())
            kept = self._parked | self._crowd.lingering(scene, frame.time_ms)
            objects = self._object_gate.choose(tracks, kept, scene, frame, view, left(), riding)
        if objects is not None:
            update.MergeFrom(objects)
        if not 0 < update.ByteSize() <= allowance.room_bytes:
            return None
        self.mirror.sent(seq, frame.time_ms, update)
        return PublishRequest(scene=update)

    def _watch(self, frame: Frame, small: Image) -> tuple[Background, Painter]:
        """Brings the map, the tracks and the background up to this frame."""
        picture, now = grey(small), frame.time_ms
        same_size = self._view is not None and self._view[0].plate.shape[:2] == (frame.height, frame.width)
        if self._view is None or not same_size or not self._view[0].follow(small, picture, now):
            restless = self._view is not None and now - self._view[0].born_ms < 2000
            background = Background(frame, small, self._settings.appearance)
            self._view = background, Painter(background, restless)
            self._tracker, self._parked = Tracker(not self._settings.appearance), set()
        background = self._view[0]
        self._map = labels = self._labels(small, background.image)
        self._tracker.update(labels, picture, now, self.mirror.scene.objects)
        if background.due(now):
            background.learn(frame, small, self._moving(labels, now))
        return self._view

    def _labels(self, small: Image, reference: Image) -> Array:
        labels = self._segment(small, reference)
        if self._unwatched:
            labels = labels * (1 - zones.cover(self._unwatched, *labels.shape[::-1]))
        return np.ascontiguousarray(labels)

    def _moving(self, labels: Array, now: int) -> Array:
        """The map without what has parked, which joins the reference and is shown until it has."""
        moving = labels.copy()
        for track in self._tracker.tracks:
            patience_s = self._settings.park_after_s * (_PERSON_PATIENCE if track.kind == PERSON else 1)
            if now - track.rested_ms > 1000 * patience_s:
                self._parked.add(track.identity)
                moving[track.box.slices()][track.mask] = 0
            elif now - track.rested_ms > 3000:
                self._parked.discard(track.identity)
        return moving
