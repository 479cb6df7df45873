"""The cost of a frame: at the edge, through `semlink run`, and in the UAV codec."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torchvision

from edge_node.sources import Source
from edge_node.uav.encoder import Encoder
from edge_node.uav.slot_scheduler import Forecast, schedule
from link_core.wire.uplink_pb2 import UavPicture
from link_lab.bench.speed.rig import CLIP_S, Rig, Row, metrics, spread, timings_ms
from link_lab.processes import Service
from link_models.catalogue import find_model
from link_models.runtime import load_graph
from link_models.spectra import load_spectra
from server_node.uav.decoder import decode

_SCENES = [(size, "scene", scene) for size in ("320x240", "720p", "1080p") for scene in ("empty", "source", "crowded")]
_FLIGHTS = [(size, "uav", "source") for size in ("320x240", "360p", "720p", "1080p")]


@cache
def stock_segmenter_ms() -> float:
    """torchvision's Lite R-ASPP at 320x240, on one thread."""
    torch.set_num_threads(1)
    net = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None).eval()
    with torch.inference_mode():
        return float(np.median(timings_ms(lambda: net(torch.zeros(1, 3, 240, 320)), 40)))


def edge(rig: Rig) -> Iterator[Row]:
    """The whole process: decoding, snapshots and gRPC too."""
    yield {"input": "stock segmenter, 320x240", "cpu ms a frame": stock_segmenter_ms(), "of stock": 1.0}
    for size, mode, scene in _SCENES + _FLIGHTS[:2]:
        clip = rig.clip(size, scene, 10 if mode == "uav" else 25)
        with (
            rig.server() as server,
            rig.service("edge", clip, "--loop", "--mode", mode, "--server", server.address) as camera,
        ):
            camera.said("(connected)")
            for thread in camera.process.threads():
                os.sched_setaffinity(thread.id, [min(os.sched_getaffinity(0))])
            time.sleep(3)
            before, started_s = metrics(camera), camera.cpu_s
            time.sleep(CLIP_S - 3.5)
            cpu_s, after = camera.cpu_s - started_s, metrics(camera)
            done, dropped = (after[name] - before[name] for name in ("edge_frames_total", "edge_dropped_frames_total"))
            cost = {"cpu ms a frame": 1000 * cpu_s / done, "of stock": 1000 * cpu_s / done / stock_segmenter_ms()}
            yield {
                "input": f"{mode}, {size}, {scene}",
                **cost,
                "frames dropped %": 100 * dropped / (done + dropped),
                "peak MB": camera.peak_mb,
            }


def _run_row(rig: Rig, name: str, clip: Path, mode: str) -> Row:
    out, peak_mb = rig.path(), 0.0
    with Service(rig.path(), "run", clip, "--mode", mode, "--out", out) as command:
        while command.process.poll() is None:
            with suppress(OSError, IndexError):  # it has just ended
                peak_mb = command.peak_mb
            time.sleep(0.1)
        command.said("(Report)")
    figures = json.loads((out / "report.json").read_text())
    return {
        "input": name,
        "times real time": figures["duration_s"] / figures["wall_s"],
        "edge ms": figures["edge_ms_per_frame"],
        "edge, of stock": figures["edge_ms_per_frame"] / stock_segmenter_ms(),
        "server ms": figures["server_ms_per_frame"],
        "peak MB": peak_mb,
    }


def run(rig: Rig) -> Iterator[Row]:
    for size, mode, scene in _SCENES + _FLIGHTS:
        yield _run_row(rig, f"{mode}, {size}, {scene}", rig.clip(size, scene, 10 if mode == "uav" else 25), mode)


def length(rig: Rig) -> Iterator[Row]:
    for seconds in (CLIP_S, 10 * CLIP_S):
        yield _run_row(rig, f"{seconds} s", rig.clip("320x240", seconds=seconds), "scene")


def uav_codec(rig: Rig) -> Iterator[Row]:
    model, image = find_model("stvae", rig.settings.models), next(Source(rig.settings).frames()).scaled(256, 256)
    encoder, graph, symbols = Encoder(model), load_graph(model, "stvae_decoder"), rig.settings.uav.symbols
    forecast = Forecast(np.full(10, 15.0), np.ones(10), np.full(10, 15.0), 5)

    def encode() -> UavPicture:
        return UavPicture(slots=encoder(image, schedule("best", forecast, 256, 256, symbols)))

    picture = encode()
    for name, job in (
        ("schedule and encode", encode),
        ("decode", lambda: decode(graph, load_spectra(model), picture, symbols, "mean", 0)),
    ):
        times = timings_ms(job, 100)
        yield {
            "stage": name,
            "frames a second": 1000 / np.mean(times),
            **spread(times),
            "of stock": np.median(times) / stock_segmenter_ms(),
        }
