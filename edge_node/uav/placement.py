"""Cuts a picture's texture patches into one run for each slot (UAV paper, eq. 29), and names their spectra."""

from itertools import product
from typing import NamedTuple

import numpy as np

from edge_node.uav.slot_scheduler import Grant, Schedule
from link_core.arrays import Array
from link_core.range_coding import Bits
from link_core.uav.layout import Geometry, Part
from link_core.uav.side import GAIN_BITS, header_coder, least_symbols
from link_models.spectra import Choice, Spectra

_FEW_PATCHES = 32
"""With so few, no cut fits its slot well, and there is time to try the cuts beside it and other prices."""
_OTHER_WATERS = (-6, -3, 3, 6)


class Run(NamedTuple):
    """`code` is the side information before the gain, and `sent` is [patch, texture coefficient]."""

    part: Part
    names: Array
    code: Bits
    sent: Array


def _run(spectra: Spectra, geometry: Geometry, grant: Grant, choice: Choice, texture: range) -> Run:
    """The start of `texture` alone, if the slot is too small for all its names."""
    while True:
        part, names = Part(geometry, grant.structure, texture, choice.band), choice.names[texture.start : texture.stop]
        code = spectra.write(header_coder(part), names, choice.band)
        if (left := grant.symbols - code.length - GAIN_BITS - part.structure_symbols) >= 0:
            return Run(part, names, code, spectra.sent(names, left))
        texture = texture[: len(texture) // 2]


def place_texture(schedule: Schedule, energy: Array, spectra: Spectra) -> list[Run]:
    """One run for each grant. `energy` is [patch, texture coefficient], in the geometry's texture order."""
    geometry, grants, few = schedule.geometry, schedule.grants, len(energy) <= _FEW_PATCHES
    room = np.array([grant.symbols - least_symbols(geometry, grant.structure) for grant in grants])
    usual = spectra.choose(energy, room.sum())
    choices = [usual, *(spectra.choose_at(energy, usual.water + step) for step in _OTHER_WATERS if few)]
    cuts = np.arange(len(energy) + 1)
    if schedule.whole_blocks:
        cuts = np.flatnonzero(np.diff(geometry.block_of_patch[geometry.texture_order], prepend=-1, append=-1))
    cost = np.concatenate([[0], usual.symbols.cumsum()])[cuts]
    best: dict[int, tuple[float, list[Run]]] = {0: (0, [])}  # by how many patches are placed
    for grant, reach in zip(grants, room.cumsum() / max(1, room.sum()), strict=True):
        nearest = int(np.abs(cost - reach * cost[-1]).argmin())
        ends = cuts[-1:] if reach == 1 else cuts[max(0, nearest - few) : nearest + few + 1]
        before, best = best, {}
        for (first, (worth, runs)), end, choice in product(before.items(), ends.tolist(), choices):
            run = _run(spectra, geometry, grant, choice, range(first, max(first, end)))
            placed = first + len(run.names)
            total = worth + spectra.worth(energy[first:placed], run.names, run.sent, usual.water)
            if placed not in best or total > best[placed][0]:
                best[placed] = total, [*runs, run]
    return best[max(best)][1]
