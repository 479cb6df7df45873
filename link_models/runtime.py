"""Runs a network on ONNX Runtime, or in torch where there is CUDA. Arrays in, arrays out."""

import ctypes.util
import importlib.util
from collections.abc import Callable
from functools import cache
from typing import Literal

import onnxruntime

from link_core.arrays import Array
from link_core.errors import InputError
from link_models.batcher import Batcher
from link_models.catalogue import Model

Device = Literal["cpu", "cuda"]
Graph = Callable[..., list[Array]]


def pick_device(wanted: Literal["auto"] | Device) -> Device:
    if wanted == "cpu":
        return "cpu"
    # Importing torch takes seconds, so look for the driver first.
    if importlib.util.find_spec("torch") and ctypes.util.find_library("cuda"):
        import torch

        if torch.cuda.is_available():
            return "cuda"
    if wanted == "cuda":
        raise InputError("device cuda needs an NVIDIA GPU and the `gpu` extra")
    return "cpu"


@cache
def load_graph(model: Model, graph: str, device: Device = "cpu") -> Graph:
    """One thread each: streams and services supply the parallelism, and results stay reproducible."""
    if device == "cuda":
        from link_models.networks.graphs import torch_graph

        return Batcher(torch_graph(model, graph, device))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.read(f"{graph}.onnx"), options, ["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]
    return lambda *inputs: list(session.run(None, dict(zip(names, inputs, strict=True))))
