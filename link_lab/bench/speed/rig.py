"""What the speed benchmarks share: test clips, a server, and timing."""

import itertools
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from edge_node.sources import Source
from link_core.arrays import resize
from link_core.settings import Settings
from link_core.video_writer import VideoWriter
from link_lab.processes import Service

Row = dict[str, object]
SIZES = {"320x240": (320, 240), "360p": (640, 360), "720p": (1280, 720), "1080p": (1920, 1080)}
CLIP_S, FPS = 12, 25


def timings_ms(job: Callable[[], object], count: int, pause_s: float = 0) -> list[float]:
    job()
    times = []
    for _ in range(count):
        time.sleep(pause_s)
        started = time.perf_counter()
        job()
        times.append(1000 * (time.perf_counter() - started))
    return times


def spread(times_ms: list[float]) -> Row:
    return {"median ms": float(np.median(times_ms)), "p95 ms": float(np.percentile(times_ms, 95))}


def metrics(service: Service) -> dict[str, float]:
    """Summed over streams."""
    totals: dict[str, float] = {}
    with urllib.request.urlopen(f"{service.http}/metrics") as reply:
        for family in text_string_to_metric_families(reply.read().decode()):
            for sample in family.samples:
                totals[sample.name.removeprefix("semlink_")] = (
                    totals.get(sample.name.removeprefix("semlink_"), 0) + sample.value
                )
    return totals


class Rig:
    def __init__(self, settings: Settings, scratch: Path) -> None:
        self.settings, self._scratch, self._numbers = settings, scratch, itertools.count()

    def path(self) -> Path:
        return self._scratch / str(next(self._numbers))

    def service(self, command: str, *arguments: object) -> Service:
        return Service(self.path(), command, *arguments, "--data", self.path(), "--http", "127.0.0.1:0")

    def server(self) -> Service:
        return self.service("server", "--listen", "127.0.0.1:0")

    def clip(self, size: str, scene: str = "source", fps: int = FPS, seconds: int = CLIP_S) -> Path:
        """The source's frames at this size and rate. `empty` holds one, with noise; `crowded` shows four at once."""
        path = self._scratch / f"{size}-{scene}-{fps}-{seconds}.mp4"
        if path.exists():
            return path
        rng, (width, height) = np.random.default_rng(0), SIZES[size]
        frames = (frame for _ in itertools.count() for frame in Source(self.settings).frames())
        held = next(frames).scaled(width, height)
        noise = rng.integers(-3, 4, (height + 64, width, 1))
        with VideoWriter(path, crf=23, preset="veryfast") as video:
            for index, frame in zip(range(seconds * fps), frames, strict=False):
                if scene == "empty":
                    image = (held + noise[rng.integers(64) :][:height]).clip(0, 255).astype(np.uint8)
                else:
                    image = (
                        np.tile(resize(frame.rgb, width // 2, height // 2), (2, 2, 1))
                        if scene == "crowded"
                        else frame.scaled(width, height)
                    )
                video.write(image, index * 1000 // fps)
        return path
