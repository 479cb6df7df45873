"""Trains the segmenter."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from link_core.arrays import Array
from link_lab.training import footage
from link_lab.training.collage import Collage
from link_lab.training.loop import History, Job, train
from link_models.networks.segmenter import Segmenter


def draw_collages(collage: Collage, job: Job, rng: np.random.Generator) -> list[Array]:
    """Frames, references and labels. Some are large, so that the pooled gates learn a mostly empty frame."""
    side, count = (224, 24) if rng.random() < 0.25 else (112, 80)
    examples = (collage.example(rng, side) for _ in range(max(job.batch(count), count // 5)))
    return [np.stack(part) for part in zip(*examples, strict=True)]


def segmentation_loss(net: nn.Module, frames: Tensor, references: Tensor, labels: Tensor) -> Tensor:
    objects, classes = (logits.float() for logits in net(frames, references))
    scored = (labels != footage.UNSCORED).float()
    truth = (labels > 0) * scored
    pixel = F.binary_cross_entropy_with_logits(objects[:, 0], truth, scored)
    found = torch.sigmoid(objects[:, 0]) * scored
    dice = 1 - (2 * (found * truth).sum((1, 2)) + 30) / ((found + truth).sum((1, 2)) + 30)
    kinds = torch.where(truth.bool(), labels.long() - 1, -1)[:, 4::8, 4::8]
    kind = F.cross_entropy(classes, kinds, ignore_index=-1, reduction="sum") / ((kinds >= 0).sum() + 1)
    return 2 * pixel + dice.mean() + 0.15 * kind


def train_segmenter(job: Job) -> tuple[Segmenter, History]:
    cameras = footage.read_cameras(job.data)
    cutouts = [footage.photo_cutouts(job.data), *map(footage.camera_cutouts, cameras)]
    photos = [footage.read_image(path) for path in footage.find(job.data, "images/train/coco/*")[::2]]
    collage = Collage(cameras, cutouts, photos)
    net = Segmenter(pretrained=True).to(memory_format=torch.channels_last)
    loss_of = partial(segmentation_loss, net)
    return net, train("segmenter", net, lambda rng, _: draw_collages(collage, job, rng), loss_of, job, 3e-3)
