"""The U-Net of the conditional DDPM."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from link_models.diffusion import PLANES, TRAITS

DETAIL_SPREAD = 0.25
"""The standard deviation of a true crop about its sketch."""
EMBEDDING = 64


class Block(nn.Module):
    """A residual pair of convolutions, modulated by an embedding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width))
        self.modulate = nn.Linear(EMBEDDING, 2 * width)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulate(embedding)[..., None, None].chunk(2, 1)
        return x + self.second(F.relu(self.first(x) * (1 + scale) + shift))


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(TRAITS + 2, EMBEDDING), nn.SiLU())
        self.enter = nn.Conv2d(3 + PLANES, 40, 4, 2, 1)
        self.down = nn.ModuleList([nn.Conv2d(40, 72, 2, 2), nn.Conv2d(72, 112, 2, 2)])
        self.up = nn.ModuleList([nn.Conv2d(112, 4 * 72, 1), nn.Conv2d(72, 4 * 40, 1)])
        self.blocks = nn.ModuleList(Block(width) for width in (40, 72, 112, 112, 72, 40))
        self.leave = nn.Conv2d(40, 12, 3, padding=1)
        for parameter in self.leave.parameters():
            nn.init.zeros_(parameter)

    def forward(self, noisy: Tensor, alpha_bar: Tensor, planes: Tensor, traits: Tensor) -> Tensor:
        """Estimates the clean crop. The layers predict the velocity of its difference from the sketch."""
        level = alpha_bar.reshape(-1, 1, 1, 1)
        sketch = planes[:, :3]
        total = torch.sqrt(level * DETAIL_SPREAD**2 + 1 - level)
        keep, redo = level.sqrt() * DETAIL_SPREAD / total, (1 - level).sqrt() / total
        detail = (noisy - level.sqrt() * sketch) / total
        embedding = self.embed(torch.cat([traits, keep[:, 0, 0], redo[:, 0, 0]], 1))

        fine = self.blocks[0](self.enter(torch.cat([detail * keep, planes * 2], 1)), embedding)
        middle = self.blocks[1](self.down[0](fine), embedding)
        coarse = self.blocks[3](self.blocks[2](self.down[1](middle), embedding), embedding)
        middle = self.blocks[4](middle + F.pixel_shuffle(self.up[0](coarse), 2), embedding)
        fine = self.blocks[5](fine + F.pixel_shuffle(self.up[1](middle), 2), embedding)
        return sketch + DETAIL_SPREAD * (keep * detail + redo * F.pixel_shuffle(self.leave(fine), 2))
