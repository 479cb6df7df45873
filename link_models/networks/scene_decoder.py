"""The `decoder` model: the look codec's three networks, and the denoiser that is trained with them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from link_models.diffusion import TRAITS
from link_models.look_code import GROUP, LARGEST, LEVELS, VALUES
from link_models.networks.denoiser import EMBEDDING, Block, Denoiser

_WIDTHS = (32, 64, 96)
"""At 16, 8 and 4 cells a side."""
_CHANNELS = VALUES // 16


class _Mixer(nn.Module):
    """Lets any value of the code stand for something that spans the whole object."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Conv2d(VALUES, VALUES, 1, bias=False)
        nn.init.zeros_(self.mix.weight)

    def forward(self, values: Tensor) -> Tensor:
        return values + self.mix(values[..., None, None]).flatten(1)


def _fineness(traits: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
    """Quantiser steps in one unit of each value."""
    return torch.exp(traits[:, -1:] * slope + offset)


class LookEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(TRAITS, EMBEDDING), nn.SiLU())
        self.down = nn.ModuleList(
            [nn.Conv2d(80, 32, 3, padding=1), nn.Conv2d(32, 64, 4, 2, 1), nn.Conv2d(64, 96, 4, 2, 1)]
        )
        self.blocks = nn.ModuleList(Block(width) for width in _WIDTHS)
        self.leave, self.mixer = nn.Conv2d(96, _CHANNELS, 1), _Mixer()
        self.slope = nn.Parameter(torch.full((VALUES,), 1.2))
        self.offset = nn.Parameter(torch.linspace(1, -0.7, VALUES))

    def forward(self, picture: Tensor, cover: Tensor, traits: Tensor) -> Tensor:
        """Takes [n, y, x, RGB and mask] uint8. Returns the code, before rounding."""
        colour, mask = (picture.permute(0, 3, 1, 2).float() * (1 / 255)).split([3, 1], 1)
        x = F.pixel_unshuffle(torch.cat([(colour * 4 - 1.6) * mask, mask - cover, cover], 1), 4)
        embedding = self.embed(traits)
        for down, block in zip(self.down, self.blocks, strict=True):
            x = block(down(x), embedding)
        code = self.mixer(self.leave(x).flatten(1)) * _fineness(traits, self.slope, self.offset)
        return LARGEST * torch.tanh(code / LARGEST)


class LookPainter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(TRAITS, EMBEDDING), nn.SiLU())
        self.mixer, self.enter = _Mixer(), nn.Conv2d(_CHANNELS, 96, 3, padding=1)
        self.shapes = nn.ModuleList([nn.Conv2d(1, 32, 4, 4), nn.Conv2d(32, 64, 2, 2), nn.Conv2d(64, 96, 2, 2)])
        self.blocks = nn.ModuleList(Block(width) for width in (96, 96, 64, 32))
        self.up = nn.ModuleList([nn.Conv2d(96, 4 * 64, 1), nn.Conv2d(64, 4 * 32, 1)])
        self.leave = nn.Conv2d(32, 48, 3, padding=1)
        self.slope = nn.Parameter(torch.full((VALUES,), -1.2))
        self.offset = nn.Parameter(torch.linspace(-1, 0.7, VALUES))

    def forward(self, code: Tensor, cover: Tensor, traits: Tensor) -> Tensor:
        embedding = self.embed(traits)
        at_16 = self.shapes[0](cover * 2 - 1)
        at_8 = self.shapes[1](at_16)
        x = self.mixer(code * _fineness(traits, self.slope, self.offset)).reshape(-1, _CHANNELS, 4, 4)
        x = self.blocks[1](self.blocks[0](self.enter(x) + self.shapes[2](at_8), embedding), embedding)
        x = self.blocks[2](F.pixel_shuffle(self.up[0](x), 2) + at_8, embedding)
        x = self.blocks[3](F.pixel_shuffle(self.up[1](x), 2) + at_16, embedding)
        return 0.3 * F.pixel_shuffle(self.leave(x), 4)


class LookPrior(nn.Module):
    """The table of `link_models.look_code`."""

    def __init__(self) -> None:
        super().__init__()
        self.own = nn.Parameter(torch.full((LEVELS, VALUES), -1.0))
        cells = torch.arange(VALUES) % 16
        self.weights = nn.Parameter((cells[:, None] == cells) * 1.0 - 2.5)

    def table(self) -> Tensor:
        groups = torch.arange(VALUES, device=self.own.device) // GROUP
        weights = torch.exp(3 * self.weights) * (groups[:, None] < groups)
        return torch.cat([torch.exp(2 * self.own) + 2e-4, weights])

    def forward(self, magnitudes: Tensor, levels: Tensor) -> Tensor:
        """Each code's length in bits. `levels` is one-hot."""
        with torch.autocast("cuda", enabled=False):
            scales = torch.cat([levels, magnitudes.detach()], 1) @ self.table()
            return (torch.log2(1 + 2 * scales) + magnitudes * torch.log2(1 + 1 / scales)).sum(1)


class SceneDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.look_encoder, self.look_painter, self.prior = LookEncoder(), LookPainter(), LookPrior()
        self.denoiser = Denoiser()
