"""The query service. It only translates."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from link_core import rpc
from link_core.limits import MAX_TIME_MS
from link_core.wire import query_pb2 as pb
from server_node.frames import Frames, Style
from server_node.hub import Hub


class Query:
    def __init__(self, hub: Hub, frames: Frames) -> None:
        self._hub, self._frames = hub, frames

    async def ListStreams(self, request: pb.ListStreamsRequest, _: rpc.Context | None = None) -> pb.ListStreamsResponse:
        return pb.ListStreamsResponse(
            streams=await asyncio.to_thread(self._hub.summaries), device=self._hub.shelf.device
        )

    async def GetFrame(self, request: pb.GetFrameRequest, _: rpc.Context | None = None) -> pb.GetFrameResponse:
        time_ms = request.time_ms if request.HasField("time_ms") else None
        frame = await self._frames.get(request.stream, time_ms, Style(request.encoding, request.with_map))
        return pb.GetFrameResponse(frame=frame)

    async def WatchFrames(
        self, request: pb.WatchFramesRequest, _: rpc.Context
    ) -> AsyncIterator[pb.WatchFramesResponse]:
        style = Style(request.encoding, request.with_map)
        async with aclosing(self._frames.watch(request.stream, request.fps, style)) as frames:
            async for frame in frames:
                yield pb.WatchFramesResponse(frame=frame)

    async def ListEvents(self, request: pb.ListEventsRequest, _: rpc.Context | None = None) -> pb.ListEventsResponse:
        def read() -> pb.ListEventsResponse:
            if request.stream:
                self._hub.find(request.stream)
            span = request.stream, request.since_ms, request.until_ms if request.HasField("until_ms") else MAX_TIME_MS
            counts = () if request.after_id else self._hub.store.counts(*span)
            return pb.ListEventsResponse(events=self._hub.store.events(*span, request.after_id), counts=counts)

        return await asyncio.to_thread(read)

    async def WatchEvents(
        self, request: pb.WatchEventsRequest, _: rpc.Context
    ) -> AsyncIterator[pb.WatchEventsResponse]:
        with self._frames.watching(), self._hub.listening() as events:
            if request.stream:
                await asyncio.to_thread(self._hub.find, request.stream)
            while True:
                event = await events.get()
                if request.stream in ("", event.stream):
                    yield pb.WatchEventsResponse(event=event)

    def GetSnapshot(
        self, request: pb.GetSnapshotRequest, _: rpc.Context | None = None
    ) -> AsyncGenerator[pb.GetSnapshotResponse, None]:
        time_ms = request.time_ms if request.HasField("time_ms") else None
        return self._frames.snapshot(request.stream, time_ms, request.region, request.encoding)
