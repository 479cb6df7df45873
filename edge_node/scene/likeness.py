"""The edge's idea of a sprite that the server holds: where it would best lie now, and how wrong it would still be."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from edge_node.frames import Frame
from edge_node.scene.tracker import Track, centroid, clipped, placed
from link_core.arrays import Array, Image, Mask, fit_area, resize
from link_core.scene.motion import Box, Motion
from link_core.scene.sprite import VEHICLE, limb_blur, soft_shape, with_moving_limbs
from link_core.wire.uplink_pb2 import SceneObject

_WORKING_PX = 1600
_FAINT_LEVELS = 12
"""Contrast below this is not worth bits in proportion."""
_RECURRENCE = 0.6
"""How much of the error that a sprite has suffered its successor is expected to suffer too."""
_ERROR_PER_DOUBLING = 0.18
"""For a sprite shown larger than it was made, which the map grid is too coarse to measure."""


@dataclass(frozen=True)
class View:
    """One frame, then what is known of it on the map grid, and the moment that it shows."""

    frame: Frame
    background: Image
    labels: Array
    moment_ms: int

    @property
    def grid(self) -> Box:
        return Box(0, 0, self.labels.shape[1], self.labels.shape[0])


class _Target:
    """One object alone on the background. Pixels of other objects count for nothing."""

    def __init__(self, track: Track, around: Box, view: View, coloured: bool) -> None:
        self._window = window = Box(*track.box.around(around).grown(2, 2).within(view.grid).pixels())
        self._size = fit_area(int(window.width), int(window.height), _WORKING_PX)
        own = placed(track.mask, track.box, window)
        image, behind = view.frame.small[window.slices()], view.background[window.slices()]
        if not coloured:
            image, behind = np.full_like(image, 100), np.zeros_like(behind)
        wanted = cv2.copyTo(image, own.view(np.uint8), behind.copy())
        counted = (own | (view.labels[window.slices()] == 0)).astype(np.float32)
        self._behind, wanted, counted = (resize(x, *self._size).astype(np.float32) for x in (behind, wanted, counted))
        self._counted = counted[..., None]
        self._wanted = (wanted - self._behind) * self._counted
        self._energy = float(np.vdot(self._wanted, self._wanted)) + 3 * _FAINT_LEVELS**2 * own.mean() * counted.size + 1

    def _placed(self, box: Box) -> Box:
        zoom = self._size[0] / self._window.width, self._size[1] / self._window.height
        return box._replace(left=box.left - self._window.left, top=box.top - self._window.top).scaled(*zoom)

    def drawn(self, sprite: Array, box: Box) -> Array:
        """What the sprite adds to the background."""
        layer = cv2.warpAffine(sprite, self._placed(box).placing(sprite.shape, Box(0, 0, 0, 0)), self._size)
        return (layer[..., :3] - layer[..., 3:] * self._behind) * self._counted

    def error(self, drawn: Array) -> float:
        """About 1 for showing nothing."""
        return float(cv2.norm(drawn, self._wanted, cv2.NORM_L2SQR)) / self._energy

    def improved(self, box: Box, drawn: Array) -> Box:
        """One Gauss-Newton step in position and size."""
        own = self._placed(box)
        across, down = (cv2.Sobel(drawn, -1, *order, scale=1 / 8).reshape(drawn.shape) for order in ((1, 0), (0, 1)))
        x, y = (np.arange(n, dtype=np.float32) + 0.5 - at for n, at in zip(self._size, own.centre, strict=True))
        radius = (own.width + own.height) / 4
        slopes = np.stack([across, down, (across * x[:, None] + down * y[:, None, None]) / np.float32(radius)]).reshape(
            3, -1
        )
        normal = slopes @ slopes.T
        step = np.linalg.solve(
            normal + np.eye(3) * (0.02 * normal.trace() + 1), slopes @ (drawn - self._wanted).ravel()
        ).clip(-2, 2)
        zoom = float(np.clip(step[2] / radius, -0.1, 0.1))
        box = box.grown(zoom * box.width / 2, zoom * box.height / 2)
        return box._replace(
            left=box.left + step[0] * box.width / own.width, top=box.top + step[1] * box.height / own.height
        )


class Likeness:
    def __init__(
        self, track: Track, shape: Mask, coded: SceneObject, look: Image | None, view: View, richness: float
    ) -> None:
        self.track, self.shape, self._coloured, self._richness = track, coded.shape, look is not None, richness
        self._mask, self._box = track.mask, track.box
        size = fit_area(int(track.box.width), int(track.box.height), _WORKING_PX * 0.8)
        cover = soft_shape(shape, *size)[..., None]
        paint = np.full(3, 100) if look is None else resize(look, *size)
        self._sprite = np.dstack([paint * cover, cover]).astype(np.float32)
        if blur := limb_blur(track.kind, track.motion_from(track.box), coded.look):
            wider, gained = with_moving_limbs(self._sprite, Box(0, 0, *size), blur, 0)
            self._sprite = wider[:, gained:][:, : size[0]].copy()
        target = _Target(track, track.box, view, self._coloured)
        self._fresh_error = target.error(target.drawn(self._sprite, track.box))
        self.made_ms = self._seen_ms = track.seen_ms
        self._suffered = 0.0

    def _guess(self, predicted: Box, grid: Box) -> Box:
        track, box = self.track, self.track.box
        if clipped(box, grid) or clipped(self._box, grid):  # only the edges inside the picture say where it is
            corner = []
            for at, size, low, high, limit in (
                (predicted.left, predicted.width, box.left, box.right, grid.right),
                (predicted.top, predicted.height, box.top, box.bottom, grid.bottom),
            ):
                free = low >= 1, high <= limit - 1
                corner.append(
                    (low + high - size) / 2 if all(free) else low if free[0] else high - size if free[1] else at
                )
            return predicted._replace(left=corner[0], top=corner[1])
        zoom = (box.height / self._box.height) ** 0.7
        if track.kind == VEHICLE:
            zoom = math.sqrt(np.count_nonzero(track.mask) / np.count_nonzero(self._mask))
        sides = self._box.width * zoom, self._box.height * zoom
        (x, y), (own_x, own_y) = centroid(box, track.mask), centroid(Box(0, 0, *sides), self._mask)
        return Box(x - own_x, y - own_y, *sides)

    def review(self, predicted: Motion, view: View, richness: float) -> tuple[Motion, float, float]:
        """The motion that suits this sprite best, its error there, and what a new one is worth in error times seconds.

        That is a Whittle index: error that would soon come back, like a walker's legs, is worth little.
        """
        track, guess = self.track, self._guess(predicted.box, view.grid)
        starts = [guess, predicted.box][: 1 + (predicted.box.iou(guess) > 0.3)]
        target = _Target(track, guess.around(starts[-1]), view, self._coloured)
        tries = [(target.error(drawn := target.drawn(self._sprite, box)), box, drawn) for box in starts]
        error, best, drawn = min(tries, key=lambda attempt: attempt[0])
        for _ in range(2):
            box = target.improved(best, drawn)
            if (better := target.error(drawn := target.drawn(self._sprite, box))) >= error:
                break
            error, best, settled = better, box, better > 0.9 * error
            if settled:
                break
        coarse = math.log2(max(1, best.area / self._box.area) * max(1, richness / self._richness / 1.5))
        gain = min(1.2, max(0.0, error - self._fresh_error) + _ERROR_PER_DOUBLING * coarse)
        self._suffered += gain * (track.seen_ms - self._seen_ms) / 1000
        self._seen_ms = track.seen_ms
        motion = track.motion_from(best)
        if track.kind == VEHICLE and clipped(track.box, view.grid) and not clipped(self._box, view.grid):
            motion = Motion(*motion[:4], *predicted[4:])  # its speed can no longer be measured well
        age_s = (track.seen_ms - self.made_ms) / 1000
        return motion, error, max(gain * (age_s + 0.3) - _RECURRENCE * self._suffered, (1 - _RECURRENCE) * gain * age_s)
