"""Renders frames when somebody asks, once for all who ask."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from link_core.captions import caption_for, captioned
from link_core.errors import InputError, LimitError, NotFoundError, UnreachableError
from link_core.frame_messages import encode, name_of
from link_core.limits import MAX_TIME_MS
from link_core.scene.picture_codec import decode_picture
from link_core.times import format_time
from link_core.wire import query_pb2
from link_core.wire.query_pb2 import ENCODING_JPEG, ENCODING_PNG, ENCODING_RAW, Frame, GetSnapshotResponse
from server_node.hub import Hub, wall_ms
from server_node.receiver import Picture
from server_node.state import State
from server_node.stream import Stream

Result = TypeVar("Result")
MAX_FPS = 25
SNAPSHOT_PATIENCE_S = 30
_PERIOD_MS = 1000 // MAX_FPS
_CLOCK_SLACK_MS = 2000
_SHARED_MS = 500
_SHARED_RESULTS = 64


class Style(NamedTuple):
    """A `marked` picture has its provenance burned in."""

    encoding: int = ENCODING_JPEG
    with_map: bool = False
    marked: bool = False


def _with_picture(frame: Frame, picture: Picture, style: Style) -> Frame:
    frame = Frame(
        objects=picture.objects, horizon=picture.horizon, **{field.name: value for field, value in frame.ListFields()}
    )
    image = picture.image
    if style.marked:
        names = name_of(query_pb2.Provenance, frame.provenance), name_of(query_pb2.Health, frame.health)
        image = captioned(image, caption_for(*names, frame.age_ms / 1000))
    frame.height, frame.width = image.shape[:2]
    frame.encoding = style.encoding if style.encoding in (ENCODING_PNG, ENCODING_RAW) else ENCODING_JPEG  # type: ignore[assignment]
    frame.image = encode(image, frame.encoding)
    if style.with_map and picture.labels:
        frame.map = encode(picture.labels(), ENCODING_RAW if style.encoding == ENCODING_RAW else ENCODING_PNG)
    return frame


class Frames:
    def __init__(self, hub: Hub, workers: ThreadPoolExecutor) -> None:
        self._hub, self._workers, self._watchers = hub, workers, 0
        self._shared: OrderedDict[Hashable, tuple[int, asyncio.Future[Any]]] = OrderedDict()

    async def _once(self, key: Hashable, job: Callable[[], Result]) -> Result:
        now = wall_ms()
        if key not in self._shared:
            self._shared[key] = now, asyncio.get_running_loop().run_in_executor(self._workers, job)
        future = self._shared[key][1]
        while len(self._shared) > _SHARED_RESULTS or now - next(iter(self._shared.values()), (now,))[0] > _SHARED_MS:
            self._shared.popitem(last=False)
        return await asyncio.shield(future)

    async def _stream(self, name: str) -> Stream:
        return self._hub.loaded(name) or await asyncio.to_thread(self._hub.find, name)

    def _outside(self, stream: Stream, time_ms: int) -> NotFoundError:
        moment = format_time(time_ms) if 0 <= time_ms < MAX_TIME_MS else "that time"
        span = f"{format_time(stream.first_ms())} to {format_time(stream.now_ms(wall_ms()))}"
        return NotFoundError(f"{stream.name} has no picture at {moment}; its history runs from {span}")

    def _render(self, stream: Stream, latest: State, time_ms: int) -> tuple[Frame, Picture]:
        state = latest if time_ms >= latest.heard_ms else stream.state_at(time_ms, wall_ms())
        picture = state.receiver.render(self._hub.shelf, state.shown_ms(time_ms)) if state else None
        if state is None or picture is None:
            raise self._outside(stream, time_ms)
        facts = {"provenance": state.provenance(time_ms), "health": state.health(time_ms)}
        return Frame(stream=stream.name, time_ms=time_ms, age_ms=time_ms - state.evidence_ms, **facts), picture  # type: ignore[arg-type]

    async def get(self, name: str, time_ms: int | None, style: Style) -> Frame:
        stream = await self._stream(name)
        now, latest = stream.now_ms(wall_ms()), stream.state
        if time_ms is None:
            time_ms = max(now - now % _PERIOD_MS, latest.heard_ms)
        elif time_ms > now + _CLOCK_SLACK_MS:
            raise self._outside(stream, time_ms)
        return await self.shown(stream, latest, time_ms, style)

    async def shown(self, stream: Stream, latest: State, time_ms: int, style: Style) -> Frame:
        """A moment at or after `latest` is drawn from it, whatever arrives meanwhile."""
        render, dress = stream.stopwatch.timed("render", self._render), stream.stopwatch.timed("encode", _with_picture)

        def in_first_style() -> tuple[tuple[Frame, Picture], Style, Frame]:
            rendered = render(stream, latest, time_ms)
            return rendered, style, dress(*rendered, style)

        rendered, first_style, frame = await self._once(key := (latest, time_ms), in_first_style)
        return frame if style == first_style else await self._once((key, style), partial(dress, *rendered, style))

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self._watchers >= self._hub.settings.limits.watchers:
            raise LimitError(f"the server has its limit of {self._watchers} watchers")
        self._watchers += 1
        try:
            yield
        finally:
            self._watchers -= 1

    async def watch(self, name: str, fps: float, style: Style) -> AsyncGenerator[Frame, None]:
        """Each frame is the newest when the last has been taken, on a beat that all watchers share."""
        if not 0 <= fps <= 1000:
            raise InputError("fps must be a positive number")
        period_ms, stream = max(_PERIOD_MS, 1000 / (fps or MAX_FPS)), await self._stream(name)
        with self.watching():
            while self._hub.loaded(name) is stream:
                beat_ms = (wall_ms() // period_ms + 1) * period_ms
                try:
                    frame = await self.get(name, None, style)
                except NotFoundError:  # connected, but with no picture yet
                    pass
                else:
                    yield frame
                await asyncio.sleep(min(beat_ms + 1 - wall_ms(), period_ms) / 1000)

    async def snapshot(
        self, name: str, time_ms: int | None, region: Sequence[int], encoding: int
    ) -> AsyncGenerator[GetSnapshotResponse, None]:
        stream = await self._stream(name)
        if len(region) not in (0, 4) or not all(0 <= value < 2**16 for value in region):
            raise InputError("a region is left, top, width and height in pixels")
        if name not in self._hub.connected:
            raise UnreachableError(f"the edge of {name} is not connected, and only it has true frames")
        time_ms = stream.now_ms(wall_ms()) if time_ms is None else min(max(time_ms, 0), MAX_TIME_MS)
        with stream.orders.place(time_ms - stream.epoch_ms, region) as delivery:
            reported, progress_ms = -1, wall_ms()
            while (data := delivery.data) is None:
                if delivery.refusal:
                    raise NotFoundError(delivery.refusal)
                if delivery.received_bytes != reported:
                    reported, progress_ms = delivery.received_bytes, wall_ms()
                    yield GetSnapshotResponse(received_bytes=reported, total_bytes=delivery.total_bytes)
                if wall_ms() - progress_ms > 1000 * SNAPSHOT_PATIENCE_S:
                    raise UnreachableError(
                        f"the edge of {name} sent nothing of the snapshot for {SNAPSHOT_PATIENCE_S} s"
                    )
                await asyncio.sleep(0.05)
        frame = Frame(
            stream=name,
            time_ms=delivery.captured_ms,
            provenance=query_pb2.PROVENANCE_TRUE,
            health=query_pb2.HEALTH_LIVE,
        )
        frame = await asyncio.to_thread(lambda: _with_picture(frame, Picture(decode_picture(data)), Style(encoding)))
        yield GetSnapshotResponse(received_bytes=len(data), total_bytes=len(data), frame=frame)
