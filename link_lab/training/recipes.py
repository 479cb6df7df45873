"""`semlink train`: how each shipped model is made, and what its card says."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from edge_node.scene.segmenter import Segmenter
from link_core.errors import InputError
from link_core.settings import Settings
from link_lab.training.decoder import train_decoder
from link_lab.training.export import export_model
from link_lab.training.forecast import train_forecast
from link_lab.training.loop import History, Job
from link_lab.training.segmenter import train_segmenter
from link_lab.training.stvae import train_deepjscc, train_stvae
from link_models.catalogue import SHIPPED, Model

_CAMERAS = (
    "Fixed cameras: CDnet 2014 (Wang, Jodoin, Porikli, Konrad, Benezeth, Ishwar; highway up to frame 1359) and "
    "SBI 2015 (Maddalena, Petrosino; masks by Wang, Luo, Jodoin), terms not stated in our copy",
    "Unlabelled cameras: Transport for London (terms not stated in our copy), Intel (CC BY 4.0), "
    "and motorway and junction clips whose creators and terms are not stated",
)
_COCO = "COCO 2017 (Lin et al.): annotations CC BY 4.0, photos under their Flickr authors' own licences"
_PHOTOS = (
    _COCO,
    "Aerial photos: Kharuzhy (CC BY-SA), KIT AIS (CC BY 3.0), Baldwin (CC0), Toffanin (BSD)",
    "Drone video: UAV123 (Mueller, Smith, Ghanem), terms not stated in our copy",
)
_TERMS = "Some of the training data states no terms. Check them, or retrain on your own, before commercial use."


@dataclass(frozen=True)
class Recipe:
    train: Callable[[Job], tuple[nn.Module, History]]
    steps: int
    purpose: str
    data: tuple[str, ...]


def _decoder(job: Job) -> tuple[nn.Module, History]:
    folder = job.out if (job.out / "segmenter.json").exists() else SHIPPED
    return train_decoder(job, Segmenter(Model("segmenter", folder)))


RECIPES = {
    "segmenter": Recipe(
        train_segmenter,
        15_000,
        "Finds people, vehicles and other objects in a frame, given the reference. Its held-out loss is on fresh "
        "collages of the training cameras.",
        (*_CAMERAS, _COCO, "Starts from timm/mobilenetv3_small_100.lamb_in1k (ImageNet-1k, Apache-2.0)"),
    ),
    "decoder": Recipe(
        _decoder,
        10_000,
        "The look codec, and the conditional DDPM that draws an object from its map, its look and the reference.",
        (
            *_CAMERAS,
            _COCO,
            "The unlabelled cameras are model-labelled by the segmenter",
            "Perceptual loss from timm/resnet18.a1_in1k (ImageNet-1k, Apache-2.0)",
        ),
    ),
    "stvae": Recipe(train_stvae, 20_000, "The structure-texture VAE of UAV mode.", _PHOTOS),
    "deepjscc": Recipe(train_deepjscc, 20_000, "The benchmark's baseline: the ST-VAE's layers as one stream.", _PHOTOS),
    "forecast": Recipe(
        train_forecast,
        6000,
        "Forecasts the SNR of the next slots from reports and the flight.",
        (
            "Simulated a2g flights and blockage",
            "Flight logs: AERPAW (NC State) and Sherwan Abdullah (Kansas), terms not stated in our copy",
        ),
    ),
}


def training_facts(history: History, job: Job) -> dict[str, object]:
    return {
        "training": {
            "steps": history.step,
            "minutes": round(history.wall_s / 60, 1),
            "device": torch.cuda.get_device_name() if job.device == "cuda" else "cpu",
            "seed": job.seed,
        },
        "scores": {"held_out_loss": round(history.curve[-1][2], 4)},
        "curve": [(step, round(loss, 4), round(held_out, 4)) for step, loss, held_out in history.curve],
    }


def training_device(settings: Settings) -> str:
    return "cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu"


def train_models(settings: Settings, names: list[str], data: Path, out: Path, steps: int | None) -> None:
    names = list(RECIPES) if names in ([], ["all"]) else names
    if unknown := [name for name in names if name not in RECIPES]:
        raise InputError(f"no model {unknown[0]!r}; choose from {', '.join(RECIPES)}")
    for name in names:
        recipe = RECIPES[name]
        job = Job(data, out, steps or recipe.steps, training_device(settings), settings.seed)
        torch.manual_seed(job.seed)
        net, history = recipe.train(job)
        card = {"purpose": recipe.purpose, "data": recipe.data, "terms": _TERMS}
        export_model(name, net, card | training_facts(history, job), out)
