"""Fits the codebook of spectra, and the odds of one following another, to the choices that the edge makes with them."""

from collections.abc import Sequence

import numpy as np
import torch

from link_core.arrays import Array
from link_core.uav.patches import PRICE_BANDS
from link_models.spectra import SPECTRA, UNKNOWN, Spectra, level_of

_CLUSTERINGS, _ROUNDS = 10, 6
_FLOOR = 2e-6
"""About the variance of rounding to 8 bits."""
_PRIOR_COUNT, _MOST_ODDS = 12, 30_000


def _variances(energy: Array, names: Array) -> Array:
    """Each spectrum's mean energy, then that of all. A spectrum that nothing chose is the mean of all too."""
    rows = torch.from_numpy(energy)
    sums = torch.zeros(SPECTRA + 1, rows.shape[1]).index_add_(0, torch.from_numpy(names), rows).numpy()
    counts = np.bincount(names, minlength=SPECTRA + 1)[:, None]
    return np.where(counts, sums / counts.clip(1), sums.sum(0) / len(names)).astype(np.float32) + _FLOOR


def _clustered(energy: Array) -> Array:
    """k-means on the likelihood of independent Gaussians, from classes of equal size by activity."""
    floored = energy + 50 * _FLOOR
    names = np.log(floored).sum(1).argsort().argsort() * SPECTRA // len(energy)
    for _ in range(_CLUSTERINGS):
        variances = _variances(floored, names)[:SPECTRA]
        names = (floored @ (1 / variances).T + np.log(variances).sum(1)).argmin(1)
    return _variances(energy, names)


def fit_spectra(pictures: Sequence[Array], rooms: Sequence[float]) -> Spectra:
    """Each picture is the energy of its [patch, coefficient], and has room for so many symbols."""
    energy = np.concatenate(pictures)
    spectra = Spectra(level_of(_clustered(energy[::3].copy())), np.ones((PRICE_BANDS, SPECTRA + 1, SPECTRA), np.int16))
    for _ in range(_ROUNDS):
        choices = [spectra.choose(picture, room) for picture, room in zip(pictures, rooms, strict=True)]
        counts = np.zeros(spectra.odds.shape)
        for choice in choices:
            np.add.at(counts[choice.band], (choice.names[:-1], choice.names[1:]), 1)
        counts[:, UNKNOWN] = counts.sum(1) + 1
        counts += _PRIOR_COUNT * counts[:, UNKNOWN:] / counts[:, UNKNOWN:].sum(2, keepdims=True)
        odds = np.ceil(_MOST_ODDS * counts / counts.sum(2, keepdims=True)).astype(np.int16)
        spectra = Spectra(level_of(_variances(energy, np.concatenate([choice.names for choice in choices]))), odds)
    return spectra
