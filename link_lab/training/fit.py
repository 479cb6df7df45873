"""`semlink fit`: tunes the segmenter and the decoder to one camera, from footage that the shipped segmenter labels."""

import copy
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edge_node.scene.segmenter import Segmenter
from edge_node.scene.sender import GRID_PX
from edge_node.sources import Source
from link_core.arrays import fit_area, psnr_db
from link_core.errors import InputError
from link_core.settings import Settings
from link_lab.training import decoder, footage
from link_lab.training.collage import Collage
from link_lab.training.export import export_model
from link_lab.training.footage import UNSCORED, Camera
from link_lab.training.loop import Job, train
from link_lab.training.recipes import training_device, training_facts
from link_lab.training.segmenter import segmentation_loss
from link_models import diffusion
from link_models.catalogue import SHIPPED, find_model
from link_models.networks.graphs import load_network

_FRAMES, _KEPT_BACK, _LEAST_OBJECTS = 500, 0.2, 5
_LEARNING_RATE = 4e-4


def _halves(settings: Settings) -> tuple[Camera, Camera]:
    """The footage to learn from, and its last fifth, which is kept back."""
    source = Source(settings)
    if source.live:
        raise InputError("`fit` takes a file; record the camera first")
    wanted = set(footage.spread(np.arange(sum(1 for _ in source.frames())), _FRAMES).tolist())
    size = fit_area((first := next(source.frames())).width, first.height, GRID_PX)
    frames = np.stack([frame.scaled(*size) for index, frame in enumerate(source.frames()) if index in wanted])
    if len(frames) < 50:
        raise InputError(f"{source.name}: {len(frames)} frames are too few to fit to")
    segment, cut = Segmenter(find_model("segmenter", settings.models)), round(len(frames) * (1 - _KEPT_BACK))
    early, late = (
        decoder.model_labelled(Camera("own", part, None, footage.clean_background(part, None)), segment)
        for part in (frames[:cut], frames[cut:])
    )
    if min(len(decoder.solid_cutouts(camera)) for camera in (early, late)) < _LEAST_OBJECTS:
        raise InputError(f"{source.name}: too little moves in it, or in its last fifth, to fit to")
    return early, late


def _collage(camera: Camera) -> Collage:
    return Collage([camera], [decoder.solid_cutouts(camera)], [camera.background])


@torch.no_grad()
def _f_measure(net: nn.Module, collage: Collage) -> float:
    rng, both, total = np.random.default_rng(0), 0, 0
    for _ in range(150):
        frame, reference, labels = collage.example(rng, 160)
        found = net(*(torch.tensor(image[None]) for image in (frame, reference)))[0][0, 0].numpy() > 0
        found, truth = found[labels != UNSCORED], labels[labels != UNSCORED] > 0
        both, total = both + (found & truth).sum(), total + found.sum() + truth.sum()
    return float(2 * both / max(1, total))


@torch.no_grad()
def _crop_psnr_db(net: nn.Module, examples: decoder.Examples) -> float:
    rng, scores = np.random.default_rng(0), list[float]()
    for _ in range(16):
        conditions, targets = examples.batch(rng, 6)
        steps = diffusion.denoise(
            lambda *inputs: [net(*map(torch.tensor, inputs)).numpy()], conditions, [0] * len(targets), "ddim", 1, 0
        )
        scores += map(psnr_db, map(diffusion.to_pixels, targets), map(diffusion.to_pixels, next(steps)))
    return float(np.mean(scores))


def fit(settings: Settings, out: Path, minutes: float) -> list[str]:
    """Writes the bundle, and returns the scores before and after. A model that got no better is kept as it was."""
    if out.resolve() in (SHIPPED.resolve(), (settings.models or SHIPPED).resolve()):
        raise InputError(f"{out}: holds the models that fitting starts from; choose another --out")
    (early, late), device = _halves(settings), training_device(settings)
    collage, crops = _collage(early), decoder.Examples([decoder.solid_cutouts(early)])
    features = decoder.perceptual_net(device)
    plans: dict[str, tuple[Callable[[Any, np.random.Generator], Tensor], Callable[[nn.Module], float], str]] = {
        "segmenter": (
            lambda net, rng: segmentation_loss(net, collage, rng, device),
            lambda net: _f_measure(net, _collage(late)),
            "F-measure on model-labelled frames with pasted objects",
        ),
        "decoder": (
            lambda net, rng: decoder.denoising_loss(net, features, crops, rng),
            lambda net: _crop_psnr_db(net, decoder.Examples([decoder.solid_cutouts(late)])),
            "PSNR of objects in dB",
        ),
    }
    lines = [f"On the last {len(late.frames)} sampled frames, which were kept back:"]
    for name, (loss_of, score, measure) in plans.items():
        model = find_model(name, settings.models)
        net = copy.deepcopy(start := load_network(model)).to(memory_format=torch.channels_last)
        with tempfile.TemporaryDirectory() as scratch:
            job = Job(out, Path(scratch), 10**6, device, settings.seed, minutes * 60 / len(plans))
            history = train(name, net, lambda rng, _: loss_of(net, rng), job, _LEARNING_RATE)  # noqa: B023
        before, after = score(start), score(net)
        card = model.card | training_facts(history, job) | {"fitted_from": model.version}
        card["scores"] = {"measure": measure, "before": round(before, 4), "after": round(after, 4)}
        export_model(name, net if after > before else start, card, out)
        lines.append(
            f"  {name}: {measure}, {before:.3f} before and {after:.3f} after{'; kept as it was' * (after <= before)}"
        )
    return lines
