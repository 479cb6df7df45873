"""A video to benchmark on, and the frames of it that are judged."""

from collections.abc import Callable, Container

import numpy as np

from edge_node.sources import Source
from link_core.arrays import Image
from link_core.config import changed
from link_core.errors import InputError
from link_core.settings import Settings
from link_lab.lockstep import Moment, Totals, play

WARM_UP_MS = 2000


class Clip:
    """`judged` is in random order, so that its first few are a fair sample too."""

    def __init__(self, settings: Settings, count: int, from_frame: int = 0) -> None:
        self.settings, self.source = settings, Source(settings)
        if self.source.live:
            raise InputError("a benchmark takes a file or a folder; record the camera first")
        self.times_ms = np.array([frame.time_ms for frame in self.source.frames()])
        open_to_judging = np.flatnonzero((self.times_ms >= WARM_UP_MS) & (np.arange(len(self.times_ms)) >= from_frame))
        if not len(open_to_judging):
            raise InputError(f"{self.source.name}: has no frames after its first 2 s and frame {from_frame}")
        self.duration_s = float(self.times_ms[-1] + np.median(np.diff(self.times_ms))) / 1000
        self.fps = len(self.times_ms) / self.duration_s
        self.judged: list[int] = np.random.default_rng(settings.seed).permutation(open_to_judging)[:count].tolist()
        self.originals = {index: frame.rgb for index, frame in enumerate(self.source.frames()) if index in self.judged}
        self.height, self.width = self.originals[self.judged[0]].shape[:2]

    def kbps(self, size: int) -> float:
        return size / 125 / self.duration_s

    def play_at(self, mean_kbps: float, sink: Callable[[Moment], None], wanted: Container[int] | None) -> Totals:
        """The budget starts with 10 s in hand, so the cap is set below the mean."""
        cap = max(0.5, mean_kbps * self.duration_s / (self.duration_s + 10))
        return play(changed(self.settings, {"max_kbps": cap}), self.source.frames(), sink, wanted)

    def through_semlink(self, mean_kbps: float) -> tuple[float, dict[int, Image]]:
        """The rate really spent, and the judged frames."""
        shown: dict[int, Image] = {}
        totals = self.play_at(mean_kbps, lambda moment: shown.update({moment.index: moment.shown}), set(self.judged))
        return self.kbps(totals.traffic.uplink_bytes), shown
