"""Decides when video shows a scene better than objects over a reference do."""

import cv2
import numpy as np

from edge_node import zones
from edge_node.scene.background import Background
from edge_node.scene.tracker import Track
from link_core.arrays import Array
from link_core.camera_motion import find_corners, grey, measure_move

_CHECK_EVERY_MS, _YOUNG_MS = 190, 2000
_REAL_MS = 1500
"""A sway can raise a false object, but not for this long."""
_CHANGED_LEVELS = 15
_DENSE_SHARE, _DENSE_TRACKS, _DENSE_MS = 0.13, 9, 350
_FILLED_SHARE, _FILLED_MS = 0.3, 1500
"""Of the picture that differs from the background, for this long."""
_DRIFT_PX, _DRIFT_WINDOW_MS, _DRIFT_BYTES_S = 0.4, 10_000, 600
"""A camera drifts if it twice moves this far on the map grid within the window. Below this rate it is only followed."""
_AMPLE_BYTES_S, _BUSY_MS = 3000, 300
"""Above this rate, video of anything that moves for this long is sharper and truer than moved looks."""
_LINGER_MS = 15_000
"""Each change of mind costs a key frame or a reference."""


class _Lasting:
    """How long something has been so. Time in which it is not counts against it."""

    def __init__(self, enough_ms: int) -> None:
        self._enough_ms, self._ms = enough_ms, 0

    def __call__(self, holds: bool, elapsed_ms: int) -> bool:
        self._ms = min(max(0, self._ms + (elapsed_ms if holds else -elapsed_ms)), self._enough_ms)
        return self._ms == self._enough_ms


class Fallback:
    def __init__(self, mode: str, ignored: tuple[zones.Polygon, ...]) -> None:
        self._ignored = ignored
        self._mode, self.wanted = mode, mode == "always"
        self._dense, self._filled, self._busy = _Lasting(_DENSE_MS), _Lasting(_FILLED_MS), _Lasting(_BUSY_MS)
        self._anchor: tuple[int, Array, Array] | None = None
        self._checked_ms, self._reason_ms, self._drift_ms = -_CHECK_EVERY_MS, -(10**9), -(10**9)

    def watch(self, picture: Array, background: Background, tracks: list[Track], now: int, rate_bytes_s: float) -> None:
        """`picture` is the grey frame on the map grid."""
        if self._mode != "auto" or (elapsed_ms := min(now - self._checked_ms, 400)) < _CHECK_EVERY_MS:
            return
        self._checked_ms, young = now, now - background.born_ms < _YOUNG_MS
        count = sum(track.bulk_px > 0.001 * picture.size for track in tracks)
        change = cv2.absdiff(*(cv2.blur(image, (3, 3))[::2, ::2] for image in (picture, grey(background.image))))
        change *= 1 - zones.cover(self._ignored, change.shape[1], change.shape[0])
        share = float(np.count_nonzero(change > _CHANGED_LEVELS) / change.size)
        restless = now - background.born_ms < 500 and now > _YOUNG_MS  # no view lasts
        has_objects = any(young or now - track.born_ms > _REAL_MS for track in tracks)
        reasons = (
            self._dense(share > _DENSE_SHARE and count >= _DENSE_TRACKS, elapsed_ms),
            self._filled(share > _FILLED_SHARE or restless, elapsed_ms),
            self._busy(count > 0, elapsed_ms) and rate_bytes_s > _AMPLE_BYTES_S,
            rate_bytes_s > _DRIFT_BYTES_S and self._drifts(picture, has_objects, young, now),
        )
        self._reason_ms = now if any(reasons) else self._reason_ms
        self.wanted = now - self._reason_ms < _LINGER_MS

    def _drifts(self, picture: Array, has_objects: bool, young: bool, now: int) -> bool:
        """An empty scene that drifts costs less as moves of the reference."""
        if self._anchor is None or self._anchor[1].shape != picture.shape or now - self._anchor[0] > _DRIFT_WINDOW_MS:
            self._anchor = now, picture, find_corners(picture, 60)
        since_ms, before, corners = self._anchor
        if not has_objects or (not young and (now - since_ms) % 1000 > 2 * _CHECK_EVERY_MS):
            return False
        if (move := measure_move(before, picture, corners, 0.3)) is None:
            return False
        if np.median(np.linalg.norm(cv2.transform(corners[None], move[:2])[0] - corners, axis=1)) < _DRIFT_PX:
            return False
        again, self._drift_ms, self._anchor = now - self._drift_ms < _DRIFT_WINDOW_MS, now, None
        return again or young
