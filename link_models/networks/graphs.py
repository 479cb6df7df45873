"""The graphs that each model runs as: what is exported to ONNX, and what runs in torch on CUDA."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from safetensors.torch import load
from torch import Tensor, nn

from link_core.arrays import Array
from link_core.uav.forecast_features import FEATURES
from link_core.uav.patches import PRIOR_SYMBOLS, SYMBOLS, TEXTURE_SYMBOLS
from link_models.catalogue import Model
from link_models.diffusion import PLANES, TRAITS
from link_models.look_code import VALUES
from link_models.looks import SIDE
from link_models.networks.forecaster import Forecaster
from link_models.networks.scene_decoder import SceneDecoder
from link_models.networks.stvae import StVae


@dataclass(frozen=True)
class Signature:
    """`inputs` gives an example shape for each input, in order. Pictures are uint8 and channels-last."""

    module: str
    inputs: Mapping[str, tuple[int, ...]]
    outputs: int = 1
    any_size: bool = True

    def examples(self) -> tuple[Tensor, ...]:
        return tuple(
            torch.randint(256, shape, dtype=torch.uint8) if name.endswith("picture") else torch.rand(shape) * 0.9
            for name, shape in self.inputs.items()
        )

    def free_axes(self) -> dict[str, dict[int, str]]:
        return {
            name: {0: "n"} | {axis: f"{name}_{axis}" for axis in sides if len(shape) == 4 and self.any_size}
            for name, shape in self.inputs.items()
            for sides in [(1, 2) if name.endswith("picture") else (2, 3)]
        }


def _segmenter() -> nn.Module:
    from link_models.networks.segmenter import Segmenter  # needs timm, which the `gpu` extra lacks

    return Segmenter()


def _codec(name: str) -> dict[str, Signature]:
    selection = {"scales": (1, TEXTURE_SYMBOLS, 4, 5), "sent": (1, TEXTURE_SYMBOLS, 4, 5)}
    channel = {"noise": (1, 2, 4, 5), "arrived": (1, 2, 4, 5), "fill": (1, PRIOR_SYMBOLS, 4, 5), "generate": (1,)}
    return {
        f"{name}_analysis": Signature("decoder.transform", {"picture": (1, 64, 80, 3)}),
        f"{name}_encoder": Signature("encoder", {"coefficients": (1, SYMBOLS, 4, 5), **selection}),
        f"{name}_decoder": Signature("decoder", {"symbols": (1, SYMBOLS, 4, 5), **selection, **channel}),
    }


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "segmenter": _segmenter,
    "decoder": SceneDecoder,
    "stvae": StVae,
    "deepjscc": StVae,
    "forecast": Forecaster,
}
_CROP = {"noisy": (2, 3, 48, 64), "alpha_bar": (2,), "planes": (2, PLANES, 48, 64), "traits": (2, TRAITS)}
_LOOK = {"cover": (2, 1, SIDE, SIDE), "traits": (2, TRAITS)}
GRAPHS = {
    "segmenter": {"segmenter": Signature("", {"picture": (1, 64, 80, 3), "reference_picture": (1, 64, 80, 3)}, 2)},
    "decoder": {
        "decoder": Signature("denoiser", _CROP),
        "decoder_look_encoder": Signature("look_encoder", {"picture": (2, SIDE, SIDE, 4), **_LOOK}, any_size=False),
        "decoder_look_painter": Signature("look_painter", {"code": (2, VALUES), **_LOOK}, any_size=False),
    },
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
