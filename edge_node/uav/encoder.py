"""Turns a picture and its schedule into slots of symbols."""

import math
from bisect import bisect
from dataclasses import replace

import cv2
import numpy as np

from edge_node.uav.slot_scheduler import Schedule
from link_core.arrays import Array, Image, resize
from link_core.uav.layout import BITS_PER_LEVEL, GAIN_STEPS, Geometry, Part, gain_of
from link_core.uav.rates import PATCH_PX, STRUCTURE_SYMBOLS, choose_levels, ladder
from link_core.wire.uplink_pb2 import UavSlot
from link_models.catalogue import Model
from link_models.runtime import load_graph


def fitted(image: Image, geometry: Geometry) -> Image:
    """The picture, padded or shrunk to its patch grid."""
    height, width = (side * PATCH_PX for side in geometry.grid)
    if geometry.native:
        return cv2.copyMakeBorder(image, 0, height - geometry.height, 0, width - geometry.width, cv2.BORDER_REPLICATE)
    return resize(image, width, height)


def place_texture(schedule: Schedule, energy: Array) -> list[Part]:
    """Cuts the texture patches into one run for each grant, and sets their rates to fill it (eq. 29).

    `energy` is [patch, texture coefficient].
    """
    geometry = schedule.geometry
    energy, rungs = energy[geometry.texture_order], ladder(geometry.mean_rate)
    parts = [Part(geometry, grant.structure) for grant in schedule.grants]
    room = np.array(
        [g.symbols - p.side_bits - p.structure_symbols for g, p in zip(schedule.grants, parts, strict=True)]
    )
    levels = choose_levels(energy, rungs, int(room.sum() - BITS_PER_LEVEL * len(energy)))
    cost = np.concatenate([[0], (rungs[levels] + BITS_PER_LEVEL).cumsum()])
    cuts = np.arange(len(energy) + 1)
    if schedule.whole_blocks:
        cuts = np.flatnonzero(np.diff(geometry.block_of_patch[geometry.texture_order], prepend=-1, append=-1))
    first = 0
    for index, (grant, reach) in enumerate(zip(schedule.grants, room.cumsum() / max(1, room.sum()), strict=True)):
        possible = cuts[(cuts >= first) & ((cuts - first) * (BITS_PER_LEVEL + rungs[0]) <= room[index])]
        end = int(possible[np.abs(cost[possible] - reach * cost[-1]).argmin()])
        part = replace(parts[index], first_texture=first, levels=(0,) * (end - first))
        levels = choose_levels(energy[first:end], rungs, grant.symbols - part.side_bits - part.structure_symbols)
        parts[index], first = replace(part, levels=tuple(levels.tolist())), end
    return parts


class Encoder:
    def __init__(self, model: Model) -> None:
        self._analysis, self._encoder = load_graph(model, "stvae_analysis"), load_graph(model, "stvae_encoder")

    def __call__(self, image: Image, schedule: Schedule) -> list[UavSlot]:
        if not schedule.grants:
            return []
        geometry = schedule.geometry
        (coefficients,) = self._analysis(fitted(image, geometry)[None])
        parts = place_texture(schedule, coefficients[0, STRUCTURE_SYMBOLS:].reshape(-1, geometry.patches).T ** 2)
        rates, positions = np.zeros(geometry.patches, np.float32), []
        for grant, part in zip(schedule.grants, parts, strict=True):
            own = part.rates(grant.symbols - part.side_bits)
            rates[part.texture_patches] = own
            positions.append(part.positions(own))
        (latent,) = self._encoder(
            coefficients, rates.reshape(1, 1, *geometry.grid), np.array([geometry.mean_rate], np.float32)
        )
        symbols = [latent.reshape(-1, geometry.patches)[where] for where in positions]
        rms = math.sqrt(np.square(np.concatenate(symbols)).mean()) + 1e-9
        step = max(0, bisect(range(GAIN_STEPS), 0.9995 / rms, key=gain_of) - 1)
        gain = min(gain_of(step), 0.9995 / rms)
        return [
            UavSlot(
                index=grant.slot,
                symbols=(values * gain).astype("<f2").tobytes(),
                side=replace(part, gain_step=step).side(),
                side_bits=part.side_bits,
            )
            for grant, part, values in zip(schedule.grants, parts, symbols, strict=True)
        ]
