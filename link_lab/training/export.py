"""Writes a trained network as safetensors, ONNX graphs and a card. Weights are stored in half precision."""

import hashlib
import io
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from safetensors.torch import save
from torch import nn

from link_models.look_code import PRIOR_FILE
from link_models.networks.graphs import GRAPHS, Signature
from link_models.networks.scene_decoder import SceneDecoder
from link_models.networks.stvae import StVae
from link_models.spectra import spectra_file


def _onnx(module: nn.Module, signature: Signature) -> bytes:
    traced, outputs = io.BytesIO(), [f"output_{index}" for index in range(signature.outputs)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            signature.examples(),
            traced,  # type: ignore[arg-type]
            input_names=list(signature.inputs),
            output_names=outputs,
            dynamic_axes=signature.free_axes(),
            opset_version=18,
            dynamo=False,
        )
    model = onnx.load_from_string(traced.getvalue())
    del model.graph.output[signature.outputs :]
    for tensor in model.graph.initializer:
        values, name = onnx.numpy_helper.to_array(tensor), tensor.name
        if values.dtype == np.float32 and values.size > 1000:
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    return bytes(model.SerializeToString())


def export_model(name: str, net: nn.Module, card: dict[str, Any], folder: Path) -> None:
    net.cpu().eval()
    tensors = {
        key: (value.half() if value.numel() > 1000 and value.is_floating_point() else value).contiguous()
        for key, value in net.state_dict().items()
    }
    net.load_state_dict(tensors)
    files = {f"{name}.safetensors": save(tensors)}
    for graph, signature in GRAPHS[name].items():
        files[f"{graph}.onnx"] = _onnx(net.get_submodule(signature.module), signature)
    if isinstance(net, SceneDecoder):
        files[PRIOR_FILE] = net.prior.table().detach().numpy().astype("<f2").tobytes()
    if isinstance(net, StVae):
        files[spectra_file(name)] = net.spectra().save()
    folder.mkdir(parents=True, exist_ok=True)
    for file_name, content in files.items():
        (folder / file_name).write_bytes(content)
    hashes = {file_name: hashlib.sha256(content).hexdigest() for file_name, content in files.items()}
    card = card | {"parameters": sum(p.numel() for p in net.parameters()), "files": hashes}
    entries = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in card.items())
    (folder / f"{name}.json").write_text(f"{{\n{entries}\n}}\n")
