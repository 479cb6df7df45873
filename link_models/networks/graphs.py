"""The graphs that each model runs as: what is exported to ONNX, and what runs in torch on CUDA."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from safetensors.torch import load
from torch import Tensor, nn

from link_core.arrays import Array
from link_core.uav.forecast_features import FEATURES
from link_core.uav.rates import TEXTURE_SYMBOLS
from link_models.catalogue import Model
from link_models.diffusion import PLANES, TRAITS
from link_models.networks.denoiser import Denoiser
from link_models.networks.forecaster import Forecaster
from link_models.networks.stvae import SYMBOLS, StVae


@dataclass(frozen=True)
class Signature:
    """`inputs` gives an example shape for each input, in order. Pictures are uint8 and channels-last."""

    module: str
    inputs: dict[str, tuple[int, ...]]
    outputs: int = 1

    def examples(self) -> tuple[Tensor, ...]:
        return tuple(
            torch.randint(256, shape, dtype=torch.uint8) if name.endswith("picture") else torch.rand(shape) * 0.9
            for name, shape in self.inputs.items()
        )

    def free_axes(self) -> dict[str, dict[int, str]]:
        return {
            name: {0: "n"} | ({} if len(shape) < 4 else {1: "y", 2: "x"} if shape[3] == 3 else {2: "y", 3: "x"})
            for name, shape in self.inputs.items()
        }


def _segmenter() -> nn.Module:
    from link_models.networks.segmenter import Segmenter  # needs timm, which the `gpu` extra lacks

    return Segmenter()


def _codec(name: str) -> dict[str, Signature]:
    grid = {"rates": (1, 1, 4, 5), "mean_rate": (1,)}
    received = {"symbols": (1, SYMBOLS, 4, 5), "noise": (1, 2, 4, 5), "arrived": (1, 2, 4, 5)}
    return {
        f"{name}_analysis": Signature("decoder.transform", {"picture": (1, 64, 80, 3)}),
        f"{name}_encoder": Signature("encoder", {"coefficients": (1, SYMBOLS, 4, 5), **grid}),
        f"{name}_decoder": Signature("decoder", {**received, **grid, "fill": (1, 1 + TEXTURE_SYMBOLS, 4, 5)}),
    }


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "segmenter": _segmenter,
    "decoder": Denoiser,
    "stvae": StVae,
    "deepjscc": StVae,
    "forecast": Forecaster,
}
_CROP = {"noisy": (2, 3, 48, 64), "alpha_bar": (2,), "planes": (2, PLANES, 48, 64), "traits": (2, TRAITS)}
GRAPHS = {
    "segmenter": {"segmenter": Signature("", {"picture": (1, 64, 80, 3), "reference_picture": (1, 64, 80, 3)}, 2)},
    "decoder": {"decoder": Signature("", _CROP)},
    "stvae": _codec("stvae"),
    "deepjscc": {},  # a baseline that only the benchmark runs, in torch
    "forecast": {"forecast": Signature("", {"features": (2, FEATURES)}, 3)},
}


def load_network(model: Model) -> nn.Module:
    net = NETWORKS[model.name]()
    net.load_state_dict(load(model.read(f"{model.name}.safetensors")))
    return net.eval()


def torch_graph(model: Model, graph: str, device: str) -> Callable[..., list[Array]]:
    signature = (GRAPHS[model.name] or _codec(model.name))[graph]
    module = load_network(model).get_submodule(signature.module).to(device)

    def run(*inputs: Array) -> list[Array]:
        with torch.inference_mode(), torch.autocast("cuda", torch.float16, enabled=device == "cuda"):
            result = module(*(torch.tensor(array, device=device) for array in inputs))
        outputs = result if isinstance(result, tuple) else (result,)
        return [output.float().cpu().numpy() for output in outputs[: signature.outputs]]

    return run
