"""The edge service: for each camera, a session kept connected to the server."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from typing import Any, TypeVar

import grpc

from edge_node.camera import Camera
from edge_node.session import Session
from edge_node.spool import Spool
from link_core import rpc
from link_core.access import Access
from link_core.config import camera_settings
from link_core.errors import SemlinkError, UnreachableError
from link_core.metrics import Reading, Stopwatch
from link_core.settings import Settings
from link_core.wire.uplink_pb2 import PublishRequest
from link_core.wire.uplink_pb2_grpc import UplinkServiceStub

log = logging.getLogger(__name__)
Result = TypeVar("Result")
_OUTBOX = 256
_CAMERA_SILENCE_MS = 2500
_FAREWELL_S = 5


class Uplink:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._born = settings, time.monotonic()
        self._camera = Camera(settings, self._clock_ms)
        self._metadata = rpc.credentials_of(settings.security)
        rpc.dial(settings.server, settings.security)
        self._spool = Spool(settings.data, settings.stream, settings.spool_mb)
        self._session = Session(settings, self._spool, stills=bool(self._camera.source.pictures))
        self._worker = ThreadPoolExecutor(1)  # the session is used from this thread alone
        self._outbox: asyncio.Queue[PublishRequest] = asyncio.Queue(_OUTBOX)
        self._stopwatch = Stopwatch()
        self._tried, self._accepted = asyncio.Event(), False

    def _clock_ms(self) -> int:
        return round((time.monotonic() - self._born) * 1000)

    async def _work(self, job: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._worker, job, *arguments)

    async def run(self) -> None:
        try:
            await rpc.until_first_ends(self._stay_connected(), self._film())
        finally:
            self._worker.submit(self._session.disconnect)
            self._worker.shutdown()
            self._spool.close()
        if not self._accepted:
            raise UnreachableError(f"cannot reach {self._settings.server}: the source ended with nothing sent")

    async def _film(self) -> None:
        await asyncio.wait([tried := asyncio.ensure_future(self._tried.wait())], timeout=1.5)
        tried.cancel()
        camera, session, frame_ms = self._camera, self._session, self._clock_ms()
        camera.start()
        try:
            while not camera.ended:
                if frame := await camera.next_frame(0.2):
                    frame_ms = self._clock_ms()
                    self._post(await self._work(self._stopwatch.timed("frame", session.step), frame))
                else:
                    silent = camera.source.live and self._clock_ms() - frame_ms > _CAMERA_SILENCE_MS
                    self._post(await self._work(session.idle, self._clock_ms(), camera.failed or silent))
        finally:
            camera.stop()
        for _ in range(_FAREWELL_S * 10):
            self._post(await self._work(session.idle, self._clock_ms(), True))
            if await self._work(lambda: session.connected and session.quiet):
                break
            await asyncio.sleep(0.1)

    def _post(self, requests: list[PublishRequest]) -> None:
        """What does not fit is lost, and the server's next acknowledgement says so."""
        for request in requests[: _OUTBOX - self._outbox.qsize()]:
            self._outbox.put_nowait(request)

    async def _stay_connected(self) -> None:
        stream, server, said = self._settings.stream, self._settings.server, ""
        while True:
            pause_s = 0.5
            try:
                async with rpc.open_channel(server, self._settings.security) as channel:
                    await self._publish(UplinkServiceStub(channel).Publish(metadata=self._metadata))
                problem = "the server closed the stream"
            except grpc.aio.AioRpcError as failure:
                error = rpc.error_from(failure, server)
                if not isinstance(error, UnreachableError):
                    if not self._accepted:
                        raise error from None
                    pause_s = 3
                problem = str(error)
            if self._session.connected or problem != said:
                log.warning("%s: %s; reconnecting", stream, problem)
            said = problem
            self._tried.set()
            await self._work(self._session.disconnect)
            await asyncio.sleep(pause_s)

    async def _publish(self, call: Any) -> None:
        async def send() -> None:
            while await rpc.write(call, await self._outbox.get()):
                pass
            await asyncio.Event().wait()  # the reader learns why

        async def receive() -> None:
            while (response := await call.read()) is not rpc.EOF:
                await self._work(self._session.hear, response, self._clock_ms())

        try:
            await call.wait_for_connection()
            while (hello := await self._work(self._session.hello, self._clock_ms())) is None:
                await asyncio.sleep(0.2)
            await rpc.write(call, hello)
            if (answer := await call.read()) is rpc.EOF:
                return
            await self._work(self._session.resume, answer.ack, self._clock_ms())
            self._outbox, self._accepted = asyncio.Queue(_OUTBOX), True
            self._tried.set()
            log.info("%s: connected to %s", self._settings.stream, self._settings.server)
            await rpc.until_first_ends(send(), receive())
        finally:
            call.cancel()

    def readings(self) -> Iterator[Reading]:
        stream, session = self._settings.stream, self._session
        counts = {name: session.counts[name] for name in ("frames", "uplink_bytes", "messages_lost", "resyncs")}
        counts["dropped_frames"] = self._camera.dropped_frames
        counts["damaged_packets"] = self._camera.source.damaged_packets
        counts["spool_drops"] = self._spool.dropped
        yield from (Reading(f"edge_{name}_total", stream, count) for name, count in counts.items())
        yield Reading("edge_connected", stream, session.connected)
        yield Reading("edge_pace_kbps", stream, session.budget.pace.rate_per_s / 125)
        yield from self._stopwatch.readings("edge", stream)


async def run_edge(settings: Settings) -> None:
    """Returns when every source has ended. One camera's failure does not stop the others."""
    uplinks = [Uplink(camera) for camera in camera_settings(settings)]

    async def run(uplink: Uplink) -> SemlinkError | None:
        try:
            await uplink.run()
        except SemlinkError as error:
            if len(uplinks) > 1:
                log.error("%s", error)
            return error
        return None

    async with AsyncExitStack() as stack:
        access = Access(settings)
        if settings.listen:
            await stack.enter_async_context(rpc.serving(settings.listen, settings.security, access, []))
        if settings.http:
            from link_core.web import serving_http

            readings = lambda: (reading for uplink in uplinks for reading in uplink.readings())  # noqa: E731
            await stack.enter_async_context(serving_http(settings.http, settings.security, access, readings))
        for error in await asyncio.gather(*map(run, uplinks)):
            if error is not None:
                raise error
