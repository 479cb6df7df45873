"""Muon for dense convolutions and Adam for the rest, on one flat vector so that a GPU runs few kernels.

torch's own Muon takes only matrices and works in bfloat16, which most CPUs emulate slowly.
"""

import math
from itertools import groupby

import torch
from torch import Tensor, nn


def _matrix_shape(parameter: Tensor) -> tuple[int, ...]:
    """Empty for a parameter that Adam steps."""
    return (len(parameter), parameter[0].numel()) if parameter.ndim == 4 and min(parameter.shape[:2]) >= 8 else ()


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Pushes every singular value towards one with a quintic Newton-Schulz iteration."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(4):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


class Optimiser:
    def __init__(self, net: nn.Module) -> None:
        self._parameters: list[Tensor] = sorted((p for p in net.parameters() if p.requires_grad), key=_matrix_shape)
        self._sizes = [p.numel() for p in self._parameters]
        self._groups = [(shape, sum(p.numel() for p in own)) for shape, own in groupby(self._parameters, _matrix_shape)]
        self.state = {moment: self._parameters[0].new_zeros(sum(self._sizes)) for moment in ("mean", "square")}

    def step(self, loss: Tensor, rate: Tensor, count: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():
            gradient = torch.cat([part.flatten() for part in gradients]).nan_to_num(0, 0, 0)
            gradient /= gradient.norm().clamp(min=1)
            mean, square = self.state["mean"].lerp_(gradient, 0.1), self.state["square"].lerp_(gradient.square(), 0.01)
            update = mean / (1 - 0.9**count) / ((square / (1 - 0.99**count)).sqrt() + 1e-8)
            weights, ahead, first = torch.cat([p.flatten() for p in self._parameters]), gradient.lerp(mean, 0.9), 0
            for shape, size in self._groups:
                own, first = slice(first, first + size), first + size
                if shape:
                    direction = _orthogonalise(ahead[own].view(-1, *shape)).flatten()
                    update[own] = direction * (0.2 * math.sqrt(max(shape))) + 0.02 * weights[own]
            steps = [
                part.view_as(p) for part, p in zip((update * rate).split(self._sizes), self._parameters, strict=True)
            ]
            torch._foreach_sub_(self._parameters, steps)
