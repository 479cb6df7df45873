"""One chain of AV1 frames at a fixed fineness, which first buys resolution and then quality."""

import math
import os
from dataclasses import dataclass, replace
from fractions import Fraction

import av
import cv2
import numpy as np

from edge_node.frames import Frame
from link_core.arrays import fit_area

GROWTH = 1.4
"""Bytes grow by about this much for each step of fineness."""
GROUP_FRAMES = 8
"""After the key frame, every eighth frame is coded finely, and the others lean on it."""
_AREA_AT_ZERO_PX, _DOUBLINGS_PER_STEP = 64 * 48, 0.6
_MOST_PX, _MOST_PX_S = 1280 * 720, 11e6
_CRFS = {-3: 67, 0: 63, 2: 57, 4: 49, 6: 38, 9: 16}
"""By the steps of fineness that are left over once the size is reached."""
_PRESETS = ((0.6e6, 7), (2e6, 8), (5e6, 9), (math.inf, 10))
"""By pixels a second, so that encoding takes at most about a quarter of a core."""
_MOST_KEY_OFFSET, _KEY_OFFSET_PER_E = 48, 58


@dataclass(frozen=True)
class Plan:
    """The key frame is coded `key_offset` quantiser steps coarser than the rest, which then sharpen it."""

    fineness: float
    fps: float
    key_offset: int = 0

    @property
    def key_saving(self) -> float:
        return math.exp(self.key_offset / _KEY_OFFSET_PER_E)

    def with_smaller_key(self, factor: float) -> "Plan":
        offset = min(_MOST_KEY_OFFSET, self.key_offset + math.ceil(_KEY_OFFSET_PER_E * math.log(factor)))
        rest = factor / math.exp((offset - self.key_offset) / _KEY_OFFSET_PER_E)
        return replace(self, key_offset=offset, fineness=self.fineness - max(0.0, math.log(rest, GROWTH)))


class VideoEncoder:
    """SVT-AV1 with no delay. Its own rate control is poor at these rates, so the caller paces the frames."""

    def __init__(self, frame: Frame, plan: Plan, trial: bool = False) -> None:
        """A `trial` codes every frame alike, and finely enough that even the second one's size means something."""
        os.environ.setdefault("SVT_LOG", "0")  # otherwise it prints its settings, and complains when it is dropped
        area_px = _AREA_AT_ZERO_PX * 2 ** (max(0.0, plan.fineness) * _DOUBLINGS_PER_STEP)
        width, height = fit_area(frame.width, frame.height, min(area_px, _MOST_PX, _MOST_PX_S / plan.fps))
        spare = plan.fineness - math.log2(width * height / _AREA_AT_ZERO_PX) / _DOUBLINGS_PER_STEP
        self.size = max(16, round(width / 8) * 8), max(16, round(height / 8) * 8)
        self.plan = replace(plan, fineness=plan.fineness - spare + float(np.clip(spare, min(_CRFS), max(_CRFS))))
        self.plan = replace(plan, fineness=plan.fineness - spare) if trial else self.plan
        self.least_gap_ms = 1000 / min(2 * plan.fps, _MOST_PX_S / (width * height))
        self.finest, self.frames = spare >= max(_CRFS), 0
        crf = "40:use-fixed-qindex-offsets=1" if trial else round(np.interp(spare, list(_CRFS), list(_CRFS.values())))
        options = f"pred-struct=1:lp=1:tune=1:keyint=-1:crf={crf}"
        options += f":use-fixed-qindex-offsets=2:key-frame-qindex-offset={plan.key_offset}" * bool(plan.key_offset)
        preset = 9 if trial else next(preset for most, preset in _PRESETS if width * height * plan.fps < most)
        codec = av.CodecContext.create("libsvtav1", "w")
        assert isinstance(codec, av.VideoCodecContext)
        (codec.width, codec.height), codec.pix_fmt, codec.time_base = self.size, "yuv420p", Fraction(1, 10)
        self._codec, codec.options = codec, {"preset": str(preset), "svtav1-params": options}

    @property
    def sharpening(self) -> bool:
        """Whether frames are still making up for a coarse key frame."""
        return self.frames <= 1 + GROUP_FRAMES * math.ceil(2 * self.plan.key_offset / _MOST_KEY_OFFSET)

    def __call__(self, frame: Frame) -> bytes:
        planes = np.asarray(cv2.cvtColor(frame.scaled(*self.size), cv2.COLOR_RGB2YUV_I420), np.uint8)
        picture = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        picture.pts, self.frames = self.frames, self.frames + 1
        (packet,) = self._codec.encode(picture)
        return bytes(packet).removeprefix(b"\x12\0")  # a temporal delimiter says nothing here
