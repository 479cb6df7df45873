"""The one training loop: schedule, optimiser, progress bar, checkpoints and resume."""

import json
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

CHECKPOINT_EVERY_S = 60.0
LOG_POINTS = 60


@dataclass(frozen=True)
class Job:
    """Where one model's training reads, writes and runs. It ends after `steps` or `seconds`, whichever is first."""

    data: Path
    out: Path
    steps: int
    device: str = "cpu"
    seed: int = 0
    seconds: float = math.inf


@dataclass
class History:
    """`curve` rows are (step, training loss, held-out loss)."""

    step: int = 0
    cpu_s: float = 0.0
    curve: list[tuple[int, float, float]] = field(default_factory=list)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Pushes every singular value towards one with a quintic Newton-Schulz iteration."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / (x.norm() + 1e-12)
    for _ in range(4):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x.T if tall else x


class Optimiser:
    """Muon for dense convolutions and Adam for the rest.

    torch's own Muon takes only matrices and works in bfloat16, which most CPUs emulate slowly.
    """

    def __init__(self, named: Iterable[tuple[str, nn.Parameter]]) -> None:
        self.parameters = {name: p for name, p in named if p.requires_grad}
        self.state = {
            f"{moment}.{name}": torch.zeros_like(p)
            for name, p in self.parameters.items()
            for moment in ("mean", "square")
        }

    @torch.no_grad()
    def step(self, rate: float, count: int) -> None:
        nn.utils.clip_grad_norm_(self.parameters.values(), 1.0)
        for name, p in self.parameters.items():
            if p.grad is None:
                continue
            mean = self.state[f"mean.{name}"].lerp_(p.grad, 0.1)
            if p.ndim == 4 and min(p.shape[:2]) >= 8:
                flat = p.grad.lerp(mean, 0.9).flatten(1)
                update = _orthogonalise(flat).reshape(p.shape) * (0.2 * math.sqrt(max(flat.shape)))
                p.mul_(1 - 0.02 * rate)
            else:
                square = self.state[f"square.{name}"].lerp_(p.grad.square(), 0.01)
                update = mean / (1 - 0.9**count) / ((square / (1 - 0.99**count)).sqrt() + 1e-8)
            p.sub_(update, alpha=rate)
            p.grad = None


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


def train(
    name: str,
    net: nn.Module,
    loss_of: Callable[[np.random.Generator, bool], Tensor],
    job: Job,
    peak_rate: float,
) -> History:
    """Runs `job.steps` steps, carrying on from a checkpoint in `job.out` if there is one.

    `loss_of(rng, held_out)` draws a batch and returns its loss. Each step has its own seed, so a
    resumed run equals an unbroken one.
    """
    job.out.mkdir(parents=True, exist_ok=True)
    net.to(job.device).train()
    optimiser = Optimiser(net.named_parameters())
    tensors = net.state_dict() | optimiser.state
    checkpoint = job.out / f"{name}.checkpoint"
    history = _restore(checkpoint, tensors) if checkpoint.exists() else History()
    saved_at = began_at = time.monotonic()
    done, recent = history.step / job.steps, []

    def seeded_loss(step: int, held_out: bool) -> Tensor:
        rng = np.random.default_rng([job.seed, step, held_out])
        torch.manual_seed(int(rng.integers(2**31)))
        return loss_of(rng, held_out)

    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[loss]}"))
    with Progress(*columns) as progress:
        bar = progress.add_task(name, total=job.steps, completed=history.step, loss="")
        while done < 1:
            started = time.process_time()
            history.step += 1
            loss = seeded_loss(history.step, False)
            torch.autograd.backward(loss)
            done = min(1.0, max(history.step / job.steps, (time.monotonic() - began_at) / job.seconds))
            warm_up, decay = history.step / 60, (1.01 - done) / 0.7
            optimiser.step(peak_rate * min(1.0, warm_up, decay), history.step)
            recent.append(loss.item())
            if history.step % max(1, job.steps // LOG_POINTS) == 0 or done == 1:
                net.eval()
                with torch.no_grad():
                    held_out = np.mean([seeded_loss(batch, True).item() for batch in range(4)])
                net.train()
                history.curve.append((history.step, float(np.mean(recent)), float(held_out)))
                progress.update(bar, loss=f"loss {np.mean(recent):.4f}")
                recent = []
            history.cpu_s += time.process_time() - started
            progress.update(bar, completed=history.step)
            if time.monotonic() - saved_at > CHECKPOINT_EVERY_S or done == 1:
                _save(checkpoint, tensors, history)
                saved_at = time.monotonic()
    net.cpu().eval()
    return history
