import numpy as np
import pytest
import torch

from link_core.uav.patches import TEXTURE_SYMBOLS
from link_lab.training.loop import Job, train
from link_lab.training.spectra import fit_spectra


def test_fitted_spectra_send_the_coefficients_that_each_kind_of_patch_has():
    rng = np.random.default_rng(0)
    kinds = np.arange(TEXTURE_SYMBOLS) // 30 == np.arange(4)[:, None]
    pictures = [
        np.float32((kinds[rng.integers(4, size=64)] + 1e-4) * rng.normal(size=(64, TEXTURE_SYMBOLS)) ** 2)
        for _ in range(41)
    ]
    spectra, unseen = fit_spectra(pictures[1:], [64 * 36] * 40), pictures[0]
    sent = spectra.sent(spectra.choose(unseen, 64 * 36).names, 64 * 30)
    assert unseen[sent].sum() > 0.97 * unseen.sum()


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch):
    def run(folder, breaks_at=None):
        torch.manual_seed(0)
        net, calls = torch.nn.Conv2d(8, 8, 1), iter(range(1000))

        def loss_of(x):
            if net.training and next(calls) == breaks_at:
                raise KeyboardInterrupt
            return (net(x) - x).square().mean()

        history = train(
            "net", net, lambda rng, _: [rng.normal(size=(4, 8, 2, 2))], loss_of, Job(folder, folder, 120), 0.05
        )
        assert history.curve[-1][2] < history.curve[0][2] / 10
        return net.weight

    monkeypatch.setattr("link_lab.training.loop.CHECKPOINT_EVERY_S", 0)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", breaks_at=50)
    assert torch.equal(run(tmp_path / "broken"), run(tmp_path / "whole"))
