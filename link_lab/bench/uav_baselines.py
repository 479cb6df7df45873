"""The UAV paper's rivals. Each gets the same symbols, power, slot limit, channel draws and forecast as ours."""

import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import PIL.Image
from scipy import fft

from channel_emulator.link import Link
from channel_emulator.radios import make_radio
from edge_node.uav.encoder import fitted
from edge_node.uav.sender import UavSender
from edge_node.uav.slot_scheduler import SLOTS_TO_FILL, Forecast, best_shares, uniform_shares
from link_core.arrays import Array, Image, resize
from link_core.settings import Settings
from link_core.uav.flight import HORIZON_SLOTS, SLOT_MS
from link_core.uav.layout import SIXTEENTHS, geometry_of, picture_budget
from link_core.uav.patches import PRIOR_SYMBOLS, STRUCTURE_SYMBOLS, SYMBOLS
from link_core.wire.control_pb2 import Traffic
from link_models.catalogue import Model
from link_models.networks.graphs import torch_graph
from link_models.spectra import UNKNOWN, load_spectra
from server_node.uav.decoder import TRAINED_SNR_DB, to_picture

Rule = Callable[[Forecast, int], list[tuple[int, int]]]
_HEADER_SYMBOLS = 16
"""A picture's scale, as side information."""
_DECORRELATE = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


@dataclass(frozen=True)
class Horizon:
    symbols: int
    forecast: Forecast
    snr_db: Array
    rng: np.random.Generator

    def budget(self, image: Image) -> int:
        return picture_budget(self.symbols, image.shape[1], image.shape[0])

    @property
    def usable(self) -> Array:
        return self.snr_db >= self.forecast.threshold_db


def horizons(settings: Settings) -> Iterator[Horizon]:
    """The very channel and forecasts that the services see for a folder of pictures."""
    link, radio = Link(settings, Traffic(stream=settings.stream)), make_radio(settings, settings.stream)
    forecaster = UavSender(settings).forecaster
    for first_slot in range(0, 2**40, HORIZON_SLOTS):
        forecaster.hear(link.report(first_slot * SLOT_MS)[0].snr)
        rng = np.random.default_rng([settings.seed, first_slot])
        yield Horizon(
            settings.uav.symbols, forecaster.forecast(first_slot), radio.snr_db(first_slot, HORIZON_SLOTS), rng
        )


def _grey(image: Image) -> Image:
    return np.full_like(image, 128)


_graph = cache(torch_graph)


def deepjscc(model: Model, image: Image, horizon: Horizon, rule: Rule = uniform_shares) -> Image:
    """One stream at one rate for every patch. Patches are interleaved over the slots, so that a loss is spread out."""
    shares, budget = rule(horizon.forecast, horizon.budget(image)), horizon.budget(image)
    total = sum(count for _, count in shares)
    if not total:
        return _grey(image)
    geometry = geometry_of(image.shape[1], image.shape[0], horizon.symbols, round(SIXTEENTHS * total / budget))
    slots, order = np.zeros(geometry.patches, int), geometry.structure_patches(range(SIXTEENTHS))
    spectra, names = load_spectra(model), np.full(geometry.patches, UNKNOWN)
    sent: Array = np.ones((SYMBOLS, geometry.patches), np.float32)
    for (slot, count), patches in zip(shares, np.array_split(order, len(shares)), strict=True):
        room = max(0, count - _HEADER_SYMBOLS // 2 - STRUCTURE_SYMBOLS * len(patches))
        slots[patches], sent[STRUCTURE_SYMBOLS:, patches] = slot, spectra.sent(names[patches], room).T
    scales, sent = (plane.reshape(1, -1, *geometry.grid) for plane in (spectra.scales(names), sent))
    analysis, encoder, decoder = (
        _graph(model, f"deepjscc_{part}", "cpu") for part in ("analysis", "encoder", "decoder")
    )
    (latent,) = encoder(*analysis(fitted(image, geometry)[None]), scales, sent[:, STRUCTURE_SYMBOLS:])
    rms, slots = np.sqrt(np.square(latent[sent > 0]).mean()), slots.reshape(1, 1, *geometry.grid).repeat(2, 1)
    if not (arrived := horizon.usable[slots]).any():
        return _grey(image)
    received = latent + rms * 10 ** (-horizon.snr_db[slots[:, :1]] / 20) * horizon.rng.standard_normal(latent.shape)
    noise = rms * 10 ** (-horizon.snr_db.clip(*TRAINED_SNR_DB)[slots] / 20)
    sent, fill = sent * arrived[:, :1], np.zeros((1, PRIOR_SYMBOLS, *geometry.grid))
    inputs = received * sent, scales, sent[:, STRUCTURE_SYMBOLS:], noise, arrived, fill, [1]
    return to_picture(decoder(*(np.asarray(array, np.float32) for array in inputs))[0][0], geometry)


def linear_analog(image: Image, horizon: Horizon) -> Image:
    """Whole-image DCT, SoftCast's powers and LMMSE. The variances of its rings of frequency come free."""
    shares = best_shares(horizon.forecast, horizon.budget(image))
    if not shares:
        return _grey(image)
    coefficients = fft.dctn((image - 128.0) @ _DECORRELATE.T, axes=(0, 1), norm="ortho")
    radius = np.hypot(*np.meshgrid(*(np.arange(side) / side for side in image.shape[:2]), indexing="ij"))
    rings = (3 * (3 * np.log2(1 + 256 * radius)).astype(int)[..., None] + np.arange(3)).ravel()
    variance = (np.bincount(rings, coefficients.ravel() ** 2) / np.bincount(rings).clip(1))[rings] + 1e-9
    chosen = np.argsort(-variance, kind="stable")[: sum(count for _, count in shares)]
    slots = np.array([slot for slot, _ in shares])[np.arange(len(chosen)) % len(shares)]
    variance, noise = variance[chosen], 10 ** (-horizon.snr_db[slots] / 10)
    gain = variance**-0.25 / np.sqrt(np.sqrt(variance).mean())
    received = gain * coefficients.ravel()[chosen] + np.sqrt(noise) * horizon.rng.standard_normal(len(chosen))
    estimate = np.zeros(coefficients.size)
    estimate[chosen] = horizon.usable[slots] * received * gain * variance / (gain**2 * variance + noise)
    pixels = fft.idctn(estimate.reshape(image.shape), axes=(0, 1), norm="ortho") @ _DECORRELATE + 128
    return pixels.round().clip(0, 255).astype(np.uint8)


class Avif:
    """One picture's AVIF payloads, at the size and quality that do best within a number of bytes."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._coded: dict[tuple[float, int], tuple[int, float, bytes]] = {}

    def _decoded(self, data: bytes) -> Image:
        return resize(np.asarray(PIL.Image.open(io.BytesIO(data)).convert("RGB")), *self._image.shape[1::-1])

    def _code(self, zoom: float, quality: int) -> tuple[int, float, bytes]:
        if (zoom, quality) not in self._coded:
            file, size = io.BytesIO(), (max(8, round(side * zoom)) for side in self._image.shape[1::-1])
            PIL.Image.fromarray(resize(self._image, *size)).save(
                file, "AVIF", quality=quality, speed=6, max_threads=1, advanced={"tune": "psnr"}
            )
            data = file.getvalue()
            self._coded[zoom, quality] = (
                len(data.partition(b"mdat")[2]),
                cv2.PSNR(self._image, self._decoded(data)),
                data,
            )
        return self._coded[zoom, quality]

    def within(self, most_bytes: float) -> Image:
        bits_per_px = 8 * most_bytes / self._image[..., 0].size
        for zoom in [z for z in (1, 0.7, 0.5, 0.35, 0.25, 0.18, 0.12) if bits_per_px / z**2 > 0.12][
            : 1 if bits_per_px > 0.45 else 2
        ]:
            fits, too_fine = -2, 94
            while too_fine - fits > 2:
                middle = (fits + too_fine) // 4 * 2
                fits, too_fine = (middle, too_fine) if self._code(zoom, middle)[0] <= most_bytes else (fits, middle)
        fitting = [(psnr, data) for size, psnr, data in self._coded.values() if size <= most_bytes]
        return self._decoded(max(fitting)[1]) if fitting else _grey(self._image)


def digital(avif: Avif, image: Image, horizon: Horizon, margin: float) -> Image:
    """A capacity-achieving code across the four best forecast slots, at `margin` times their expected capacity."""
    forecast, per_slot = horizon.forecast, horizon.budget(image) // SLOTS_TO_FILL
    expected = forecast.usable_chance * np.log2(1 + 10 ** (forecast.usable_snr_db / 10)) / 2
    slots = np.argsort(-expected, kind="stable")[:SLOTS_TO_FILL]
    carried = (horizon.usable * np.log2(1 + 10 ** (horizon.snr_db / 10)) / 2)[slots].sum()
    bits = margin * expected[slots].sum()
    return avif.within(math.floor(bits * per_slot / 8)) if 0 < bits <= carried * 1.001 else _grey(image)
