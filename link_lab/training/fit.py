"""`semlink fit`: tunes the segmenter and the decoder to one camera, from footage that the shipped segmenter labels."""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edge_node.frames import GRID_PX
from edge_node.scene.segmenter import Segmenter
from edge_node.sources import Source
from link_core.arrays import Array, fit_area
from link_core.errors import InputError
from link_core.settings import Settings
from link_lab.training import decoder, footage
from link_lab.training.collage import Collage
from link_lab.training.crops import Crops
from link_lab.training.export import export_model
from link_lab.training.footage import UNSCORED, Camera
from link_lab.training.loop import Job, train
from link_lab.training.recipes import training_device, training_facts
from link_lab.training.segmenter import draw_collages, segmentation_loss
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
def _crop_psnr_db(net: Any, crops: Crops) -> float:
    rng, loss, errors = np.random.default_rng(0), decoder.DecoderLoss(net, "cpu"), []
    torch.manual_seed(0)
    for _ in range(8):
        batch = [torch.from_numpy(part) for part in crops.batch(rng, 16)]
        drawn = loss.drawn(*batch, first=len(batch[0]))[0]
        errors.append((drawn - decoder.to_signal(batch[0])).square().mean((1, 2, 3)))
    return float((10 * torch.log10(4 / torch.cat(errors))).mean())


@dataclass(frozen=True)
class _Tuning:
    draw: Callable[[np.random.Generator, Job], list[Array]]
    loss_for: Callable[[Any, Job], Callable[..., Tensor]]
    score: Callable[[nn.Module], float]
    measure: str


def _tunings(early: Camera, late: Camera) -> dict[str, _Tuning]:
    collage, crops, late_crops = _collage(early), *(Crops([decoder.solid_cutouts(c)], []) for c in (early, late))
    return {
        "segmenter": _Tuning(
            lambda rng, job: draw_collages(collage, job, rng),
            lambda net, _: partial(segmentation_loss, net),
            lambda net: _f_measure(net, _collage(late)),
            "F-measure on model-labelled frames with pasted objects",
        ),
        "decoder": _Tuning(
            lambda rng, job: crops.batch(rng, job.batch(128)),
            lambda net, job: decoder.DecoderLoss(net, job.device),
            lambda net: _crop_psnr_db(net, late_crops),
            "PSNR of objects in dB",
        ),
    }


def fit(settings: Settings, out: Path, minutes: float) -> list[str]:
    """Writes the bundle, and returns the scores before and after. A model that got no better is kept as it was."""
    if out.resolve() in (SHIPPED.resolve(), (settings.models or SHIPPED).resolve()):
        raise InputError(f"{out}: holds the models that fitting starts from; choose another --out")
    early, late = _halves(settings)
    tunings, lines = _tunings(early, late), [f"On the last {len(late.frames)} sampled frames, which were kept back:"]
    for name, tuning in tunings.items():
        model, measure = find_model(name, settings.models), tuning.measure
        net = copy.deepcopy(start := load_network(model)).to(memory_format=torch.channels_last)
        with tempfile.TemporaryDirectory() as scratch:
            job = Job(out, Path(scratch), 10**6, training_device(settings), settings.seed, minutes * 60 / len(tunings))
            loss_of = tuning.loss_for(net, job)
            history = train(name, net, lambda rng, _: tuning.draw(rng, job), loss_of, job, _LEARNING_RATE)  # noqa: B023
        before, after = tuning.score(start), tuning.score(net)
        card = model.card | training_facts(history, job) | {"fitted_from": model.version}
        card["scores"] = {"measure": measure, "before": round(before, 4), "after": round(after, 4)}
        export_model(name, net if after > before else start, card, out)
        lines.append(
            f"  {name}: {measure}, {before:.3f} before and {after:.3f} after{'; kept as it was' * (after <= before)}"
        )
    return lines
