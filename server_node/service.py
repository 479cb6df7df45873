"""Puts the server together."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from link_core import rpc
from link_core.access import PUBLISH, VIEW, Access
from link_core.settings import Settings
from link_core.wire import query_pb2_grpc, uplink_pb2_grpc
from server_node.frames import Frames
from server_node.hub import Hub, wall_ms
from server_node.ingest import Ingest
from server_node.query import Query
from server_node.republish import Republisher

log = logging.getLogger(__name__)
DEFAULT_LISTEN = "127.0.0.1:50051"


@dataclass(frozen=True)
class Server:
    address: str
    http: str | None
    hub: Hub
    frames: Frames


def _report(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and task.exception():
        log.error("background work stopped", exc_info=task.exception())


@asynccontextmanager
async def running_server(settings: Settings, lockstep: bool = False) -> AsyncIterator[Server]:
    listen, access = settings.listen or DEFAULT_LISTEN, Access(settings)
    for address in filter(None, (listen, settings.http)):
        rpc.bind(address, settings.security).close()
    async with AsyncExitStack() as stack:

        def start(job: Coroutine[Any, Any, None]) -> None:
            task = asyncio.create_task(job)
            task.add_done_callback(_report)
            stack.callback(task.cancel)

        hub = Hub(settings)
        stack.callback(hub.store.close)
        stack.callback(lambda: hub.tend(wall_ms(), by_age=False))
        # Separate pools, so that rendering never holds up what arrives. In lockstep, each frame builds on the last.
        frames = Frames(hub, stack.enter_context(ThreadPoolExecutor(1 if lockstep else max(2, os.cpu_count() or 1))))
        ingest, query = Ingest(hub, access, stack.enter_context(ThreadPoolExecutor(2)), lockstep), Query(hub, frames)
        services = [
            ("semlink.v1.UplinkService", PUBLISH, partial(uplink_pb2_grpc.add_UplinkServiceServicer_to_server, ingest)),
            ("semlink.v1.QueryService", VIEW, partial(query_pb2_grpc.add_QueryServiceServicer_to_server, query)),
        ]
        start(hub.keep_tending())
        if settings.republish:
            start(Republisher(hub, frames, settings.republish.get_secret_value()).run())
        http = None
        if settings.http:
            from link_core.web import serving_http
            from server_node.viewer.routes import viewer_routes
            from server_node.viewer.trends import Trends

            start((trends := Trends(hub)).keep_sampling())
            routes = viewer_routes(query, frames, trends)
            http = await stack.enter_async_context(
                serving_http(settings.http, settings.security, access, hub.readings, routes)
            )
        address = await stack.enter_async_context(rpc.serving(listen, settings.security, access, services))
        log.info("server listening on %s, rendering on %s", address, hub.shelf.device)
        yield Server(address, http, hub, frames)
