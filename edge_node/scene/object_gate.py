"""The default gate: sends, object by object, what the server's prediction gets wrong."""

import math
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from edge_node.scene.corrections import correction, offness
from edge_node.scene.likeness import Likeness, View
from edge_node.scene.sprite_maker import SpriteMaker
from edge_node.scene.tracker import Track, clipped
from edge_node.sender import Allowance
from link_core.scene.motion import Box, Motion
from link_core.scene.state import Scene
from link_core.wire.uplink_pb2 import SceneUpdate

_NEW, _POSITION, _LOOK = range(3)
_CONFIRM_MS = 110
_USUAL_RATE_BYTES_S = 400
"""The figures below are for this rate, and scale with it."""
_GAP_MS, _NEW_GAP_MS = 270, 160
"""Between messages, since each costs 27 bytes before it says anything."""
_LOOK_GAP_MS = 950
"""Between one object's looks, which take most of the time."""
_AMPLE_RATE_BYTES_S = 5000
"""Above this, looks come as often as the bits allow."""
_FAREWELL_MS = 1900
"""An object that left out of sight is reported with the next message, or in place of a heartbeat."""
_FULL_WORTH_SHARE = 0.0025
"""Objects that cover less of the frame than this are worth fewer bits."""
_NEW_COST, _LOOK_COST, _POSITION_COST = 4.0, 0.8, 0.15
_RIDING_EXCESS = {_NEW: 0.9, _POSITION: 0.6, _LOOK: 0.9}
"""A need this large is met when a message is going anyway."""
_USELESS_ERROR = 0.75
_LEAST_SPRITE_BYTES = 35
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


def _haste(allowance: Allowance) -> float:
    """Beyond twice the usual rate, bits buy richer looks and not more of them, which would cost time at both ends."""
    return min(2.0, allowance.rate_bytes_s / _USUAL_RATE_BYTES_S)


class ObjectGate:
    def __init__(self, make_sprite: SpriteMaker) -> None:
        self._make_sprite = make_sprite
        self._sent: dict[int, Likeness] = {}
        self._message_ms = -(10**6)

    def choose(
        self,
        tracks: list[Track],
        kept: Container[int],
        scene: Scene,
        view: View,
        allowance: Allowance,
        riding: bool,
    ) -> SceneUpdate | None:
        """`kept` objects stay though untracked. `riding` says that a message is going anyway."""
        now, grid, alive = view.moment_ms, scene.grid, {track.identity for track in tracks}
        gone = [identity for identity in scene.objects if identity not in alive and identity not in kept]
        self._sent = {identity: sent for identity, sent in self._sent.items() if identity in alive}
        tracks = [track for track in tracks if track.seen_ms == now and now - track.born_ms >= _CONFIRM_MS]
        gap_ms = _GAP_MS * _haste(allowance) ** -0.4
        if any(track.identity not in scene.objects and _worth(track.bulk_px, grid) > 0.7 for track in tracks):
            gap_ms = min(gap_ms, _NEW_GAP_MS)
        if not riding and now - self._message_ms < gap_ms:
            return None

        load = sum(_worth(track.bulk_px, grid) for track in tracks)
        richness = allowance.rate_bytes_s / _USUAL_RATE_BYTES_S * min(1.6, (3 / max(load, 1)) ** 0.5)
        richness *= float(np.interp(allowance.seconds, (0, 1.5, 2.2, 4), (0.7, 1, 1.05, 1.6)))
        needs = [need for track in tracks for need in self._needs(track, scene, view, allowance, richness)]
        haunting = any(scene.objects[identity].box_at(now).within(grid).area > 0.001 * grid.area for identity in gone)
        overdue = gone and now - self._message_ms >= _FAREWELL_MS
        if not (riding or haunting or overdue or any(need.excess >= 1 for need in needs)):
            return None
        update = SceneUpdate(gone=gone)
        for part in self._meet(
            needs, scene, view, replace(allowance, room_bytes=allowance.room_bytes - 2 * len(gone) - 4), richness
        ):
            update.MergeFrom(part)
        if not 0 < update.ByteSize() <= allowance.room_bytes:
            return None
        self._message_ms = now
        return update

    def _meet(
        self, needs: list[_Need], scene: Scene, view: View, allowance: Allowance, richness: float
    ) -> Iterable[SceneUpdate]:
        """In order of rank, while they fit. A sprite says where its object is, and so replaces a correction."""
        parts: dict[int, SceneUpdate] = {}
        sprites = 0
        for need in sorted(needs, key=lambda need: (need.rank, -need.excess)):
            track, identity = need.track, need.track.identity
            if need.excess < _RIDING_EXCESS[need.rank] or (need.goal and identity in parts):
                continue
            room = allowance.room_bytes - sum(part.ByteSize() for other, part in parts.items() if other != identity)
            room -= round(allowance.saved_bytes) * (need.rank == _LOOK)
            if need.goal:
                part = correction(identity, scene.objects[identity].motion_at(view.moment_ms), need.goal, scene.grid)
                parts |= {identity: part} if part.ByteSize() <= room else {}
            elif room >= _LEAST_SPRITE_BYTES and sprites < _MAX_SPRITES:
                sprites += 1
                part, sent = self._make_sprite(track, view, richness)
                if part.ByteSize() > room and need.rank == _NEW:
                    part, sent = self._make_sprite(track, view, richness / 6)
                if part.ByteSize() <= room:
                    parts[identity], self._sent[identity] = part, sent
        return parts.values()

    def _needs(self, track: Track, scene: Scene, view: View, allowance: Allowance, richness: float) -> Iterator[_Need]:
        now, grid, rate, worth = view.moment_ms, scene.grid, allowance.rate_bytes_s, _worth(track.bulk_px, scene.grid)
        sent, shown = self._sent.get(track.identity), scene.objects.get(track.identity)
        # The price of a bit falls as the budget fills, and with the rate.
        price = math.exp(-min(allowance.seconds, 5)) * min(1.0, 1500 / rate)
        if shown is None or sent is None or sent.track is not track or sent.shape != shown.shape:
            waited_s = (now - track.born_ms) / 1000
            yield _Need(_NEW, max(worth / 0.7, worth * min(waited_s, 2) / max(_NEW_COST * price, 0.03)), track)
            return
        predicted, age_ms = shown.motion_at(now), now - sent.made_ms
        best, error, value = sent.review(predicted, view, richness)
        soon, size = best.after(500).box, max(1, track.bulk_px / grid.area / _FULL_WORTH_SHARE) ** 0.2
        staying = 1 if clipped(shown.drawn_at, grid) else soon.within(grid).area / soon.area
        gap_ms = _LOOK_GAP_MS / size * min(1, _AMPLE_RATE_BYTES_S / rate)
        misleads = error > _USELESS_ERROR / (2 if track.parted_ms > sent.made_ms else 1)
        if misleads and worth * staying > 0.7 and age_ms > 250:
            yield _Need(_NEW, 1, track)
        elif age_ms >= gap_ms or not shown.look:
            yield _Need(_LOOK, worth * size * staying * value / (_LOOK_COST * price), track)
        if best.box.area < 4 * grid.area:
            worth = max(worth, _worth(predicted.box.within(grid).area / 2, grid))
            excess = worth * size * offness(predicted, best, grid) / (_POSITION_COST * price**0.33)
            yield _Need(_POSITION, excess, track, best)
