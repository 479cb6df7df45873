"""The one training loop: batches, schedule, progress bar, checkpoints and resume."""

import json
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
import torch
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from link_core.arrays import Array
from link_lab.training.optimiser import Optimiser
from link_lab.training.stepper import Stepper

CHECKPOINT_EVERY_S = 60.0
LOG_POINTS = 40
Draw = Callable[[np.random.Generator, bool], Sequence[Array]]
"""Makes one batch, from the held-out data if asked. With a GPU it runs in other processes."""


@dataclass(frozen=True)
class Job:
    """Where one model's training reads, writes and runs. It ends after `steps` or `seconds`, whichever is first."""

    data: Path
    out: Path
    steps: int
    device: str = "cpu"
    seed: int = 0
    seconds: float = math.inf

    def batch(self, on_gpu: int) -> int:
        return on_gpu if self.device == "cuda" else math.ceil(on_gpu / 10)


@dataclass
class History:
    """`curve` rows are (step, training loss, held-out loss)."""

    step: int = 0
    wall_s: float = 0.0
    curve: list[tuple[int, float, float]] = field(default_factory=list)


@dataclass
class _Batches(Dataset[list[Tensor]]):
    """Each step has its own seed, so a resumed run equals an unbroken one."""

    draw: Draw
    seed: int
    held_out: bool

    def __getitem__(self, step: int) -> list[Tensor]:
        arrays = self.draw(np.random.default_rng([self.seed, step, self.held_out]), self.held_out)
        return [torch.from_numpy(part.astype(np.float32) if part.dtype == float else part) for part in arrays]


def _save(path: Path, tensors: dict[str, Tensor], history: History) -> None:
    partial = path.with_suffix(".partial")
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    save_file(packed, partial, {"history": json.dumps(vars(history))})
    partial.replace(path)


@torch.no_grad()
def _restore(path: Path, tensors: dict[str, Tensor]) -> History:
    with safe_open(path, "pt") as saved:
        for name, tensor in tensors.items():
            tensor.copy_(saved.get_tensor(name))
        return History(**json.loads(saved.metadata()["history"]))


def _loader(draw: Draw, job: Job, done_steps: int) -> DataLoader[list[Tensor]]:
    cuda = job.device == "cuda"
    cv2.setNumThreads(0)  # OpenCV's pool does not survive a fork
    return DataLoader(
        _Batches(draw, job.seed, False),
        batch_size=None,
        sampler=range(done_steps + 1, job.steps + 1),
        num_workers=min(14, os.cpu_count() or 1) * cuda,
        multiprocessing_context="fork" if cuda else None,
        pin_memory=cuda,
    )


def train(name: str, net: nn.Module, draw: Draw, loss_of: Callable[..., Tensor], job: Job, peak_rate: float) -> History:
    """Minimises `loss_of(*batch)`, carrying on from a checkpoint in `job.out` if there is one."""
    job.out.mkdir(parents=True, exist_ok=True)
    net.to(job.device).train()
    optimiser = Optimiser(net)
    tensors, checkpoint = net.state_dict() | optimiser.state, job.out / f"{name}.checkpoint"
    history = _restore(checkpoint, tensors) if checkpoint.exists() else History()
    stepper = Stepper(loss_of, optimiser, job.device)
    held_out = [_Batches(draw, job.seed, True)[index] for index in range(4)]
    saved_at = began_at = time.monotonic()
    earlier_s, recent = history.wall_s, []
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[loss]}"))
    with Progress(*columns) as progress:
        bar = progress.add_task(name, total=job.steps, completed=history.step, loss="")
        for batch in _loader(draw, job, history.step):
            history.step, history.wall_s = history.step + 1, earlier_s + time.monotonic() - began_at
            done = min(1.0, max(history.step / job.steps, history.wall_s / job.seconds))
            torch.manual_seed(job.seed * 2**32 + history.step)
            recent.append(stepper(batch, peak_rate * min(1.0, history.step / 60, (1.005 - done) / 0.8), history.step))
            if done == 1 or int(done * LOG_POINTS) > len(history.curve):
                net.eval()
                with torch.no_grad():
                    own, other = (torch.stack(x).mean().item() for x in (recent, list(map(stepper.loss, held_out))))
                net.train()
                history.curve.append((history.step, own, other))
                progress.update(bar, loss=f"loss {own:.4f}")
                recent = []
            progress.update(bar, completed=history.step)
            if done == 1 or time.monotonic() - saved_at > CHECKPOINT_EVERY_S:
                _save(checkpoint, tensors, history)
                saved_at = time.monotonic()
            if done == 1:
                break
    net.cpu().eval()
    return history
