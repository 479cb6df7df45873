"""Turns a picture and its schedule into slots of symbols."""

import math
from bisect import bisect

import cv2
import numpy as np

from edge_node.uav.placement import place_texture
from edge_node.uav.slot_scheduler import Schedule
from link_core.arrays import Image, resize
from link_core.uav.layout import Geometry
from link_core.uav.patches import PATCH_PX, STRUCTURE_SYMBOLS
from link_core.uav.side import GAIN_BITS, gain_of, with_gain
from link_core.wire.uplink_pb2 import UavSlot
from link_models.catalogue import Model
from link_models.runtime import load_graph
from link_models.spectra import Selection, load_spectra


def fitted(image: Image, geometry: Geometry) -> Image:
    """The picture, padded or shrunk to its patch grid."""
    height, width = (side * PATCH_PX for side in geometry.grid)
    if geometry.native:
        return cv2.copyMakeBorder(image, 0, height - geometry.height, 0, width - geometry.width, cv2.BORDER_REPLICATE)
    return resize(image, width, height)


class Encoder:
    def __init__(self, model: Model) -> None:
        self._analysis, self._encoder = load_graph(model, "stvae_analysis"), load_graph(model, "stvae_encoder")
        self._spectra = load_spectra(model)

    def __call__(self, image: Image, schedule: Schedule) -> list[UavSlot]:
        if not schedule.grants:
            return []
        geometry = schedule.geometry
        (coefficients,) = self._analysis(fitted(image, geometry)[None])
        energy = np.square(coefficients[0, STRUCTURE_SYMBOLS:].reshape(-1, geometry.patches)).T
        runs = place_texture(schedule, energy[geometry.texture_order], self._spectra)
        selection = Selection(self._spectra, geometry)
        positions = [selection.add(run.part, run.names, run.sent) for run in runs]
        (latent,) = self._encoder(coefficients, *selection.planes())
        symbols = [latent.reshape(-1, geometry.patches)[where] for where in positions]
        rms = math.sqrt(np.square(np.concatenate(symbols)).mean()) + 1e-9
        step = max(0, bisect(range(2**GAIN_BITS), 0.9995 / rms, key=gain_of) - 1)
        gain = min(gain_of(step), 0.9995 / rms)
        sides = (with_gain(run.code, step) for run in runs)
        return [
            UavSlot(
                index=grant.slot,
                symbols=(values * gain).astype("<f2").tobytes(),
                side=side.padded(),
                side_bits=side.length,
            )
            for grant, side, values in zip(schedule.grants, sides, symbols, strict=True)
        ]
