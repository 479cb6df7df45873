"""The reference picture that the server holds: a list of changes, drawn only when somebody looks."""

import math
from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np

from link_core.arrays import Array, Image, resize
from link_core.errors import PeerError
from link_core.scene.picture_codec import decode_picture
from link_core.wire.uplink_pb2 import ReferenceChange

LIGHT_UNITS, TURN_UNITS, SHIFT_UNITS = 256, 8192, 16
_FLATTEN_AFTER_PAINTS, _FLATTEN_AFTER_CHANGES, _FLATTEN_AFTER_BYTES = 64, 1500, 2**21


def move_matrix(move: Sequence[int]) -> Array:
    zoom, turn = 1 + move[0] / TURN_UNITS, move[1] / TURN_UNITS
    return np.array([[zoom, -turn, move[2] / SHIFT_UNITS], [turn, zoom, move[3] / SHIFT_UNITS], [0, 0, 1]])


def relit(image: Image, gain: Array, offset: Array) -> Image:
    return cv2.LUT(image, (np.arange(256)[None, :, None] * gain + offset).round().clip(0, 255).astype(np.uint8))


def corner_travel(matrix: Array, width: int, height: int) -> float:
    """How far a 3x3 affine map moves the picture's most affected corner."""
    corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    return float(np.abs(matrix @ corners - corners).max())


def check_change(change: ReferenceChange, width: int, height: int) -> None:
    """Everything but the picture's own data."""
    if len(change.region) not in (0, 4) or len(change.light) not in (0, 6) or len(change.move) not in (0, 4):
        raise PeerError("a reference change has the wrong number of values")
    if change.region:
        left, top, across, down = change.region
        if not (across and down and left + across <= width and top + down <= height):
            raise PeerError("a reference patch lies outside the picture")
    if change.move and corner_travel(move_matrix(change.move), width, height) > max(width, height) / 2:
        raise PeerError("a camera move is larger than half the picture")
    if change.move and math.hypot(*change.move[:2]) > TURN_UNITS / 2:
        raise PeerError("a camera move zooms or turns too far")


class Reference:
    """Immutable. Pixels live on a sheet with a margin, which a moving camera views without resampling it."""

    def __init__(
        self,
        width: int,
        height: int,
        base: bytes = b"",
        view: Sequence[float] = (),
        changes: tuple[ReferenceChange, ...] = (),
    ) -> None:
        self.width, self.height, self.base, self.view, self.changes = width, height, base, tuple(view), changes
        self._margin = max(width, height) // 16 + 1
        self._drawn: tuple[int, Image, Array] | None = None
        self._picture: Image | None = None
        self._paints = sum(not change.move for change in changes)
        self._bytes = sum(len(change.picture) for change in changes)

    def with_changes(self, changes: Sequence[ReferenceChange]) -> "Reference":
        result = self
        for change in changes:
            if change.picture and not (change.region or change.adds):
                result = Reference(self.width, self.height)
            child = Reference(self.width, self.height, result.base, result.view)
            child.changes, child._drawn = (*result.changes, change), result._drawn
            child._paints = result._paints + (not change.move)
            child._bytes = result._bytes + len(change.picture)
            result = child
        if (
            result._paints > _FLATTEN_AFTER_PAINTS
            or len(result.changes) > _FLATTEN_AFTER_CHANGES
            or result._bytes > _FLATTEN_AFTER_BYTES
        ):
            return self._flattened(*result._sheet())
        return result

    def replaced_by(self, picture: Image | None) -> "Reference":
        if picture is None:
            return self
        return self._flattened(self._padded(resize(picture, self.width, self.height)), np.eye(3))

    def _flattened(self, sheet: Image, view: Array) -> "Reference":
        jpeg = cv2.imencode(".jpg", sheet[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 93])[1]
        return Reference(self.width, self.height, jpeg.tobytes(), view[:2].ravel().tolist())

    def picture(self) -> Image:
        if self._picture is None:
            self._picture = self._seen(*self._sheet())
        return self._picture

    def _seen(self, sheet: Image, view: Array) -> Image:
        if np.array_equal(view, np.eye(3)):
            return sheet[self._margin : -self._margin, self._margin : -self._margin]
        placed = (view @ [[1, 0, -self._margin], [0, 1, -self._margin], [0, 0, 1]])[:2]
        return cv2.warpAffine(sheet, placed, (self.width, self.height), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)

    def _padded(self, picture: Image) -> Image:
        margin = self._margin
        return cv2.copyMakeBorder(picture, margin, margin, margin, margin, cv2.BORDER_REPLICATE)

    def _sheet(self) -> tuple[Image, Array]:
        if self._drawn is not None:
            done, sheet, view = self._drawn
        elif self.base:
            done, view = 0, np.vstack([np.reshape(self.view, (2, 3)), [0, 0, 1]])
            sheet = np.asarray(cv2.imdecode(np.frombuffer(self.base, np.uint8), cv2.IMREAD_COLOR_RGB))
        else:
            done, sheet, view = 0, self._padded(np.full((self.height, self.width, 3), 128, np.uint8)), np.eye(3)
        if any(change.picture for change in self.changes[done:]):
            sheet = sheet.copy()
        for change in self.changes[done:]:
            if change.move:
                view = move_matrix(change.move) @ view
                if corner_travel(view, self.width, self.height) > self._margin:
                    sheet, view = self._padded(self._seen(sheet, view)), np.eye(3)
            if change.light:
                sheet = relit(sheet, 1 + np.array(change.light[:3]) / LIGHT_UNITS, np.array(change.light[3:]))
            if change.picture:
                with suppress(PeerError):  # found only here, because an unwatched stream decodes nothing
                    self._paint(sheet, view, change)
        self._drawn = len(self.changes), sheet, view
        return sheet, view

    def _paint(self, sheet: Image, view: Array, change: ReferenceChange) -> None:
        left, top, width, height = change.region or (0, 0, self.width, self.height)
        patch = resize(decode_picture(change.picture), width, height)
        if change.adds:
            patch = cv2.addWeighted(self._seen(sheet, view)[top : top + height, left : left + width], 1, patch, 1, -128)
        # A patch on the picture's edge runs on into the margin.
        touching = top == 0, top + height == self.height, left == 0, left + width == self.width
        above, below, before, after = (self._margin * edge for edge in touching)
        patch = cv2.copyMakeBorder(patch, above, below, before, after, cv2.BORDER_REPLICATE)
        left, top = left - before, top - above
        if np.array_equal(view, np.eye(3)):
            sheet[top + self._margin :, left + self._margin :][: len(patch), : patch.shape[1]] = patch
            return
        placed = (np.linalg.inv(view) @ [[1, 0, left], [0, 1, top], [0, 0, 1]])[:2]
        placed[:, 2] += self._margin
        size = sheet.shape[1], sheet.shape[0]
        covered = cv2.warpAffine(np.ones(patch.shape[:2], np.uint8), placed, size, flags=cv2.INTER_NEAREST)
        cv2.copyTo(cv2.warpAffine(patch, placed, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE), covered, sheet)
