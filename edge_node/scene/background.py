"""Learns the reference from live video: the scene without what moves through it."""

import cv2
import numpy as np

from edge_node.frames import Frame
from edge_node.scene.alignment import fit_light, light_change
from link_core.arrays import Array, Image, Mask, resize
from link_core.camera_motion import find_corners, grey, measure_move, rescaled
from link_core.scene.reference import corner_travel, relit

_TRUST_MS, _SETTLE_MS, _GIVE_UP_MS = 1000, 700, 4000
_NEW_VIEW_SHARE = 0.55


def _distance(a: Image, b: Image) -> Array:
    """The largest channel's difference, with pixel noise averaged out."""
    red, green, blue = cv2.split(cv2.absdiff(cv2.blur(a, (3, 3)), cv2.blur(b, (3, 3))))
    return cv2.max(cv2.max(red, green), blue)


def _warped(image: Array, move: Array, behind: Array, flags: int = cv2.INTER_CUBIC) -> Array:
    """What the move brings into view is taken from `behind`."""
    return cv2.warpAffine(image, move[:2], image.shape[1::-1], behind.copy(), flags, cv2.BORDER_TRANSPARENT)


class Background:
    """`plate` is at source size and `image` on the map grid. Only `image` follows every frame."""

    def __init__(self, frame: Frame, small: Image, may_hold_objects: bool) -> None:
        self.plate, self.image, self.born_ms = frame.rgb.copy(), small, frame.time_ms
        self.learned_ms = frame.time_ms
        self.moved = np.eye(3)
        """The camera's moves in source pixels, since somebody last reset this."""
        self.may_hold_objects = may_hold_objects
        self._steady_ms, self._wrong_ms, self._free_ms = np.zeros((3, *small.shape[:2]), np.int32)
        self._trusted = np.zeros(small.shape[:2], bool)
        self._settled = small
        self._corners_ms = self._restless_ms = frame.time_ms
        self._anchor(small, find_corners(grey(small), 50))

    def _anchor(self, image: Image, corners: Array) -> None:
        self.image = self._lit = image
        self._grey, self._corners, self._move = grey(image), corners, np.eye(3)

    def due(self, time_ms: int) -> bool:
        young = time_ms - self.born_ms < 2000
        return time_ms - self.learned_ms >= (190 if young or self.plate.size < 1_500_000 else 390)

    def follow(self, small: Image, small_grey: Array, time_ms: int) -> bool:
        """Matches `image` to this frame's light and aim. Returns false if it shows another scene."""
        height, width = small_grey.shape
        rough = cv2.absdiff(small_grey[::4, ::4], self._grey[::4, ::4])
        upset = np.count_nonzero(rough > 8) > 0.3 * rough.size
        if not (upset or self.due(time_ms) or time_ms - self._restless_ms < 1000):
            return True
        if upset and light_change(*(light := fit_light(self.image, small))) > 5 and light[0].min() > 0.3:
            self.plate, self._lit = relit(self.plate, *light), relit(self._lit, *light)
            self._grey = grey(self._lit)
        move = measure_move(self._grey, small_grey, self._corners, 0.7)
        if move is not None and corner_travel(move, width, height) > 0.4:
            if corner_travel(move, width, height) > 1:
                self._restless_ms = time_ms
            self._move = move
        elif move is not None:
            self._move = np.eye(3)
        self.image = self._lit if np.array_equal(self._move, np.eye(3)) else _warped(self._lit, self._move, small)
        return not upset or bool((_distance(small, self.image) > 20).mean() < _NEW_VIEW_SHARE)

    def learn(self, frame: Frame, small: Image, objects: Mask) -> None:
        """Takes in this frame, except under `objects`."""
        elapsed_ms, self.learned_ms = min(1000, frame.time_ms - self.learned_ms), frame.time_ms
        if not np.array_equal(self._move, np.eye(3)):
            move = rescaled(self._move, frame.width / small.shape[1])
            self.plate, self.moved = _warped(self.plate, move, frame.rgb), move @ self.moved
            self._settled = _warped(self._settled, self._move, small, cv2.INTER_LINEAR)
            self._corners = cv2.transform(self._corners[None], self._move[:2])[0]
        distance = _distance(small, self.image)
        tolerance = 12 + 2 * float(np.median(distance[::8, ::8]))
        differs, covered = distance > tolerance, cv2.dilate(objects, np.ones((7, 7), np.uint8)) > 0
        restless = cv2.dilate((_distance(small, self._settled) > tolerance).view(np.uint8), np.ones((3, 3), np.uint8))
        self._settled = cv2.copyTo(small, restless, self._settled.copy())
        self._steady_ms = np.minimum(self._steady_ms + elapsed_ms, 60_000) * (restless == 0)
        self._wrong_ms = np.minimum(self._wrong_ms + elapsed_ms, 60_000) * (differs & ~covered)
        self._free_ms = np.minimum(self._free_ms + elapsed_ms, 60_000) * ~covered

        # What the first frame showed is only a guess, and gives way sooner.
        guess = ~self._trusted & (~covered | (self._steady_ms >= 2000))
        replace = differs & (
            (guess & (self._steady_ms > 0)) | (np.minimum(self._steady_ms, self._free_ms) >= _SETTLE_MS)
        )
        if self.may_hold_objects:
            replace |= self._wrong_ms >= _GIVE_UP_MS
        replace = (cv2.dilate(replace.view(np.uint8), np.ones((3, 3), np.uint8)) > 0) & (~covered | replace)
        self._trusted |= (self._steady_ms >= _TRUST_MS) & ~covered & (replace | ~differs)

        def at_source(mask: Mask) -> Mask:
            return cv2.resize(mask.view(np.uint8), (frame.width, frame.height), interpolation=cv2.INTER_NEAREST)

        cv2.copyTo(cv2.addWeighted(self.plate, 0.75, frame.rgb, 0.25, 0), at_source(~differs & ~covered), self.plate)
        if replace.any():
            cv2.copyTo(frame.rgb, at_source(replace), self.plate)
        image, corners = _shrunk(self.plate, *small.shape[1::-1]), self._corners
        if frame.time_ms - self._corners_ms > 2000:
            corners, self._corners_ms = find_corners(grey(image), 50), frame.time_ms
        self._anchor(image, corners)

    def ready(self) -> bool:
        return self.may_hold_objects or self.learned_ms - self.born_ms >= _TRUST_MS

    def sendable(self) -> tuple[Image, Image]:
        """The plate and the image. Where objects' pixels must not be sent, what has not held still is painted out."""
        if self.may_hold_objects or self._trusted.all():
            return self.plate, self.image
        doubt = cv2.morphologyEx((~self._trusted).view(np.uint8), cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
        doubt = cv2.dilate(doubt, np.ones((5, 5), np.uint8))
        known = np.dstack([self.image, np.ones_like(doubt)]).astype(np.float32) * (1 - doubt)[..., None]
        spread = cv2.blur(known, (9, 9)) + 0.01 * cv2.blur(known, (41, 41)) + 1e-4 * known.mean((0, 1))
        filling = ((spread[..., :3] + 128e-9) / (spread[..., 3:] + 1e-9)).clip(0, 255).astype(np.uint8)
        size = self.plate.shape[1::-1]
        hidden = cv2.resize(doubt, size, interpolation=cv2.INTER_NEAREST)
        return cv2.copyTo(resize(filling, *size), hidden, self.plate.copy()), cv2.copyTo(
            filling, doubt, self.image.copy()
        )


def _shrunk(plate: Image, width: int, height: int) -> Image:
    """Halving is several times faster than any other ratio."""
    while plate.shape[1] >= 2 * width and not (plate.shape[0] % 2 or plate.shape[1] % 2):
        plate = resize(plate, plate.shape[1] // 2, plate.shape[0] // 2)
    return resize(plate, width, height).copy()
