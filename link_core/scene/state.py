"""The scene as the server holds it. The edge applies the same updates to a mirror of it."""

import copy
import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from link_core.errors import PeerError
from link_core.limits import MAX_OBJECTS, check_frame_size
from link_core.scene.map_codec import MAX_MAP_PX, decode_map, encode_map, map_size
from link_core.scene.motion import NUDGE_BITS, POSITION_UNITS, Box, Motion
from link_core.scene.picture_codec import picture_size
from link_core.scene.records import object_record, read_record, records_of
from link_core.scene.reference import Reference, check_change
from link_core.scene.sprite import KIND_NAMES, MAX_LOOK_PX, OTHER, is_learned
from link_core.scene.video import Video
from link_core.wire.store_pb2 import HeldObject, SceneCheckpoint
from link_core.wire.uplink_pb2 import Canvas, SceneUpdate

MAX_REFERENCE_CHANGES = 8
MAX_UPDATE_PX = 2**22
"""For all the shapes and looks of one update."""
HOLD_MS, MAX_MOMENT_OFFSET_MS = 180, 250


class Shown(NamedTuple):
    """One object. `drawn_at` is its box when its shape came, where the decoder draws it."""

    motion: Motion
    time_ms: int
    kind: int
    shape: bytes
    look: bytes
    drawn_at: Box

    def moved(self, motion: Motion, time_ms: int) -> "Shown":
        return Shown(motion, time_ms, *self[2:])

    def motion_at(self, time_ms: int) -> Motion:
        return self.motion.after(time_ms - self.time_ms)

    def box_at(self, time_ms: int) -> Box:
        return self.motion_at(time_ms).box


@dataclass(frozen=True)
class Scene:
    """Immutable: `apply` returns the next one."""

    reference: Reference | None = None
    grid: Box = Box(0, 0, 1, 1)
    objects: Mapping[int, Shown] = field(default_factory=dict)
    digest: int = 0
    updated_ms: int = 0
    moment_ms: int | None = None
    video: Video = field(default_factory=Video)

    def moment_at(self, time_ms: int) -> int:
        """The time to draw objects at. It differs from the clock's only for a camera that repeats frames."""
        if self.moment_ms is None:
            return time_ms
        return self.moment_ms + (time_ms - self.updated_ms) * (time_ms - self.updated_ms > HOLD_MS)

    def check(self, update: SceneUpdate) -> None:
        """Raises for an update that must not be applied, before anything large is allocated."""
        scene = _blank(update.canvas) if update.HasField("canvas") else self
        count = len(update.objects) + len(update.packed_objects) + len(update.nudges)
        if count > MAX_OBJECTS or len(update.reference) > MAX_REFERENCE_CHANGES:
            raise PeerError(f"more than {MAX_OBJECTS} objects or {MAX_REFERENCE_CHANGES} reference changes")
        pixels, reach = 0, 8 * POSITION_UNITS * max(scene.grid.width, scene.grid.height)
        for record in records_of(update):
            if min(record.identity, record.motion.width, record.motion.height) < 1:
                raise PeerError("an object has no box")
            if scene.reference and max(map(abs, record.motion[:4])) > reach:
                raise PeerError("an object lies far outside the picture")
            if record.shape and record.kind not in KIND_NAMES:
                raise PeerError("an object has no class")
            pictured = record.look and not is_learned(record.look)
            look_px = math.prod(picture_size(record.look)) if pictured else 0
            pixels += look_px + (math.prod(map_size(record.shape)) if record.shape else 0)
            if look_px > MAX_LOOK_PX or pixels > MAX_UPDATE_PX:
                raise PeerError("an update's shapes and looks have too many pixels")
        if abs(update.moment_ms) > MAX_MOMENT_OFFSET_MS:
            raise PeerError("an update's moment is far from its time")
        if scene.reference and update.video:
            scene.video.check(update.video, scene.reference.width, scene.reference.height)
        for change in update.reference if scene.reference else ():
            assert scene.reference
            check_change(change, scene.reference.width, scene.reference.height)
            if (
                change.picture
                and math.prod(picture_size(change.picture)) > scene.reference.width * scene.reference.height
            ):
                raise PeerError("a reference patch is larger than the picture")

    def apply(self, update: SceneUpdate, time_ms: int) -> "Scene":
        """Parts that depend on a lost update are skipped; the edge hears of the loss and makes it good."""
        scene = _blank(update.canvas) if update.HasField("canvas") else self
        if scene.reference is None:
            return scene
        # Copies, because a part of a message keeps the whole of it in memory.
        changes = [copy.deepcopy(change) for change in update.reference]
        reference, video = scene.reference, scene.video.with_pieces(update.video, time_ms)
        if update.video_ends:
            reference, video = reference.replaced_by(video.latest()), Video()
        moment_ms = time_ms + update.moment_ms
        objects = scene._objects_after(update, moment_ms)
        digest = zlib.crc32(update.SerializeToString(), scene.digest)
        held_ms = moment_ms if update.HasField("moment_ms") else None
        return Scene(reference.with_changes(changes), scene.grid, objects, digest, time_ms, held_ms, video)

    def _objects_after(self, update: SceneUpdate, time_ms: int) -> dict[int, Shown]:
        objects = dict(self.objects)
        for identity in update.gone:
            objects.pop(identity, None)
        if update.whole_map:
            objects = dict(self._objects_in(update, time_ms))
        for identity, motion, kind, shape, look in records_of(update):
            if shape and (identity in objects or len(objects) < MAX_OBJECTS):
                objects[identity] = Shown(motion, time_ms, kind, shape, look, motion.box)
            elif identity in objects:
                objects[identity] = objects[identity].moved(motion, time_ms)
        for nudge in update.nudges:
            if shown := objects.get(identity := nudge >> NUDGE_BITS):
                objects[identity] = shown.moved(shown.motion_at(time_ms).nudged(nudge), time_ms)
        return objects

    def _objects_in(self, update: SceneUpdate, time_ms: int) -> Iterator[tuple[int, Shown]]:
        """Splits a whole map into objects, and takes each one's speed from its match in the map before."""
        mask = decode_map(update.whole_map)
        zoom = self.grid.width / mask.shape[1], self.grid.height / mask.shape[0]
        count, parts, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
        earlier = {identity: shown.box_at(time_ms) for identity, shown in self.objects.items()}
        unused = (identity for identity in range(1, 3 * MAX_OBJECTS) if identity not in self.objects)
        kind = update.whole_map_kind if update.whole_map_kind in KIND_NAMES else OTHER
        for part in sorted(range(1, count), key=lambda part: -stats[part, 4])[: MAX_OBJECTS // 4]:
            own = Box(*stats[part, :4].tolist())
            box, velocity = own.scaled(*zoom), [0.0, 0.0, 0.0]
            identity = max(earlier, key=lambda other: earlier[other].iou(box), default=0)
            if identity and earlier[identity].iou(box) > 0.1:
                before = self.objects[identity]
                if earlier.pop(identity).iou(box) > 0.3 and time_ms > before.time_ms:
                    travel = np.subtract(box.centre, before.drawn_at.centre)
                    velocity[:2] = (travel * 1000 / (time_ms - before.time_ms)).tolist()
            else:
                identity = next(unused)
            motion, shape = Motion.of(box, velocity), encode_map(parts[own.slices()] == part)
            yield identity, Shown(motion, time_ms, kind, shape, b"", motion.box)

    def save(self) -> bytes:
        if self.reference is None:
            return b""
        reference = self.reference
        return SceneCheckpoint(
            canvas=canvas_of(reference.width, reference.height, self.grid),
            base=reference.base,
            view=reference.view,
            reference=reference.changes,
            objects=[
                HeldObject(
                    object=object_record(identity, shown.motion, shown.kind, shown.shape, shown.look),
                    time_ms=shown.time_ms,
                    drawn_at=Motion.of(shown.drawn_at)[:4],
                )
                for identity, shown in self.objects.items()
            ],
            digest=self.digest,
            updated_ms=self.updated_ms,
            moment_ms=self.moment_ms,
            video=[*self.video.frames, *self.video.waiting.values()],
            video_frames=len(self.video.frames),
            next_piece=self.video.next_index,
        ).SerializeToString()

    @staticmethod
    def load(data: bytes) -> "Scene":
        if not data:
            return Scene()
        saved = SceneCheckpoint.FromString(data)
        reference = Reference(saved.canvas.width, saved.canvas.height, saved.base, saved.view, tuple(saved.reference))
        objects = {
            identity: Shown(motion, held.time_ms, kind, shape, look, Motion(*held.drawn_at).box)
            for held in saved.objects
            for identity, motion, kind, shape, look in [read_record(held.object)]
        }
        waiting = {held.piece.index: held for held in saved.video[saved.video_frames :]}
        video = Video(tuple(saved.video[: saved.video_frames]), saved.next_piece, waiting)
        moment_ms = saved.moment_ms if saved.HasField("moment_ms") else None
        return Scene(reference, _blank(saved.canvas).grid, objects, saved.digest, saved.updated_ms, moment_ms, video)


def canvas_of(width: int, height: int, grid: Box) -> Canvas:
    return Canvas(width=width, height=height, grid_width=int(grid.width), grid_height=int(grid.height))


def _blank(canvas: Canvas) -> Scene:
    check_frame_size(canvas.width, canvas.height)
    fits = canvas.grid_width <= canvas.width and canvas.grid_height <= canvas.height
    if not (fits and 0 < canvas.grid_width * canvas.grid_height <= MAX_MAP_PX):
        raise PeerError("the map grid is empty or too large")
    return Scene(Reference(canvas.width, canvas.height), Box(0, 0, canvas.grid_width, canvas.grid_height))
