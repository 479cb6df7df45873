"""Keeps the background, the map and the tracks up with the camera."""

import math

import numpy as np

from edge_node import zones
from edge_node.frames import Frame
from edge_node.scene.background import Background
from edge_node.scene.cadence import Cadence
from edge_node.scene.segmenter import Segmenter
from edge_node.scene.tracker import Tracker
from link_core.arrays import Array
from link_core.scene.sprite import PERSON
from link_core.scene.state import Scene
from link_core.settings import Settings
from link_models.catalogue import find_model

_THRIFT, _DEAR_SHARE, _FAST_SHARE = 1.5, 0.3, 0.5
_PERSON_PATIENCE = 15
"""A person who stands still stays an object this many times longer than a parked car does."""


class Watcher:
    """A new view of the scene brings a new `background`. `parked` objects are joining it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings.scene
        self._segment = Segmenter(find_model("segmenter", settings.models))
        self._unwatched = zones.polygons(settings.zones, "ignore", "privacy")
        self.background: Background | None = None
        self.tracker, self.cadence = Tracker(settings.scene.appearance), Cadence()
        self.labels: Array = np.zeros((1, 1), np.uint8)
        self.parked: set[int] = set()

    @property
    def gap_ms(self) -> float:
        """Until the next frame to segment. While that is dear and nothing is fast, the map is carried on for longer."""
        least_ms = 1000 / self._settings.segment_fps
        longer_ms = least_ms * _THRIFT
        fast = (
            math.hypot(*track.velocity[:2]) * longer_ms / 1000 > _FAST_SHARE * min(track.box[2:])
            for track in self.tracker.tracks
            if track.bulk_px > 0.002 * self.labels.size
        )
        thrifty = self._settings.appearance and self._segment.share > _DEAR_SHARE and not any(fast)
        return longer_ms if thrifty else least_ms

    def watch(self, frame: Frame, grey: Array, scene: Scene, follow_cadence: bool) -> Background:
        background, now, small = self.background, frame.time_ms, frame.small
        same_size = background is not None and background.plate.shape[:2] == (frame.height, frame.width)
        if background is None or not same_size or not background.follow(small, grey, now):
            self.background = background = Background(frame, small, self._settings.appearance)
            self.tracker, self.parked = Tracker(self._settings.appearance), set()
        self.labels = self._segment(small, background.image)
        if self._unwatched:
            self.labels *= 1 - zones.cover(self._unwatched, *self.labels.shape[::-1])
        flows = self.tracker.flows(grey)
        self.tracker.update(self.labels, grey, flows, self.cadence.advance(now, flows, follow_cadence), scene.objects)
        if background.due(now):
            background.learn(frame, small, self._moving(now))
        return background

    def _moving(self, now: int) -> Array:
        """The map without what has parked."""
        moving = self.labels.copy()
        for track in self.tracker.tracks:
            patience_s = self._settings.park_after_s * (_PERSON_PATIENCE if track.kind == PERSON else 1)
            if now - track.rested_ms > 1000 * patience_s:
                self.parked.add(track.identity)
                moving[track.box.slices()][track.mask] = 0
            elif now - track.rested_ms > 3000:
                self.parked.discard(track.identity)
        return moving
