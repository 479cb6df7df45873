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


class _Driver:
    """Stands where the edge's own network loop would, and where a viewer would."""

    def __init__(
        self, settings: Settings, session: Session, call: Any, query: Any, stills: bool, with_map: bool
    ) -> None:
        self._session, self._call, self._query, self._stills = session, call, query, stills
        self._request = pb.GetFrameRequest(stream=settings.stream, encoding=pb.ENCODING_RAW, with_map=with_map)
        self._epoch_ms = 0
        self.heard: list[tuple[PublishResponse, int]] = []

    async def greet(self) -> None:
        await self._call.write(self._session.hello(0))
        self._session.resume((await self._call.read()).ack, 0)
        self._epoch_ms = (await self._query.ListStreams(pb.ListStreamsRequest())).streams[0].first_ms

    async def tick(self, time_ms: int, requests: Iterable[PublishRequest] = ()) -> None:
        for request in (*requests, PublishRequest(time_ms=time_ms, tick=Tick())):
            await rpc.write(self._call, request)
        while not (response := await self._call.read()).HasField("tick"):
            self.heard.append((response, time_ms))

    async def look(self, moment: Moment) -> None:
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


async def _play(
    settings: Settings,
    frames: Iterator[Frame],
    sink: Callable[[Moment], None],
    wanted: Container[int] | None,
    stills: bool,
    with_map: bool,
    edge_maps: bool,
) -> Totals:
    started, stopwatch, loop = time.monotonic(), Stopwatch(), asyncio.get_running_loop()
    session, analog = Session(settings, stills=stills, lockstep=True), settings.mode == "uav"
    delay_ms = math.ceil(Link(settings, Traffic()).one_way_ms)
    read = stopwatch.timed("edge", lambda: next(frames, None))

    def work(
        index: int, frame: Frame, heard: list[tuple[PublishResponse, int]]
    ) -> tuple[Moment | None, list[PublishRequest], Frame | None]:
        for response, heard_ms in heard:
            stopwatch.timed("edge", session.hear)(response, heard_ms)
        requests, moment = stopwatch.timed("edge", session.step)(frame), None
        if wanted is None or index in wanted:
            ends = [(r.uav.first_slot + HORIZON_SLOTS) * SLOT_MS + delay_ms for r in requests if r.HasField("uav")]
            due_ms, spent = max([frame.time_ms, *ends]), session.counts["uplink_bytes"]
            moment = Moment(
                index,
                frame.time_ms,
                frame.rgb,
                session.sender.labels() if edge_maps else None,
                spent,
                bool(requests),
                due_ms,
            )
        return moment, requests, read()

    async with _services(settings) as (hub, to_emulator, to_server):
        query, call = QueryServiceStub(to_server), UplinkServiceStub(to_emulator).Publish()
        driver = _Driver(settings, session, call, query, stills and analog, with_map)
        moments: deque[Moment] = deque()
        sunk: deque[asyncio.Future[None]] = deque()

        async def show(until_ms: float, ticked_ms: int = -1) -> None:
            for moment in sorted(
                (m for m in moments if m.reply is None and m.due_ms <= until_ms), key=lambda m: m.due_ms
            ):
                if moment.due_ms != ticked_ms:
                    await driver.tick(moment.due_ms)
                await driver.look(moment)
            while moments and moments[0].reply is not None:
                sunk.append(loop.run_in_executor(writer, sink, moments.popleft()))
            while len(sunk) > _MAX_BACKLOG or (sunk and sunk[0].done()):
                await sunk.popleft()

        with ThreadPoolExecutor(1) as edge, ThreadPoolExecutor(1) as writer:
            try:
                await driver.greet()
                frame, count, time_ms, step_ms = await loop.run_in_executor(edge, read), 0, 0, 100
                while frame is not None:
                    if analog:  # its forecast needs the channel's latest, and its pictures fall due between frames
                        await show(time_ms, time_ms)
                        await show(frame.time_ms)
                        await driver.tick(frame.time_ms)
                    heard, driver.heard = driver.heard, []
                    working = loop.run_in_executor(edge, work, count, frame, heard)
                    await show(time_ms, time_ms)  # the frame before, while the edge works on this one
                    step_ms, time_ms = frame.time_ms - time_ms or step_ms, frame.time_ms
                    moment, requests, frame = await working
                    await driver.tick(time_ms, requests)
                    moments.extend([moment] if moment else [])
                    count += 1
                await show(math.inf, time_ms)
                await asyncio.gather(*sunk)
                (traffic,) = (await ControlServiceStub(to_emulator).SetChannel(SetChannelRequest())).traffic
            except grpc.aio.AioRpcError as failure:
                raise rpc.error_from(failure, "the services") from None
            finally:
                call.cancel()
        stream = hub.find(settings.stream)
        stream.tend(0)
        return Totals(
            count,
            (time_ms + step_ms) / 1000,
            time.monotonic() - started,
            session.counts["updates_sent"],
            1000 * stopwatch.seconds["edge"] / count,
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
        _play(settings.model_copy(update=local), iter(frames), sink, wanted, stills, with_map, edge_maps)
    )
