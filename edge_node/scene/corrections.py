"""How far the server's box for an object is off, and the shortest update that puts it right."""

from link_core.scene.motion import NUDGE_BITS, Box, Motion
from link_core.scene.records import object_record
from link_core.wire.uplink_pb2 import SceneUpdate

_LOOK_AHEAD_MS = 300


def offness(ours: Motion, theirs: Motion, grid: Box) -> float:
    """One minus the overlap of the two boxes, now and a moment on."""
    pairs = (ours, theirs), (ours.after(_LOOK_AHEAD_MS), theirs.after(_LOOK_AHEAD_MS))
    boxes = ([motion.box.within(grid).grown(0.5, 0.5) for motion in pair] for pair in pairs)
    return sum(1 - a.iou(b) for a, b in boxes if max(a.area, b.area) > 30) / 2


def correction(identity: int, predicted: Motion, goal: Motion, grid: Box) -> SceneUpdate:
    nudge = predicted.nudge_towards(goal)
    if identity >> (32 - NUDGE_BITS) or offness(predicted.nudged(nudge), goal, grid) > 0.25:
        return SceneUpdate(objects=[object_record(identity, goal)])
    return SceneUpdate(nudges=[identity << NUDGE_BITS | nudge])
