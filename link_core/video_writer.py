"""Writes pictures as H.264, to an MP4 file or an RTSP server."""

from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import cv2
import numpy as np

from link_core.arrays import Image, resize
from link_core.errors import InputError


class VideoWriter:
    """The first picture sets the size, rounded up to even numbers. Later ones are scaled to it."""

    def __init__(self, target: Path | str, comment: str = "", crf: int = 20, preset: str = "ultrafast") -> None:
        """A str is an RTSP URL."""
        self._live, self._last_ms = isinstance(target, str), -1
        self._options = {"crf": str(crf), "preset": preset, "threads": "1"}
        self._name = "the RTSP server" if self._live else str(target)
        if isinstance(target, str):
            self._container = av.open(
                target, "w", format="rtsp", options={"rtsp_transport": "tcp", "timeout": "3000000"}, timeout=3
            )
        else:
            self._container = av.open(target, "w", format="mp4", container_options={"movflags": "+faststart"})
        self._container.metadata["comment"] = comment
        self._stream: av.VideoStream | None = None

    def write(self, image: Image, time_ms: int) -> None:
        if self._stream is None:
            options = self._options | ({"tune": "zerolatency", "g": "25"} if self._live else {})
            self._stream = self._container.add_stream("libx264", 25, options)
            self._stream.cctx.height, self._stream.cctx.width = (side + side % 2 for side in image.shape[:2])
            self._stream.cctx.time_base = self._stream.time_base = Fraction(1, 1000)
            self._stream.cctx.colorspace = 6  # BT.601, as OpenCV converts
        planes = cv2.cvtColor(resize(image, self._stream.cctx.width, self._stream.cctx.height), cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(np.asarray(planes, np.uint8), "yuv420p")
        frame.pts = self._last_ms = max(time_ms, self._last_ms + 1)
        frame.time_base = Fraction(1, 1000)
        self._mux(frame)

    def _mux(self, frame: av.VideoFrame | None) -> None:
        try:
            self._container.mux(self._stream.encode(frame) if self._stream else [])
        except av.FFmpegError as error:  # its own text may hold a password
            raise InputError(f"cannot write to {self._name}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._mux(None)
            self._container.close()
        except av.FFmpegError as error:
            if failure is None:
                raise InputError(f"cannot write to {self._name}: {error.strerror}") from None
