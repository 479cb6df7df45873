"""Joins calls that different streams make at the same time into one batch."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from link_core.arrays import Array


class Batcher:
    """Nobody waits for company: a batch is whatever queued up while the one before it ran."""

    def __init__(self, graph: Callable[..., list[Array]]) -> None:
        self._graph = graph
        self._waiting: dict[tuple[tuple[int, ...], ...], list[tuple[tuple[Array, ...], Future[list[Array]]]]] = {}
        self._queueing, self._running = threading.Lock(), threading.Lock()

    def __call__(self, *inputs: Array) -> list[Array]:
        shapes = tuple(array.shape[1:] for array in inputs)
        result: Future[list[Array]] = Future()
        with self._queueing:
            self._waiting.setdefault(shapes, []).append((inputs, result))
        with self._running:
            if not result.done():
                with self._queueing:
                    calls, futures = zip(*self._waiting.pop(shapes), strict=True)
                try:
                    outputs = self._graph(*map(np.concatenate, zip(*calls, strict=True)))
                except Exception as error:
                    for future in futures:
                        future.set_exception(error)
                    raise
                bounds = np.cumsum([len(call[0]) for call in calls])[:-1]
                for future, *own in zip(futures, *(np.split(output, bounds) for output in outputs), strict=True):
                    future.set_result(own)
        return result.result()
