"""Trains the scene decoder: the look codec and the denoiser, end to end."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from link_core.arrays import Array, Image
from link_core.scene.sprite import PERSON, VEHICLE
from link_lab.training import footage
from link_lab.training.crops import Crops
from link_lab.training.footage import Camera, Cutout
from link_lab.training.loop import History, Job, train
from link_models import diffusion
from link_models.look_code import LEVELS
from link_models.networks.denoiser import DETAIL_SPREAD
from link_models.networks.scene_decoder import SceneDecoder

PERCEPTUAL_WEIGHT, PAINT_WEIGHT = 1.5, 0.5
_LOG_PRICES = (-5.0, -10.0)
"""What a bit of a look costs in the loss, at the lowest level and the highest."""
_BARE_SHARE, _NULL_SHARE = 0.12, 0.03
"""Of the crops: drawn with no look, and with no map either (for guidance)."""
Labeller = Callable[[Image, Image], Array]


def to_signal(pictures: Tensor) -> Tensor:
    return pictures.permute(0, 3, 1, 2).float() / 127.5 - 1


class DecoderLoss:
    def __init__(self, net: SceneDecoder, device: str) -> None:
        features = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(0, 1, 2, 3))
        self._features: nn.Module = features.eval().requires_grad_(False).to(device)
        self._features.to(memory_format=torch.channels_last)
        self._net, self._alpha_bar = net, torch.tensor(diffusion.ALPHA_BAR, dtype=torch.float32, device=device)
        self._prices = torch.linspace(*_LOG_PRICES, LEVELS, device=device).exp()

    def _look(self, picture: Tensor, cover: Tensor, traits: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        """The paint, and the codec's own loss."""
        exact = self._net.look_encoder(picture, cover, traits).float()
        # Values near zero are rounded, since most are. Larger ones get noise, which says more to the gradient.
        code = exact + torch.where(exact.abs() < 1, exact.round() - exact, torch.rand_like(exact) - 0.5).detach()
        smooth = F.smooth_l1_loss(exact, torch.zeros_like(exact), reduction="none", beta=0.5)
        bits = self._net.prior(smooth + (exact.round().abs() - smooth).detach(), levels)
        paint = self._net.look_painter(code, cover, traits).float()
        colour, mask = to_signal(picture).split([3, 1], 1)
        error = ((paint - colour).square() * (cover * (mask + 1.1) / 2)).mean((1, 2, 3)) / DETAIL_SPREAD**2
        return paint, PAINT_WEIGHT * (error + 0.01).sqrt() + (levels * self._prices).sum(1) * bits

    def drawn(self, *crop: Tensor, bare: int = 0, null: int = 0, first: int) -> tuple[Tensor, Tensor, Tensor]:
        """The denoiser's estimate, its alpha-bar, and the look codec's loss.

        The `first` crops start from pure noise. Of them, the first `bare` have no look and the first `null` no map.
        """
        target, backdrop, cover, picture, look_cover, look_traits, levels, pictured, traits = crop
        paint, look_loss = self._look(picture, look_cover.float(), look_traits, levels)
        paint = torch.where((traits == look_traits).all(1).view(-1, 1, 1, 1), paint, to_signal(pictured))
        side, reference, cover, traits = target.shape[1], to_signal(backdrop), cover.float(), traits.clone()
        layer = F.pad(F.interpolate(paint, side * 3 // 4, mode="bilinear"), [side // 8] * 4)
        for some in (slice(bare), slice(len(target) - bare // 2, None)):
            layer[some], traits[some, 4:] = 0, 0
        for some in (slice(null), slice(len(target) - null // 2, None)):
            cover[some], traits[some] = 0, 0
        timesteps = torch.randint(diffusion.TIMESTEPS * 2 // 3, (len(target),), device=target.device)
        timesteps[:first] = diffusion.TIMESTEPS - 1
        level = self._alpha_bar[timesteps].reshape(-1, 1, 1, 1)
        noisy = level.sqrt() * to_signal(target) + (1 - level).sqrt() * torch.randn_like(reference)
        planes = torch.cat([layer * cover + reference * (1 - cover), reference, cover], 1)
        return self._net.denoiser(noisy, level.flatten(), planes, traits).float(), level, look_loss

    def __call__(self, *crop: Tensor) -> Tensor:
        """Eq. 16 with velocity weighting, and a perceptual term for the first step, which is often the only one."""
        clean, count = to_signal(crop[0]), len(crop[0])
        first = count * 5 // 6
        estimate, level, look_loss = self.drawn(
            *crop, bare=round(count * _BARE_SHARE), null=round(count * _NULL_SHARE), first=first
        )
        error = ((estimate - clean).square() * (1 / DETAIL_SPREAD**2 + level / (1 - level))).mean((1, 2, 3))
        perceptual = sum(
            F.mse_loss(ours, theirs) / (theirs.square().mean().float() + 1e-6)
            for ours, theirs in zip(*(self._features(x[:first] * 2.2) for x in (estimate, clean)), strict=True)
        )
        # Square roots keep crops with no look, whose colour is a guess, from drowning the rest.
        return ((error + 0.01).sqrt() + look_loss).mean() + PERCEPTUAL_WEIGHT * perceptual / 4


def model_labelled(camera: Camera, labeller: Labeller) -> Camera:
    labels = np.stack([labeller(frame, camera.background) for frame in camera.frames])
    return Camera(camera.name, camera.frames, labels, camera.background)


def solid_cutouts(camera: Camera) -> list[Cutout]:
    return [cutout for cutout in footage.camera_cutouts(camera, every=1, least_px=120) if cutout.mask.mean() > 0.16]


def read_pools(data: Path, labeller: Labeller) -> list[list[Cutout]]:
    """Cameras that come without masks are labelled by `labeller(frame, reference)`."""

    def cutouts(video: Path) -> list[Cutout]:
        camera = footage.read_camera(video, area_px=300_000)
        return solid_cutouts(camera if camera.labels is not None else model_labelled(camera, labeller))

    with ThreadPoolExecutor(8) as pool:
        return [footage.photo_cutouts(data), *pool.map(cutouts, footage.find(data, "fixed/train/*/video.*"))]


def train_decoder(job: Job, labeller: Labeller) -> tuple[SceneDecoder, History]:
    pools = read_pools(job.data, labeller)
    # Photos show the most varied objects, so theirs count several times.
    pools[:1] = [[cutout for cutout in pools[0] if cutout.kind == kind] for kind in 4 * [PERSON] + 4 * [VEHICLE]]
    photos = [footage.read_image(path) for path in footage.find(job.data, "images/train/coco/*")]
    crops = (
        Crops([pool[: len(pool) * 29 // 30] for pool in pools], photos),
        Crops([pool[len(pool) * 29 // 30 :] for pool in pools], []),
    )
    net = SceneDecoder().to(memory_format=torch.channels_last)
    loss_of = DecoderLoss(net, job.device)
    return net, train(
        "decoder", net, lambda rng, testing: crops[testing].batch(rng, job.batch(128)), loss_of, job, 3e-3
    )
