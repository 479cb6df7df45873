"""Follows objects from map to map, and measures their motion."""

import math
from collections import deque
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import mul

import cv2
import numpy as np

from edge_node.scene.blobs import NOTCH, SLIGHT_NOTCH, depth_of, find_blobs, tight
from link_core.arrays import Array, Mask
from link_core.camera_motion import follow
from link_core.scene.motion import Box, Motion
from link_core.scene.sprite import VEHICLE

MAX_TRACKS = 60
_COAST_MS = 300
_SHARE_AFTER_MS = 400
_ONE_BYTE_IDS = 63
_PATH_MS = 550


@dataclass(eq=False)
class Track:
    """`mask` covers `box`, on the map grid. `velocity` is x and y in pixels a second, and growth a second."""

    identity: int
    box: Box
    mask: Mask
    born_ms: int
    seen_ms: int
    votes: Array = field(default_factory=lambda: np.zeros(4))
    velocity: tuple[float, float, float] = (0.0, 0.0, 0.0)
    jitter: tuple[float, float] = (0.0, 0.0)
    """How far this frame puts it off its smooth path, as when a camera repeats or drops frames."""
    apart_ms: int = 0
    """How long it has been a blob of its own."""
    apart_px: int = 0
    path: deque[tuple[int, float, float, float]] = field(default_factory=deque)
    """Recent (time, x, y, log of size), summed from frame to frame so that merges and edges leave no jumps."""
    bulk_px: float = 0
    """Its box's area; or, for a chain of distant vehicles, about one of theirs."""
    parted_ms: int = -1
    """When another object last came out of it."""
    rested_ms: int = 0
    rested_at: Box = Box(0, 0, 0, 0)

    @property
    def kind(self) -> int:
        return int(self.votes[1:].argmax()) + 1

    def motion_from(self, box: Box) -> Motion:
        return Motion.of(box._replace(left=box.left - self.jitter[0], top=box.top - self.jitter[1]), self.velocity)

    def expected(self, time_ms: int) -> Box:
        seconds = (time_ms - self.seen_ms) / 1000
        left, top = (round(at + speed * seconds) for at, speed in zip(self.box[:2], self.velocity, strict=False))
        return self.box._replace(left=left, top=top)


Flows = dict[Track, tuple[float, float, float]]
"""Each object's shift and log growth since the last frame."""


def centroid(box: Box, mask: Mask) -> tuple[float, float]:
    moments = cv2.moments(mask.view(np.uint8), True)
    zoom_x, zoom_y, count = box.width / mask.shape[1], box.height / mask.shape[0], moments["m00"] or 1
    return box.left + (moments["m10"] / count + 0.5) * zoom_x, box.top + (moments["m01"] / count + 0.5) * zoom_y


def placed(mask: Mask, box: Box, window: Box) -> Mask:
    """`mask`, stretched over `box`, as seen through `window`."""
    matrix = box.placing(mask.shape, window)
    return cv2.warpAffine(mask.view(np.uint8), matrix, window.pixels()[2:], flags=cv2.INTER_NEAREST) > 0


def clipped(box: Box, grid: Box) -> bool:
    return box.left < 1 or box.top < 1 or box.right > grid.right - 1 or box.bottom > grid.bottom - 1


class Tracker:
    def __init__(self, has_looks: bool) -> None:
        """A look can show a queue of vehicles as one object. A bare shape cannot, so it is cut more readily."""
        self._notch = NOTCH if has_looks else SLIGHT_NOTCH
        self.tracks: list[Track] = []
        self._grey: Array | None = None
        self._last_identity = self._time_ms = 0

    def update(self, labels: Array, picture: Array, flows: Flows, time_ms: int, taken: Container[int]) -> None:
        """`picture` is the grey frame. New objects get no identity that is in `taken`."""
        grid = Box(0, 0, labels.shape[1], labels.shape[0])
        found: dict[Track, list[tuple[Box, Mask]]] = {}
        shared: set[Track] = set()
        expected = {track: track.expected(time_ms) for track in self.tracks}
        for box, mask in find_blobs(labels, self._notch)[: 2 * MAX_TRACKS]:
            owners = _owners(box, mask, expected, found)
            if not owners and len(self.tracks) < MAX_TRACKS:
                owners = [Track(self._new_identity(taken), box, mask, time_ms, time_ms)]
                parents = [t for t in found if t in expected and _overlap(t, expected[t], box, mask) > 0.4 * mask.sum()]
                for parent in parents[:1]:  # two that came as one have parted
                    owners[0].born_ms, owners[0].velocity = parent.born_ms, parent.velocity
                    if box.area > 0.25 * found[parent][0][0].area:
                        parent.parted_ms = time_ms
                    owners[0].votes, owners[0].path = parent.votes * 0.1, deque(list(parent.path)[-2:])
                self.tracks += owners
            pieces = _divide(box, mask, owners, expected) if len(owners) > 1 else [mask] * len(owners)
            for owner, piece in zip(owners, pieces, strict=True):
                if piece.any():
                    found.setdefault(owner, []).append((box, piece))
            shared.update(owners if len(owners) > 1 else ())
        for track, pieces_found in found.items():
            box, mask = _joined(pieces_found)
            _advance(track, box, mask, flows.get(track), track not in shared, grid, time_ms)
            track.votes = 0.98 * track.votes + np.bincount(labels[box.slices()][mask], minlength=4)
        self.tracks = [
            track
            for track in self.tracks
            if track in found
            or (
                time_ms - track.seen_ms <= min(_COAST_MS, track.apart_ms)
                and not labels[_core(expected[track], grid)].any()
            )
        ]
        self._grey, self._time_ms = picture, time_ms

    def carried_on(self, labels: Array, time_ms: int) -> Array:
        """The map that `update` last got, with each object moved on to this time."""
        grid, result = Box(0, 0, labels.shape[1], labels.shape[0]), np.zeros_like(labels)
        for track in self.tracks:
            box = track.expected(time_ms)
            if track.seen_ms == self._time_ms and (window := box.around(track.box).within(grid)).area:
                # What touches the picture's edge runs on past it.
                left, top, right, bottom = (
                    8 * (gap < 1)
                    for gap in (*track.box[:2], grid.right - track.box.right, grid.bottom - track.box.bottom)
                )
                mask = np.pad(track.mask, ((top, bottom), (left, right)), "edge")
                result[window.slices()][
                    placed(mask, Box(box.left - left, box.top - top, *mask.shape[::-1]), window)
                ] = track.kind
        return result

    def _new_identity(self, taken: Container[int]) -> int:
        used = {track.identity for track in self.tracks}
        small = [(self._last_identity + step) % _ONE_BYTE_IDS + 1 for step in range(_ONE_BYTE_IDS)]
        choices = [*small, *range(_ONE_BYTE_IDS + 1, 1000)]
        self._last_identity = next(choice for choice in choices if choice not in used and choice not in taken)
        return self._last_identity

    def flows(self, picture: Array) -> Flows:
        """By optical flow inside each object."""
        tracks, starts = self.tracks, []
        for track in tracks:
            inner = cv2.erode(track.mask.view(np.uint8), np.ones((3, 3), np.uint8), borderValue=(0,))
            spots = np.argwhere(inner if inner.any() else track.mask)[:, ::-1]
            count = min(len(spots), 24, 6 + len(spots) // 40)
            starts.append(spots[(np.arange(count) * 0.618034 % 1 * len(spots)).astype(int)] + track.box[:2])
        if not starts or self._grey is None:
            return {}
        ends, seen = follow(self._grey, picture, np.concatenate(starts).astype(np.float32), 9)
        flows, bounds = {}, np.cumsum([len(start) for start in starts])[:-1]
        for track, start, end, good in zip(tracks, starts, np.split(ends, bounds), np.split(seen, bounds), strict=True):
            if good.sum() >= 3:
                start, shift = start[good], (end - start)[good]
                error = np.abs(shift - np.sort(shift, 0)[len(shift) // 2]).sum(1)
                near = error <= 2 * np.sort(error)[len(error) // 2] + 0.2
                start, shift = start[near], shift[near]
                middle, mean = start.sum(0) / len(start), shift.sum(0) / len(start)
                spread = start - middle
                growth = min(max(float(np.vdot(spread, shift) / (np.vdot(spread, spread) + 30)), -0.15), 0.15)
                x, y = mean + growth * (track.box.centre - middle)
                flows[track] = float(x), float(y), math.log1p(growth)
        return flows


def _core(box: Box, grid: Box) -> tuple[slice, slice]:
    return box.grown(-box.width / 4, -box.height / 4).within(grid).slices()


def _overlap(track: Track, there: Box, box: Box, mask: Mask) -> int:
    return int(np.count_nonzero(placed(track.mask, there, box) & mask)) if there.within(box).area else 0


def _is_fragment(box: Box, mask: Mask, main: Box, main_mask: Mask) -> bool:
    """Legs under a railing, or a roof cut off by a sign."""
    reach = main.grown(0.1 * main.width, 0.25 * main.height).within(box)
    return bool(
        reach.height
        and reach.width > 0.6 * box.width
        and 0.4 * main_mask.sum() > mask.sum()
        and box.area < 0.4 * main.area
    )


def _owners(
    box: Box, mask: Mask, expected: dict[Track, Box], found: dict[Track, list[tuple[Box, Mask]]]
) -> list[Track]:
    """The tracks that a blob continues: several if they have run together, or one that it is a fragment of."""
    left, right = box.left, box.right
    beside = ((track, there) for track, there in expected.items() if left - there.width < there.left < right)
    overlap = {track: _overlap(track, there, box, mask) for track, there in beside}
    ranked = sorted(
        (track for track in overlap if overlap[track] and track not in found), key=lambda track: -overlap[track]
    )
    if ranked:
        own_px = {track: np.count_nonzero(track.mask) for track in ranked}
        keeps = [t for t in ranked if t.apart_ms >= _SHARE_AFTER_MS and overlap[t] > 0.5 * own_px[t] > 0.2 * t.apart_px]
        return [ranked[0], *(track for track in keeps if track is not ranked[0])]
    fragment_of = [t for t in found if overlap.get(t) and t.kind != VEHICLE and _is_fragment(box, mask, *found[t][0])]
    # Something fast and new does not overlap where it was, because its speed is not known yet.
    young = [
        track
        for track, there in expected.items()
        if track not in found
        and len(track.path) < 3
        and 0.4 < there.area / box.area < 2.5
        and math.dist(there.centre, box.centre) < 1.5 * max(box.width, box.height)
    ]
    return (fragment_of or sorted(young, key=lambda track: math.dist(expected[track].centre, box.centre)))[:1]


def _divide(box: Box, mask: Mask, owners: list[Track], expected: dict[Track, Box]) -> list[Mask]:
    """Gives each pixel to the nearest of the expected shapes, and the lowest one where they overlap."""
    distances = [
        cv2.distanceTransform((~placed(track.mask, expected[track], box)).view(np.uint8), cv2.DIST_L1, 3)
        - 1e-4 * expected[track].bottom
        for track in owners
    ]
    nearest = np.argmin(distances, 0)
    return [mask & (nearest == index) for index in range(len(owners))]


def _joined(pieces: list[tuple[Box, Mask]]) -> tuple[Box, Mask]:
    whole, mask = pieces[0]
    if len(pieces) > 1:
        whole = reduce(Box.around, (box for box, _ in pieces))
        mask = np.any([placed(piece, box, whole) for box, piece in pieces], 0)
    return tight(whole, mask)


def _advance(
    track: Track, box: Box, mask: Mask, flow: tuple[float, float, float] | None, apart: bool, grid: Box, time_ms: int
) -> None:
    elapsed_s, area = (time_ms - track.seen_ms) / 1000, int(np.count_nonzero(mask))
    ratio = area / np.count_nonzero(track.mask)
    whole = apart and not clipped(box, grid) and not clipped(track.box, grid) and 0.75 < ratio < 1.33
    step = tuple(speed * elapsed_s for speed in track.velocity)
    shift = np.subtract(centroid(box, mask), centroid(track.box, track.mask))
    jumped = flow is None or math.dist(flow[:2], shift) > 2 + 0.3 * math.hypot(*shift)
    leaving = track.kind == VEHICLE and clipped(box, grid) and ratio < 1
    if leaving and len(track.path) > 3:
        pass  # what is left of it misleads optical flow
    elif elapsed_s and whole and (track.kind != VEHICLE or jumped):  # limbs mislead optical flow
        step = (*shift, math.log(ratio) / 2 if track.kind == VEHICLE else 0.0)
    elif not elapsed_s and track.path:
        step = tuple(speed * (time_ms - track.path[-1][0]) / 1000 for speed in track.velocity)
    elif flow is not None and elapsed_s < 0.6:
        step = (*flow[:2], flow[2] if track.kind == VEHICLE else 0.0)
    last = track.path[-1][1:] if track.path else (0.0, 0.0, 0.0)
    track.path.append((time_ms, last[0] + step[0], last[1] + step[1], last[2] + step[2]))
    while len(track.path) > 3 and time_ms - track.path[0][0] > _PATH_MS:
        track.path.popleft()
    if apart:
        track.apart_ms, track.apart_px = track.apart_ms + time_ms - track.seen_ms, area
    if box.iou(track.rested_at) < 0.7:
        track.rested_ms, track.rested_at = time_ms, box
    track.bulk_px = box.area
    if track.kind == VEHICLE and not clipped(box, grid):
        depth = depth_of(mask, cv2.DIST_L1).max()
        track.bulk_px = min(box.area, 7 * float(depth) ** 2)
    track.box, track.mask, track.seen_ms = box, mask, time_ms
    track.velocity, jitter = _fit_path(track.path)
    track.jitter = jitter if track.kind == VEHICLE else (0.0, 0.0)


def _line(xs: list[float], ys: list[float], doubt: float) -> tuple[float, float]:
    """The slope and intercept of least squares. So few points take numpy longer."""
    mean_x = sum(xs) / len(xs)
    centred = [x - mean_x for x in xs]
    slope = sum(map(mul, centred, ys)) / (sum(map(mul, centred, centred)) + doubt)
    return slope, sum(ys) / len(ys) - slope * mean_x


def _fit_path(path: Sequence[Sequence[float]]) -> tuple[tuple[float, float, float], tuple[float, float]]:
    """Least squares under the motion model's perspective. Returns the velocity, and how far the end lies off it."""
    times_ms, xs, ys, sizes = ([value - column[-1] for value in column] for column in zip(*path, strict=True))
    seconds = [time_ms / 1000 for time_ms in times_ms]
    growth = min(max(_line(seconds, [1 - math.exp(-size) for size in sizes], 0.005)[0], -1.5), 1.5)
    warped_s = [second / max(1 - growth * second, 0.25) for second in seconds]
    (speed_x, end_x), (speed_y, end_y) = _line(warped_s, xs, 1e-6), _line(warped_s, ys, 1e-6)
    return (speed_x, speed_y, growth), (-end_x, -end_y)
