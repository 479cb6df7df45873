"""The emulator service: a gRPC proxy that passes each stream through a link of its own."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

import grpc

from channel_emulator.link import Link
from channel_emulator.radios import make_radio
from link_core import rpc
from link_core.access import CONTROL, PUBLISH, Access
from link_core.config import changed
from link_core.errors import InputError, LimitError
from link_core.metrics import Reading
from link_core.requests import check_request, read_hello
from link_core.settings import Settings
from link_core.wire import control_pb2_grpc, uplink_pb2_grpc
from link_core.wire.control_pb2 import SetChannelRequest, SetChannelResponse, Traffic
from link_core.wire.uplink_pb2 import PublishRequest, PublishResponse

log = logging.getLogger(__name__)
DEFAULT_LISTEN = "127.0.0.1:50052"
REPORT_EVERY_MS = 20


class _Relay:
    """One call. Its clock is the edge's: set by ticks in lockstep, and otherwise run on from the hello."""

    def __init__(self, link: Link, hello: PublishRequest, upstream: Any, context: rpc.Context) -> None:
        self._link, self._upstream, self._context = link, upstream, context
        self._reports = hello.hello.mode == "uav"
        self._zero_s = time.monotonic() - hello.time_ms / 1000
        self._stirred, self._edge_done = asyncio.Event(), False

    async def in_lockstep(self, requests: AsyncIterator[PublishRequest]) -> None:
        link = self._link
        async for request in requests:
            check_request(request)
            now = request.time_ms
            if not request.HasField("tick"):
                link.send_up(request, now)
                continue
            if due := link.up.due(now):  # the tick comes back after the server's answers
                for message in [*due, request]:
                    await rpc.write(self._upstream, message)
                while (response := await self._upstream.read()) is not rpc.EOF and not response.HasField("tick"):
                    link.send_down(response, now)
                if response is rpc.EOF:
                    return
            reports = link.report(now) if self._reports else ()
            for response in [*link.down.due(now), *reports, PublishResponse(tick=request.tick)]:
                await self._context.write(response)

    def _now_ms(self) -> float:
        return (time.monotonic() - self._zero_s) * 1000

    async def live(self, requests: AsyncIterator[PublishRequest]) -> None:
        async def from_edge() -> None:
            async for request in requests:
                check_request(request)
                self._zero_s = min(self._zero_s, time.monotonic() - request.time_ms / 1000)
                self._link.send_up(request, self._now_ms())
                self._stirred.set()
                while self._link.up.held_bytes > 2**22 and self._link.up.next_due_ms < self._now_ms():
                    await asyncio.sleep(0.01)  # the server is slower than the link
            self._edge_done = True
            self._stirred.set()
            await asyncio.Event().wait()

        async def from_server() -> None:
            while (response := await self._upstream.read()) is not rpc.EOF:
                self._link.send_down(response, self._now_ms())
                self._stirred.set()

        await rpc.until_first_ends(from_edge(), from_server(), self._deliver())

    async def _deliver(self) -> None:
        link, report_ms = self._link, 0.0 if self._reports else math.inf
        while True:
            self._stirred.clear()
            now = self._now_ms()
            for request in link.up.due(now):
                await rpc.write(self._upstream, request)
            responses = link.down.due(now)
            if now >= report_ms:
                responses, report_ms = responses + link.report(now), now + REPORT_EVERY_MS
            for response in responses:
                await self._context.write(response)
            if self._edge_done and math.isinf(link.up.next_due_ms):
                await self._upstream.done_writing()
            wait_ms = min(link.up.next_due_ms, link.down.next_due_ms, report_ms, now + 1000) - self._now_ms()
            with suppress(TimeoutError):
                async with asyncio.timeout(max(0.0, wait_ms) / 1000):
                    await self._stirred.wait()


class Emulator:
    def __init__(self, settings: Settings, access: Access, channel: grpc.aio.Channel) -> None:
        self._settings, self._access, self._server = settings, access, uplink_pb2_grpc.UplinkServiceStub(channel)
        self._traffic: dict[str, Traffic] = {}
        self._links: set[Link] = set()
        self._whole = asyncio.Event()
        self._whole.set()

    async def Publish(self, requests: AsyncIterator[PublishRequest], context: rpc.Context) -> None:
        token = rpc.token_in(context.invocation_metadata())
        hello = await read_hello(requests, self._access, token)
        name, limit = hello.hello.stream, self._settings.limits.streams
        if len(self._links) >= limit:
            raise LimitError(f"more than {limit} streams")
        if len(self._traffic) >= limit:
            self._traffic = {link.traffic.stream: link.traffic for link in self._links}
        link = Link(self._settings, self._traffic.setdefault(name, Traffic(stream=name)))
        upstream = self._server.Publish(metadata=rpc.bearer(token), wait_for_ready=True)
        relay = _Relay(link, hello, upstream, context)

        async def greet(message: PublishRequest | PublishResponse) -> None:
            await self._whole.wait()
            await asyncio.sleep(link.greet(message) / 1000 * (not hello.hello.lockstep))

        self._links.add(link)
        try:
            await greet(hello)
            await rpc.write(upstream, hello)
            if (answer := await upstream.read()) is not rpc.EOF:
                await greet(answer)
                await context.write(answer)
                await (relay.in_lockstep if hello.hello.lockstep else relay.live)(requests)
        except grpc.aio.AioRpcError as failure:
            raise rpc.error_from(failure, self._settings.server) from None
        finally:
            self._links.remove(link)
            upstream.cancel()

    async def SetChannel(self, request: SetChannelRequest, _: rpc.Context) -> SetChannelResponse:
        changes = {name: getattr(request, name) for name in ("name", "snr_db") if request.HasField(name)}
        if ":" in request.name:
            raise InputError("only the emulator's own settings may name a trace file")
        if changes:
            settings = changed(self._settings, {"channel": changes})
            make_radio(settings, "")
            self._settings = settings
        if request.HasField("cut"):
            self._whole.clear() if request.cut else self._whole.set()
        channel, cut = self._settings.channel, not self._whole.is_set()
        for link in self._links:
            link.cut = cut
            if changes:
                link.tune(self._settings)
        if request.ByteSize():
            log.info("channel is now %s at %g dB%s", channel.name, channel.snr_db, ", cut" * cut)
        return SetChannelResponse(name=channel.name, snr_db=channel.snr_db, cut=cut, traffic=self._traffic.values())

    def readings(self) -> Iterator[Reading]:
        for stream, traffic in list(self._traffic.items()):
            for name in ("uplink_bytes", "downlink_bytes", "messages_lost", "energy_j", "symbols"):
                yield Reading(f"channel_{name}_total", stream, getattr(traffic, name))


@asynccontextmanager
async def running_emulator(settings: Settings) -> AsyncIterator[str]:
    """Yields the address that it listens on."""
    make_radio(settings, "")  # a bad plan or trace is reported now
    access = Access(settings)
    async with AsyncExitStack() as stack:
        channel = await stack.enter_async_context(rpc.open_channel(settings.server, settings.security))
        emulator = Emulator(settings, access, channel)
        services = [
            (
                "semlink.v1.UplinkService",
                PUBLISH,
                partial(uplink_pb2_grpc.add_UplinkServiceServicer_to_server, emulator),
            ),
            (
                "semlink.v1.ControlService",
                CONTROL,
                partial(control_pb2_grpc.add_ControlServiceServicer_to_server, emulator),
            ),
        ]
        serving = rpc.serving(settings.listen or DEFAULT_LISTEN, settings.security, access, services)
        address = await stack.enter_async_context(serving)
        if settings.http:
            from link_core.web import serving_http

            await stack.enter_async_context(serving_http(settings.http, settings.security, access, emulator.readings))
        log.info("channel %s listening on %s, in front of %s", settings.channel.name, address, settings.server)
        yield address
