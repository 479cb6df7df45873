"""Reads video files, folders of pictures and RTSP cameras as frames on one rising clock."""

import logging
import re
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import PIL.Image
from av.video.reformatter import VideoReformatter

from edge_node.frames import Frame
from link_core.arrays import Image
from link_core.config import read_secret
from link_core.errors import InputError, LimitError
from link_core.limits import check_frame_size
from link_core.rtsp import checked_url
from link_core.settings import Settings

log = logging.getLogger(__name__)
PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".avif"}


def read_picture(path: Path) -> Image:
    try:
        with PIL.Image.open(path) as header:
            check_frame_size(*header.size)
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB)
    except (LimitError, PIL.Image.DecompressionBombError) as error:
        raise InputError(f"{path}: {error}") from error
    except OSError:
        image = None
    if image is None:
        raise InputError(f"{path}: cannot be decoded as a picture")
    return image


def list_pictures(folder: Path) -> list[Path]:
    """In natural order, so that 2.png comes before 10.png."""

    def natural(path: Path) -> list[str | int]:
        return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name.lower()))]

    paths = [p for p in folder.iterdir() if p.suffix.lower() in PICTURE_SUFFIXES and not p.name.startswith(".")]
    if not paths:
        raise InputError(f"{folder}: the folder holds no pictures")
    return sorted(sorted(paths), key=natural)


class Timeline:
    """Follows timestamps, and steps over leaps in them."""

    def __init__(self, step_s: float, leap_s: float) -> None:
        self._step_s, self._leap_s = step_s, leap_s
        self._stamp_s: float | None = None
        self._time_s = -step_s

    def place(self, stamp_s: float | None) -> int:
        if stamp_s is not None and self._stamp_s is not None and 0 < stamp_s - self._stamp_s <= self._leap_s:
            self._time_s += stamp_s - self._stamp_s
            self._step_s = min(stamp_s - self._stamp_s, 1.0)
        else:
            self._time_s += self._step_s
        self._stamp_s = stamp_s
        return round(self._time_s * 1000)


def _convert(reformatter: VideoReformatter, frame: av.VideoFrame, turns: int, width: int, height: int) -> Image:
    width, height = (height, width) if turns % 2 else (width, height)
    method = None if (width, height) == (frame.width, frame.height) else "AREA"
    rgb = reformatter.reformat(frame, width, height, "rgb24", interpolation=method, threads=1).to_ndarray()
    return np.ascontiguousarray(np.rot90(rgb, turns))


class Source:
    """Each call of `frames` reads from the start, or connects anew. Errors name the source but no secret."""

    def __init__(self, settings: Settings) -> None:
        assert settings.source is not None
        self._settings, self._location = settings, settings.source.get_secret_value()
        self.live = "://" in self._location
        self.name, self.damaged_packets = self._location, 0
        self.pictures: list[Path] = []
        self.expected_frames: int | None = None
        self.stored_bytes = 0
        if self.live:
            password = read_secret(settings.password, settings.password_file)
            self._location, self.name = checked_url(self._location, settings.username, password)
            return
        path = Path(self._location)
        try:
            if path.is_dir() or (path.suffix.lower() in PICTURE_SUFFIXES and path.stat().st_size):
                self.pictures = list_pictures(path) if path.is_dir() else [path]
                self.expected_frames = len(self.pictures)
            self.stored_bytes = sum(file.stat().st_size for file in self.pictures or [path])
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        if not self.stored_bytes:
            raise InputError(f"{path}: the file is empty")
        next(self.frames())

    def frames(self) -> Generator[Frame, None, None]:
        if self.pictures:
            fps = 10 if self._settings.mode == "uav" else self._settings.folder_fps
            for index, path in enumerate(self.pictures):
                yield Frame.of(read_picture(path), round(index * 1000 / fps))
            return
        options = {"rtsp_transport": "tcp", "analyzeduration": "500000"} if self.live else {}
        timeout = self._settings.camera_timeout_s if self.live else None
        try:
            with av.open(
                self._location if self.live else Path(self._location), options=options, timeout=timeout
            ) as container:
                yield from self._decode(container)
        except av.FFmpegError as error:  # its own text holds the URL
            cause = "timed out" if isinstance(error, av.ExitError) else error.strerror
            raise InputError(f"{self.name}: {cause if self.live else f'not a video, or cut short ({cause})'}") from None
        except LimitError as error:
            raise InputError(f"{self.name}: {error}") from None

    def _decode(self, container: av.container.InputContainer) -> Iterator[Frame]:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.disposition & av.stream.Disposition.attached_pic:
            raise InputError(f"{self.name}: has no video stream")
        if stream.cctx is None:
            raise InputError(f"{self.name}: its video codec is not supported")
        if stream.cctx.width:
            check_frame_size(stream.cctx.width, stream.cctx.height)
        last = stream.index_entries[-1] if "mp4" in container.format.name and len(stream.index_entries) else None
        if last is not None and last.pos + last.size > self.stored_bytes:
            raise InputError(f"{self.name}: the file is cut short")
        self.expected_frames = stream.frames or None
        stream.cctx.thread_count = 1
        may_leap = self.live or container.format.flags & av.format.Flags.ts_discont.value
        timeline = Timeline(1 / float(stream.guessed_rate or 25), 10 if may_leap else 600)
        scalers: dict[bool, VideoReformatter] = {True: VideoReformatter(), False: VideoReformatter()}
        delivered = False

        def convert(frame: av.VideoFrame, turns: int, width: int, height: int) -> Image:
            return _convert(scalers[width * height == frame.width * frame.height], frame, turns, width, height)

        for index, packet in enumerate(container.demux(stream)):
            if self.live and not delivered and index == 25:
                log.info("%s: waiting for a key frame", self.name)
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                self.damaged_packets += 1
                continue
            for frame in frames:
                stamp = frame.dts if container.format.name == "avi" else frame.pts
                time_ms = timeline.place(
                    None if stamp is None or not stream.time_base else float(stamp * stream.time_base)
                )
                turns = round(frame.rotation / 90) % 4
                size = (frame.height, frame.width) if turns % 2 else (frame.width, frame.height)
                delivered = True
                yield Frame(time_ms, *size, partial(convert, frame, turns))
        if not delivered:
            raise InputError(f"{self.name}: no frame could be decoded")
