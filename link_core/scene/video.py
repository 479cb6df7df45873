"""The fallback's AV1 video as the server holds it: the frames since a key frame, decoded only when somebody looks."""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import av
import cv2

from link_core.arrays import Image
from link_core.errors import PeerError
from link_core.scene.picture_codec import av1_decoder, one_frame_of
from link_core.wire.store_pb2 import HeldPiece
from link_core.wire.uplink_pb2 import VideoPiece

MAX_FRAMES, MAX_CHAIN_BYTES, MAX_CHAIN_PX = 1024, 2**20, 2**27
"""From one key frame to the next. They bound a checkpoint's size, and the time that a look into history takes."""
MAX_WAITING = 256
MAX_AGE_MS = 60_000
Timed = tuple[int, Image]


class _Decoding:
    """Shared by the states of one chain, so that following it costs one decode for each frame."""

    def __init__(self) -> None:
        self._lock, self._done = threading.Lock(), 0
        self._last: deque[tuple[int, av.VideoFrame]] = deque(maxlen=2)
        self._newest: HeldPiece | None = None

    def last_two(self, frames: Sequence[HeldPiece]) -> list[Timed]:
        with self._lock:
            key = frames[0].piece
            if not 0 < self._done <= len(frames) or frames[self._done - 1] is not self._newest:
                self._decoder, self._done = av1_decoder(key.width * key.height), 0
                self._last.clear()
            for frame in frames[self._done :]:
                with suppress(av.FFmpegError, PeerError):  # the picture before it stays
                    self._last += [
                        (frame.time_ms, out) for out in self._decoder.decode(av.Packet(one_frame_of(frame.piece.data)))
                    ]
            self._done, self._newest = len(frames), frames[-1]
            planes = [
                (at, out.to_ndarray(width=key.width, height=key.height, format="yuv420p")) for at, out in self._last
            ]
        return [(at, cv2.cvtColor(yuv, cv2.COLOR_YUV2RGB_I420)) for at, yuv in planes]


@dataclass(frozen=True, eq=False)
class Video:
    """Immutable. `frames` are whole. `waiting` pieces lack the rest of their frame, or a frame before it."""

    frames: tuple[HeldPiece, ...] = ()
    next_index: int = 0
    waiting: Mapping[int, HeldPiece] = field(default_factory=dict)
    _decoding: _Decoding = field(default_factory=_Decoding)
    _bytes: int = 0

    def __bool__(self) -> bool:
        return bool(self.frames)

    def holds(self, index: int) -> bool:
        return index < self.next_index or index in self.waiting

    def check(self, pieces: Sequence[VideoPiece], width: int, height: int) -> None:
        if len(pieces) > MAX_WAITING:
            raise PeerError(f"more than {MAX_WAITING} pieces of video")
        for piece in pieces:
            if not piece.data or piece.age_ms > MAX_AGE_MS:
                raise PeerError("a piece of video is empty or too old")
            sides = (piece.width, width), (piece.height, height)
            if piece.width and not all(0 < side <= max(64, most + 8) and side % 2 == 0 for side, most in sides):
                raise PeerError("the video's size is odd, or larger than the picture")

    def with_pieces(self, pieces: Sequence[VideoPiece], time_ms: int) -> "Video":
        """What passes a limit is left out."""
        if not pieces:
            return self
        waiting = dict(self.waiting)
        waiting |= {p.index: HeldPiece(piece=p, time_ms=time_ms - p.age_ms) for p in pieces if not self.holds(p.index)}
        frames, index, decoding = list(self.frames), self.next_index, self._decoding
        size = self._bytes or sum(len(frame.piece.data) for frame in frames)
        if keys := [first for first, held in waiting.items() if held.piece.width and _frame_at(waiting, first)]:
            frames, index, decoding, size = [], max(keys), _Decoding(), 0
        while (frames or keys) and (run := _frame_at(waiting, index)):
            frame = HeldPiece(piece=run[0].piece, time_ms=run[0].time_ms)
            frame.piece.data = b"".join(held.piece.data for held in run)
            index, size, key = index + len(run), size + len(frame.piece.data), (frames or [frame])[0].piece
            if not frames or not chain_is_full(len(frames), size // 2, key.width * key.height):
                frames.append(frame)
        kept, room = {}, MAX_CHAIN_BYTES
        for at in sorted(waiting, reverse=True)[:MAX_WAITING]:
            if at >= index and (room := room - len(waiting[at].piece.data)) >= 0:
                kept[at] = waiting[at]
        return Video(tuple(frames), index, kept, decoding, size)

    def last_two(self) -> list[Timed]:
        """With their capture times, oldest first. Fewer at the start."""
        return self._decoding.last_two(self.frames) if self.frames else []

    def latest(self) -> Image | None:
        return pictures[-1][1] if (pictures := self.last_two()) else None


def chain_is_full(frames: int, size_bytes: int, frame_px: int) -> bool:
    return frames >= MAX_FRAMES or size_bytes >= MAX_CHAIN_BYTES or frames * frame_px >= MAX_CHAIN_PX


def _frame_at(waiting: Mapping[int, HeldPiece], first: int) -> list[HeldPiece]:
    """Its pieces, if they are all there."""
    run: list[HeldPiece] = []
    while held := waiting.get(first + len(run)):
        run.append(held)
        if not held.piece.continued:
            return run
    return []
