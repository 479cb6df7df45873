"""Trains the scene decoder on objects coded as the edge codes them."""

from collections.abc import Callable

import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn

from link_core.arrays import Array, Image, resize
from link_core.scene.picture_codec import decode_picture
from link_core.scene.sprite import OTHER, encode_look, shrink_shape
from link_lab.training import footage
from link_lab.training.footage import Camera, Cutout
from link_lab.training.loop import History, Job, train
from link_models import diffusion
from link_models.diffusion import Condition
from link_models.networks.denoiser import DETAIL_SPREAD, Denoiser

PERCEPTUAL_WEIGHT = 1.5
Labeller = Callable[[Image, Image], Array]


class Examples:
    def __init__(self, pools: list[list[Cutout]]) -> None:
        """Each pool is drawn from in proportion to the square root of its size."""
        self.backdrops = [c.backdrop for pool in pools for c in pool if c.backdrop is not None]
        self.by_size: dict[tuple[int, int], tuple[list[Cutout], list[float]]] = {}
        for pool in pools:
            for cutout in pool:
                _, _, width, height = cv2.boundingRect(cutout.mask)
                cutouts, weights = self.by_size.setdefault(diffusion.crop_size(width, height, False), ([], []))
                cutouts.append(cutout)
                # Sharp objects teach more than ones of a few pixels.
                weights.append(len(pool) ** -0.5 * min(1.0, width * height / 1500) ** 0.7)

    def batch(self, rng: np.random.Generator, count: int) -> tuple[list[Condition], Array]:
        sizes = list(self.by_size)
        shares = np.array([sum(self.by_size[size][1]) for size in sizes])
        size = sizes[rng.choice(len(sizes), p=shares / shares.sum())]
        cutouts, weights = self.by_size[size][0], np.array(self.by_size[size][1])
        if rng.random() < 0.1:
            size, count = (size[0] * 2, size[1] * 2), count // 3
            weights = weights * [min(cutout.mask.size, 20_000) ** 1.5 for cutout in cutouts]
        picks = rng.choice(len(cutouts), count, p=weights / weights.sum())
        pairs = [self.example(rng, cutouts[pick], size) for pick in picks]
        return [condition for condition, _ in pairs], np.stack([target for _, target in pairs])

    def example(self, rng: np.random.Generator, cutout: Cutout, size: tuple[int, int]) -> tuple[Condition, Array]:
        x, y, width, height = cv2.boundingRect(cutout.mask)
        margin_x, margin_y = round(width * diffusion.MARGIN), round(height * diffusion.MARGIN)
        flip, gain = int(rng.choice([-1, 1])), rng.uniform(0.7, 1.3) * rng.uniform(0.93, 1.07, 3)
        order = rng.permutation(3) if rng.random() < 0.2 else np.arange(3)

        def window(picture: Array) -> Array:
            padded = cv2.copyMakeBorder(picture, margin_y, margin_y, margin_x, margin_x, cv2.BORDER_REPLICATE)
            return resize(padded[y : y + height + 2 * margin_y, x : x + width + 2 * margin_x], *size)[:, ::flip]

        def toned(picture: Image) -> Image:
            return (picture[..., order] * gain).clip(0, 255).astype(np.uint8)

        picture, cover = toned(window(cutout.image)), window(cutout.mask.astype(np.float32)).clip(0, 1)
        if cutout.backdrop is None:
            backdrop = toned(resize(self.backdrops[rng.integers(len(self.backdrops))], *size))
            shade = np.ones(cover.shape)
        else:
            backdrop = toned(window(cutout.backdrop))
            shade = cv2.GaussianBlur(((picture.mean(2) + 5) / (backdrop.mean(2) + 5)).clip(0.3, 1), (0, 0), 0.8)
        backdrop = cv2.GaussianBlur(backdrop, (0, 0), rng.uniform(0.2, 1.5))
        alpha = cv2.GaussianBlur(cover, (0, 0), 0.5)[..., None]
        target = picture * alpha + backdrop * shade[..., None] * (1 - alpha)

        box = np.s_[size[1] // 8 : -size[1] // 8, size[0] // 8 : -size[0] // 8]
        mask, area = cover[box] >= min(0.5, cover[box].max()), cover[box].size
        look = b""
        if rng.random() < 0.75:
            richness = rng.beta(1.2, 2)
            look_px = min(width * height, area * 0.1 * 10 ** (richness + rng.normal(0, 0.15)))
            look = encode_look(picture[box], mask, look_px, int(np.clip(15 + 40 * richness + rng.normal(0, 8), 5, 70)))
        shape = shrink_shape(mask, min(width * height, area * rng.uniform(0.12, 0.7)))
        kind = OTHER if rng.random() < 0.05 else cutout.kind
        condition = Condition.of(backdrop, shape, kind, decode_picture(look) if look else None, len(look))
        return condition.without_map() if rng.random() < 0.05 else condition, diffusion.to_signal(target)


def perceptual_net(device: str) -> nn.Module:
    net = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(0, 1, 2, 3))
    return net.eval().requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def denoising_loss(net: Denoiser, features: nn.Module, examples: Examples, rng: np.random.Generator) -> Tensor:
    """Eq. 16 with velocity weighting, and a perceptual term for the first step, which is often the only one."""
    conditions, targets = examples.batch(rng, 12)
    first = len(targets) * 2 // 3
    timesteps = rng.integers(diffusion.TIMESTEPS * 2 // 3, size=len(targets))
    timesteps[:first] = diffusion.TIMESTEPS - 1
    stacked = np.stack([c.planes for c in conditions]), np.stack([c.traits for c in conditions])
    clean, alpha_bar, planes, traits = (
        torch.tensor(array, dtype=torch.float32, device=net.leave.weight.device)
        for array in (targets, diffusion.ALPHA_BAR[timesteps], *stacked)
    )
    level = alpha_bar.reshape(-1, 1, 1, 1)
    estimate = net(level.sqrt() * clean + (1 - level).sqrt() * torch.randn_like(clean), alpha_bar, planes, traits)
    weight = 1 / DETAIL_SPREAD**2 + level / (1 - level)
    error = ((estimate - clean).square() * weight).mean((1, 2, 3))
    perceptual = sum(
        (ours - theirs).square().mean((1, 2, 3)) / (theirs.square().mean() + 1e-6)
        for ours, theirs in zip(features(estimate[:first] * 2.2), features(clean[:first] * 2.2), strict=True)
    )
    # Square roots keep crops with no look, whose colour is a guess, from drowning the rest.
    return (error + 0.01).sqrt().mean() + PERCEPTUAL_WEIGHT * torch.as_tensor(perceptual / 4).mean()


def model_labelled(camera: Camera, labeller: Labeller) -> Camera:
    labels = np.stack([labeller(frame, camera.background) for frame in camera.frames])
    return Camera(camera.name, camera.frames, labels, camera.background)


def solid_cutouts(camera: Camera) -> list[Cutout]:
    return [cutout for cutout in footage.camera_cutouts(camera, every=1, least_px=120) if cutout.mask.mean() > 0.16]


def train_decoder(job: Job, labeller: Labeller) -> tuple[Denoiser, History]:
    """Cameras that come without masks are labelled by `labeller(frame, reference)`."""
    pools = [footage.photo_cutouts(job.data)]
    for video in footage.find(job.data, "fixed/train/*/video.*"):
        camera = footage.read_camera(video, area_px=300_000)
        if camera.labels is None:
            camera = model_labelled(camera, labeller)
        pools.append(solid_cutouts(camera))
    held_out = Examples([pool[len(pool) * 19 // 20 :] for pool in pools])
    examples = Examples([pool[: len(pool) * 19 // 20] for pool in pools])
    net = Denoiser().to(memory_format=torch.channels_last)
    features = perceptual_net(job.device)

    def loss_of(rng: np.random.Generator, testing: bool) -> Tensor:
        return denoising_loss(net, features, held_out if testing else examples, rng)

    return net, train("decoder", net, loss_of, job, 3e-3)
