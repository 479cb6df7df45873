import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from link_core.errors import InputError
from link_lab.processes import wait_for
from link_models import diffusion
from link_models.batcher import Batcher
from link_models.catalogue import SHIPPED, Model, find_model
from link_models.networks.graphs import GRAPHS, torch_graph
from link_models.runtime import load_graph


@pytest.mark.parametrize(("name", "graph"), [(name, graph) for name in GRAPHS for graph in GRAPHS[name]])
def test_the_torch_code_that_cuda_runs_agrees_with_onnx_runtime(name, graph):
    torch.manual_seed(0)
    inputs = [np.concatenate([example.numpy()] * 2) for example in GRAPHS[name][graph].examples()]
    ours, theirs = (
        Batcher(torch_graph(find_model(name), graph, "cpu"))(*inputs),
        load_graph(find_model(name), graph)(*inputs),
    )
    for a, b in zip(ours, theirs, strict=True):
        assert np.abs(a - b).max() < 0.02 * np.abs(a).max()


@pytest.mark.parametrize("name", GRAPHS)
def test_each_shipped_model_is_trained_and_has_its_card(name):
    card = find_model(name).card
    find_model(name).verify()
    assert card["data"] and card["terms"] and card["scores"]
    assert card["training"]["steps"] >= 5000
    assert card["curve"][-1][2] < card["curve"][0][2]


def test_a_corrupt_file_is_named(tmp_path):
    shutil.copytree(SHIPPED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "decoder.onnx").write_bytes(b"junk")
    with pytest.raises(InputError, match="decoder.onnx.*corrupt"):
        load_graph(Model("decoder", tmp_path), "decoder")


def test_calls_that_wait_together_run_as_one_batch():
    sizes, release = [], threading.Event()

    def double(x):
        sizes.append(len(x))
        release.wait()
        return [2 * x]

    batcher = Batcher(double)
    with ThreadPoolExecutor(5) as pool:
        results = pool.map(lambda n: batcher(np.full((1, 2), n))[0].tolist(), range(5))
        wait_for(lambda: sizes and sizes[0] + sum(map(len, batcher._waiting.values())) == 5, "every call")
        release.set()
        assert list(results) == [[[2 * n] * 2] for n in range(5)]
    assert len(sizes) <= 2


@pytest.mark.parametrize("sampler", ["ancestral", "ddim"])
def test_with_an_exact_denoiser_a_sampler_draws_the_data(sampler):
    def exact(x, alpha_bar, *_):  # for data that is normal, with a spread of 0.2
        return [alpha_bar[0] ** 0.5 * 0.04 / (alpha_bar[0] * 0.04 + 1 - alpha_bar[0]) * x]

    condition = diffusion.Condition(np.zeros((7, 64, 64), np.float32), np.zeros(6, np.float32))
    *_, drawn = diffusion.denoise(exact, [condition], [0], sampler, 1000, 0)
    assert drawn.std() == pytest.approx(0.2, rel=0.04)


def test_guidance_is_equation_18():
    condition = diffusion.Condition(np.full((7, 8, 8), 0.1, np.float32), np.zeros(6, np.float32))
    (drawn,) = diffusion.denoise(lambda x, a, planes, t: [planes[:, 6:] + 0 * x], [condition], [0], "ddim", 1, 4)
    assert drawn == pytest.approx(0.5)
