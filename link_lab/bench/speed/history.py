"""Whether a long history slows storing or seeking. One clip's updates are stored again and again."""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import grpc
import numpy as np

from link_core import rpc
from link_core.config import changed
from link_core.settings import SecuritySettings
from link_core.wire.query_pb2 import GetFrameRequest
from link_core.wire.query_pb2_grpc import QueryServiceStub
from link_core.wire.uplink_pb2 import PublishRequest
from link_lab.bench.speed.load import record_requests
from link_lab.bench.speed.rig import CLIP_S, Rig, Row, spread, timings_ms
from link_lab.processes import Service
from server_node.hub import Hub, wall_ms

_REFERENCE_EVERY_LAPS = 25


def _seek(query: QueryServiceStub, times_ms: Iterator[int]) -> None:
    query.GetFrame(GetFrameRequest(stream="camera", time_ms=next(times_ms)))


def seeking(rig: Rig) -> Iterator[Row]:
    settings = changed(
        rig.settings, {"source": str(rig.clip("320x240")), "mode": "scene", "max_kbps": 5, "stream": "camera"}
    )
    hello, *requests = record_requests(settings)
    for hours in (2.4, 24):
        data, laps, started = rig.path(), round(hours * 3600 / CLIP_S), time.process_time()
        hub, zero_ms = Hub(changed(settings, {"data": data})), wall_ms() + 1000
        with closing(hub.store):
            (stream := hub.admit(hello.hello)).greet(hello, zero_ms)
            for seq, (lap, request) in enumerate(((lap, r) for lap in range(laps) for r in requests), 1):
                sent = PublishRequest(seq=seq, time_ms=1000 * CLIP_S * lap + request.time_ms, scene=request.scene)
                if lap % _REFERENCE_EVERY_LAPS:
                    sent.scene.ClearField("canvas")
                    sent.scene.ClearField("reference")
                stream.receive(sent, zero_ms + sent.time_ms)
            stream.tend(0)
            row: Row = {
                "hours": hours,
                "MB": hub.store.used_bytes() / 1e6,
                "cpu s to store": time.process_time() - started,
            }
        times_ms = iter(np.random.default_rng(0).integers(zero_ms + 5000, stream.state.heard_ms, 61).tolist())
        with (
            Service(rig.path(), "server", "--listen", "127.0.0.1:0", "--data", data) as server,
            rpc.open_channel(server.address, SecuritySettings(), grpc) as channel,
        ):
            yield row | spread(timings_ms(partial(_seek, QueryServiceStub(channel), times_ms), 60))
