"""Makes segmenter examples: real scenes with pasted objects, ghosts, shadows, light changes and weather."""

import cv2
import numpy as np

from link_core.arrays import Array, Image, resize
from link_core.scene.sprite import OTHER, PERSON, VEHICLE
from link_lab.training.footage import UNSCORED, Camera, Cutout
from link_lab.weather import WEATHERS, add_weather

Example = tuple[Image, Image, Array]
"""Frame, reference and labels."""


def _window(rng: np.random.Generator, shape: tuple[int, ...], side: int, centre: Array | None) -> Array:
    """A random affine map from a picture of `shape` to a square of `side`."""
    zoom = max(np.exp(rng.uniform(-0.55, 0.3)), side / min(shape[:2]))
    half = side / zoom / 2
    limits = np.array([shape[1], shape[0]]) - half
    middle = rng.uniform(0, limits + half) if centre is None else centre + rng.uniform(-half, half, 2)
    x, y = np.clip(middle, half, limits)
    flip = rng.choice([-1, 1])
    return np.array([[flip * zoom, 0, side / 2 - flip * zoom * x], [0, zoom, side / 2 - zoom * y]])


def _warp(image: Array, matrix: Array, side: int, flags: int = cv2.INTER_LINEAR) -> Array:
    return cv2.warpAffine(image, matrix, (side, side), flags=flags, borderMode=cv2.BORDER_REFLECT)


def _toned(image: Image, gain: Array | float, offset: float = 0.0, gamma: float = 1.0) -> Image:
    curve = (np.linspace(0, 1, 256)[:, None] ** gamma * 255) * (gain * np.ones(3)) + offset
    return cv2.LUT(image, np.clip(curve, 0, 255).astype(np.uint8)[None])


class Collage:
    def __init__(self, cameras: list[Camera], cutouts: list[list[Cutout]], photos: list[Image]) -> None:
        """`cutouts` holds one pool for each source, so that no camera's objects swamp the others."""
        self.labelled = [camera for camera in cameras if camera.labels is not None]
        self.labelled += [camera for camera in self.labelled if camera.name == "highway"] * 2
        self.unlabelled = [camera for camera in cameras if camera.labels is None] or self.labelled
        self.photos = photos
        self.pools = {
            kind: [
                chosen
                for pool in cutouts
                if (chosen := [cutout for cutout in pool if cutout.kind == kind])
                for _ in range(1 + len(pool) // 400)
            ]
            for kind in (PERSON, VEHICLE)
        }
        self.noise = np.random.default_rng(0).standard_normal((512, 512, 3)).astype(np.float32)

    def example(self, rng: np.random.Generator, side: int) -> Example:
        source = rng.random()
        real = source < 0.42
        if source < 0.65:
            cameras = self.labelled if real else self.unlabelled
            frame, reference, labels = self._filmed(rng, cameras[rng.integers(len(cameras))], side)
        else:
            photo = self.photos[rng.integers(len(self.photos))]
            frame, reference = self._pair(rng, photo, photo, _window(rng, photo.shape, side, None), side)
            labels = np.zeros((side, side), np.uint8)
        if rng.random() < (0.25 if real else 0.6):
            tone = rng.uniform(0.6, 1.6) * rng.uniform(0.9, 1.1, 3), rng.uniform(-15, 45), rng.uniform(0.6, 1.3)
            frame, reference = _toned(frame, *tone), _toned(reference, *tone)
        for _ in range(rng.poisson((0.4 if real else 2.2) * side / 128)):
            self._paste(rng, frame, reference, labels)
        return *self._degrade(rng, frame, reference), labels

    def _pair(
        self, rng: np.random.Generator, frame: Image, reference: Image, matrix: Array, side: int
    ) -> tuple[Image, Image]:
        swayed = matrix.copy()
        swayed[:, 2] += rng.normal(0, rng.choice([0, 0, 0.3, 1.0]), 2)
        return _warp(frame, matrix, side), _warp(reference, swayed, side)

    def _filmed(self, rng: np.random.Generator, camera: Camera, side: int) -> Example:
        index, other = rng.integers(len(camera.frames), size=2)
        frame, reference, centre = camera.frames[index], camera.background, None
        if camera.labels is None:
            change = cv2.blur(cv2.absdiff(frame, reference), (5, 5)).max(2) > 14
            labels = cv2.dilate(change.astype(np.uint8), np.ones((7, 7), np.uint8)) * np.uint8(UNSCORED)
        else:
            labels = camera.labels[index].copy()
            spots = np.argwhere((labels[::4, ::4] > 0) & (labels[::4, ::4] != UNSCORED))
            if len(spots) and rng.random() < 0.8:
                centre = spots[rng.integers(len(spots))][::-1] * 4
            if rng.random() < 0.25:
                reference = camera.frames[other]
                if abs(index - other) < 10 or not (labels == VEHICLE).any():
                    labels[(labels > 0) & (camera.labels[other] > 0)] = UNSCORED
        matrix = _window(rng, frame.shape, side, centre)
        return *self._pair(rng, frame, reference, matrix, side), _warp(labels, matrix, side, cv2.INTER_NEAREST)

    def _object(self, rng: np.random.Generator) -> Cutout:
        kind = int(rng.choice([PERSON, VEHICLE, OTHER], p=[0.53, 0.4, 0.07]))
        if pools := self.pools.get(kind):
            pool = pools[rng.integers(len(pools))]
            return pool[rng.integers(len(pool))]
        blob = resize(rng.random((4, 4)).astype(np.float32), 64, 64) * np.outer(np.hanning(64), np.hanning(64))
        texture = self.photos[rng.integers(len(self.photos))][-128:, :128]
        return Cutout(resize(texture, 64, 64), (blob > 0.15).astype(np.uint8), OTHER)

    def _paste(self, rng: np.random.Generator, frame: Image, reference: Image, labels: Array) -> None:
        cutout, side = self._object(rng), len(frame)
        zoom = np.exp(rng.uniform(np.log(20), np.log(190))) / max(cutout.mask.shape)
        slim = rng.uniform(0.6, 1.1) if cutout.kind == PERSON else rng.uniform(0.8, 1.3)
        size = max(3, round(cutout.mask.shape[1] * zoom * slim)), max(3, round(cutout.mask.shape[0] * zoom))
        flip = int(rng.choice([-1, 1]))
        image = resize(cutout.image, *size)[:, ::flip]
        if rng.random() < 0.6:
            image = _toned(image[..., rng.permutation(3)].copy(), rng.uniform(0.4, 1.6), rng.uniform(-20, 60))
        soft = cv2.GaussianBlur(resize(cutout.mask.astype(np.float32), *size), (0, 0), rng.uniform(0.3, 0.9))
        sprite = np.dstack([image, (soft[:, ::flip].clip(0, 1) * 255).astype(np.uint8)])
        corner = np.round(rng.uniform(0, side, 2) - np.array(size) / 2)
        shadow = (rng.uniform(-1.5, 1.5), rng.uniform(-0.3, 0.5), rng.uniform(0.2, 0.7) * (rng.random() < 0.5))
        role = rng.random()
        if role < 0.2:  # a ghost: only the reference has it
            _draw(reference, sprite, corner, shadow)
            return
        covered = _draw(frame, sprite, corner, shadow)
        labels[covered] = cutout.kind
        if role < 0.26:  # parked: both have it
            _draw(reference, sprite, corner, shadow)
            labels[covered] = 0
        elif role < 0.36:  # it has moved since the reference was taken
            moved = rng.choice([-1, 1], 2) * rng.uniform([0.12, 0], [0.6, 0.4]) * size
            _draw(reference, sprite, corner + moved, shadow)

    def _degrade(self, rng: np.random.Generator, frame: Image, reference: Image) -> tuple[Image, Image]:
        side = len(frame)
        if rng.random() < 0.35:
            frame = _toned(frame, np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.02, 3)), rng.normal(0, 4))
        if rng.random() < 0.15:
            cloud = resize(np.exp(rng.normal(0, 0.15, (3, 3))).astype(np.float32), side, side)
            frame = cv2.convertScaleAbs(frame * cloud[..., None])
        if rng.random() < 0.12:
            weather, strength = str(rng.choice(WEATHERS[1:])), rng.uniform(0.3, 1.1)
            frame = add_weather(frame, weather, rng, strength)
            if weather == "fog":
                reference = add_weather(reference, weather, rng, strength * rng.uniform(0.85, 1.05))
        if rng.random() < 0.3:
            blur = rng.uniform(0.4, 1.0)
            frame, reference = cv2.GaussianBlur(frame, (0, 0), blur), cv2.GaussianBlur(reference, (0, 0), blur)
        if rng.random() < 0.1:
            dim = rng.uniform(0.25, 0.6)
            frame, reference = _toned(frame, dim), _toned(reference, dim)
        y, x = rng.integers(0, 512 - side, 2)
        noisy = frame + self.noise[y : y + side, x : x + side] * np.float32(rng.exponential(2.2))
        frame = noisy.round().clip(0, 255).astype(np.uint8)
        if rng.random() < 0.4:
            jpeg = cv2.imencode(".jpg", frame[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 95))])[1]
            frame = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))
        return frame, reference


def _draw(image: Image, sprite: Array, corner: Array, shadow: tuple[float, float, float]) -> Array:
    """Draws an RGBA sprite and its shadow (lean, length, depth) in place. Returns the pixels covered."""
    size = image.shape[1], image.shape[0]
    lean, length, depth = shadow
    if depth:
        foot = len(sprite) * 5 / 6
        cast = np.array([[1, -lean, corner[0] + lean * foot], [0, length, corner[1] + (1 - length) * foot]])
        shade = cv2.blur(cv2.warpAffine(sprite[..., 3], cast, size), (3, 3))
        image[:] = image * (1 - shade * np.float32(depth / 255))[..., None]
    placed = cv2.warpAffine(sprite, np.array([[1.0, 0, corner[0]], [0, 1, corner[1]]]), size)
    alpha = placed[..., 3] * np.float32(1 / 255)
    image[:] = cv2.blendLinear(np.ascontiguousarray(placed[..., :3]), image, alpha, 1 - alpha)
    return alpha > 0.5
