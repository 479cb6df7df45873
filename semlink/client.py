"""The query API, blocking and async. Failures are `SemlinkError`s with one line of text."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from link_core import rpc
from link_core.errors import InputError
from link_core.settings import SecuritySettings, Settings
from link_core.times import parse_time, to_ms
from link_core.wire import query_pb2 as pb
from link_core.wire.query_pb2_grpc import QueryServiceStub
from semlink.results import Event, Frame, Stream

When = datetime | str | None
"""A datetime, or text such as "2027-01-31T14:30:00Z", "14:30" or "5m ago"."""
Encoding = Literal["raw", "png", "jpeg"]
OnProgress = Callable[[int, int], object]
"""Called with the bytes received and the bytes in all."""
Counts = dict[tuple[str, str, str], int]
"""By stream, zone and class."""
CONNECT_TIMEOUT_S = 4


def _ms(when: When) -> int | None:
    return None if when is None else to_ms(parse_time(when) if isinstance(when, str) else when)


class _Connection:
    """The requests, which both clients share."""

    _api: Any

    def __init__(
        self,
        address: str = Settings().server,
        *,
        secrets: Path | str | None = None,
        token: str | None = None,
        ca: Path | str | None = None,
        encoding: Encoding = "raw",
        security: SecuritySettings | None = None,
    ) -> None:
        """`secrets` is the viewer folder that `semlink secrets` made. `encoding` is how pixels travel."""
        if secrets is not None and not (Path(secrets) / "ca.pem").exists():
            raise InputError(f"{secrets} is not one of the folders that `semlink secrets` makes")
        given = {"folder": secrets, "token": token, "ca": ca}
        security = security or SecuritySettings.model_validate({key: value for key, value in given.items() if value})
        self.address, self._encoding = address, pb.Encoding.Value(f"ENCODING_{encoding.upper()}")
        self._metadata, self._channel = rpc.credentials_of(security), rpc.open_channel(address, security, self._api)
        self._stub, self._answered = QueryServiceStub(self._channel), False

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as failure:
            self._answered = False
            raise rpc.error_from(failure, self.address) from None

    def _check(self) -> Any:
        """A frame may take long to render, so only this call has a deadline."""
        self._answered = True
        check = health_pb2_grpc.HealthStub(self._channel).Check
        return check(health_pb2.HealthCheckRequest(), timeout=CONNECT_TIMEOUT_S, metadata=self._metadata)

    def _streams(self) -> Any:
        return self._stub.ListStreams(pb.ListStreamsRequest(), metadata=self._metadata)

    def _frame(self, stream: str, at: When, with_map: bool) -> Any:
        request = pb.GetFrameRequest(stream=stream, time_ms=_ms(at), encoding=self._encoding, with_map=with_map)
        return self._stub.GetFrame(request, metadata=self._metadata)

    def _events(self, stream: str, since_ms: int | None, until_ms: int | None, after_id: int = 0) -> Any:
        request = pb.ListEventsRequest(stream=stream, since_ms=since_ms, until_ms=until_ms, after_id=after_id)
        return self._stub.ListEvents(request, metadata=self._metadata)

    def _watch_events(self, stream: str) -> Any:
        return self._stub.WatchEvents(pb.WatchEventsRequest(stream=stream), metadata=self._metadata)

    def _snapshot(self, stream: str, at: When, region: Sequence[int]) -> Any:
        if len(region) not in (0, 4) or not all(0 <= value < 2**16 for value in region):
            raise InputError("a region is left, top, width and height in pixels")
        request = pb.GetSnapshotRequest(stream=stream, time_ms=_ms(at), region=region, encoding=self._encoding)
        return self._stub.GetSnapshot(request, metadata=self._metadata)


def _next_beat_s(fps: float) -> float:
    """Watching asks for frame after frame, because a gRPC stream would buffer old ones for a slow reader."""
    if not fps > 0:
        raise InputError("fps must be a positive number")
    return (time.monotonic() * fps // 1 + 1) / fps


def _counts(page: pb.ListEventsResponse) -> Counts:
    return {(count.stream, count.zone, count.kind): count.count for count in page.counts}


def _in_order(events: list[pb.Event]) -> list[Event]:
    return [Event.of(event) for event in sorted(events, key=lambda event: event.time_ms)]


class Client(_Connection):
    _api = grpc

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def check(self) -> None:
        """Raises unless the service is up and accepts the token."""
        with self._errors():
            self._check()

    def _one(self, call: Callable[..., Any], *arguments: Any) -> Any:
        if not self._answered:
            self.check()
        with self._errors():
            return call(*arguments)

    def _many(self, call: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        responses = self._one(call, *arguments)
        try:
            with self._errors():
                yield from responses
        finally:
            responses.cancel()

    def streams(self) -> list[Stream]:
        return [Stream.of(stream) for stream in self._one(self._streams).streams]

    def frame(self, stream: str, at: When = None, *, with_map: bool = False) -> Frame:
        return Frame.of(self._one(self._frame, stream, at, with_map).frame)

    def watch(self, stream: str, fps: float = 25, *, with_map: bool = False) -> Iterator[Frame]:
        """Live frames, without end. A slow reader gets fewer frames, never older ones."""
        while True:
            beat_s = _next_beat_s(fps)
            yield self.frame(stream, with_map=with_map)
            time.sleep(max(0.0, beat_s - time.monotonic()))

    def events(self, stream: str = "", since: When = None, until: When = None) -> list[Event]:
        span, events = (_ms(since), _ms(until)), list[pb.Event]()
        while page := self._one(self._events, stream, *span, events[-1].id if events else 0).events:
            events += page
        return _in_order(events)

    def counts(self, stream: str = "", since: When = None, until: When = None) -> Counts:
        """How many objects entered each zone."""
        return _counts(self._one(self._events, stream, _ms(since), _ms(until)))

    def watch_events(self, stream: str = "") -> Iterator[Event]:
        for response in self._many(self._watch_events, stream):
            yield Event.of(response.event)

    def snapshot(
        self, stream: str, at: When = None, region: Sequence[int] = (), progress: OnProgress | None = None
    ) -> Frame:
        """The camera's own pixels, fetched over the link. `region` is left, top, width and height."""
        for response in self._many(self._snapshot, stream, at, region):
            if progress:
                progress(response.received_bytes, response.total_bytes)
        return Frame.of(response.frame)


class AsyncClient(_Connection):
    """`Client`, for asyncio."""

    _api = grpc.aio

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close()

    async def check(self) -> None:
        with self._errors():
            await self._check()

    async def _one(self, call: Callable[..., Any], *arguments: Any) -> Any:
        if not self._answered:
            await self.check()
        with self._errors():
            return await call(*arguments)

    async def _many(self, call: Callable[..., Any], *arguments: Any) -> AsyncIterator[Any]:
        if not self._answered:
            await self.check()
        responses = call(*arguments)
        try:
            with self._errors():
                async for response in responses:
                    yield response
        finally:
            responses.cancel()

    async def streams(self) -> list[Stream]:
        return [Stream.of(stream) for stream in (await self._one(self._streams)).streams]

    async def frame(self, stream: str, at: When = None, *, with_map: bool = False) -> Frame:
        return Frame.of((await self._one(self._frame, stream, at, with_map)).frame)

    async def watch(self, stream: str, fps: float = 25, *, with_map: bool = False) -> AsyncIterator[Frame]:
        while True:
            beat_s = _next_beat_s(fps)
            yield await self.frame(stream, with_map=with_map)
            await asyncio.sleep(beat_s - time.monotonic())

    async def events(self, stream: str = "", since: When = None, until: When = None) -> list[Event]:
        span, events = (_ms(since), _ms(until)), list[pb.Event]()
        while page := (await self._one(self._events, stream, *span, events[-1].id if events else 0)).events:
            events += page
        return _in_order(events)

    async def counts(self, stream: str = "", since: When = None, until: When = None) -> Counts:
        return _counts(await self._one(self._events, stream, _ms(since), _ms(until)))

    async def watch_events(self, stream: str = "") -> AsyncIterator[Event]:
        async for response in self._many(self._watch_events, stream):
            yield Event.of(response.event)

    async def snapshot(
        self, stream: str, at: When = None, region: Sequence[int] = (), progress: OnProgress | None = None
    ) -> Frame:
        async for response in self._many(self._snapshot, stream, at, region):
            if progress:
                progress(response.received_bytes, response.total_bytes)
        return Frame.of(response.frame)
