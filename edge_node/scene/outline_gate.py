"""While video is shown, objects still cross the link for maps, boxes and events: as outlines, on a small budget."""

from edge_node.scene.corrections import correction, offness
from edge_node.scene.tracker import Track
from edge_node.sender import Allowance
from link_core.scene.map_codec import encode_map
from link_core.scene.records import sprite_update
from link_core.scene.sprite import shrink_shape
from link_core.scene.state import Scene
from link_core.token_bucket import TokenBucket
from link_core.wire.uplink_pb2 import SceneUpdate

_SHARE = 0.07
_LEAST_AREA_SHARE, _CONFIRM_MS = 0.0012, 110
_SHAPE_PX = 300
"""At 20 kbit/s."""
_MOVE_ABOVE, _RESHAPE_ABOVE, _SHAPE_LASTS_MS = 0.15, 0.45, 2500
_MAX_SHAPES, _PATIENCE_MS, _MESSAGE_BYTES = 4, 250, 28


class OutlineGate:
    def __init__(self) -> None:
        self._money = TokenBucket(0, 10, 0)
        self._chosen_ms = 0
        self._shaped_ms: dict[int, int] = {}

    def choose(self, tracks: list[Track], scene: Scene, now: int, allowance: Allowance, riding: bool) -> SceneUpdate:
        """New objects come first, then the largest errors. They wait for a frame of video to ride with, if they can."""
        self._money.rate_per_s = _SHARE * allowance.rate_bytes_s
        self._money.advance(now)
        if not riding and (now - self._chosen_ms < _PATIENCE_MS or self._money.level < 3 * _MESSAGE_BYTES):
            return SceneUpdate()
        self._chosen_ms = now
        grid, alive = scene.grid, {track.identity for track in tracks}
        self._shaped_ms = {identity: self._shaped_ms.get(identity, now) for identity in alive}
        update, needs = SceneUpdate(gone=[identity for identity in scene.objects if identity not in alive]), []
        for track in tracks:
            if track.seen_ms == now and now - track.born_ms >= _CONFIRM_MS:
                shown, goal = scene.objects.get(track.identity), track.motion_from(track.box)
                error = offness(shown.motion_at(now), goal, grid) if shown else 3
                if shown or track.bulk_px > _LEAST_AREA_SHARE * grid.area:
                    needs.append((error, track, goal))
        shapes, richness = 0, allowance.rate_bytes_s / 2500
        for error, track, goal in sorted(needs, key=lambda need: -need[0] * need[1].box.area ** 0.5):
            identity, spare = track.identity, self._money.level - update.ByteSize()
            old = now - self._shaped_ms[identity] > _SHAPE_LASTS_MS / richness**0.5 and spare > self._money.rate_per_s
            if reshape := (error > _RESHAPE_ABOVE or old) and shapes < _MAX_SHAPES and spare > 0:
                shape = encode_map(shrink_shape(track.mask, _SHAPE_PX * richness**0.6))
                part, shapes = sprite_update(identity, goal, track.kind, shape, b""), shapes + 1
            elif error > _MOVE_ABOVE and identity in scene.objects and spare > 0:
                part = correction(identity, scene.objects[identity].motion_at(now), goal, grid)
            else:
                continue
            if update.ByteSize() + part.ByteSize() <= allowance.room_bytes:
                update.MergeFrom(part)
                self._shaped_ms[identity] = now if reshape else self._shaped_ms[identity]
        self._money.level -= update.ByteSize() + _MESSAGE_BYTES * (not riding and update.ByteSize() > 0)
        return update
