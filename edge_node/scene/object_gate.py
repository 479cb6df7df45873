"""The default gate: sends, object by object, what the server's prediction gets wrong."""

import math
from collections.abc import Container
from dataclasses import dataclass

import cv2
import numpy as np

from edge_node.frames import Frame
from edge_node.scene.tracker import Track, centroid, clipped, placed
from edge_node.sender import Allowance
from link_core.arrays import Image, Mask, fit_area, resize
from link_core.scene.map_codec import encode_map
from link_core.scene.motion import Box, Motion
from link_core.scene.sprite import VEHICLE, encode_look, shrink_shape
from link_core.scene.state import Scene, Shown, object_record
from link_core.settings import SceneSettings
from link_core.wire.uplink_pb2 import SceneObject, SceneUpdate

_NEW, _POSITION, _LOOK = range(3)
_CONFIRM_MS, _NEW_WAIT_MS = 110, 200
_MESSAGE_BYTES, _OVERHEAD_SHARE = 28, 0.2
_FULL_WORTH_SHARE = 0.003
"""Objects whose box covers less of the frame than this are worth fewer bits."""
_SECONDS_IN_HAND = (0.0, 0.6, 1.5, 3.0, 6.0)
_POSITION_TOLERANCE = (0.55, 0.36, 0.27, 0.2, 0.14)
_LOOK_TOLERANCE = (1.6, 0.95, 0.62, 0.42, 0.25)
_USUAL_RATE_BYTES_S = 400
_MAX_SPRITES = 12
"""For one message, which bounds the time that one frame takes."""


@dataclass(frozen=True)
class _Sent:
    """What an object looked like when its shape was last sent."""

    track: Track
    shape_bytes: bytes
    mask: Mask
    thumbnail: Image
    box: Box
    richness: float


@dataclass(frozen=True)
class _Need:
    """`excess` is the error over what is tolerated; at 1 the need is worth a message of its own."""

    rank: int
    excess: float
    track: Track
    moved_to: Box | None = None


def _thumbnail(small: Image, box: Box, size: tuple[int, int]) -> Image:
    left, top, width, height = box.pixels()
    crop = cv2.getRectSubPix(small, (max(1, width), max(1, height)), (left + (width - 1) / 2, top + (height - 1) / 2))
    return resize(crop, *size)


def _best_box(track: Track, sent: _Sent, predicted: Box, grid: Box) -> Box:
    """Where the shape that the server holds would best lie now."""
    box, was = track.box, sent.box
    if clipped(box, grid) or clipped(was, grid):  # only the edges inside the picture say where it is
        spans = []
        for at, size, low, high, limit in (
            (predicted.left, predicted.width, box.left, box.right, grid.right),
            (predicted.top, predicted.height, box.top, box.bottom, grid.bottom),
        ):
            free = low >= 1, high <= limit - 1
            spans.append((low + high - size) / 2 if all(free) else low if free[0] else high - size if free[1] else at)
        return predicted._replace(left=spans[0], top=spans[1])
    if track.kind == VEHICLE:
        return box
    zoom = (box.height / was.height) ** 0.7
    (x, y), (own_x, own_y) = (
        centroid(box, track.mask),
        centroid(Box(0, 0, was.width * zoom, was.height * zoom), sent.mask),
    )
    return Box(x - own_x, y - own_y, was.width * zoom, was.height * zoom)


class ObjectGate:
    def __init__(self, settings: SceneSettings) -> None:
        self._settings = settings
        self._sent: dict[int, _Sent] = {}
        self._message_ms = -(10**6)

    def choose(
        self,
        tracks: list[Track],
        kept: Container[int],
        scene: Scene,
        frame: Frame,
        small: Image,
        allowance: Allowance,
        riding: bool,
    ) -> SceneUpdate | None:
        """`kept` objects stay though untracked. `riding` says that a message is going anyway."""
        now = frame.time_ms
        alive = {track.identity for track in tracks}
        gone = [identity for identity in scene.objects if identity not in alive and identity not in kept]
        self._sent = {identity: sent for identity, sent in self._sent.items() if identity in alive}
        tracks = [track for track in tracks if track.seen_ms == now and now - track.born_ms >= _CONFIRM_MS]
        gap_ms = 1000 * _MESSAGE_BYTES / _OVERHEAD_SHARE / allowance.rate_bytes_s
        waited_ms = now - self._message_ms
        unseen = any(t.identity not in scene.objects and self._worth(t, scene.grid) > 0.6 for t in tracks)
        if not riding and waited_ms < (min(gap_ms, _NEW_WAIT_MS) if unseen else gap_ms):
            return None

        richness = allowance.rate_bytes_s / _USUAL_RATE_BYTES_S
        load = sum(self._worth(track, scene.grid) ** 2 for track in tracks)
        richness *= min(1.6, (3 / max(load, 1)) ** 0.5) * float(
            np.interp(allowance.seconds, (0, 1.5, 8), (0.6, 1, 1.3))
        )
        needs = [need for track in tracks for need in self._needs(track, scene, small, now, allowance, richness)]
        haunting = any(scene.objects[identity].box_at(now).within(scene.grid).area > 30 for identity in gone)
        if not (riding or haunting or any(need.excess >= 1 for need in needs)):
            return None

        update, sprites = SceneUpdate(gone=gone), 0
        records: dict[int, SceneObject] = {}
        for need in sorted(needs, key=lambda need: (need.rank, -need.excess)):
            identity, room = need.track.identity, allowance.room_bytes - update.ByteSize()
            room -= sum(record.ByteSize() + 4 for other, record in records.items() if other != identity) + 4
            if need.moved_to is not None:
                record = object_record(identity, Motion.of(need.moved_to, need.track.velocity))
                if need.excess >= 0.65 and record.ByteSize() <= room:
                    records[identity] = record
            elif need.excess >= 0.9 and room > 40 and sprites < _MAX_SPRITES:
                sprites += 1
                record, sent = self._sprite(need.track, scene.grid, frame, small, richness)
                if record.ByteSize() > room and need.rank == _NEW:
                    record, sent = self._sprite(need.track, scene.grid, frame, small, richness / 6)
                if record.ByteSize() <= room:
                    records[identity], self._sent[identity] = record, sent
        update.objects.extend(records.values())
        if not (records or gone) or update.ByteSize() > allowance.room_bytes:
            return None
        self._message_ms = now
        return update

    @staticmethod
    def _worth(track: Track, grid: Box) -> float:
        return float(min(1.0, track.box.area / grid.area / _FULL_WORTH_SHARE) ** 0.5)

    def _needs(
        self, track: Track, scene: Scene, small: Image, now: int, allowance: Allowance, richness: float
    ) -> list[_Need]:
        worth, sent, shown = (
            self._worth(track, scene.grid),
            self._sent.get(track.identity),
            scene.objects.get(track.identity),
        )
        if shown is None or sent is None or sent.track is not track or sent.shape_bytes != shown.shape:
            # A speck has to last a while, and wait for spare bits.
            lasted = min(1.0, (now - track.born_ms) / 500) if worth < 0.4 else 1.0
            return [
                _Need(
                    _NEW, lasted * worth / float(np.interp(allowance.seconds, (0.3, 2, 6), (0.65, 0.45, 0.15))), track
                )
            ]
        generosity = min(1.0, (allowance.rate_bytes_s / 2500) ** -0.45)
        predicted = shown.box_at(now)
        best = _best_box(track, sent, predicted, scene.grid)
        offness = 1 - predicted.within(scene.grid).grown(0.5, 0.5).iou(best.within(scene.grid).grown(0.5, 0.5))
        tolerance = float(np.interp(allowance.seconds, _SECONDS_IN_HAND, _POSITION_TOLERANCE)) * generosity
        needs = []
        if Motion.of(best, track.velocity)[:4] != predicted.pixels() and best.area < 4 * scene.grid.area:
            needs.append(_Need(_POSITION, worth**0.7 * offness / tolerance, track, best))
        staleness = self._staleness(track, sent, shown, best, scene.grid, small, richness)
        tolerance = float(np.interp(allowance.seconds, _SECONDS_IN_HAND, _LOOK_TOLERANCE)) * generosity
        return [*needs, _Need(_LOOK, worth * staleness / tolerance, track)]

    def _staleness(
        self, track: Track, sent: _Sent, shown: Shown, best: Box, grid: Box, small: Image, richness: float
    ) -> float:
        """How unlike the object the server's sprite would be, even if it were in the right place."""
        visible = best.within(grid)
        window = track.box.around(visible) if visible.area else track.box
        theirs, ours = placed(sent.mask, best, window), placed(track.mask, track.box, window)
        misfit = 1 - np.count_nonzero(theirs & ours) / max(1, np.count_nonzero(theirs | ours))
        cut_off = (1 - visible.iou(track.box)) * clipped(sent.box, grid)
        enlarged = max(0.0, math.log2(best.area / sent.box.area * max(1.0, richness / sent.richness / 1.5)) / 2)
        recoloured = 0.0
        if shown.look and visible.area > 0.9 * best.area:
            size = sent.thumbnail.shape[1::-1]
            inside = resize(sent.mask.view(np.uint8), *size)
            difference = cv2.absdiff(_thumbnail(small, best, size), sent.thumbnail)
            recoloured = max(0.0, sum(cv2.mean(difference, inside)[:3]) / 3 - 6) / 110
        return float(misfit * (1 if track.kind == VEHICLE else 0.8) + cut_off + 0.7 * enlarged + recoloured)

    def _sprite(
        self, track: Track, grid: Box, frame: Frame, small: Image, richness: float
    ) -> tuple[SceneObject, _Sent]:
        """The map's and the look's resolution follow the link's rate."""
        box = track.box
        size = (box.area / grid.area / 0.01) ** 0.55
        shape = encode_map(shrink_shape(track.mask, min(6000, 420 * size * richness**0.6)), self._settings.map_codec)
        look = b""
        if self._settings.appearance:
            crop = frame.rgb[box.scaled(frame.width / grid.width, frame.height / grid.height).slices()]
            quality = round(float(np.clip(27 + 6 * math.log2(richness), 12, 65)))
            look = encode_look(crop, track.mask, 560 * size * richness**0.75, quality)
        thumbnail = _thumbnail(small, box, fit_area(int(box.width), int(box.height), 120))
        record = object_record(track.identity, Motion.of(box, track.velocity), track.kind, shape, look)
        return record, _Sent(track, shape, track.mask, thumbnail, box, richness)
