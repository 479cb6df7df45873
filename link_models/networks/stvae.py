"""The structure-texture VAE (UAV paper, eq. 15-19), as residual branches around a linear transform.

Tensors are [n, channel, patch row, patch column] unless stated. A patch's 256 symbols are ordered by
importance: 8 of structure, then texture, of which the first `rates` are sent.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from link_core.uav.rates import PATCH_PX, STRUCTURE_SYMBOLS, TEXTURE_SYMBOLS

SYMBOLS = STRUCTURE_SYMBOLS + TEXTURE_SYMBOLS
LATENT = 128
_SPLIT = [STRUCTURE_SYMBOLS, TEXTURE_SYMBOLS]


def _conv(inputs: int, outputs: int, kernel: int = 1, silent: bool = False) -> nn.Conv2d:
    """A `silent` layer starts at zero, so training starts from the linear codec."""
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    if silent:
        for parameter in conv.parameters():
            nn.init.zeros_(parameter)
    return conv


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.look = _conv(LATENT, LATENT, 3)
        self.widen = _conv(LATENT, 2 * LATENT)
        self.merge = _conv(LATENT, LATENT)

    def forward(self, x: Tensor) -> Tensor:
        normal = x * torch.rsqrt(x.square().mean(1, keepdim=True) + 0.1)
        value, gate = self.widen(F.silu(self.look(normal)) + normal).chunk(2, 1)
        return x + self.merge(value * F.silu(gate))


def rate_features(rates: Tensor, mean_rate: Tensor) -> Tensor:
    mean = torch.log((mean_rate + 4) / 32).reshape(-1, 1, 1, 1)
    own = torch.log((rates + 4) / 32)
    return torch.cat([own - mean, mean.expand_as(own), own], 1)


def _neighbourhood(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)


def _predictability(basis: Tensor) -> Tensor:
    """How much of its neighbours' mean is taken from a structure symbol: much for flat colour, else none."""
    flatness = basis[:STRUCTURE_SYMBOLS].reshape(STRUCTURE_SYMBOLS, 3, -1).mean(2).square().sum(1) * PATCH_PX**2
    return 0.7 * flatness.reshape(1, -1, 1, 1)


def sent_mask(rates: Tensor) -> Tensor:
    return (torch.arange(TEXTURE_SYMBOLS, device=rates.device).reshape(1, -1, 1, 1) < rates).to(rates.dtype)


class Transform(nn.Module):
    """The Karhunen-Loeve transform of 16x16 patches, fitted once and then fixed."""

    basis: Tensor
    spread: Tensor
    predictable: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("basis", torch.zeros(SYMBOLS, 3 * PATCH_PX**2, 1, 1))
        self.register_buffer("spread", torch.ones(1, SYMBOLS, 1, 1))
        self.register_buffer("predictable", torch.zeros(1, STRUCTURE_SYMBOLS, 1, 1))

    def fit(self, pictures: Tensor) -> None:
        patches = self._patches(pictures).permute(0, 2, 3, 1).flatten(0, 2).double()
        variances, vectors = torch.linalg.eigh(patches.T @ patches / len(patches))
        self.basis[:, :, 0, 0] = vectors.flip(1).T[:SYMBOLS]
        self.spread[0, :, 0, 0] = variances.flip(0)[:SYMBOLS].sqrt()
        self.predictable.copy_(_predictability(self.basis))

    @staticmethod
    def _patches(pictures: Tensor) -> Tensor:
        return F.pixel_unshuffle(pictures.permute(0, 3, 1, 2).float() * (1 / 255) - 0.45, PATCH_PX)

    def forward(self, pictures: Tensor) -> Tensor:
        """Takes [n, y, x, RGB] uint8."""
        with torch.autocast("cuda", enabled=False):
            return F.conv2d(self._patches(pictures), self.basis)

    def inverse(self, coefficients: Tensor) -> Tensor:
        """Returns [n, RGB, y, x], about -0.45 to 0.55."""
        with torch.autocast("cuda", enabled=False):
            return F.pixel_shuffle(F.conv2d(coefficients.float(), self.basis.transpose(0, 1)), PATCH_PX)


class Encoder(nn.Module):
    spread: Tensor
    predictable: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("spread", torch.ones(1, SYMBOLS, 1, 1))
        self.register_buffer("predictable", torch.zeros(1, STRUCTURE_SYMBOLS, 1, 1))
        self.enter = _conv(SYMBOLS + 4, LATENT)
        self.trunk = nn.Sequential(_Block(), _Block())
        self.structure, self.texture = _conv(LATENT, LATENT), _conv(LATENT, LATENT)
        self.project_structure = _conv(LATENT, STRUCTURE_SYMBOLS, silent=True)
        self.project_texture = _conv(LATENT, TEXTURE_SYMBOLS, silent=True)
        self.gain = _conv(LATENT, SYMBOLS, silent=True)
        self.whiten = _conv(STRUCTURE_SYMBOLS, STRUCTURE_SYMBOLS, 3, silent=True)

    def forward(self, coefficients: Tensor, rates: Tensor, mean_rate: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the symbols, before truncation and power normalisation, and the structure latent."""
        linear = coefficients * torch.rsqrt(self.spread)  # power in proportion to spread, as in SoftCast
        features = rate_features(rates, mean_rate)
        busy = torch.log(linear[:, STRUCTURE_SYMBOLS:64].square().mean(1, keepdim=True) + 0.01) * 0.5 + 1
        shared = self.trunk(self.enter(torch.cat([linear * 1.5, features, busy], 1)))
        latent = self.structure(shared)
        structure, texture = (linear * (1 + torch.tanh(0.3 * self.gain(shared)))).split(_SPLIT, 1)
        structure = (structure - self.predictable * _neighbourhood(structure)) * (1 + 0.8 * self.predictable)
        structure = structure + 0.3 * (self.project_structure(latent) + self.whiten(structure))
        texture = texture * torch.exp(-0.42 * features[:, :1]) + 0.15 * self.project_texture(self.texture(shared))
        return torch.cat([structure, texture], 1), latent


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.transform = Transform()
        self.recolour = _conv(STRUCTURE_SYMBOLS, STRUCTURE_SYMBOLS, 5, silent=True)
        self.structure = nn.Sequential(_conv(STRUCTURE_SYMBOLS + 7, LATENT, 3), _Block())
        self.prior = _conv(LATENT, 2 * TEXTURE_SYMBOLS, silent=True)
        self.texture = _conv(TEXTURE_SYMBOLS + 1, LATENT)
        self.trunk = nn.Sequential(_Block(), _Block())
        self.correct = _conv(LATENT, 2 * SYMBOLS, silent=True)
        self.hint = _conv(LATENT, 8 * 16)
        self.polish_in = _conv(48 + 8, 32, 3)
        self.polish_mid = _conv(32, 32, 3)
        self.polish_out = _conv(32, 48, 1, silent=True)

    def _unpredict(self, symbols: Tensor, arrived: Tensor) -> Tensor:
        """Adds back what the encoder took from each patch's neighbours, bridging lost patches."""
        weight = self.transform.predictable
        bridged = _neighbourhood(symbols) / (_neighbourhood(arrived) + 1e-3) * (weight > 0.3)
        innovation = (symbols + bridged * (1 - arrived)) / (1 + 0.8 * weight)
        structure = innovation / (1 - weight)
        for _ in range(5):
            structure = innovation + weight * _neighbourhood(structure)
        return structure

    def forward(
        self, symbols: Tensor, noise: Tensor, arrived: Tensor, rates: Tensor, mean_rate: Tensor, fill: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns pictures [n, RGB, y, x] in 0 to 1, and the prior's mean and variance (eq. 18).

        `noise` (standard deviation) and `arrived` (0 or 1) have two channels: structure and texture.
        `fill` has a channel that weighs the prior's mean (0 turns generation off), then a standard
        normal draw for each texture symbol (zeros give the mean).
        """
        spread = self.transform.spread
        has_structure, has_texture = arrived.split(1, 1)
        structure, texture = symbols.split(_SPLIT, 1)
        features = rate_features(rates * has_texture + mean_rate.reshape(-1, 1, 1, 1) * (1 - has_texture), mean_rate)
        structure = self._unpredict(structure * has_structure, has_structure)
        state = torch.cat([structure, features, arrived, (torch.log(noise + 0.01) + 2) * arrived], 1)
        latent = self.structure(state)

        mean, log_variance = (0.3 * self.prior(latent)).chunk(2, 1)
        mean = mean * 0.5 * fill[:, :1]
        variance = spread[:, STRUCTURE_SYMBOLS:] * torch.exp(log_variance.clamp(-6, 4) + 0.7 * features[:, :1] - 0.5)
        sent = sent_mask(rates) * has_texture
        trust = sent * variance / (variance + noise[:, 1:].square())
        texture = mean + trust * (texture - mean) + (1 - has_texture) * variance.sqrt() * fill[:, 1:]

        busy = torch.log((texture * sent).square().sum(1, keepdim=True) / (rates + 1) + 0.01) * 0.5 + 1
        shared = self.trunk(latent + self.texture(torch.cat([texture * 2, busy], 1)))
        gain, offset = self.correct(shared).chunk(2, 1)
        linear = torch.cat([structure + 0.2 * self.recolour(structure), texture * torch.exp(0.42 * features[:, :1])], 1)
        rough = self.transform.inverse((linear * (1 + 0.2 * gain) + 0.15 * offset) * spread.sqrt())

        detail = torch.cat([F.pixel_unshuffle(rough, 4) * 4, F.pixel_shuffle(self.hint(shared), 4)], 1)
        detail = F.silu(self.polish_in(detail))
        detail = self.polish_out(detail + F.silu(self.polish_mid(detail)))
        return rough + 0.45 + 0.08 * F.pixel_shuffle(detail, 4), mean, variance


class StVae(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(), Decoder()

    def start_from(self, pictures: Tensor) -> None:
        """Fits the linear codec that training starts from."""
        self.decoder.transform.fit(pictures)
        self.encoder.spread.copy_(self.decoder.transform.spread)
        self.encoder.predictable.copy_(self.decoder.transform.predictable)
