"""Keeps the server's reference true: coarse first, then finer, then patched where the scene changes."""

import math
from collections import deque

import cv2
import numpy as np

from edge_node.scene.alignment import fit_light, light_change
from edge_node.scene.background import Background
from edge_node.sender import Allowance
from link_core.arrays import Array, Image, resize
from link_core.scene.motion import Box
from link_core.scene.picture_codec import encode_picture
from link_core.scene.reference import LIGHT_UNITS, SHIFT_UNITS, TURN_UNITS, Reference, corner_travel, move_matrix, relit
from link_core.token_bucket import TokenBucket
from link_core.wire.uplink_pb2 import ReferenceChange

_CELL_PX = 12
_CHANGE_LEVELS = 11.0
_PATCH_SHARE = 0.25
_PASS_SECONDS = 6.5
"""What the reference may cost, in seconds of the budget."""
_POLISH_BYTES_S, _POLISH_TILE_BYTES = 9, 400
"""After that it improves at a trickle, so that a quiet scene stays almost free."""
_TILE_BYTES, _TILE_PX = 2500, 300_000
_FULL_SIZE, _FINEST = 6.0, 12.0
_GROWTH = 1.55
"""Bytes grow by about this much for each step of fineness."""
_HEADER_BYTES = 24


def _scale(fineness: float) -> float:
    return float(min(1.0, 2 ** ((fineness - _FULL_SIZE) / 2)))


def _encode(pixels: Image, fineness: float) -> bytes:
    """Fineness first buys resolution, then quality."""
    size = (max(min(side, 4), round(side * _scale(fineness))) for side in pixels.shape[1::-1])
    return encode_picture(resize(pixels, *size), round(24 + 8 * max(0.0, fineness - _FULL_SIZE)))


def _encode_within(pixels: Image, fineness: float, most_bytes: float) -> tuple[bytes, float]:
    for _ in range(5):
        data = _encode(pixels, fineness)
        if len(data) <= most_bytes:
            break
        fineness -= math.log(len(data) / most_bytes, _GROWTH) + 0.15
    return data, fineness


def _fineness_for(plate: Image, wanted_bytes: float) -> tuple[float, float]:
    """The fineness at which the plate costs about this much, and its cost there."""
    fineness = min(_FULL_SIZE, _FULL_SIZE + math.log2(wanted_bytes * 40 / plate[..., 0].size))
    for attempt in range(3):
        every = math.ceil(plate[..., 0].size * _scale(fineness) ** 2 / _TILE_PX)
        sample = plate[np.arange(len(plate)) // 64 % every == 0]
        cost = len(_encode(sample, fineness)) * len(plate) / len(sample)
        step = min(_FINEST - fineness, float(np.clip(math.log(wanted_bytes / cost, _GROWTH), -3, 3)))
        if abs(step) < 0.15 or attempt == 2:
            break
        fineness += step
    return fineness + step, cost * _GROWTH**step


def _tiles(width: int, height: int, count: int) -> deque[Box]:
    columns = max(1, min(width // 16, math.isqrt(count)))
    rows = max(1, min(height // 16, -(-count // columns)))
    return deque(
        Box(*Box(column, row, 1, 1).scaled(width / columns, height / rows).pixels())
        for row in range(rows)
        for column in range(columns)
    )


class Painter:
    def __init__(self, background: Background, rate_bytes_s: float, restless: bool = False) -> None:
        """`restless` says that the last view was short-lived, and this one may be too."""
        self._background, self._restless = background, restless
        self._height, self._width = background.plate.shape[:2]
        self._whole = Box(0, 0, self._width, self._height)
        self._started = self._refined = False
        self._fineness, self._cost_bytes = 0.0, 0.0
        self._queue: deque[Box] = deque()
        self._polishing = False
        self._patch_money = TokenBucket(rate_bytes_s * _PATCH_SHARE, 16, 2 * rate_bytes_s, background.born_ms)
        self._polish_money = TokenBucket(_POLISH_BYTES_S, 600, 0, background.born_ms)
        self._cells = tuple(max(1, side // _CELL_PX) for side in background.image.shape[1::-1])
        self._accepted, self._churn = np.zeros((2, *self._cells[::-1]), np.float32)
        self._seen: tuple[Reference, Image] | None = None
        self.behind = True
        """Whether the scene has changed in a way that the server has not been shown."""

    def lost(self, change: ReferenceChange) -> None:
        if change.move:
            self._background.moved = self._background.moved @ move_matrix(change.move)
        if change.picture and change.region:
            self._queue.appendleft(Box(*change.region))
        elif change.picture:
            self.restart()

    def restart(self) -> None:
        self._started = self._refined = False
        self._queue.clear()

    @property
    def started(self) -> bool:
        return self._started

    def step(self, shown: Reference, time_ms: int, allowance: Allowance) -> list[ReferenceChange]:
        """The changes to send now, which fit the allowance."""
        if not self._background.ready() or allowance.room_bytes < 60:
            return []
        plate, image = self._background.sendable()
        self._patch_money.rate_per_s = allowance.rate_bytes_s * _PATCH_SHARE
        self._patch_money.advance(time_ms)
        self._polish_money.advance(time_ms)
        self._churn *= 0.995
        if not self._started:
            return self._first_sight(plate, image, allowance)
        if adjustments := self._adjustments(shown, image, allowance):
            return adjustments
        room = allowance.room_bytes - 0.4 * allowance.rate_bytes_s - _HEADER_BYTES
        if room < 40 or not allowance.bulk:
            return []
        if not self._refined and time_ms - self._background.born_ms >= 1400 and allowance.seconds > 3:
            self._plan(plate, min(_PASS_SECONDS, allowance.seconds - 1.2) * allowance.rate_bytes_s, _TILE_BYTES)
            self._refined = True
        change = None
        if self._queue and not self._polishing:
            change = self._next_tile(plate, room)
        change = change or self._patch(shown, plate, image, room, allowance)
        if change is None and self._refined and not self.behind:
            change = self._polish(plate, room, allowance)
        return [] if change is None else self._accept(change, shown, image)

    def _first_sight(self, plate: Image, image: Image, allowance: Allowance) -> list[ReferenceChange]:
        wanted = max(90, min(900, allowance.rate_bytes_s) if not self._restless else 0.5 * allowance.rate_bytes_s)
        if allowance.room_bytes < wanted + _HEADER_BYTES + 0.1 * allowance.rate_bytes_s:
            return []
        guess = _FULL_SIZE + math.log2(wanted * 30 / self._whole.area)
        data, self._fineness = _encode_within(plate, min(guess, _FINEST), wanted)
        if len(data) + _HEADER_BYTES > allowance.room_bytes:
            return []
        self._started, self._polishing, self._cost_bytes = True, False, len(data)
        return self._accept(ReferenceChange(picture=data), Reference(self._width, self._height), image)

    def _plan(self, plate: Image, wanted_bytes: float, tile_bytes: float) -> None:
        fineness, cost = _fineness_for(plate, wanted_bytes)
        if fineness > self._fineness + 0.5:
            self._fineness, self._cost_bytes, self._polishing = fineness, cost, tile_bytes < _TILE_BYTES
            count = max(cost / tile_bytes - 0.3, self._whole.area * _scale(fineness) ** 2 / _TILE_PX)
            self._queue = _tiles(self._width, self._height, math.ceil(count))

    def _next_tile(self, plate: Image, room: float) -> ReferenceChange | None:
        tile = self._queue[0]
        if room < 0.7 * self._cost_bytes * tile.area / self._whole.area:
            return None
        data, _ = _encode_within(plate[tile.slices()], self._fineness, room)
        if len(data) > room:
            return None
        self._queue.popleft()
        return ReferenceChange(picture=data, region=() if tile == self._whole else tile.pixels())

    def _polish(self, plate: Image, room: float, allowance: Allowance) -> ReferenceChange | None:
        if allowance.seconds < 8 or self._fineness > _FINEST - 0.6:
            return None
        if not self._queue and self._cost_bytes < 0.35 * _PASS_SECONDS * allowance.rate_bytes_s:
            self._refined = False  # the first pass was made when bits were short
        elif self._polish_money.level >= _POLISH_TILE_BYTES:
            if not self._queue:
                self._plan(plate, 2.5 * self._cost_bytes, _POLISH_TILE_BYTES)
            change = self._next_tile(plate, room) if self._queue else None
            self._polish_money.level -= change.ByteSize() + 28 if change else _POLISH_TILE_BYTES
            return change
        return None

    def _view(self, shown: Reference, image: Image) -> Image:
        if self._seen is None or self._seen[0] is not shown:
            self._seen = shown, resize(shown.picture(), *image.shape[1::-1])
        return self._seen[1]

    def _errors(self, shown: Reference, image: Image) -> Array:
        """Each cell's mean square error."""
        error = cv2.blur(cv2.subtract(self._view(shown, image), image, dtype=cv2.CV_32F), (3, 3))
        return resize(cv2.multiply(error, error), *self._cells).mean(2)

    def _adjustments(self, shown: Reference, image: Image, allowance: Allowance) -> list[ReferenceChange]:
        """A move of the camera or a change of light, which cost a few bytes for the whole picture."""
        moved, grid_px = self._background.moved, self._width / image.shape[1]
        travel = corner_travel(moved, self._width, self._height)
        if travel > max(self._width, self._height) / 4:
            self.restart()
            return []
        if travel > grid_px * float(np.interp(allowance.seconds, (0.5, 6), (1.5, 0.6))):
            turn = np.array([moved[0, 0] - 1, moved[1, 0]]) * TURN_UNITS
            move = np.round([*turn, *moved[:2, 2] * SHIFT_UNITS]).astype(int).tolist()
            self._background.moved = moved @ np.linalg.inv(move_matrix(move))
            return [ReferenceChange(move=move)]
        view = self._view(shown, image)
        if max(map(abs, np.subtract(cv2.mean(view), cv2.mean(image)))) < 3:
            return []
        gain, offset = fit_light(view, image)
        if light_change(gain, offset) < 4 or cv2.norm(relit(view, gain, offset), image) > 0.95 * cv2.norm(view, image):
            return []
        return [ReferenceChange(light=np.round([*(gain - 1) * LIGHT_UNITS, *offset]).astype(int).tolist())]

    def _patch(
        self, shown: Reference, plate: Image, image: Image, room: float, allowance: Allowance
    ) -> ReferenceChange | None:
        excess = self._errors(shown, image) - 1.5 * self._accepted
        changed = excess > _CHANGE_LEVELS**2 * (1 + self._churn)  # leaves and flags have to change more and more
        self.behind = bool(changed.any())
        if changed.mean() > 0.5:
            self.restart()
        if allowance.seconds < 8:
            room = min(room, self._patch_money.level)
        if not self.behind or not self._started or room < min(150, allowance.rate_bytes_s / 2):
            return None
        _, groups, stats, _ = cv2.connectedComponentsWithStats((excess > _CHANGE_LEVELS**2 / 3).view(np.uint8))
        cells = Box(*stats[np.bincount(groups[changed], excess[changed]).argmax(), :4].tolist())
        region = cells.scaled(self._width / self._cells[0], self._height / self._cells[1])
        region = Box(*region.grown(2, 2).within(self._whole).pixels())
        data, fineness = _encode_within(plate[region.slices()], self._fineness, min(room, _TILE_BYTES))
        if len(data) > room:
            return None
        if fineness < self._fineness - 1 and len(self._queue) < 16:
            self._queue.append(region)
        self._churn[cells.slices()] += 0.7
        self._patch_money.level = max(0, self._patch_money.level - len(data) - _HEADER_BYTES)
        return ReferenceChange(picture=data, region=region.pixels())

    def _accept(self, change: ReferenceChange, shown: Reference, image: Image) -> list[ReferenceChange]:
        """Notes the error that the codec leaves, so that only more than that counts as a change."""
        if not change.region:
            self._background.moved = np.eye(3)
        region = Box(*change.region) if change.region else self._whole
        cells = region.scaled(self._cells[0] / self._width, self._cells[1] / self._height).slices()
        self._accepted[cells] = self._errors(shown.with_changes([change]), image)[cells]
        return [change]
