"""Keeps the server's reference true: coarse first, then finer, then patched where the scene changes."""

import cv2
import numpy as np

from edge_node.scene import tiles
from edge_node.scene.adjuster import Adjuster
from edge_node.scene.background import Background
from edge_node.sender import Allowance
from link_core.arrays import Array, Image, resize
from link_core.scene.motion import Box
from link_core.scene.reference import Reference, corner_travel, move_matrix
from link_core.token_bucket import TokenBucket
from link_core.wire.uplink_pb2 import ReferenceChange

_CELL_PX = 12
_CHANGE_LEVELS = 11.0
_GLIMPSE_S = 0.9
_PASS_S, _PASS_WITHOUT_LOOKS_S = 3.2, 6.0
_DETAIL_S = 7.5
"""What the first glimpse, the full pass and then detail may cost, in seconds of the budget."""
_POLISH_BYTES_S, _POLISH_TILE_BYTES = 9, 400
"""After that it improves at a trickle, so that a quiet scene stays almost free."""
_MISLEADING = 6
"""A cell whose error is this many times that of a change holds a ghost, or lacks an object."""
_SHARE, _URGENT_SHARE = 0.08, 0.25
"""Of the rate, saved up for detail and patches, and while the reference is unfinished or misleads."""
_SPARE_S = 2.2
"""What the budget holds beyond this is theirs too."""
_LEAST_TILE_BYTES, _TILE_BYTES = 150, 2500
_HEADER_BYTES = 24


class Painter:
    def __init__(self, background: Background, restless: bool = False) -> None:
        """`restless` says that the last view was short-lived, and this one may be too."""
        self.background, self._restless = background, restless
        self._pass_s = _PASS_S if background.may_hold_objects else _PASS_WITHOUT_LOOKS_S
        self._height, self._width = background.plate.shape[:2]
        self._whole = Box(0, 0, self._width, self._height)
        self._savings = TokenBucket(0, 0, 0, background.born_ms)
        self._trickle = TokenBucket(_POLISH_BYTES_S, 600, 0, background.born_ms)
        self._cells = tuple(max(1, side // _CELL_PX) for side in background.image.shape[1::-1])
        self._accepted, self._churn = np.zeros((2, *self._cells[::-1]), np.float32)
        self._adjuster, self._misleads = Adjuster(background), False
        self.behind = True
        """Whether the scene has changed in a way that the server has not been shown."""
        self.restart()

    def restart(self) -> None:
        self._started = False
        self._fineness = self._cost_bytes = self._planned_rate = self._grant_bytes = self._waiting_bytes = 0.0
        self._owed: list[Box] = []
        """Tiles of the full pass, and what was lost or patched coarsely."""
        self._detail: list[Box] = []

    def carry_on_from(self, shown: Reference) -> None:
        """`shown` is a recent frame: true at some fineness, but for the objects in it."""
        errors = self._errors(shown, self.background.image)
        self._started, self.background.moved = True, np.eye(3)
        self._accepted = np.minimum(errors, 4 * np.median(errors))

    @property
    def saved_bytes(self) -> float:
        return self._savings.level

    def lost(self, change: ReferenceChange) -> None:
        region = Box(*change.region) if change.region else self._whole
        if change.move:
            self.background.moved = self.background.moved @ move_matrix(change.move)
        if change.picture and not (change.region or change.adds):
            self.restart()
        elif change.picture and region.within(self._whole) == region and region not in self._owed:
            self._owed.append(region)

    def step(self, shown: Reference, time_ms: int, allowance: Allowance) -> list[ReferenceChange]:
        """The changes to send now, which fit the allowance."""
        rate, saving = allowance.rate_bytes_s, self.behind or self._owed or self._grant_bytes > 0
        self._savings.rate_per_s = rate * (
            _URGENT_SHARE if self._misleads or self._owed else _SHARE * bool(saving or not self._planned_rate)
        )
        self._savings.depth_s = self._pass_s * 1.15 * rate / (self._savings.rate_per_s or 1)
        self._savings.advance(time_ms)
        self._trickle.advance(time_ms)
        self._churn *= 0.995
        if not self.background.ready() or allowance.room_bytes < 60:
            return []
        plate, image = self.background.sendable()
        if not self._started:
            return self._glimpse(plate, image, allowance)
        if corner_travel(self.background.moved, self._width, self._height) > max(self._width, self._height) / 4:
            self.restart()
            return []
        if adjustment := self._adjuster.next(shown, image, time_ms, allowance.seconds):
            return [adjustment]
        if time_ms - self.background.born_ms < 1200:
            return []
        if rate > 2 * self._planned_rate:
            self._plan(plate, rate)
        room = max(self.saved_bytes, allowance.room_bytes - _SPARE_S * rate)
        room = min(room, allowance.room_bytes - 0.2 * rate) - _HEADER_BYTES
        if room < 40:
            return []
        errors = self._errors(shown, image)
        change = self._next_tile(self._owed, errors, plate, shown, room, rate) if self._owed else None
        change = change or self._patch(errors, plate, shown, room, rate)
        if change is None and self._started and not self._owed:
            change = self._add_detail(errors, plate, shown, room, allowance)
        if change is None:
            return []
        self._savings.level = max(0, self._savings.level - change.ByteSize())
        return self._accept(change, shown, image)

    def _glimpse(self, plate: Image, image: Image, allowance: Allowance) -> list[ReferenceChange]:
        rate = allowance.rate_bytes_s
        wanted = max(90, 0.5 * rate if self._restless else min(900 + 0.1 * rate, _GLIMPSE_S * rate))
        if allowance.room_bytes < wanted + _HEADER_BYTES + 0.1 * rate:
            return []
        guess = tiles.rough_fineness(self._whole.area, wanted * 0.6) + 3 * (wanted * 30 > self._whole.area)
        change, self._fineness = tiles.coded_within(plate, None, self._whole, guess, wanted)
        if change is None:
            return []
        self._started = True
        self._savings.level = (
            0 if self._restless else max(0, min(self._pass_s * 1.1 * rate, allowance.room_bytes - 3 * rate))
        )
        return self._accept(change, Reference(self._width, self._height), image)

    def _plan(self, plate: Image, rate: float) -> None:
        self._planned_rate, self._grant_bytes = rate, _DETAIL_S * rate
        fineness, self._cost_bytes = tiles.fineness_for(plate, self._pass_s * rate)
        if fineness > self._fineness + 0.5:
            self._fineness, self._detail = fineness, []
            self._owed = tiles.tiling(self._whole, fineness, self._cost_bytes / max(_TILE_BYTES, rate / 2))

    def _add_detail(
        self, errors: Array, plate: Image, shown: Reference, room: float, allowance: Allowance
    ) -> ReferenceChange | None:
        rate, granted = allowance.rate_bytes_s, self._grant_bytes > 0
        if not granted and (self._trickle.level < _POLISH_TILE_BYTES or allowance.seconds < 5):
            return None
        if not self._detail:
            if self._fineness > tiles.FINEST - 0.5:
                self._grant_bytes = 0
                return None
            self._fineness, self._cost_bytes = min(tiles.FINEST, self._fineness + 1.8), 2.2 * self._cost_bytes
            tile_bytes = min(max(_LEAST_TILE_BYTES, rate / 2), _TILE_BYTES) if granted else _POLISH_TILE_BYTES
            self._detail = tiles.tiling(self._whole, self._fineness, 0.65 * self._cost_bytes / tile_bytes)
        change = self._next_tile(
            self._detail, errors, plate, shown, room, rate if granted else min(rate, _POLISH_TILE_BYTES / 3)
        )
        if change and granted:
            self._grant_bytes = max(0, self._grant_bytes - change.ByteSize()) * bool(self._detail)
        elif change:
            self._trickle.level -= change.ByteSize() + 28
        return change

    def _in_cells(self, region: Box) -> tuple[slice, slice]:
        return region.scaled(self._cells[0] / self._width, self._cells[1] / self._height).slices()

    def _next_tile(
        self, queue: list[Box], errors: Array, plate: Image, shown: Reference, room: float, rate: float
    ) -> ReferenceChange | None:
        """The worst first. One that costs more than can be saved up is halved."""
        most = self._pass_s * 1.1 * rate
        if room < min(self._waiting_bytes, most):
            return None
        tile = max(queue, key=lambda tile: errors[self._in_cells(tile)].sum() / tile.area)
        change = tiles.coded(plate, shown.picture(), tile, self._fineness)
        self._waiting_bytes = size if room < (size := len(change.picture)) <= most - _HEADER_BYTES else 0
        if self._waiting_bytes:
            return None
        queue.remove(tile)
        if size <= min(room, most):
            return change
        queue += tiles.halves(tile) if max(tile.width, tile.height) >= 16 else []
        return None

    def _errors(self, shown: Reference, image: Image) -> Array:
        """Each cell's mean square error."""
        error = cv2.blur(cv2.subtract(self._adjuster.view(shown, image), image, dtype=cv2.CV_32F), (3, 3))
        return resize(cv2.multiply(error, error), *self._cells).mean(2)

    def _patch(self, errors: Array, plate: Image, shown: Reference, room: float, rate: float) -> ReferenceChange | None:
        excess = errors - 1.5 * self._accepted
        change = excess / (1 + self._churn) / _CHANGE_LEVELS**2  # leaves and flags have to change more and more
        self.behind, self._misleads = bool(change.max() > 1), bool(change.max() > _MISLEADING)
        if (change > 1).mean() > 0.5:
            self.restart()
        least = _MISLEADING if self._owed else _MISLEADING / 2 if self._grant_bytes else 1  # tiles mend the rest
        if not self._started or change.max() <= least or room < min(200, rate / 2):
            return None
        _, groups, stats, _ = cv2.connectedComponentsWithStats((change > 1 / 3).view(np.uint8))
        worst = np.bincount(groups.ravel(), (change * (change > least)).ravel()).argmax()
        cells, room = Box(*stats[worst, :4].tolist()), min(room, max(_TILE_BYTES, rate / 2))
        # A small patch that is right beats a large one that blurs what was right before.
        while cells.area > max(4, 0.7 * errors.size * room / max(self._cost_bytes, 1)):
            cells = max(tiles.halves(cells), key=lambda half: change[half.slices()].clip(0).mean())
        region = cells.scaled(self._width / self._cells[0], self._height / self._cells[1])
        region = Box(*region.grown(2, 2).within(self._whole).pixels())
        patch, fineness = tiles.coded_within(plate, shown.picture(), region, self._fineness, room)
        if patch is not None:
            self._owed += [region] * (fineness < self._fineness - 1.5 and len(self._owed) < 32)
            self._churn[cells.slices()] += 1
        return patch

    def _accept(self, change: ReferenceChange, shown: Reference, image: Image) -> list[ReferenceChange]:
        """Notes the error that the codec leaves, so that only more than that counts as a change."""
        if not (change.region or change.adds):
            self.background.moved = np.eye(3)
        cells = self._in_cells(Box(*change.region) if change.region else self._whole)
        self._accepted[cells] = self._errors(shown.with_changes([change]), image)[cells]
        return [change]
