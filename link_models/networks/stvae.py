"""The structure-texture VAE (UAV paper, eq. 15-19), as residual branches around a linear codec.

Tensors are [n, channel, patch row, patch column] unless stated. For each texture coefficient, `sent` is 0 or 1, and
`scales` is what its patch's spectrum divides it by.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from link_core.uav.patches import PRICE_BANDS, PRIOR_SYMBOLS, STRUCTURE_SYMBOLS, SYMBOLS, TEXTURE_SYMBOLS
from link_models.networks.transform import MEANS, Transform
from link_models.spectra import SPECTRA, Spectra

LATENT = 128
_LOW = STRUCTURE_SYMBOLS + PRIOR_SYMBOLS
_SPLIT = [STRUCTURE_SYMBOLS, PRIOR_SYMBOLS, SYMBOLS - _LOW]
_WIDTH_8, _WIDTH_4 = 64, 32
"""Channels at the scales of 8 and 4 pixels."""
_PREDICTED = 0.7
"""The share of its neighbours' mean colour that is taken from a patch's own before it is sent."""
_STRETCH = 1 + 0.8 * _PREDICTED


def _conv(inputs: int, outputs: int, kernel: int = 1, silent: bool = False) -> nn.Conv2d:
    """A `silent` layer starts at zero, so training starts from the linear codec."""
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    if silent:
        for parameter in conv.parameters():
            nn.init.zeros_(parameter)
    return conv


class _Block(nn.Module):
    def __init__(self, kernel: int = 3) -> None:
        super().__init__()
        self.look = _conv(LATENT, LATENT, kernel)
        self.value, self.gate, self.merge = (_conv(LATENT, LATENT) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        normal = x * torch.rsqrt(x.float().square().mean(1, keepdim=True) + 0.1)
        near = F.silu(self.look(normal)) + normal
        return x + self.merge(self.value(near) * F.silu(self.gate(near)))


def _neighbourhood(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)


def _water(scales: Tensor, sent: Tensor) -> Tensor:
    """The scale of the largest coefficient left unsent."""
    return (scales - scales * sent).amax(1, keepdim=True) + 0.02


def _describe(sent: Tensor, water: Tensor) -> list[Tensor]:
    return [sent[:, :PRIOR_SYMBOLS] * 0.5, torch.log((sent.sum(1, keepdim=True) + 4) / 32), torch.log(water) * 2 + 2]


class Encoder(nn.Module):
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(1, _LOW, 1, 1))
        self.trunk = nn.Sequential(_conv(_LOW + PRIOR_SYMBOLS + 2, LATENT), _Block())
        self.structure, self.texture = _conv(LATENT, LATENT), _conv(LATENT, LATENT)
        self.project_structure = _conv(LATENT, STRUCTURE_SYMBOLS, silent=True)
        self.project_texture = _conv(LATENT, PRIOR_SYMBOLS, silent=True)
        self.gain = _conv(LATENT, _LOW, silent=True)
        self.whiten = _conv(STRUCTURE_SYMBOLS, STRUCTURE_SYMBOLS, 3, silent=True)

    def forward(self, coefficients: Tensor, scales: Tensor, sent: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the symbols, before selection and power normalisation, and the structure latent."""
        low, high = coefficients[:, :_LOW], coefficients[:, _LOW:]
        shared = self.trunk(torch.cat([low / self.scale * 1.5, *_describe(sent, _water(scales, sent))], 1))
        latent = self.structure(shared)
        structure, texture = (low * (1 + torch.tanh(0.3 * self.gain(shared).float()))).split(_SPLIT[:2], 1)
        structure = structure / self.scale[:, :STRUCTURE_SYMBOLS]
        means = structure[:, :MEANS]
        structure = torch.cat([(means - _PREDICTED * _neighbourhood(means)) * _STRETCH, structure[:, MEANS:]], 1)
        structure = structure + 0.3 * (self.project_structure(latent) + self.whiten(structure))
        texture = texture / scales[:, :PRIOR_SYMBOLS] + 0.15 * self.project_texture(self.texture(shared))
        return torch.cat([structure, texture, high / scales[:, PRIOR_SYMBOLS:]], 1), latent


class _Polish(nn.Module):
    """Works on pixels, where the edges that unsent coefficients would have sharpened can be seen."""

    def __init__(self) -> None:
        super().__init__()
        self.enter, self.down = nn.Conv2d(3, _WIDTH_4, 6, 4, 1), nn.Conv2d(_WIDTH_4, _WIDTH_8, 2, 2)
        self.before, self.after = _conv(_WIDTH_4, _WIDTH_4, 3), _conv(_WIDTH_4, _WIDTH_4, 3)
        self.middle = nn.Sequential(_conv(_WIDTH_8, _WIDTH_8, 3), nn.ReLU(), _conv(_WIDTH_8, _WIDTH_8, 3))
        self.hint, self.up = _conv(LATENT, 4 * _WIDTH_8), _conv(_WIDTH_8, 4 * _WIDTH_4)
        self.leave = _conv(_WIDTH_4, 48, silent=True)

    def forward(self, planes: Tensor, shared: Tensor) -> Tensor:
        at_4 = self.enter(planes * 4)
        at_4 = at_4 + self.before(F.relu(at_4))
        at_8 = self.down(at_4) + F.pixel_shuffle(0.3 * self.hint(shared), 2)
        at_4 = at_4 + F.pixel_shuffle(self.up(at_8 + self.middle(F.relu(at_8))), 2)
        return F.pixel_shuffle(0.1 * self.leave(at_4 + self.after(F.relu(at_4))), 4)


def _unpredict(symbols: Tensor, arrived: Tensor) -> Tensor:
    """Adds back what the encoder took from each patch's neighbours, bridging lost patches."""
    means = symbols[:, :MEANS]
    innovation = (means + _neighbourhood(means) / (_neighbourhood(arrived) + 1e-3) * (1 - arrived)) / _STRETCH
    means = innovation / (1 - _PREDICTED)
    for _ in range(5):
        means = innovation + _PREDICTED * _neighbourhood(means)
    return torch.cat([means, symbols[:, MEANS:]], 1)


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.transform = Transform()
        self.recolour = _conv(STRUCTURE_SYMBOLS, STRUCTURE_SYMBOLS, 5, silent=True)
        self.structure = nn.Sequential(_conv(STRUCTURE_SYMBOLS + 4, LATENT, 3), _Block(1))
        self.prior = _conv(LATENT, 2 * PRIOR_SYMBOLS, silent=True)
        self.texture, self.trunk = _conv(2 * PRIOR_SYMBOLS + 2, LATENT), _Block()
        self.correct = _conv(LATENT, 2 * _LOW + STRUCTURE_SYMBOLS + 1, silent=True)
        self.polish = _Polish()

    def forward(
        self,
        symbols: Tensor,
        scales: Tensor,
        sent: Tensor,
        noise: Tensor,
        arrived: Tensor,
        fill: Tensor,
        generate: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns pictures [n, RGB, y, x] in 0 to 1, and the mean and variance of the prior (eq. 18).

        `noise` (standard deviation) and `arrived` (0 or 1) have two channels: structure and texture.
        `fill` has a standard normal draw for each of the prior's coefficients (zeros give the mean).
        Where `generate` [n] is 0, the texture that did not arrive stays zero.
        """
        structure_scale, usual, _ = self.transform.scale.split(_SPLIT, 1)
        has_structure, has_texture = arrived.split(1, 1)
        structure = _unpredict(symbols[:, :STRUCTURE_SYMBOLS] * has_structure, has_structure)
        latent = self.structure(torch.cat([structure, arrived, (torch.log(noise + 0.01) + 2) * arrived], 1))
        mean, log_variance = (0.3 * self.prior(latent).float()).chunk(2, 1)
        mean, variance = 0.3 * mean * usual, usual**4 * torch.exp(log_variance.clamp(-7, 4))

        spread, noise_power, water = scales * scales, noise[:, 1:] * noise[:, 1:], _water(scales, sent)
        trust = sent * spread / (spread + noise_power)
        low, high = (trust * scales * symbols[:, STRUCTURE_SYMBOLS:]).split(_SPLIT[1:], 1)
        low = low + (1 - trust[:, :PRIOR_SYMBOLS]) * mean + (1 - has_texture) * variance.sqrt() * fill
        shared = self.trunk(latent + self.texture(torch.cat([low / usual * 2, *_describe(sent, water)], 1)))
        gain, offset, sure, doubt = self.correct(shared).float().split([_LOW, _LOW, STRUCTURE_SYMBOLS, 1], 1)
        low = torch.cat([(structure + 0.2 * self.recolour(structure)) * structure_scale, low], 1)
        reach = torch.cat([structure_scale * torch.ones_like(water), scales[:, :PRIOR_SYMBOLS]], 1)
        generate = generate.reshape(-1, 1, 1, 1)
        only = (1 - generate) * torch.cat([torch.ones_like(structure), sent], 1)
        low = (low * (1 + 0.2 * gain) + 0.15 * offset * reach) * (generate + only[:, :_LOW])
        rough = self.transform.placed(torch.cat([low, high], 1))

        # The polish may change a coefficient only as far as the channel left it uncertain.
        doubt = water**4 * torch.exp(0.5 * doubt.clamp(-8, 8))
        held = torch.cat([has_structure * torch.sigmoid(sure), sent * doubt / (doubt + noise_power * spread)], 1)
        detail = self.transform.dct(self.polish(self.transform.dct(rough, inverse=True), shared))
        planes = self.transform.dct(rough + (generate - self.transform.placed(held - only)) * detail, inverse=True)
        return self.transform.rgb(planes), mean, variance


class StVae(nn.Module):
    levels: Tensor
    odds: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(), Decoder()
        self.register_buffer("levels", torch.zeros(SPECTRA + 1, TEXTURE_SYMBOLS, dtype=torch.uint8))
        self.register_buffer("odds", torch.ones(PRICE_BANDS, SPECTRA + 1, SPECTRA, dtype=torch.int16))

    def start_from(self, pictures: Tensor) -> None:
        """Fits the transform."""
        self.decoder.transform.fit(pictures)
        self.encoder.scale.copy_(self.decoder.transform.scale[:, :_LOW])

    def spectra(self) -> Spectra:
        return Spectra(self.levels.cpu().numpy(), self.odds.cpu().numpy())
