import numpy as np
import pytest
import torch

from link_core.uav.rates import STRUCTURE_SYMBOLS, choose_levels, ladder
from link_lab.training.loop import Job, train
from link_lab.training.stvae import allocate


@pytest.mark.parametrize("mean_rate", [14, 22, 118])
def test_training_shares_symbols_as_the_edge_does(mean_rate):
    rng, rungs = np.random.default_rng(0), ladder(mean_rate)
    coefficients = rng.normal(size=(1, 256, 6, 5)) * rng.lognormal(size=(6, 5)) / np.arange(1, 257)[:, None, None]
    levels = choose_levels(coefficients[0, STRUCTURE_SYMBOLS:].reshape(-1, 30).T ** 2, rungs, 30 * mean_rate)
    rates = allocate(torch.tensor(coefficients), torch.tensor(rungs[None]), torch.tensor([mean_rate]))
    assert rates.flatten().tolist() == rungs[levels].tolist()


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
