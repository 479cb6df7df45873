"""The scene decoder's conditions and samplers (scene paper, eq. 10-18), for any runtime.

Pictures here are [n, RGB, y, x] in -1 to 1, on a crop whose middle three quarters are the object's box.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from link_core.arrays import Array, Image, Mask
from link_core.scene.sprite import soft_shape
from link_models.look_code import LEVELS

Sampler = Literal["ddim", "ancestral"]
Denoiser = Callable[[Array, Array, Array, Array], list[Array]]
"""(noisy pictures, alpha-bar, planes, traits) to the estimate of the clean pictures."""

TIMESTEPS = 1000
ALPHA_BAR = np.cumprod(1 - np.linspace(1e-4, 0.02, TIMESTEPS))
"""Eq. 12, for the linear variance schedule."""
MARGIN = 1 / 6
"""How far a crop reaches past each side of the box, as a share of the box."""
SMALL, LARGE = 64, 96
"""The sides of a crop. Every box is stretched to a square."""
PLANES, TRAITS = 7, 6


def traits_of(kind: int, aspect: float, level: float | None) -> Array:
    """What the networks are told of an object: its class, its box's shape, and its look's level if it has one."""
    traits = np.zeros(TRAITS, np.float32)
    traits[kind - 1], traits[3] = 1, np.clip(np.log(aspect), -2, 2)
    if level is not None:
        traits[4:] = 1, 2 * level / (LEVELS - 1) - 1
    return traits


def crop_cover(shape: Mask, side: int) -> Array:
    return np.pad(soft_shape(shape, side * 3 // 4, side * 3 // 4), side // 8)[None]


def to_signal(image: Array) -> Array:
    return image.transpose(2, 0, 1).astype(np.float32) / 127.5 - 1


def to_pixels(signal: Array) -> Array:
    """[y, x, RGB] float32 in 0 to 255."""
    return ((signal.transpose(1, 2, 0) + 1) * 127.5).clip(0, 255)


@dataclass(frozen=True)
class Condition:
    """`planes` holds a sketch (the look pasted on the reference), the reference and the map."""

    planes: Array
    traits: Array

    @staticmethod
    def of(backdrop: Image, shape: Mask, paint: Array | None, traits: Array) -> "Condition":
        """`paint` is the look, as [RGB, y, x] over the box."""
        side, reference = len(backdrop), to_signal(backdrop)
        cover, layer = crop_cover(shape, side), np.zeros_like(reference)
        if paint is not None:
            layer[:, side // 8 : -side // 8, side // 8 : -side // 8] = [
                cv2.resize(plane, (side * 3 // 4,) * 2) for plane in paint
            ]
        return Condition(np.concatenate([layer * cover + reference * (1 - cover), reference, cover]), traits)

    def without_map(self) -> "Condition":
        """The null label of eq. 17: only the reference is left."""
        reference = self.planes[3:6]
        return Condition(np.concatenate([reference, reference, 0 * self.planes[6:]]), 0 * self.traits)


def denoise(
    denoiser: Denoiser, conditions: list[Condition], seeds: list[int], sampler: Sampler, steps: int, guidance: float
) -> Iterator[Array]:
    """Yields the pictures after each step, from pure noise to the result. All crops have one size."""
    count, rngs = len(conditions), [np.random.default_rng(seed) for seed in seeds]
    if guidance:
        conditions = conditions + [condition.without_map() for condition in conditions]
    planes, traits = np.stack([c.planes for c in conditions]), np.stack([c.traits for c in conditions])

    def noise() -> Array:
        return np.stack([rng.standard_normal((3, *planes.shape[2:]), np.float32) for rng in rngs])

    levels = [*ALPHA_BAR[np.linspace(TIMESTEPS - 1, -1, steps + 1).round().astype(int)[:-1]].tolist(), 1.0]
    x = noise()
    for now, after in zip(levels, levels[1:], strict=False):
        noisy = np.concatenate([x, x]) if guidance else x
        (clean,) = denoiser(noisy, np.full(len(noisy), now, np.float32), planes, traits)
        if guidance:  # Eq. 18; the noise estimate is linear in the clean one, so it applies to either.
            clean = clean[:count] + guidance * (clean[:count] - clean[count:])
        clean = clean.clip(-1, 1)
        epsilon = (x - now**0.5 * clean) / (1 - now) ** 0.5
        # Eq. 14 and 15 over the step's span; with no fresh noise this is the deterministic DDIM step.
        variance = (1 - after) / (1 - now) * (1 - now / after) if sampler == "ancestral" else 0.0
        x = after**0.5 * clean + max(0.0, 1 - after - variance) ** 0.5 * epsilon
        if variance:
            x = x + variance**0.5 * noise()
        yield x
