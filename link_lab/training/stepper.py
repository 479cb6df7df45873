"""Takes one training step. On CUDA a step is recorded once for each shape of batch, and then replayed."""

from collections import Counter
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from link_lab.training.optimiser import Optimiser

_EAGER_STEPS = 2
"""cuDNN and the allocator settle in these, before a step is recorded."""


class Stepper:
    """`loss_of` must never wait for the device, or branch on a tensor's values."""

    def __init__(self, loss_of: Callable[..., Tensor], optimiser: Optimiser, device: str) -> None:
        self._loss_of, self._optimiser, self._device = loss_of, optimiser, device
        self._rate, self._count = torch.zeros(2, device=device)
        self._seen: Counter[tuple[torch.Size, ...]] = Counter()
        self._recorded: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}
        if device == "cuda":
            torch.set_float32_matmul_precision("high")
            torch.cuda.synchronize()
            torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be recorded

    def loss(self, batch: Sequence[Tensor]) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=self._device == "cuda", cache_enabled=False):
            return self._loss_of(*(part.to(self._device) for part in batch))

    def _step(self, batch: Sequence[Tensor]) -> Tensor:
        self._optimiser.step(loss := self.loss(batch), self._rate, self._count)
        return loss.detach()

    def __call__(self, batch: Sequence[Tensor], rate: float, count: int) -> Tensor:
        """Returns the loss, still on the device."""
        self._rate.fill_(rate)
        self._count.fill_(count)
        self._seen[shapes := tuple(part.shape for part in batch)] += 1
        if self._device != "cuda" or self._seen[shapes] <= _EAGER_STEPS:
            return self._step(batch)
        if shapes not in self._recorded:
            graph, inputs = torch.cuda.CUDAGraph(), [part.cuda() for part in batch]
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
                self._recorded[shapes] = graph, inputs, self._step(inputs)
        graph, inputs, loss = self._recorded[shapes]
        for held, part in zip(inputs, batch, strict=True):
            held.copy_(part, non_blocking=True)
        graph.replay()
        return loss.clone()
