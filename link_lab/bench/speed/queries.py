"""How long a user waits: for a command to start, and for a frame."""

import json
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

from link_core import rpc
from link_core.settings import SecuritySettings
from link_core.wire import query_pb2 as pb
from link_core.wire.query_pb2_grpc import QueryServiceStub
from link_lab.bench.speed.rig import Rig, Row, spread, timings_ms
from link_lab.processes import SEMLINK, Service

_CLIENT = """
import json, sys, semlink
from link_lab.bench.speed.rig import timings_ms
client = semlink.Client(sys.argv[1])
print(json.dumps(timings_ms(lambda: client.frame("camera"), 30, 0.04)))
"""
"""A process of its own, because this package lies below the client."""


def _command(*words: object) -> Callable[[], str]:
    return lambda: subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True).stdout


def start_up(rig: Rig) -> Iterator[Row]:
    def ready(start: Callable[[], Service], pattern: str) -> None:
        with start() as service:
            service.said(pattern)

    clip = rig.clip("320x240")
    yield {"what": "python -c pass (baseline)", **spread(timings_ms(_command(sys.executable, "-c", "pass"), 10))}
    yield {"what": "semlink --help", **spread(timings_ms(_command(*SEMLINK, "--help"), 10))}
    yield {"what": "server ready", **spread(timings_ms(partial(ready, rig.server, "(listening)"), 3))}
    channel = partial(Service, rig.path(), "channel", "--listen", "127.0.0.1:0")
    yield {"what": "emulator ready", **spread(timings_ms(partial(ready, channel, "(listening)"), 3))}
    with rig.server() as server:
        camera = partial(rig.service, "edge", clip, "--server", server.address)
        yield {"what": "edge connected", **spread(timings_ms(partial(ready, camera, "(connected)"), 3))}


def _waits(rig: Rig, server: Service) -> dict[str, list[float]]:
    with rpc.open_channel(server.address, SecuritySettings(), grpc) as channel:
        query, rng = QueryServiceStub(channel), np.random.default_rng(0)
        (stream,) = query.ListStreams(pb.ListStreamsRequest()).streams
        jobs: dict[str, Callable[[], object]] = {
            "gRPC health (baseline)": lambda: health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest()
            ),
            "gRPC, live JPEG": lambda: query.GetFrame(pb.GetFrameRequest(stream="camera")),
            "gRPC, past JPEG": lambda: query.GetFrame(
                pb.GetFrameRequest(stream="camera", time_ms=stream.last_ms - int(rng.integers(2000)))
            ),
            "gRPC, events": lambda: query.ListEvents(pb.ListEventsRequest()),
            "HTTP, live JPEG": lambda: urllib.request.urlopen(f"{server.http}/streams/camera.jpg").read(),
        }
        waits = {name: timings_ms(job, 30, 0.04) for name, job in jobs.items()}
    waits["Python client, live"] = json.loads(_command(sys.executable, "-c", _CLIENT, server.address)())
    frame = _command(*SEMLINK, "frame", "camera", "--server", server.address, "--out", rig.path().with_suffix(".jpg"))
    return waits | {"semlink frame": timings_ms(frame, 3)}


def interfaces(rig: Rig) -> Iterator[Row]:
    for mode, size in (
        ("scene", "320x240"),
        ("scene", "720p"),
        ("scene", "1080p"),
        ("uav", "320x240"),
        ("uav", "720p"),
    ):
        clip = rig.clip(size, fps=10 if mode == "uav" else 25)
        with (
            rig.server() as server,
            rig.service("edge", clip, "--loop", "--mode", mode, "--server", server.address) as camera,
        ):
            camera.said("(connected)")
            time.sleep(3)
            for name, times in _waits(rig, server).items():
                yield {"interface": name, "input": f"{mode}, {size}", **spread(times), "server MB": server.peak_mb}
