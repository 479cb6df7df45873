"""Trains the segmenter."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from link_lab.training import footage
from link_lab.training.collage import Collage
from link_lab.training.loop import History, Job, train
from link_models.networks.segmenter import Segmenter


def segmentation_loss(net: Segmenter, collage: Collage, rng: np.random.Generator, device: str) -> Tensor:
    # Some large crops, so that the pooled gates learn what a mostly empty frame looks like.
    side, count = (224, 5) if rng.random() < 0.25 else (112, 16)
    batch = zip(*(collage.example(rng, side) for _ in range(count)), strict=True)
    frames, references, labels = (torch.from_numpy(np.stack(part)).to(device) for part in batch)
    objects, classes = net(frames, references)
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
    history = train("segmenter", net, lambda rng, _: segmentation_loss(net, collage, rng, job.device), job, 4e-3)
    return net, history
