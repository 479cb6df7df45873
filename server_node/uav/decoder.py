"""Turns the slots that arrived into a picture."""

from dataclasses import dataclass

import cv2
import numpy as np

from link_core.arrays import Array, Image, resize
from link_core.errors import PeerError
from link_core.uav.flight import HORIZON_SLOTS
from link_core.uav.layout import TEXTURE_BLOCKS, Geometry, Part, check_slots, gain_of, read_part, slot_symbols
from link_core.uav.rates import STRUCTURE_SYMBOLS, TEXTURE_SYMBOLS
from link_core.wire.uplink_pb2 import UavPicture
from link_models.runtime import Graph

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


def read_parts(picture: UavPicture, symbols: int) -> list[Part]:
    check_slots(picture)
    parts = [read_part(slot, symbols) for slot in picture.slots]
    if len({part.geometry for part in parts}) > 1:
        raise PeerError("a picture's slots disagree about its size")
    return parts


def to_picture(planes: Array, geometry: Geometry) -> Image:
    """From the decoder's [RGB, y, x] in 0 to 1."""
    image = cv2.merge([cv2.convertScaleAbs(plane, alpha=255) for plane in np.maximum(planes, 0)])
    return (
        image[: geometry.height, : geometry.width]
        if geometry.native
        else resize(image, geometry.width, geometry.height)
    )


def decode(graph: Graph, picture: UavPicture, symbols: int, texture: str, seed: int) -> Decoded:
    """`texture` says what stands in for missing texture: the prior's mean, a sample of it, or none."""
    parts = read_parts(picture, symbols)
    geometry = parts[0].geometry
    latent = np.zeros((STRUCTURE_SYMBOLS + TEXTURE_SYMBOLS, geometry.patches), np.float32)
    noise, arrived = np.zeros((2, 2, geometry.patches), np.float32)
    rates = np.zeros(geometry.patches, np.float32)
    snr_db = np.clip(picture.snr_db or [np.inf] * HORIZON_SLOTS, *TRAINED_SNR_DB)
    for slot, part in zip(picture.slots, parts, strict=True):
        values, gain = slot_symbols(slot), gain_of(part.gain_step)
        rates[part.texture_patches] = own = part.rates(len(values))
        latent[part.positions(own)] = (values / gain).clip(-60, 60)
        for block, patches in enumerate((part.structure_patches, part.texture_patches)):
            noise[block, patches], arrived[block, patches] = 10 ** (-snr_db[slot.index] / 20) / gain, 1
    fill = np.zeros((1 + TEXTURE_SYMBOLS, geometry.patches), np.float32)
    if texture == "sample":
        np.random.default_rng([seed, picture.first_slot]).standard_normal(out=fill, dtype=np.float32)
    fill[0] = texture != "none"
    planes = [array.reshape(1, -1, *geometry.grid) for array in (latent, noise.clip(1e-3), arrived, rates, fill)]
    (result,) = graph(*planes[:4], np.array([geometry.mean_rate], np.float32), planes[4])
    return Decoded(to_picture(result[0], geometry), planes[2][0], geometry)
