"""Turns the slots that arrived into a picture."""

from dataclasses import dataclass

import cv2
import numpy as np

from link_core.arrays import Array, Image, resize
from link_core.errors import PeerError
from link_core.uav.flight import HORIZON_SLOTS
from link_core.uav.layout import TEXTURE_BLOCKS, Geometry, check_slots, slot_symbols
from link_core.uav.patches import PRIOR_SYMBOLS, SYMBOLS
from link_core.uav.side import Side, read_side
from link_core.wire.uplink_pb2 import UavPicture
from link_models.runtime import Graph
from link_models.spectra import Selection, Spectra

TRAINED_SNR_DB = (-3.0, 27.0)


@dataclass(frozen=True)
class Decoded:
    """`arrived` is [structure or texture, patch row, patch column], 0 or 1."""

    image: Image
    arrived: Array
    geometry: Geometry

    def block_shares(self) -> list[float]:
        blocks = self.geometry.block_of_patch
        texture = np.bincount(blocks, self.arrived[1].ravel(), TEXTURE_BLOCKS)
        return [float(self.arrived[0].mean()), *(texture / np.bincount(blocks, minlength=TEXTURE_BLOCKS).clip(1))]


def read_sides(picture: UavPicture, symbols: int) -> list[Side]:
    check_slots(picture)
    sides = [read_side(slot, symbols) for slot in picture.slots]
    if len({side.part.geometry for side in sides}) > 1:
        raise PeerError("a picture's slots disagree about its size")
    return sides


def to_picture(planes: Array, geometry: Geometry) -> Image:
    """From the decoder's [RGB, y, x] in 0 to 1."""
    image = cv2.merge([cv2.convertScaleAbs(plane, alpha=255) for plane in np.maximum(planes, 0)])
    return (
        image[: geometry.height, : geometry.width]
        if geometry.native
        else resize(image, geometry.width, geometry.height)
    )


def decode(graph: Graph, spectra: Spectra, picture: UavPicture, symbols: int, texture: str, seed: int) -> Decoded:
    """`texture` says what stands in for missing texture: the prior's mean, a sample of it, or none."""
    sides = read_sides(picture, symbols)
    geometry = sides[0].part.geometry
    latent = np.zeros((SYMBOLS, geometry.patches), np.float32)
    noise, arrived = np.zeros((2, 2, geometry.patches), np.float32)
    selection = Selection(spectra, geometry)
    snr_db = np.clip(picture.snr_db or [np.inf] * HORIZON_SLOTS, *TRAINED_SNR_DB)
    for slot, (part, gain, coded_names) in zip(picture.slots, sides, strict=True):
        values, names = slot_symbols(slot), spectra.read(coded_names, len(part.texture), part.band)
        sent = spectra.sent(names, len(values) - part.structure_symbols)
        latent[selection.add(part, names, sent)] = (values / gain).clip(-60, 60)
        for block, patches in enumerate((part.structure_patches, part.texture_patches)):
            noise[block, patches], arrived[block, patches] = 10 ** (-snr_db[slot.index] / 20) / gain, 1
    fill = np.zeros((PRIOR_SYMBOLS, geometry.patches), np.float32)
    if texture == "sample":
        np.random.default_rng([seed, picture.first_slot]).standard_normal(out=fill, dtype=np.float32)
    planes = [array.reshape(1, -1, *geometry.grid) for array in (latent, noise.clip(1e-3), arrived, fill)]
    (result,) = graph(planes[0], *selection.planes(), *planes[1:], np.array([texture != "none"], np.float32))
    return Decoded(to_picture(result[0], geometry), planes[2][0], geometry)
