"""Trains the ST-VAE, and the single-stream DeepJSCC baseline of the same size."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from link_core.arrays import Array, Image, resize
from link_core.uav.layout import texture_order
from link_core.uav.patches import PATCH_PX, PRIOR_SYMBOLS, STRUCTURE_SYMBOLS, TEXTURE_SYMBOLS
from link_lab.training import footage
from link_lab.training.loop import History, Job, train
from link_lab.training.spectra import fit_spectra
from link_models.networks.stvae import StVae
from link_models.networks.transform import Transform
from link_models.spectra import UNKNOWN, Spectra

PERCEPTUAL_WEIGHT, KL_WEIGHT, STRUCTURE_WEIGHT = 0.1, 0.004, 1e-4
TEXTURE_DROP = 0.3
_SQUARE_PX = 272
_CUTS = {(256, 4): (0.1, 200), (256, 8): (0.1, 80), (128, 8): (0.6, 80), (192, 12): (0.2, 40)}
"""A crop's side in the photo and in patches, with its share of the batches and its batch size."""
_BUDGETS = (18, 26, 26, 26, 26, 26, 26, 40, 64, 90, 122, 122, 122, 200)
"""Texture symbols for each patch. A shrunk picture gets one of the first few."""
_SPECTRA_PATCHES = 400_000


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


def _crops(rng: np.random.Generator, squares: list[Image], job: Job) -> tuple[Array, Array]:
    """A batch of pictures, and the texture symbols that each may spend."""
    span, grid = cut = list(_CUTS)[rng.choice(len(_CUTS), p=[share for share, _ in _CUTS.values()])]
    crops, shrunk = [], span > grid * PATCH_PX
    for _ in range(job.batch(_CUTS[cut][1])):
        y, x = rng.integers(_SQUARE_PX - span + 1, size=2)
        crop = resize(squares[rng.integers(len(squares))][y : y + span, x : x + span], *[grid * PATCH_PX] * 2)
        crops.append(crop[:: rng.choice([1, -1], p=[0.85, 0.15]), :: rng.choice([1, -1])])
    count = len(crops)
    tone = np.exp(rng.normal(0, 0.08, (count, 1, 1, 1)) + rng.normal(0, 0.03, (count, 1, 1, 3))).astype(np.float32)
    # A part of a picture gets more or less than its share.
    budgets = rng.choice(_BUDGETS[: 6 if shrunk else None], count) * np.exp(rng.normal(0, 0.25, count))
    return (np.stack(crops) * tone + 0.5).clip(0, 255).astype(np.uint8), (budgets * grid**2).astype(int)


def _energies(transform: Transform, pictures: Array) -> tuple[Array, Array]:
    """The energy of each [picture, patch, texture coefficient], and the order that its patches are in."""
    texture = transform(torch.from_numpy(pictures))[:, STRUCTURE_SYMBOLS:]
    order = texture_order(*texture.shape[2:])
    return texture.flatten(2).mT[:, order].square().numpy(), order


def _selection(spectra: Spectra, energy: Array, room: int, single_stream: bool) -> tuple[Array, Array]:
    """Each patch's spectrum, and which of its coefficients are sent. A single stream has no names to pay for."""
    if single_stream:
        return (names := np.full(len(energy), UNKNOWN)), spectra.sent(names, room)
    choice = spectra.choose(energy, room)
    return choice.names, spectra.sent(choice.names, max(0, room - round(choice.bits.sum())))


def _fitted(rng: np.random.Generator, squares: list[Image], job: Job) -> StVae:
    net, energies, rooms = StVae(), list[Array](), list[int]()
    net.start_from(torch.from_numpy(np.stack(squares[-800:])[:, 3:131, 3:131]))
    while sum(map(len, energies)) < min(_SPECTRA_PATCHES, 100 * len(squares)):
        pictures, own = _crops(rng, squares, job)
        energies += list(_energies(net.decoder.transform, pictures)[0])
        rooms += list(own)
    spectra = fit_spectra(energies, rooms)
    net.levels.copy_(torch.from_numpy(spectra.levels))
    net.odds.copy_(torch.from_numpy(spectra.odds))
    return net


def _dissimilarity(a: Tensor, b: Tensor) -> Tensor:
    """One minus SSIM's structure term on 8x8 windows of luma: the perceptual loss of eq. 20."""
    a, b = a.mean(1, keepdim=True), b.mean(1, keepdim=True)
    mean_a, mean_b, power, cross = F.avg_pool2d(torch.cat([a, b, a * a + b * b, a * b], 1), 8).split(1, 1)
    return 1 - ((2 * (cross - mean_a * mean_b) + 9e-4) / (power - mean_a**2 - mean_b**2 + 9e-4)).mean()


def _loss(net: StVae, single_stream: bool, pictures: Tensor, scales: Tensor, sent: Tensor, *channel: Tensor) -> Tensor:
    (noise, arrived), sent, truth = channel, sent.float(), pictures.permute(0, 3, 1, 2) / 255
    coefficients = net.decoder.transform(pictures)
    symbols, latent = net.encoder(coefficients, scales, sent)
    structure, texture = symbols[:, :STRUCTURE_SYMBOLS], symbols[:, STRUCTURE_SYMBOLS:] * sent
    energy = structure.square().sum((1, 2, 3)) + texture.square().sum((1, 2, 3))
    noise = noise * (energy / (sent.sum((1, 2, 3)) + structure[0].numel())).sqrt().reshape(-1, 1, 1, 1)
    received = torch.cat(
        [structure + noise[:, :1] * torch.randn_like(structure), texture + noise[:, 1:] * torch.randn_like(texture)], 1
    )
    has_texture = arrived[:, 1:]
    known = torch.where(has_texture > 0, scales, net.decoder.transform.scale[:, STRUCTURE_SYMBOLS:])
    fill, generate = torch.zeros_like(sent[:, :PRIOR_SYMBOLS]), sent.new_ones(len(sent))
    result, mean, variance = net.decoder(received, known, sent * has_texture, noise, arrived, fill, generate)

    # The logarithm weighs every budget and SNR alike, as mean PSNR does.
    loss = torch.log((result - truth).square().mean((1, 2, 3)) + 3e-4).mean()
    loss = loss + PERCEPTUAL_WEIGHT * _dissimilarity(result, truth)
    if single_stream:
        return loss
    # Eq. 21, where the posterior is the coefficient blurred by the channel; then eq. 22 and 23.
    posterior = (noise[:, 1:].detach() * scales[:, :PRIOR_SYMBOLS]).square() + 1e-6
    miss = (coefficients[:, STRUCTURE_SYMBOLS:][:, :PRIOR_SYMBOLS] - mean).square()
    divergence = 0.5 * ((posterior + miss) / (variance + posterior) - 1 + torch.log1p(variance / posterior))
    return loss + KL_WEIGHT * divergence.mean() + STRUCTURE_WEIGHT * latent.square().mean()


def _train(name: str, job: Job, single_stream: bool) -> tuple[StVae, History]:
    rng = np.random.default_rng(job.seed)
    photos = [footage.read_image(path) for path in footage.find(job.data, "images/train/*/*")]
    for video in sorted(job.data.glob("drone/train/*")):
        photos += list(footage.read_frames(video, np.arange(0, 200, 8), 960 * 540))
    by_photo = [_squares(photos[index], rng) for index in rng.permutation(len(photos))]
    squares, held_out = [square for own in by_photo for square in own], sum(map(len, by_photo[: 1 + len(photos) // 50]))
    pools = squares[held_out:] or squares, squares[:held_out]
    net = _fitted(rng, pools[0], job).to(memory_format=torch.channels_last)
    net.decoder.prior.requires_grad_(not single_stream)  # left at zero, it adds nothing
    transform, spectra = deepcopy(net.decoder.transform), net.spectra()

    def draw(rng: np.random.Generator, testing: bool) -> list[Array]:
        pictures, rooms = _crops(rng, pools[testing], job)
        (energies, order), count, grid = _energies(transform, pictures), len(pictures), pictures.shape[1] // PATCH_PX
        names, sent = np.zeros((count, grid**2), int), np.zeros((count, grid**2, TEXTURE_SYMBOLS), bool)
        for index, (energy, room) in enumerate(zip(energies, rooms, strict=True)):
            names[index, order], sent[index, order] = _selection(spectra, energy, room, single_stream)
        snr_db = np.where(rng.random(count) < 0.25, rng.uniform(0, 25, count), rng.uniform(9, 19, count))
        slots_db = snr_db[:, None, None, None] + np.kron(rng.normal(0, 1, (count, 2, 2, 2)), np.ones((grid // 2,) * 2))
        channel = 10 ** (-slots_db / 20), _arrivals(rng, count, grid, single_stream)
        return [pictures, names.reshape(count, grid, grid), sent.reshape(count, grid, grid, -1), *channel]

    scales = torch.tensor(spectra.scales(np.arange(UNKNOWN + 1)).T.copy(), device=job.device)

    def loss_of(pictures: Tensor, names: Tensor, sent: Tensor, *channel: Tensor) -> Tensor:
        planes = (part.permute(0, 3, 1, 2) for part in (scales[names], sent))
        return _loss(net, single_stream, pictures, *planes, *channel)

    return net, train(name, net, draw, loss_of, job, 3e-3)


def train_stvae(job: Job) -> tuple[StVae, History]:
    return _train("stvae", job, single_stream=False)


def train_deepjscc(job: Job) -> tuple[StVae, History]:
    return _train("deepjscc", job, single_stream=True)
