"""Paces the fallback's video to the budget, and makes good the pieces that were lost."""

import math
from collections import deque

import cv2
import numpy as np

from edge_node.frames import Frame
from edge_node.scene.video_encoder import GROUP_FRAMES, GROWTH, Plan, VideoEncoder
from edge_node.scene.video_plans import MESSAGE_BYTES, Trials, plan_for, within
from edge_node.sender import Allowance
from link_core.arrays import Array
from link_core.camera_motion import grey
from link_core.scene.video import Video, chain_is_full
from link_core.wire.uplink_pb2 import VideoPiece

_PIECE_BYTES, _PIECE_COST_BYTES = 1500, 20
_RESEND_S, _OLDEST_MS = 2.5, 12_000
"""A key frame replaces lost pieces that would take more of the budget than this, and any that are this old."""
_REPLAN_MS, _REPLAN_STEPS = 6000, 1.3
"""A key frame is dear, so a plan lasts this long, and until its fineness is this far off."""
_SWAMPED_STEPS = 2.5
_CHANGE_LEVELS, _CHANGED_SHARE = 8, 0.0003


class VideoSender:
    def __init__(self) -> None:
        self._next_index = self._unsent_index = 0
        self.stop()

    def stop(self) -> None:
        self._encoder: VideoEncoder | None = None
        self._trials = Trials()
        self._unconfirmed: dict[int, tuple[int, VideoPiece]] = {}
        self._recent: deque[tuple[int, int]] = deque(maxlen=3 * GROUP_FRAMES)
        """The time and size of the last inter frames."""
        self._last: Array | None = None
        self._group_bytes = 0.0
        """What the last frame of this group is expected to cost."""
        self._frame_ms = self._key_ms = self._key_bytes = self._chain_bytes = self._swamped_trials = 0

    def confirm(self, held: Video) -> None:
        """`held` is what the server is known to have."""
        self._unconfirmed = {index: made for index, made in self._unconfirmed.items() if not held.holds(index)}

    def step(self, frame: Frame, held: Video, allowance: Allowance) -> list[VideoPiece]:
        """`held` is what the server will have if all that is in flight arrives."""
        if allowance.room_bytes > 0:
            self._encode(frame, held, allowance)
        pieces, room = list[VideoPiece](), min(allowance.room_bytes, max(2 * _PIECE_BYTES, allowance.rate_bytes_s))
        for made_ms, piece in self._owed(held):
            if (room := room - len(piece.data) - _PIECE_COST_BYTES) < 0:
                break
            piece.age_ms, self._unsent_index = frame.time_ms - made_ms, max(self._unsent_index, piece.index + 1)
            pieces.append(piece)
        return pieces

    def _owed(self, held: Video) -> list[tuple[int, VideoPiece]]:
        return [made for index, made in self._unconfirmed.items() if not held.holds(index)]

    def _encode(self, frame: Frame, held: Video, allowance: Allowance) -> None:
        now, encoder, owed, rate = frame.time_ms, self._encoder, self._owed(held), allowance.rate_bytes_s
        affordable = min(allowance.room_bytes, 8 * rate) + 0.5 * rate
        urgent = max(affordable, 2 * rate)
        tried = self._trials.plan(frame, rate, at_once=encoder is None)
        if encoder is None:
            if tried:
                self._start(frame, *tried, affordable, rate)
        elif self._beyond_repair(owed, now, rate):
            self._start(frame, *self._measured_plan(encoder, rate), affordable, rate)
        elif tried and self._swamped(tried[0], encoder.plan) and allowance.seconds < 4:
            self._start(frame, *tried, urgent, rate)
        elif not owed and self._due(frame, encoder, allowance):
            if self._outgrown(encoder, now, allowance):
                self._start(frame, *self._measured_plan(encoder, rate), urgent, rate)
            else:
                self._carry_on(frame, encoder, rate)

    def _carry_on(self, frame: Frame, encoder: VideoEncoder, rate: float) -> None:
        size = self._queue(encoder(frame), frame, rate)
        self._recent += [(frame.time_ms, size)] * (not encoder.sharpening)
        if encoder.frames % GROUP_FRAMES == 1:
            self._group_bytes = size * (0.6 if encoder.sharpening else 1.1)

    def _beyond_repair(self, owed: list[tuple[int, VideoPiece]], now: int, rate: float) -> bool:
        lost_bytes = sum(len(piece.data) for _, piece in owed if piece.index < self._unsent_index)
        return bool(owed) and (lost_bytes > _RESEND_S * rate or now - owed[0][0] > _OLDEST_MS)

    def _swamped(self, tried: Plan, plan: Plan) -> bool:
        """Whether two trials running say that much more moves now, so that frames are too rare to show it."""
        self._swamped_trials = (self._swamped_trials + 1) * (tried.fineness < plan.fineness - _SWAMPED_STEPS)
        return self._swamped_trials >= 2

    def _due(self, frame: Frame, encoder: VideoEncoder, allowance: Allowance) -> bool:
        """Frames come faster while the budget holds more. A picture that has not changed is not sent."""
        rate, plan = allowance.rate_bytes_s, encoder.plan
        cost = (
            np.mean([size for _, size in self._recent]) + MESSAGE_BYTES
            if len(self._recent) >= GROUP_FRAMES
            else rate / plan.fps
        )
        gap_ms = 1000 * cost / rate * np.interp(allowance.seconds, (0, 0.5, 1.2, 3), (1.3, 1.1, 0.85, 0.55))
        # Save up for the group's last frame, which is most of its bytes and should not have to wait.
        owing = self._group_bytes - allowance.room_bytes + rate * (frame.time_ms - self._frame_ms) / 1000
        saving_ms = min(1000 * owing / rate / (1 + -encoder.frames % GROUP_FRAMES), 1600 / plan.fps)
        if frame.time_ms - self._frame_ms < max(gap_ms, saving_ms, encoder.least_gap_ms) - 10 or self._last is None:
            return False
        change = cv2.absdiff(_thumbnail(frame), self._last)
        changed = change > _CHANGE_LEVELS + 4 * np.median(change[::4, ::4])
        return encoder.sharpening or bool(np.count_nonzero(changed) > _CHANGED_SHARE * change.size)

    def _wanted(self, encoder: VideoEncoder, rate: float) -> Plan:
        if len(self._recent) < GROUP_FRAMES:
            return Plan(encoder.plan.fineness, encoder.plan.fps)
        times_ms, sizes = np.transpose(self._recent)[:, len(self._recent) % GROUP_FRAMES :]
        gap_ms = max(1.0, float(np.median(np.diff(times_ms))))
        return plan_for(encoder.plan, self._key_bytes, sizes.mean(), gap_ms, rate)

    def _measured_plan(self, encoder: VideoEncoder, rate: float) -> tuple[Plan, float]:
        """Like a trial's, but from the frames sent."""
        plan, made = self._wanted(encoder, rate), encoder.plan
        return plan, self._key_bytes * made.key_saving * GROWTH ** (plan.fineness - made.fineness)

    def _outgrown(self, encoder: VideoEncoder, now: int, allowance: Allowance) -> bool:
        if chain_is_full(encoder.frames, self._chain_bytes, math.prod(encoder.size)):
            return True
        if now - self._key_ms < _REPLAN_MS:
            return False
        fineness, rate = encoder.plan.fineness, allowance.rate_bytes_s
        if allowance.seconds > 8 and not encoder.finest:
            return within(*self._measured_plan(encoder, rate), 7 * rate).fineness > fineness + _REPLAN_STEPS
        settled = len(self._recent) >= 2 * GROUP_FRAMES
        return settled and allowance.seconds < 2 and self._wanted(encoder, rate).fineness < fineness - _REPLAN_STEPS

    def _start(self, frame: Frame, plan: Plan, key_bytes: float, most_key_bytes: float, rate: float) -> None:
        self.stop()
        plan = within(plan, key_bytes, most_key_bytes)
        for _ in range(3):
            encoder = VideoEncoder(frame, plan)
            if len(key := encoder(frame)) <= 1.1 * most_key_bytes:
                break
            plan = within(encoder.plan, len(key), most_key_bytes)
        self._encoder, self._key_ms, first = encoder, frame.time_ms, self._next_index
        self._key_bytes = self._queue(key, frame, rate)
        self._group_bytes = self._key_bytes * (encoder.plan.key_saving - 0.9) * 0.75
        piece = self._unconfirmed[first][1]
        piece.width, piece.height = encoder.size

    def _queue(self, data: bytes, frame: Frame, rate: float) -> int:
        most = int(np.clip(rate, 120, _PIECE_BYTES))
        for start in range(0, len(data), most):
            piece = VideoPiece(index=self._next_index, data=data[start:][:most], continued=start + most < len(data))
            self._unconfirmed[piece.index], self._next_index = (frame.time_ms, piece), piece.index + 1
        self._frame_ms, self._last, self._chain_bytes = frame.time_ms, _thumbnail(frame), self._chain_bytes + len(data)
        return len(data)


def _thumbnail(frame: Frame) -> Array:
    return cv2.blur(grey(frame.small), (3, 3))
