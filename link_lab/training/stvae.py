"""Trains the ST-VAE, and the single-stream DeepJSCC baseline of the same size."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from link_core.arrays import Array, Image, resize
from link_core.uav.rates import STRUCTURE_SYMBOLS, choose_levels, fill_rates, ladder
from link_lab.training import footage
from link_lab.training.loop import History, Job, train
from link_models.networks.stvae import StVae, sent_mask

PERCEPTUAL_WEIGHT, KL_WEIGHT, STRUCTURE_WEIGHT = 0.1, 0.004, 1e-4
TEXTURE_DROP = 0.3


def _crops(photos: list[Image], rng: np.random.Generator, side: int, count: int) -> Tensor:
    crops = []
    for index in rng.integers(len(photos), size=count):
        photo = photos[index]
        # Small crops stand for whole pictures that were shrunk to suit a small budget.
        zoom = rng.uniform(1.5, 4) if side < 100 else rng.choice([0.75, 1, 1, 1, 1.3, 2])
        span = min(int(side * zoom), *photo.shape[:2])
        y, x = (rng.integers(extent - span + 1) for extent in photo.shape[:2])
        crops.append(resize(photo[y : y + span, x : x + span], side, side)[:, :: rng.choice([-1, 1])])
    return torch.from_numpy(np.stack(crops))


def _rates(coefficients: Tensor, mean_rates: Array, rng: np.random.Generator) -> Array:
    """Allocates as the edge does. A crop may be busier or flatter than the picture around it."""
    rates = []
    for crop, mean_rate in zip(coefficients.cpu().numpy(), mean_rates, strict=True):
        energy, rungs = crop[STRUCTURE_SYMBOLS:].reshape(-1, crop[0].size).T ** 2, ladder(int(mean_rate))
        capacity = int(len(energy) * mean_rate * rng.uniform(0.75, 1.15))
        rates.append(fill_rates(choose_levels(energy, rungs, capacity), rungs, capacity).reshape(crop[:1].shape))
    return np.stack(rates)


def _arrivals(rng: np.random.Generator, count: int, grid: int, single_stream: bool) -> Array:
    """Loses slots from some crops: a lattice of structure and whole blocks of texture."""
    arrived = np.ones((count, 2, grid, grid))
    for crop in arrived[: count // 5]:
        lattice = rng.random((4, 4) if single_stream else (2, 2)) > rng.choice([0.15, 0.3])
        crop[:] = np.tile(lattice, (grid, grid))[:grid, :grid]
        if not single_stream:
            block = grid // 2 if grid > 4 else 1
            crop[1] = np.kron(rng.random((grid // block,) * 2) > TEXTURE_DROP, np.ones((block, block)))
    return arrived


def _dissimilarity(a: Tensor, b: Tensor) -> Tensor:
    """One minus SSIM's structure term on 8x8 windows of luma: the perceptual loss of eq. 20."""
    a, b = a.mean(1, keepdim=True), b.mean(1, keepdim=True)
    mean_a, mean_b, power, cross = F.avg_pool2d(torch.cat([a, b, a * a + b * b, a * b], 1), 8).split(1, 1)
    return 1 - ((2 * (cross - mean_a * mean_b) + 9e-4) / (power - mean_a**2 - mean_b**2 + 9e-4)).mean()


def codec_loss(net: StVae, photos: list[Image], rng: np.random.Generator, device: str, single_stream: bool) -> Tensor:
    side, count = (64, 30) if rng.random() < 0.2 else (128, 10)
    grid = side // 16
    pictures = _crops(photos, rng, side, count).to(device)
    coefficients = net.decoder.transform(pictures)
    mean_rates = rng.choice([12, 22, 22, 22, 22, 22, 22, 38, 56, 84, 118, 118, 200][: 7 if side < 100 else None], count)
    snr_db = np.where(rng.random(count) < 0.3, rng.uniform(0, 25, count), rng.uniform(9, 19, count))
    slots_db = snr_db[:, None, None, None] + rng.normal(0, 1.0, (count, 2, grid, grid))
    uniform = mean_rates[:, None, None, None] * np.ones((1, 1, grid, grid))
    allocated = uniform if single_stream else _rates(coefficients, mean_rates, rng)
    rates, mean_rate, noise, arrived = (
        torch.tensor(values, dtype=torch.float32, device=device)
        for values in (allocated, mean_rates, 10 ** (-slots_db / 20), _arrivals(rng, count, grid, single_stream))
    )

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

    original = pictures.permute(0, 3, 1, 2) / 255
    # The logarithm weighs every budget and SNR alike, as mean PSNR does.
    loss = torch.log((result - original).square().mean((1, 2, 3)) + 1e-4).mean()
    loss = loss + PERCEPTUAL_WEIGHT * _dissimilarity(result, original)
    if single_stream:
        return loss
    # Eq. 21, where the posterior is the sent symbol blurred by the channel; then eq. 22 and 23.
    posterior = noise[:, 1:].detach().square()
    ratio = posterior / (variance + posterior)
    divergence = 0.5 * (ratio + (texture.detach() - mean).square() / (variance + posterior) - 1 - ratio.log())
    return loss + KL_WEIGHT * (divergence * sent).sum() / (sent.sum() + 1) + STRUCTURE_WEIGHT * latent.square().mean()


def _train(name: str, job: Job, single_stream: bool) -> tuple[StVae, History]:
    photos = [footage.read_image(path) for path in footage.find(job.data, "images/train/*/*")]
    for video in sorted(job.data.glob("drone/train/*")):
        photos += list(footage.read_frames(video, np.arange(0, 200, 4), 640 * 360))
    held_out = photos[::40]
    photos = [photo for index, photo in enumerate(photos) if index % 40] or held_out
    net = StVae()
    net.start_from(_crops(photos, np.random.default_rng(job.seed), 128, 1500))
    net.to(memory_format=torch.channels_last)

    def loss_of(rng: np.random.Generator, testing: bool) -> Tensor:
        return codec_loss(net, held_out if testing else photos, rng, job.device, single_stream)

    return net, train(name, net, loss_of, job, 3.5e-3)


def train_stvae(job: Job) -> tuple[StVae, History]:
    return _train("stvae", job, single_stream=False)


def train_deepjscc(job: Job) -> tuple[StVae, History]:
    return _train("deepjscc", job, single_stream=True)
