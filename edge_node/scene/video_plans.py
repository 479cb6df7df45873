"""Chooses the fallback's frame rate and fineness from what its frames cost."""

import math

import numpy as np

from edge_node.frames import Frame
from edge_node.scene.video_encoder import GROWTH, Plan, VideoEncoder

MESSAGE_BYTES = 40
_TRIAL_GAP_MS, _TRIAL_EVERY_MS = 200, 1500
_TRIAL = Plan(fineness=7.7, fps=6)
_KEY_OVER_TRIAL, _FRAME_OVER_TRIAL = 0.68, 0.17
"""What a key frame and the mean inter frame cost, over what they cost in a trial."""
_EMPTY_FRAME_BYTES = 22
_BOLDNESS = {1300: 1.6, 3000: 0.9}
"""By rate. Where bits are scarce, a first plan counts on the budget in hand too."""
_LEAST_MOTION, _LEAST_LIVELINESS, _MOST_FPS = 0.007, 0.7, 15
_USUAL_FPS, _USUAL_RATE_BYTES_S, _USUAL_MOTION = 3.7, 1250, 0.05
"""The frame rate that does best at this rate, where an inter frame costs this share of a key frame."""


def plan_for(made: Plan, key_bytes: float, frame_bytes: float, gap_ms: float, rate_bytes_s: float) -> Plan:
    """From what frames `gap_ms` apart cost under the plan `made`."""

    def cost_at(gap: float) -> float:
        return float(max(_LEAST_MOTION * key_bytes, frame_bytes - _EMPTY_FRAME_BYTES) * (gap / gap_ms) ** 0.4)

    motion = cost_at(_TRIAL_GAP_MS) / (key_bytes * made.key_saving)
    liveliness = max(_LEAST_LIVELINESS, (motion / _USUAL_MOTION) ** 0.4)
    fps = float(np.clip(_USUAL_FPS * liveliness * (rate_bytes_s / _USUAL_RATE_BYTES_S) ** 0.7, 1, _MOST_FPS))
    affordable = max(15.0, rate_bytes_s / fps - MESSAGE_BYTES - _EMPTY_FRAME_BYTES)
    return Plan(made.fineness + float(np.clip(math.log(affordable / cost_at(1000 / fps), GROWTH), -8, 8)), fps)


class Trials:
    """Now and then codes two frames at a small size, to see what the scene costs."""

    def __init__(self) -> None:
        self._earlier: Frame | None = None
        self._tried_ms: int | None = None

    def plan(self, frame: Frame, rate_bytes_s: float, at_once: bool) -> tuple[Plan, float] | None:
        """A plan and the size of its key frame, when a trial ends."""
        self._tried_ms = frame.time_ms if self._tried_ms is None else self._tried_ms
        if not at_once and frame.time_ms - self._tried_ms < _TRIAL_EVERY_MS:
            return None
        earlier = self._earlier = self._earlier or frame
        if (gap_ms := frame.time_ms - earlier.time_ms) < _TRIAL_GAP_MS - 20:
            return None
        self._earlier, self._tried_ms, encoder = None, frame.time_ms, VideoEncoder(frame, _TRIAL, trial=True)
        key_bytes = _KEY_OVER_TRIAL * len(encoder(earlier))
        frame_bytes = _EMPTY_FRAME_BYTES + _FRAME_OVER_TRIAL * max(0, len(encoder(frame)) - _EMPTY_FRAME_BYTES)
        rate_bytes_s *= float(np.interp(rate_bytes_s, list(_BOLDNESS), list(_BOLDNESS.values())))
        plan = plan_for(encoder.plan, key_bytes, frame_bytes, gap_ms, rate_bytes_s)
        return plan, key_bytes * GROWTH ** (plan.fineness - encoder.plan.fineness)


def within(plan: Plan, key_bytes: float, most_key_bytes: float) -> Plan:
    return plan if key_bytes <= most_key_bytes else plan.with_smaller_key(1.08 * key_bytes / most_key_bytes)
