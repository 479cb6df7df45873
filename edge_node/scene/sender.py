"""Scene mode at the edge: watch the camera, then send objects over a reference, or video where that shows more."""

import math
from collections.abc import Container
from dataclasses import replace

from edge_node import zones
from edge_node.frames import Frame
from edge_node.scene.background import Background
from edge_node.scene.fallback import Fallback
from edge_node.scene.likeness import View
from edge_node.scene.mirror import Mirror
from edge_node.scene.object_gate import ObjectGate
from edge_node.scene.outline_gate import OutlineGate
from edge_node.scene.painter import Painter
from edge_node.scene.sprite_maker import SpriteMaker
from edge_node.scene.video_sender import VideoSender
from edge_node.scene.voi_gate import VoiGate
from edge_node.scene.watcher import Watcher
from edge_node.sender import Allowance, Sender
from link_core.arrays import Array
from link_core.camera_motion import grey
from link_core.scene.motion import Box
from link_core.scene.state import MAX_MOMENT_OFFSET_MS, Scene, canvas_of
from link_core.settings import Settings
from link_core.token_bucket import TokenBucket
from link_core.wire.uplink_pb2 import PublishRequest, SceneUpdate
from link_models.catalogue import find_model

_CADENCE_BYTES_S = 550
"""Below this rate, a message for every jump of an uneven camera is too dear."""
_TICKS_ABOVE_S = 0.2
"""Of the budget in hand. Objects come first."""
_WORTH_A_TICK = 0.11
"""The share of its own size by which the server's moment may misplace an object."""


class SceneSender(Sender):
    backfills = True

    def __init__(self, settings: Settings) -> None:
        self._settings, model = settings.scene, find_model("decoder", settings.models)
        self.model_version, self.mirror, self._watcher = model.version, Mirror(), Watcher(settings)
        self._object_gate, self._voi_gate = ObjectGate(SpriteMaker(settings.scene, model)), VoiGate(settings.scene)
        self._outline_gate, self._video = OutlineGate(), VideoSender()
        may_film = settings.scene.appearance and settings.scene.gate == "object"
        self._fallback = Fallback(
            settings.scene.video if may_film else "never", zones.polygons(settings.zones, "ignore")
        )
        self._painter: Painter | None = None
        self._turns = TokenBucket.full(settings.scene.segment_fps, 4 / settings.scene.segment_fps)
        """An uneven camera's fresh frames come in bursts, so only their mean rate is limited."""
        self._watched_ms = self._frame_ms = -(10**9)
        self._repeated = False

    def labels(self) -> Array:
        watcher, ahead_ms = self._watcher, 0 if self._repeated else self._frame_ms - self._watched_ms
        if not ahead_ms:
            return watcher.labels
        return watcher.tracker.carried_on(watcher.labels, watcher.cadence.moment_ms + ahead_ms)

    def settle(self, through_seq: int, lost: Container[int], digest: int) -> bool:
        missing = self.mirror.settle(through_seq, lost, digest)
        self._video.confirm(self.mirror.confirmed.video)
        if missing != []:
            self._voi_gate.forget()
        for update in reversed(missing or []):
            for change in update.reference:
                if self._painter:
                    self._painter.lost(change)
        return missing is not None

    def step(self, frame: Frame, seq: int, allowance: Allowance) -> PublishRequest | None:
        self._frame_ms, self._repeated, update = frame.time_ms, False, SceneUpdate()
        watched = self._watch(frame, allowance)
        if not (watched or self._repeated or self._fallback.wanted):
            return None
        scene, cadence = self.mirror.scene, self._watcher.cadence
        if scene.reference is None or (scene.reference.width, scene.reference.height) != (frame.width, frame.height):
            if not watched:
                return None
            update.canvas.CopyFrom(canvas_of(frame.width, frame.height, Box(0, 0, *frame.small.shape[1::-1])))
            scene, self._painter = scene.apply(update, frame.time_ms), None
            self._video.stop()
            self._voi_gate.forget()
        if self._fallback.wanted:
            self._film(update, scene, frame, watched, allowance)
        elif watched:
            self._describe(update, scene, frame, allowance)
        if cadence.uneven and (update.ByteSize() or self._tick_is_due(scene, _left(allowance, update, self._painter))):
            update.moment_ms = max(cadence.moment_ms - frame.time_ms, -MAX_MOMENT_OFFSET_MS)  # a stall adds to it
        if not 0 < update.ByteSize() <= allowance.room_bytes:
            return None
        self.mirror.sent(seq, frame.time_ms, update)
        return PublishRequest(scene=update)

    def _watch(self, frame: Frame, allowance: Allowance) -> bool:
        """Segments the frame if it is one to segment, and says whether it was."""
        watcher, now = self._watcher, frame.time_ms
        if not watcher.cadence.uneven and now - self._watched_ms < watcher.gap_ms - 1:
            return False
        self._repeated = watcher.cadence.repeats(picture := grey(frame.small), watcher.tracker.tracks, now)
        if self._repeated or (watcher.cadence.uneven and not self._turns.take(1, now)):
            return False
        follow_cadence = allowance.rate_bytes_s > _CADENCE_BYTES_S and not self._fallback.wanted
        self._watched_ms, follow_cadence = now, follow_cadence and self._settings.gate == "object"
        background = watcher.watch(frame, picture, self.mirror.scene, follow_cadence)
        self._fallback.watch(picture, background, watcher.tracker.tracks, now, allowance.rate_bytes_s)
        return True

    def _tick_is_due(self, scene: Scene, left: Allowance) -> bool:
        """Whether the server's moment misplaces an object, and the budget can spare a message to say so."""
        moment_ms = self._watcher.cadence.moment_ms
        off_s = abs(scene.moment_at(self._frame_ms) - moment_ms) / 1000
        return left.seconds > _TICKS_ABOVE_S and any(
            math.hypot(*track.velocity[:2]) * off_s > _WORTH_A_TICK * track.bulk_px**0.5
            for track in self._watcher.tracker.tracks
            if track.identity in scene.objects and track.bulk_px > 0.002 * scene.grid.area
        )

    def _film(self, update: SceneUpdate, scene: Scene, frame: Frame, watched: bool, allowance: Allowance) -> None:
        update.video.extend(self._video.step(frame, scene.video, _left(allowance, update)))
        if watched and scene.video:
            tracks, moment_ms = self._watcher.tracker.tracks, self._watcher.cadence.moment_ms
            update.MergeFrom(
                self._outline_gate.choose(tracks, scene, moment_ms, _left(allowance, update), bool(update.video))
            )

    def _describe(self, update: SceneUpdate, scene: Scene, frame: Frame, allowance: Allowance) -> None:
        watcher, background = self._watcher, self._watcher.background
        assert background and scene.reference
        self._video.stop()
        if scene.video:
            update.video_ends = True
            self._painter = Painter(background)
            self._painter.carry_on_from(scene.reference.replaced_by(scene.video.latest()))
            return
        painter = self._painter_of(background)
        if background.learned_ms == frame.time_ms:
            update.reference.extend(painter.step(scene.reference, frame.time_ms, _left(allowance, update, painter)))
            if not painter.behind:
                watcher.parked &= {track.identity for track in watcher.tracker.tracks}
        if self._settings.gate == "paper":
            objects = self._voi_gate.choose(watcher.labels, frame.time_ms, _left(allowance, update, painter))
        else:
            view = View(frame, background.image, watcher.labels, watcher.cadence.moment_ms)
            left, riding = _left(allowance, update, painter), bool(update.ByteSize())
            objects = self._object_gate.choose(watcher.tracker.tracks, watcher.parked, scene, view, left, riding)
        if objects is not None:
            update.MergeFrom(objects)

    def _painter_of(self, background: Background) -> Painter:
        if self._painter is None or self._painter.background is not background:
            restless = self._painter is not None and background.born_ms - self._painter.background.born_ms < 2000
            self._painter = Painter(background, restless)
        return self._painter


def _left(allowance: Allowance, update: SceneUpdate, painter: Painter | None = None) -> Allowance:
    room_bytes = allowance.room_bytes - update.ByteSize() - 4
    return replace(allowance, room_bytes=room_bytes, saved_bytes=painter.saved_bytes if painter else 0)
