"""Trains the ST-VAE, and the single-stream DeepJSCC baseline of the same size."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from link_core.arrays import Array, Image, resize
from link_core.uav.rates import PATCH_PX, STRUCTURE_SYMBOLS, ladder
from link_lab.training import footage
from link_lab.training.loop import History, Job, train
from link_models.networks.stvae import StVae, sent_mask

PERCEPTUAL_WEIGHT, KL_WEIGHT, STRUCTURE_WEIGHT = 0.1, 0.004, 1e-4
TEXTURE_DROP = 0.3
_SQUARE_PX, _CROP_PX = 272, 256
_GRIDS = {4: (0.1, 192), 8: (0.1, 128), 12: (0.25, 96), 16: (0.55, 56)}
"""The patch grids that crops are shrunk to, each with its share of the batches and its batch size."""
_MEAN_RATES = (14, 22, 22, 22, 22, 22, 22, 30, 44, 64, 90, 118, 118, 118, 200)


def _squares(photo: Image, rng: np.random.Generator) -> list[Image]:
    """Both ends of the photo, and parts of a large one at several zooms."""
    short = min(photo.shape[:2])
    cuts = [photo[:short, :short], photo[-short:, -short:]]
    for _ in range(min(12, photo[..., 0].size // _SQUARE_PX**2 - 2) * (short > _SQUARE_PX)):
        span = min(short, round(_SQUARE_PX * rng.choice([1, 1, 1.4, 2])))
        y, x = (rng.integers(extent - span + 1) for extent in photo.shape[:2])
        cuts.append(photo[y : y + span, x : x + span])
    return [resize(cut, _SQUARE_PX, _SQUARE_PX) for cut in cuts]


def _arrivals(rng: np.random.Generator, count: int, grid: int, single_stream: bool) -> Array:
    """Loses slots from some crops: a lattice of structure and whole blocks of texture."""
    arrived = np.ones((count, 2, grid, grid))
    for index in np.flatnonzero(rng.random(count) < (0.2 if single_stream else 0.15)):
        lattice = rng.random((4, 4) if single_stream else (2, 2)) > rng.choice([0.15, 0.3])
        arrived[index] = np.tile(lattice, (grid, grid))[:grid, :grid]
        if not single_stream:
            arrived[index, 1] = np.kron(rng.random((4, 4)) > TEXTURE_DROP, np.ones((grid // 4,) * 2))
    return arrived


def _draw(rng: np.random.Generator, squares: range, job: Job, single_stream: bool) -> list[Array]:
    """Which pixels make each crop, then its tone, its budget and its channel."""
    grid = int(rng.choice(list(_GRIDS), p=[share for share, _ in _GRIDS.values()]))
    count = job.batch(_GRIDS[grid][1])
    rows, columns = np.arange(_CROP_PX) + rng.integers(_SQUARE_PX - _CROP_PX + 1, size=(2, count, 1))
    for lines, flipped in ((rows, rng.random(count) < 0.15), (columns, rng.random(count) < 0.5)):
        lines[flipped] = lines[flipped, ::-1]
    tone = np.exp(rng.normal(0, 0.08, (count, 1, 1, 1)) + rng.normal(0, 0.03, (count, 3, 1, 1)))
    mean_rates = rng.choice(_MEAN_RATES[: 7 if grid < 12 else None], count)
    spend = mean_rates * rng.uniform(0.7 if grid < 12 else 0.9, 1.05, count)
    snr_db = np.where(rng.random(count) < 0.25, rng.uniform(0, 25, count), rng.uniform(9, 19, count))
    slots_db = snr_db[:, None, None, None] + np.kron(rng.normal(0, 1.0, (count, 2, 2, 2)), np.ones((grid // 2,) * 2))
    rungs = np.array([ladder(int(rate)) for rate in mean_rates])
    channel = 10 ** (-slots_db / 20), _arrivals(rng, count, grid, single_stream)
    return [rng.choice(squares, count), rows, columns, tone, mean_rates * 1.0, spend, rungs, *channel]


def allocate(coefficients: Tensor, rungs: Tensor, spend: Tensor) -> Tensor:
    """`choose_levels` for a whole batch on the device. Returns rates whose mean is just under `spend`."""
    energy = F.pad(coefficients[:, STRUCTURE_SYMBOLS:].flatten(2).mT.square().cumsum(2), (1, 0))
    patches, costs = energy.shape[1], rungs.diff()[:, None]
    value = (energy.gather(2, rungs[:, None].expand(-1, patches, -1)).diff() / costs.clamp(min=1)).cummin(2).values
    order = value.flatten(1).argsort(dim=1, descending=True, stable=True)
    prices = costs.expand_as(value).flatten(1).gather(1, order)
    bought = prices * (prices.cumsum(1) <= (spend - rungs[:, 0])[:, None] * patches)
    rates = rungs[:, :1] + torch.zeros_like(bought).scatter(1, order, bought).view_as(value).sum(2)
    return rates.float().view_as(coefficients[:, :1])


def _dissimilarity(a: Tensor, b: Tensor) -> Tensor:
    """One minus SSIM's structure term on 8x8 windows of luma: the perceptual loss of eq. 20."""
    a, b = a.mean(1, keepdim=True), b.mean(1, keepdim=True)
    mean_a, mean_b, power, cross = F.avg_pool2d(torch.cat([a, b, a * a + b * b, a * b], 1), 8).split(1, 1)
    return 1 - ((2 * (cross - mean_a * mean_b) + 9e-4) / (power - mean_a**2 - mean_b**2 + 9e-4)).mean()


def _loss(net: StVae, single_stream: bool, pixels: Tensor, *budget_and_channel: Tensor) -> Tensor:
    mean_rate, spend, rungs, noise, arrived = budget_and_channel
    coefficients = net.decoder.transform(pixels.permute(0, 2, 3, 1))
    if single_stream:  # it has no rate map to pay for
        rates = (spend + 2 * torch.rand_like(spend)).round().view(-1, 1, 1, 1).expand_as(noise[:, :1])
    else:
        rates = allocate(coefficients, rungs, spend)
    symbols, latent = net.encoder(coefficients, rates, mean_rate)
    sent = sent_mask(rates)
    structure, texture = symbols[:, :STRUCTURE_SYMBOLS], symbols[:, STRUCTURE_SYMBOLS:] * sent
    energy = structure.square().sum((1, 2, 3)) + texture.square().sum((1, 2, 3))
    noise = noise * (energy / (rates + STRUCTURE_SYMBOLS).sum((1, 2, 3))).sqrt().reshape(-1, 1, 1, 1)
    received = torch.cat(
        [structure + noise[:, :1] * torch.randn_like(structure), texture + noise[:, 1:] * torch.randn_like(texture)], 1
    )
    fill = F.pad(torch.full_like(rates, not single_stream), (0, 0, 0, 0, 0, texture.shape[1]))
    result, mean, variance = net.decoder(received, noise, arrived, rates, mean_rate, fill)

    # The logarithm weighs every budget and SNR alike, as mean PSNR does.
    loss = torch.log((result - pixels / 255).square().mean((1, 2, 3)) + 1e-4).mean()
    loss = loss + PERCEPTUAL_WEIGHT * _dissimilarity(result, pixels / 255)
    if single_stream:
        return loss
    # Eq. 21, where the posterior is the sent symbol blurred by the channel; then eq. 22 and 23.
    posterior = noise[:, 1:].detach().square()
    ratio = posterior / (variance + posterior)
    divergence = 0.5 * (ratio + (texture.detach() - mean).square() / (variance + posterior) - 1 - ratio.log())
    return loss + KL_WEIGHT * (divergence * sent).sum() / (sent.sum() + 1) + STRUCTURE_WEIGHT * latent.square().mean()


def _train(name: str, job: Job, single_stream: bool) -> tuple[StVae, History]:
    rng = np.random.default_rng(job.seed)
    photos = [footage.read_image(path) for path in footage.find(job.data, "images/train/*/*")]
    for video in sorted(job.data.glob("drone/train/*")):
        photos += list(footage.read_frames(video, np.arange(0, 200, 8), 960 * 540))
    squares = [_squares(photos[index], rng) for index in rng.permutation(len(photos))]
    held_out = sum(map(len, squares[: 1 + len(squares) // 50]))
    pool = torch.from_numpy(np.stack([square for own in squares for square in own]))
    parts = range(held_out % len(pool), len(pool)), range(held_out)
    net = StVae()
    net.start_from(pool[-800:, 3:131, 3:131])
    net.to(memory_format=torch.channels_last)
    pool = pool.to(job.device)

    def loss_of(index: Tensor, rows: Tensor, columns: Tensor, tone: Tensor, *rest: Tensor) -> Tensor:
        crops = pool[index[:, None, None], rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2) * tone
        if (side := rest[-1].shape[-1] * PATCH_PX) < _CROP_PX:
            area = _CROP_PX % side == 0
            crops = F.interpolate(crops, side, mode="area" if area else "bicubic", antialias=not area)
        return _loss(net, single_stream, crops.clamp(0, 255), *rest)

    return net, train(
        name, net, lambda rng, testing: _draw(rng, parts[testing], job, single_stream), loss_of, job, 3e-3
    )


def train_stvae(job: Job) -> tuple[StVae, History]:
    return _train("stvae", job, single_stream=False)


def train_deepjscc(job: Job) -> tuple[StVae, History]:
    return _train("deepjscc", job, single_stream=True)
