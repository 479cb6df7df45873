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
from link_core.errors import NotFoundError
from link_core.frame_messages import image_of
from link_core.limits import MAX_TIME_MS
from link_core.metrics import Stopwatch
from link_core.settings import SecuritySettings, Settings
from link_core.uav.flight import HORIZON_SLOTS, SLOT_MS
from link_core.wire import query_pb2 as pb
from link_core.wire.control_pb2 import SetChannelRequest, Traffic
from link_core.wire.control_pb2_grpc import ControlServiceStub
from link_core.wire.uplink_pb2 import PublishRequest, PublishResponse, Tick
from link_core.wire.uplink_pb2_grpc import UplinkServiceStub
from server_node.frames import Style
from server_node.service import Server, running_server
from server_node.state import State

_MAX_BACKLOG = 6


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
        self.frames, self.duration_ms = 0, 0
        self.session, self.stopwatch = Session(settings, stills=asked.stills, lockstep=True), Stopwatch()
        self.read: Callable[[], Frame | None] = self.stopwatch.timed("edge", lambda: next(frames, None))
        self._asked, self._delay_ms = asked, math.ceil(Link(settings, Traffic()).one_way_ms)

    def work(
        self, frame: Frame, heard: list[tuple[PublishResponse, int]]
    ) -> tuple[Moment | None, list[PublishRequest], Frame | None]:
        """Also reads the next frame."""
        session, index, moment = self.session, self.frames, None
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
    """Stands where the edge's own network loop would, and beside the server as a viewer."""

    def __init__(self, settings: Settings, session: Session, call: Any, server: Server, asked: _Asked) -> None:
        self._name, self._session, self._call, self._server, self._asked = settings.stream, session, call, server, asked
        self._stills = asked.stills and settings.mode == "uav"
        self.heard: list[tuple[PublishResponse, int]] = []
        self.moments: deque[Moment] = deque()
        self._looks: dict[int, asyncio.Task[pb.Frame]] = {}
        self.looked_at: asyncio.Queue[Moment] = asyncio.Queue(_MAX_BACKLOG)

    async def greet(self) -> None:
        await self._call.write(self._session.hello(0))
        self._session.resume((await self._call.read()).ack, 0)
        self.stream = self._server.hub.find(self._name)

    async def tick(self, time_ms: int, requests: Iterable[PublishRequest] = ()) -> None:
        for request in (*requests, PublishRequest(time_ms=time_ms, tick=Tick())):
            await rpc.write(self._call, request)
        while not (response := await self._call.read()).HasField("tick"):
            self.heard.append((response, time_ms))

    async def show(self, until_ms: float, ticked_ms: int = -1) -> None:
        """Asks for the moments that are due. They are rendered while the clock goes on."""
        due = (moment for moment in self.moments if moment.index not in self._looks and moment.due_ms <= until_ms)
        for moment in sorted(due, key=lambda moment: moment.due_ms):
            if moment.due_ms != ticked_ms:
                await self.tick(moment.due_ms)
            self._looks[moment.index] = asyncio.create_task(self._look(self.stream.state, moment.time_ms))
        while self.moments and self.moments[0].index in self._looks:
            await self.looked_at.put(self.moments.popleft())

    async def _look(self, latest: State, time_ms: int) -> pb.Frame:
        style = Style(pb.ENCODING_RAW, self._asked.with_map)
        try:
            frame = await self._server.frames.shown(self.stream, latest, self.stream.epoch_ms + time_ms, style)
        except NotFoundError:
            return pb.Frame()
        return pb.Frame() if self._stills and frame.age_ms else frame

    async def keep_handing_on(self) -> None:
        with ThreadPoolExecutor(1) as writer:
            while True:
                moment = await self.looked_at.get()
                moment.reply = await self._looks.pop(moment.index)
                await asyncio.wrap_future(writer.submit(self._asked.sink, moment))
                self.looked_at.task_done()


@asynccontextmanager
async def _services(settings: Settings) -> AsyncIterator[tuple[Server, Any]]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = await stack.enter_async_context(
            running_server(settings.model_copy(update={"data": folder}), lockstep=True)
        )
        emulator = await stack.enter_async_context(
            running_emulator(settings.model_copy(update={"server": server.address}))
        )
        yield server, await stack.enter_async_context(rpc.open_channel(emulator, settings.security))


async def _drive(edge: _Edge, driver: _Driver, analog: bool) -> None:
    with ThreadPoolExecutor(1) as worker:
        frame, time_ms, step_ms = await asyncio.wrap_future(worker.submit(edge.read)), 0, 100
        while frame is not None:
            if analog:  # its forecast needs the channel's latest, and its pictures fall due between frames
                await driver.show(time_ms, time_ms)
                await driver.show(frame.time_ms)
                await driver.tick(frame.time_ms)
            heard, driver.heard = driver.heard, []
            working = asyncio.wrap_future(worker.submit(edge.work, frame, heard))
            await driver.show(time_ms, time_ms)  # the frame before, while the edge works on this one
            step_ms, time_ms = frame.time_ms - time_ms or step_ms, frame.time_ms
            if not analog:
                await driver.tick(time_ms)
            moment, requests, frame = await working
            if requests:
                await driver.tick(time_ms, requests)
            driver.moments.extend([moment] if moment else [])
            edge.frames, edge.duration_ms = edge.frames + 1, time_ms + step_ms
    await driver.show(math.inf, time_ms)
    await driver.looked_at.join()


async def _play(settings: Settings, frames: Iterator[Frame], asked: _Asked) -> Totals:
    started, edge = time.monotonic(), _Edge(settings, frames, asked)
    async with _services(settings) as (server, to_emulator):
        call = UplinkServiceStub(to_emulator).Publish()
        driver = _Driver(settings, edge.session, call, server, asked)
        try:
            await driver.greet()
            await rpc.until_first_ends(_drive(edge, driver, settings.mode == "uav"), driver.keep_handing_on())
            (traffic,) = (await ControlServiceStub(to_emulator).SetChannel(SetChannelRequest())).traffic
        except grpc.aio.AioRpcError as failure:
            raise rpc.error_from(failure, "the services") from None
        finally:
            call.cancel()
        driver.stream.tend(0)
        return Totals(
            edge.frames,
            edge.duration_ms / 1000,
            time.monotonic() - started,
            edge.session.counts["updates_sent"],
            1000 * edge.stopwatch.seconds["edge"] / edge.frames,
            1000 * sum(driver.stream.stopwatch.seconds.values()) / edge.frames,
            server.hub.shelf.device,
            traffic,
            server.hub.store.counts(settings.stream, 0, MAX_TIME_MS),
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
