"""The default gate: sends, object by object, what the server's prediction gets wrong."""

import math
from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from edge_node.frames import Frame
from edge_node.scene.likeness import Likeness, View
from edge_node.scene.tracker import Track, clipped
from edge_node.sender import Allowance
from link_core.scene.map_codec import encode_map
from link_core.scene.motion import NUDGE_BITS, Box, Motion
from link_core.scene.sprite import encode_look, shrink_shape
from link_core.scene.state import Scene, object_record
from link_core.settings import SceneSettings
from link_core.wire.uplink_pb2 import SceneUpdate

_NEW, _POSITION, _LOOK = range(3)
_CONFIRM_MS = 110
_USUAL_RATE_BYTES_S = 400
"""The figures below are for this rate, and scale with it."""
_GAP_MS, _NEW_GAP_MS = 270, 160
"""Between messages, since each costs 27 bytes before it says anything."""
_LOOK_GAP_MS = 1400
"""Between one object's looks, which take most of the time."""
_AMPLE_RATE_BYTES_S = 5000
"""Above this, looks come as often as the bits allow."""
_FAREWELL_MS = 1900
"""An object that left out of sight is reported with the next message, or in place of a heartbeat."""
_SHAPE_PX, _LOOK_PX, _LOOK_QUALITY = 380, 700, 18
"""For an object that covers 1% of the frame."""
_FULL_WORTH_SHARE = 0.0025
"""Objects that cover less of the frame than this are worth fewer bits."""
_NEW_COST, _LOOK_COST, _POSITION_COST = 4.0, 2.0, 0.35
_RIDING_EXCESS = {_NEW: 0.9, _POSITION: 0.6, _LOOK: 0.9}
"""A need this large is met when a message is going anyway."""
_USELESS_ERROR = 0.75
_LOOK_AHEAD_MS = 300
_MAX_SPRITES = 12
"""For one message, which bounds the time that one frame takes."""


@dataclass(frozen=True)
class _Need:
    """`excess` is the error over what is tolerated; at 1 the need is worth a message of its own."""

    rank: int
    excess: float
    track: Track
    goal: Motion | None = None


def _worth(area_px: float, grid: Box) -> float:
    return float(min(1.0, area_px / grid.area / _FULL_WORTH_SHARE) ** 1.5)


def _offness(ours: Motion, theirs: Motion, grid: Box) -> float:
    """One minus the overlap of the two boxes, now and a moment on."""
    pairs = (ours, theirs), (ours.after(_LOOK_AHEAD_MS), theirs.after(_LOOK_AHEAD_MS))
    boxes = ([motion.box.within(grid).grown(0.5, 0.5) for motion in pair] for pair in pairs)
    return sum(1 - a.iou(b) for a, b in boxes if max(a.area, b.area) > 30) / 2


def _correction(identity: int, predicted: Motion, goal: Motion, grid: Box) -> SceneUpdate:
    nudge = predicted.nudge_towards(goal)
    if identity >> (32 - NUDGE_BITS) or _offness(predicted.nudged(nudge), goal, grid) > 0.25:
        return SceneUpdate(objects=[object_record(identity, goal)])
    return SceneUpdate(nudges=[identity << NUDGE_BITS | nudge])


class ObjectGate:
    def __init__(self, settings: SceneSettings) -> None:
        self._settings = settings
        self._sent: dict[int, Likeness] = {}
        self._message_ms = -(10**6)

    def choose(
        self,
        tracks: list[Track],
        kept: Container[int],
        scene: Scene,
        frame: Frame,
        view: View,
        allowance: Allowance,
        riding: bool,
    ) -> SceneUpdate | None:
        """`kept` objects stay though untracked. `riding` says that a message is going anyway."""
        now, grid, alive = frame.time_ms, scene.grid, {track.identity for track in tracks}
        gone = [identity for identity in scene.objects if identity not in alive and identity not in kept]
        self._sent = {identity: sent for identity, sent in self._sent.items() if identity in alive}
        tracks = [track for track in tracks if track.seen_ms == now and now - track.born_ms >= _CONFIRM_MS]
        gap_ms = _GAP_MS * (allowance.rate_bytes_s / _USUAL_RATE_BYTES_S) ** -0.4
        if any(track.identity not in scene.objects and _worth(track.bulk_px, grid) > 0.7 for track in tracks):
            gap_ms = min(gap_ms, _NEW_GAP_MS)
        if not riding and now - self._message_ms < gap_ms:
            return None

        load = sum(_worth(track.bulk_px, grid) for track in tracks)
        richness = allowance.rate_bytes_s / _USUAL_RATE_BYTES_S * min(1.6, (3 / max(load, 1)) ** 0.5)
        richness *= float(np.interp(allowance.seconds, (0, 1.5, 8), (0.7, 1, 1.3)))
        needs = [need for track in tracks for need in self._needs(track, scene, view, now, allowance, richness)]
        haunting = any(scene.objects[identity].box_at(now).within(grid).area > 0.001 * grid.area for identity in gone)
        overdue = gone and now - self._message_ms >= _FAREWELL_MS
        if not (riding or haunting or overdue or any(need.excess >= 1 for need in needs)):
            return None

        parts: dict[int, SceneUpdate] = {}
        room, sprites = allowance.room_bytes - 2 * len(gone) - 4, 0
        for need in sorted(needs, key=lambda need: (need.rank, -need.excess)):
            identity = need.track.identity
            own_room = room + parts.get(identity, SceneUpdate()).ByteSize()
            may_spend = own_room - allowance.saved_bytes * (identity in scene.objects and not need.goal)
            if need.excess < _RIDING_EXCESS[need.rank] or (need.goal and identity in parts):
                continue
            if need.goal is not None:
                part, sent = _correction(identity, scene.objects[identity].motion_at(now), need.goal, grid), None
            else:
                if may_spend < 50 or sprites == _MAX_SPRITES:
                    continue
                sprites += 1
                part, sent = self._sprite(need.track, grid, frame, view, richness)
                if (
                    part.ByteSize() > may_spend
                    and identity not in scene.objects
                    and need.track.box.area < grid.area / 4
                ):
                    part, sent = self._sprite(need.track, grid, frame, view, richness / 6)
            if part.ByteSize() <= may_spend:
                parts[identity], room = part, own_room - part.ByteSize()
                self._sent[identity] = sent or self._sent[identity]
        update = SceneUpdate(gone=gone)
        for part in parts.values():
            update.MergeFrom(part)
        if not 0 < update.ByteSize() <= allowance.room_bytes:
            return None
        self._message_ms = now
        return update

    def _needs(
        self, track: Track, scene: Scene, view: View, now: int, allowance: Allowance, richness: float
    ) -> list[_Need]:
        worth, sent, shown = (
            _worth(track.bulk_px, scene.grid),
            self._sent.get(track.identity),
            scene.objects.get(track.identity),
        )
        # The price of a bit falls as the budget fills, and with the rate.
        price = math.exp(-min(allowance.seconds, 5)) * min(1.0, 1500 / allowance.rate_bytes_s)
        if shown is None or sent is None or sent.track is not track or sent.shape != shown.shape:
            waited_s = (now - track.born_ms) / 1000
            return [_Need(_NEW, max(worth / 0.7, worth * min(waited_s, 2) / max(_NEW_COST * price, 0.03)), track)]
        predicted = shown.motion_at(now)
        best, error, value = sent.review(predicted, view, richness)
        soon = best.after(500).box
        staying = soon.within(scene.grid).area / soon.area if not clipped(shown.drawn_at, scene.grid) else 1
        size = max(1, track.bulk_px / scene.grid.area / _FULL_WORTH_SHARE) ** 0.2
        needs = [_Need(_LOOK, worth * size * staying * value / (_LOOK_COST * price), track)]
        rate = allowance.rate_bytes_s
        gap_ms = _LOOK_GAP_MS * (rate / _USUAL_RATE_BYTES_S) ** -0.35 / size * min(1, _AMPLE_RATE_BYTES_S / rate)
        if shown.look and now - sent.made_ms < gap_ms:
            needs = []
        misleads = error > _USELESS_ERROR or (track.parted_ms > sent.made_ms and error > _USELESS_ERROR / 2)
        if misleads and worth * staying > 0.7 and now - sent.made_ms > 250:
            needs = [_Need(_NEW, 1, track)]
        if best.box.area < 4 * scene.grid.area:
            offness = _offness(predicted, best, scene.grid)
            worth = max(worth, _worth(predicted.box.within(scene.grid).area / 2, scene.grid))
            needs.append(_Need(_POSITION, worth * size * offness / (_POSITION_COST * price**0.33), track, best))
        return needs

    def _sprite(
        self, track: Track, grid: Box, frame: Frame, view: View, richness: float
    ) -> tuple[SceneUpdate, Likeness]:
        """The map's and the look's resolution follow the link's rate."""
        box, look = track.box, b""
        growth = float(np.clip(1 + 0.7 * track.velocity[2], 0.8, 1.6))
        size = (growth**2 * math.sqrt(box.area * track.bulk_px) / grid.area / 0.01) ** 0.55
        richness *= 0.6 if clipped(box, grid) else 1  # more of it is about to show
        mask = shrink_shape(track.mask, min(6000, _SHAPE_PX * size * richness**0.6))
        shape = encode_map(mask, self._settings.map_codec)
        if self._settings.appearance:
            crop = frame.rgb[box.scaled(frame.width / grid.width, frame.height / grid.height).slices()]
            quality = round(float(np.clip(_LOOK_QUALITY + 6 * math.log2(richness), 8, 65)))
            look = encode_look(crop, track.mask, _LOOK_PX * size * richness**0.75, quality)
        record = object_record(track.identity, track.motion_from(box), track.kind, shape, look)
        return SceneUpdate(objects=[record]), Likeness(track, mask, shape, look, view, richness)
