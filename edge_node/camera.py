"""Plays a source in real time on its own thread, and drops the frames that the edge falls behind on."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing

from edge_node.frames import Frame
from edge_node.sources import Source
from link_core.errors import InputError
from link_core.settings import Settings

log = logging.getLogger(__name__)
_MAX_BACKOFF_S = 2.0
_MAX_LAG_MS = 400
_PATIENCE_MS, _MAX_WAITING = 350, 12
"""In scene mode a few frames are dear and most are nearly free, so a short queue empties again."""


class Camera:
    def __init__(self, settings: Settings, clock_ms: Callable[[], int]) -> None:
        self.source, self._settings, self._clock_ms = Source(settings), settings, clock_ms
        self.dropped_frames, self._patience_ms = 0, _PATIENCE_MS * (settings.mode == "scene")
        self.ended = self.failed = False
        self._error: Exception | None = None
        self._waiting: deque[Frame] = deque()
        self._arrived, self._stop = asyncio.Event(), threading.Event()

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.Thread(target=self._play, name="camera", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join(0.5)

    async def next_frame(self, timeout_s: float) -> Frame | None:
        try:
            async with asyncio.timeout(timeout_s):
                await self._arrived.wait()
        except TimeoutError:
            if self._error is not None:
                raise self._error from None
            self.ended = not self._thread.is_alive() and not self._arrived.is_set()
        if len(self._waiting) <= 1:
            self._arrived.clear()
        return self._waiting.popleft() if self._waiting else None

    def _offer(self, frame: Frame) -> None:
        self._waiting.append(frame)
        while frame.time_ms - self._waiting[0].time_ms > self._patience_ms or len(self._waiting) > _MAX_WAITING:
            self._waiting.popleft()
            self.dropped_frames += 1
        self._arrived.set()

    def _play(self) -> None:
        try:
            if self.source.live:
                self._reconnect_for_ever()
            else:
                self._read()
                while self._settings.loop and not self._stop.wait(0.04):
                    self._read()
        except Exception as error:
            self._error = error

    def _reconnect_for_ever(self) -> None:
        backoff_s, said = 0.2, ""
        while not self._stop.is_set():
            started, cause = time.monotonic(), f"{self.source.name}: the stream ended"
            try:
                self._read()
            except InputError as error:
                cause = str(error)
            lasted = time.monotonic() - started > 2 * self._settings.camera_timeout_s
            if cause != said or not self.failed:
                log.warning("%s: camera lost (%s); reconnecting", self._settings.stream, cause)
            self.failed, said = True, cause
            backoff_s = 0.2 if lasted else min(2 * backoff_s, _MAX_BACKOFF_S)
            self._stop.wait(backoff_s)

    def _read(self) -> None:
        """Frames keep the spacing of their timestamps. A camera's are never put in the future or far in the past."""
        offset_ms: int | None = None
        with closing(self.source.frames()) as frames:
            for frame in frames:
                now = self._clock_ms()
                if offset_ms is None or now - frame.time_ms - offset_ms > _MAX_LAG_MS:
                    offset_ms = now - frame.time_ms
                if self.source.live:
                    offset_ms = min(offset_ms, now - frame.time_ms)
                frame.time_ms += offset_ms
                if self._stop.wait(max(0, frame.time_ms - now) / 1000):
                    return
                self.failed = False
                self._loop.call_soon_threadsafe(self._offer, frame)
