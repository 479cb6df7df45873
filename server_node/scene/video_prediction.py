"""Frame prediction for the fallback's video: the last frame, carried on along the flow from the one before."""

from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from link_core.arrays import Array, Image, fit_area, resize
from link_core.camera_motion import grey
from link_core.scene.video import Timed, Video

_FLOW_PX = 320 * 240
_MOST_GAPS, _MOST_GAP_MS = 1.5, 1500
"""How far ahead it predicts, in gaps between the two frames; and the longest gap that says anything of motion."""
_TRUST = 0.9


class _Motion:
    def __init__(self, before: Timed, last: Timed) -> None:
        (before_ms, self._before), (self.time_ms, self.image) = before, last
        self.gap_ms = self.time_ms - before_ms

    @cached_property
    def flow(self) -> Array:
        """Where each pixel of the last frame was in the one before: a coarse field, in full pixels."""
        height, width = self.image.shape[:2]
        columns, rows = (max(32, side) for side in fit_area(width, height, _FLOW_PX))
        finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        finder.setFinestScale(1)
        finder.setVariationalRefinementIterations(0)
        last, before = (resize(grey(image), columns, rows) for image in (self.image, self._before))
        flow = finder.calc(last, before, np.zeros(0))
        return cv2.multiply(cv2.resize(flow, None, fx=0.5, fy=0.5), np.array([width / columns, height / rows, 0, 0]))


_MOTIONS: WeakKeyDictionary[Video, _Motion] = WeakKeyDictionary()


def _motion_of(video: Video) -> _Motion | None:
    if video not in _MOTIONS and (pictures := video.last_two()):
        _MOTIONS[video] = _Motion(pictures[0], pictures[-1])
    return _MOTIONS.get(video)


@lru_cache(maxsize=4)
def _pixels(width: int, height: int) -> Array:
    return np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)


def predicted(video: Video, time_ms: int) -> Image | None:
    """None if no frame decodes."""
    if (motion := _motion_of(video)) is None:
        return None
    if time_ms <= motion.time_ms or not 0 < motion.gap_ms <= _MOST_GAP_MS:
        return motion.image
    height, width = motion.image.shape[:2]
    back: Array = motion.flow * (_TRUST * min((time_ms - motion.time_ms) / motion.gap_ms, _MOST_GAPS))
    # What will cover a pixel is still behind it, so its flow is looked up there.
    rows, columns = back.shape[:2]
    behind = _pixels(columns, rows) + cv2.blur(back, (5, 5)) * np.array([columns / width, rows / height], np.float32)
    back = cv2.remap(back, behind, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    source = cv2.add(cv2.resize(back, (width, height)), _pixels(width, height))
    return cv2.remap(motion.image, source, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
