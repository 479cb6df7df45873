"""Drives the three real services, over gRPC on loopback, on the video's own clock."""

import asyncio
import math
import tempfile
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from channel_emulator.link import Link
from channel_emulator.service import running_emulator
from edge_node.frames import Frame
from edge_node.session import Session
from link_core import rpc
from link_core.arrays import Array, Image, resize
from link_core.frame_messages import image_of
from link_core.metrics import Stopwatch
from link_core.settings import SecuritySettings, Settings
from link_core.uav.flight import HORIZON_SLOTS, SLOT_MS
from link_core.wire import query_pb2 as pb
from link_core.wire.control_pb2 import SetChannelRequest, Traffic
from link_core.wire.control_pb2_grpc import ControlServiceStub
from link_core.wire.query_pb2_grpc import QueryServiceStub
from link_core.wire.uplink_pb2 import PublishRequest, PublishResponse, Tick
from link_core.wire.uplink_pb2_grpc import UplinkServiceStub
from server_node.service import running_server

_MAX_BACKLOG = 4


@dataclass
class Moment:
    """One source frame, and what the server showed for it. `reply` is empty if it had nothing."""

    index: int
    time_ms: int
    source: Image
    edge_map: Array | None
    """If asked for."""
    uplink_bytes: int
    """So far."""
    sent: bool
    due_ms: int
    reply: pb.Frame | None = None

    @property
    def shown(self) -> Image:
        if self.reply is None or not self.reply.width:
            return np.full_like(self.source, 128)
        return resize(image_of(self.reply), *self.source.shape[1::-1])


@dataclass(frozen=True)
class Totals:
    frames: int
    duration_s: float
    wall_s: float
    updates_sent: int
    edge_ms_per_frame: float
    server_ms_per_frame: float
    device: str
    traffic: Traffic
    zone_counts: list[pb.ZoneCount]


@dataclass(frozen=True)
class _Asked:
    sink: Callable[[Moment], None]
    wanted: Container[int] | None
    stills: bool
    with_map: bool
    edge_maps: bool


class _Edge:
    """The edge's work on one frame, timed. It runs on a thread of its own."""

    def __init__(self, settings: Settings, frames: Iterator[Frame], asked: _Asked) -> None:
        self.session, self.stopwatch = Session(settings, stills=asked.stills, lockstep=True), Stopwatch()
        self.read: Callable[[], Frame | None] = self.stopwatch.timed("edge", lambda: next(frames, None))
        self._asked, self._delay_ms = asked, math.ceil(Link(settings, Traffic()).one_way_ms)

    def work(
        self, index: int, frame: Frame, heard: list[tuple[PublishResponse, int]]
    ) -> tuple[Moment | None, list[PublishRequest], Frame | None]:
        """Also reads the next frame."""
        session, moment = self.session, None
        for response, heard_ms in heard:
            self.stopwatch.timed("edge", session.hear)(response, heard_ms)
        requests = self.stopwatch.timed("edge", session.step)(frame)
        if self._asked.wanted is None or index in self._asked.wanted:
            ends = [
                (r.uav.first_slot + HORIZON_SLOTS) * SLOT_MS + self._delay_ms for r in requests if r.HasField("uav")
            ]
            labels, spent = session.sender.labels() if self._asked.edge_maps else None, session.counts["uplink_bytes"]
            moment = Moment(index, frame.time_ms, frame.rgb, labels, spent, bool(requests), max([frame.time_ms, *ends]))
        return moment, requests, self.read()


class _Driver:
    """Stands where the edge's own network loop would, and where a viewer would."""

    def __init__(self, settings: Settings, session: Session, call: Any, query: Any, asked: _Asked) -> None:
        self._session, self._call, self._query, self._sink = session, call, query, asked.sink
        self._stills = asked.stills and settings.mode == "uav"
        self._request = pb.GetFrameRequest(stream=settings.stream, encoding=pb.ENCODING_RAW, with_map=asked.with_map)
        self._epoch_ms = 0
        self.heard: list[tuple[PublishResponse, int]] = []
        self.moments: deque[Moment] = deque()
        self.sunk: deque[asyncio.Future[None]] = deque()
        self.writer = ThreadPoolExecutor(1)

    async def greet(self) -> None:
        await self._call.write(self._session.hello(0))
        self._session.resume((await self._call.read()).ack, 0)
        self._epoch_ms = (await self._query.ListStreams(pb.ListStreamsRequest())).streams[0].first_ms

    async def tick(self, time_ms: int, requests: Iterable[PublishRequest] = ()) -> None:
        for request in (*requests, PublishRequest(time_ms=time_ms, tick=Tick())):
            await rpc.write(self._call, request)
        while not (response := await self._call.read()).HasField("tick"):
            self.heard.append((response, time_ms))

    async def show(self, until_ms: float, ticked_ms: int = -1) -> None:
        """Looks at the moments that are due, and hands on those that are next in order."""
        due = (moment for moment in self.moments if moment.reply is None and moment.due_ms <= until_ms)
        for moment in sorted(due, key=lambda moment: moment.due_ms):
            if moment.due_ms != ticked_ms:
                await self.tick(moment.due_ms)
            await self._look(moment)
        while self.moments and self.moments[0].reply is not None:
            self.sunk.append(asyncio.wrap_future(self.writer.submit(self._sink, self.moments.popleft())))
        while len(self.sunk) > _MAX_BACKLOG or (self.sunk and self.sunk[0].done()):
            await self.sunk.popleft()

    async def _look(self, moment: Moment) -> None:
        self._request.time_ms = self._epoch_ms + moment.time_ms
        try:
            frame = (await self._query.GetFrame(self._request)).frame
        except grpc.aio.AioRpcError as failure:
            if failure.code() != grpc.StatusCode.NOT_FOUND:
                raise
            frame = pb.Frame()
        moment.reply = pb.Frame() if self._stills and frame.age_ms else frame


@asynccontextmanager
async def _services(settings: Settings) -> AsyncIterator[tuple[Any, Any, Any]]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = await stack.enter_async_context(
            running_server(settings.model_copy(update={"data": folder}), lockstep=True)
        )
        emulator = await stack.enter_async_context(
            running_emulator(settings.model_copy(update={"server": server.address}))
        )
        channels = [
            await stack.enter_async_context(rpc.open_channel(to, settings.security))
            for to in (emulator, server.address)
        ]
        yield server.hub, channels[0], channels[1]


async def _drive(edge: _Edge, driver: _Driver, analog: bool) -> tuple[int, int]:
    """Returns the number of frames, and their duration in milliseconds."""
    with ThreadPoolExecutor(1) as worker:
        frame, count, time_ms, step_ms = await asyncio.wrap_future(worker.submit(edge.read)), 0, 0, 100
        while frame is not None:
            if analog:  # its forecast needs the channel's latest, and its pictures fall due between frames
                await driver.show(time_ms, time_ms)
                await driver.show(frame.time_ms)
                await driver.tick(frame.time_ms)
            heard, driver.heard = driver.heard, []
            working = asyncio.wrap_future(worker.submit(edge.work, count, frame, heard))
            await driver.show(time_ms, time_ms)  # the frame before, while the edge works on this one
            step_ms, time_ms = frame.time_ms - time_ms or step_ms, frame.time_ms
            moment, requests, frame = await working
            await driver.tick(time_ms, requests)
            driver.moments.extend([moment] if moment else [])
            count += 1
    await driver.show(math.inf, time_ms)
    await asyncio.gather(*driver.sunk)
    return count, time_ms + step_ms


async def _play(settings: Settings, frames: Iterator[Frame], asked: _Asked) -> Totals:
    started, edge = time.monotonic(), _Edge(settings, frames, asked)
    async with _services(settings) as (hub, to_emulator, to_server):
        query, call = QueryServiceStub(to_server), UplinkServiceStub(to_emulator).Publish()
        driver = _Driver(settings, edge.session, call, query, asked)
        with driver.writer:
            try:
                await driver.greet()
                count, duration_ms = await _drive(edge, driver, settings.mode == "uav")
                (traffic,) = (await ControlServiceStub(to_emulator).SetChannel(SetChannelRequest())).traffic
            except grpc.aio.AioRpcError as failure:
                raise rpc.error_from(failure, "the services") from None
            finally:
                call.cancel()
        stream = hub.find(settings.stream)
        stream.tend(0)
        return Totals(
            count,
            duration_ms / 1000,
            time.monotonic() - started,
            edge.session.counts["updates_sent"],
            1000 * edge.stopwatch.seconds["edge"] / count,
            1000 * sum(stream.stopwatch.seconds.values()) / count,
            hub.shelf.device,
            traffic,
            list((await query.ListEvents(pb.ListEventsRequest())).counts),
        )


def play(
    settings: Settings,
    frames: Iterable[Frame],
    sink: Callable[[Moment], None],
    wanted: Container[int] | None = None,
    stills: bool = False,
    with_map: bool = False,
    edge_maps: bool = False,
) -> Totals:
    """Calls `sink`, in order, for each frame or for the `wanted` ones. Processing takes none of the video's time."""
    local: dict[str, Any] = {
        "listen": "127.0.0.1:0",
        "http": None,
        "republish": None,
        "security": SecuritySettings(),
        "snapshot_s": 0,
    }
    local["limits"] = settings.limits.model_copy(update={"requests_per_s": 1e9})
    return asyncio.run(
        _play(settings.model_copy(update=local), iter(frames), _Asked(sink, wanted, stills, with_map, edge_maps))
    )
