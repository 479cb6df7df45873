"""One server under many streams and viewers. The streams replay what a real edge sent."""

import asyncio
import itertools
import time
from collections.abc import Iterator

import numpy as np

from edge_node.session import Session
from edge_node.sources import Source
from link_core import rpc
from link_core.config import changed
from link_core.settings import SecuritySettings, Settings
from link_core.wire import query_pb2 as pb
from link_core.wire.query_pb2_grpc import QueryServiceStub
from link_core.wire.uplink_pb2 import Ack, PublishRequest, PublishResponse
from link_core.wire.uplink_pb2_grpc import UplinkServiceStub
from link_lab.bench.speed.rig import CLIP_S, Rig, Row, metrics
from link_lab.processes import Service

_SETTLE_S, _MEASURE_S = 5, 8


def record_requests(settings: Settings) -> list[PublishRequest]:
    """What an edge sends for its source over a perfect link, from the hello on."""
    session = Session(settings)
    requests = [session.hello(0) or PublishRequest()]
    session.resume(Ack(), 0)
    for frame in Source(settings).frames():
        requests += session.step(frame)
        digest = session.sender.mirror.scene.digest  # type: ignore[attr-defined]
        session.hear(PublishResponse(ack=Ack(through_seq=requests[-1].seq, digest=digest)), frame.time_ms)
    return requests


async def _replay(address: str, requests: list[PublishRequest], name: str, delay_s: float) -> None:
    await asyncio.sleep(delay_s)
    async with rpc.open_channel(address, SecuritySettings()) as channel:
        call, started, seqs = UplinkServiceStub(channel).Publish(), time.monotonic(), itertools.count(1)
        hello = PublishRequest.FromString(requests[0].SerializeToString())
        hello.hello.stream = name

        async def send() -> None:
            await call.write(hello)
            for lap, request in ((lap, request) for lap in itertools.count() for request in requests[1:]):
                time_ms = 1000 * CLIP_S * lap + request.time_ms
                await asyncio.sleep(started + time_ms / 1000 - time.monotonic())
                scene = request.scene if request.HasField("scene") else None
                await call.write(PublishRequest(seq=next(seqs), time_ms=time_ms, scene=scene))

        async def listen() -> None:
            while await call.read() is not rpc.EOF:
                pass

        await rpc.until_first_ends(send(), listen())


async def _measure(server: Service, requests: list[PublishRequest], count: int, watched: list[int]) -> Row:
    frames: list[tuple[float, int]] = []
    row: Row = {"streams": count, "viewers": len(watched), "watched": len(set(watched))}

    async def watch(index: int) -> None:
        await asyncio.sleep(_SETTLE_S - 1)
        async with rpc.open_channel(address, SecuritySettings()) as channel:
            async for reply in QueryServiceStub(channel).WatchFrames(pb.WatchFramesRequest(stream=str(index))):
                frames.append((1000 * time.time() - reply.frame.time_ms, reply.frame.age_ms))

    async def observe() -> None:
        await asyncio.sleep(_SETTLE_S)
        before, cpu_s = await asyncio.to_thread(metrics, server), server.cpu_s
        frames.clear()
        await asyncio.sleep(_MEASURE_S)
        cpu_s, seen = server.cpu_s - cpu_s, list(frames)
        after = await asyncio.to_thread(metrics, server)
        row.update(
            {
                "fps each": len(seen) / _MEASURE_S / len(watched),
                "p95 delay ms": float(np.percentile([delay for delay, _ in seen], 95)),
                "renders a second": (after["server_render_runs_total"] - before["server_render_runs_total"])
                / _MEASURE_S,
                "streams live": int(after["stream_live"]),
                "server cpu %": 100 * cpu_s / _MEASURE_S,
                "peak MB": server.peak_mb,
            }
        )

    address = server.address
    edges = [_replay(address, requests, str(index), 3 * index / count) for index in range(count)]
    await rpc.until_first_ends(observe(), *edges, *map(watch, watched))
    return row


def streams(rig: Rig) -> Iterator[Row]:
    requests = record_requests(changed(rig.settings, {"source": str(rig.clip("320x240")), "mode": "scene"}))
    for count, watched in ((1, [0]), (1, [0] * 20), (24, [0, 6, 12, 18]), (204, [0, 51, 102, 153])):
        with rig.server() as server:
            yield asyncio.run(_measure(server, requests, count, watched))
