"""Per-stream figures, read when Prometheus asks for them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Reading(NamedTuple):
    """A name that ends in _total is a counter."""

    name: str
    stream: str
    value: float


class Stopwatch:
    """Processor time by stage, so that waiting for another thread does not count."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.runs: dict[str, int] = defaultdict(int)

    def timed(self, stage: str, job: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            started = time.thread_time()
            try:
                return job(*args, **kwargs)
            finally:
                self.seconds[stage] += time.thread_time() - started
                self.runs[stage] += 1

        return run

    def readings(self, service: str, stream: str) -> Iterator[Reading]:
        for stage in list(self.runs):
            yield Reading(f"{service}_{stage}_seconds_total", stream, self.seconds[stage])
            yield Reading(f"{service}_{stage}_runs_total", stream, self.runs[stage])
