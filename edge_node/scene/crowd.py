"""When there are more objects than bits, one coarse picture of them all beats showing only some."""

import cv2
import numpy as np

from edge_node.scene.tracker import Track
from link_core.arrays import Mask
from link_core.scene.motion import Box
from link_core.scene.sprite import OTHER
from link_core.scene.state import Scene

CROWD_IDENTITY = 1000
_MISSED_SHARE, _PATIENCE_MS, _RETRY_MS = 0.04, 700, 10_000


class Crowd:
    def __init__(self) -> None:
        self._coping_ms = 0
        self._track: Track | None = None
        self._tracks_at_start = self._ended_ms = 0

    def lingering(self, scene: Scene, now: int) -> set[int]:
        """What stays on show until its replacement has had time to arrive."""
        if self._track is None:
            return {CROWD_IDENTITY} if now - self._ended_ms < _PATIENCE_MS else set()
        return set() if CROWD_IDENTITY in scene.objects else set(scene.objects)

    def stand_in(self, tracks: list[Track], scene: Scene, now: int) -> list[Track]:
        """The tracks to send: these, or one that covers them."""
        if self._track is None:
            shown = {identity: item.box_at(now) for identity, item in scene.objects.items()}
            missed = [t for t in tracks if t.identity not in shown or shown[t.identity].iou(t.box) < 0.35]
            if len(missed) < 3 or sum(np.count_nonzero(t.mask) for t in missed) < _MISSED_SHARE * scene.grid.area:
                self._coping_ms = now
            if now - self._coping_ms < _PATIENCE_MS:
                return tracks
            self._track = Track(CROWD_IDENTITY, scene.grid, np.ones((1, 1), bool), now - _PATIENCE_MS, now)
            self._track.votes[OTHER], self._tracks_at_start = 1, len(tracks)
        if 2 * len(tracks) < self._tracks_at_start or now - self._track.born_ms > _RETRY_MS:
            self._track, self._coping_ms, self._ended_ms = None, now, now
            return tracks
        union: Mask = np.zeros((int(scene.grid.height), int(scene.grid.width)), np.uint8)
        for track in tracks:
            union[track.box.slices()] |= track.mask
        union = cv2.morphologyEx(union, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
        box = Box(*cv2.boundingRect(union))
        self._track.box, self._track.mask, self._track.seen_ms = box, union[box.slices()] > 0, now
        self._track.bulk_px = box.area
        return [self._track]
