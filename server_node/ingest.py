"""The uplink service: one publisher for each stream."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from link_core import rpc
from link_core.access import Access
from link_core.errors import ConflictError, PeerError, UnreachableError
from link_core.requests import check_request, read_hello
from link_core.wire.uplink_pb2 import PublishRequest, PublishResponse
from server_node.hub import Hub, wall_ms


class Ingest:
    def __init__(self, hub: Hub, access: Access, workers: ThreadPoolExecutor, lockstep: bool) -> None:
        """Only with `lockstep` may an edge drive its stream's clock."""
        self._hub, self._access, self._workers, self._lockstep = hub, access, workers, lockstep
        self._publishers: dict[str, tuple[int, asyncio.Event]] = {}

    async def Publish(self, requests: AsyncIterator[PublishRequest], context: rpc.Context) -> None:
        first = await read_hello(requests, self._access, rpc.token_in(context.invocation_metadata()))
        hello = first.hello
        if hello.lockstep and not self._lockstep:
            raise PeerError("this server runs on its own clock")
        if hello.stream in self._publishers:
            publisher, superseded = self._publishers[hello.stream]
            if publisher != hello.publisher:
                raise ConflictError(f"stream {hello.stream} already has a publisher")
            superseded.set()  # the same edge is back, before its old call has timed out
        self._publishers[hello.stream] = claim = hello.publisher, asyncio.Event()
        self._hub.connected.add(hello.stream)

        async def yield_to_successor() -> None:
            await claim[1].wait()
            raise UnreachableError("a newer call from this edge took over")

        try:
            await rpc.until_first_ends(self._receive(first, requests, context), yield_to_successor())
        finally:
            if self._publishers.get(hello.stream) is claim:
                del self._publishers[hello.stream]
                self._hub.connected.remove(hello.stream)

    async def _receive(
        self, first: PublishRequest, requests: AsyncIterator[PublishRequest], context: rpc.Context
    ) -> None:
        work = asyncio.get_running_loop().run_in_executor
        stream = await work(self._workers, self._hub.admit, first.hello)
        first.hello.ClearField("publisher")
        await context.write(PublishResponse(ack=await work(self._workers, stream.greet, first, wall_ms())))
        receive = stream.stopwatch.timed("ingest", stream.receive)
        async for request in requests:
            check_request(request)
            if request.HasField("tick"):
                if not stream.lockstep:
                    raise PeerError("a tick came outside lockstep")
                await context.write(PublishResponse(tick=request.tick))
                continue
            # Handing a request to a thread costs more than applying a small one.
            now = wall_ms()
            ack = (
                receive(request, now)
                if stream.is_quick(request, now)
                else await work(self._workers, receive, request, now)
            )
            if ack:
                await context.write(PublishResponse(ack=ack))
