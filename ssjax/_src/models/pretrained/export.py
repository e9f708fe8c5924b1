"""Writes a tuned model as a folder that `transformers` opens."""

import json
import math
import pathlib
from typing import Any

import numpy as np
import safetensors.numpy

from ssjax._src.models.architecture import Architecture
from ssjax._src.models.pretrained.files import INDEX, WEIGHTS
from ssjax._src.models.pretrained.model import PretrainedModel, is_adapter
from ssjax._src.models.pretrained.tensors import is_flipped, stored_name
from ssjax._src.models.seam import Parameters

FILE_BYTES = 2**31  # One file's tensors are in memory at a time.


def write_model(architecture: Architecture, parameters: Parameters, out: pathlib.Path) -> None:
    """Writes the configs and the weights into the folder `out`, with the adapter merged.

    The weights are in single precision, since half would round away much of an adapter.
    """
    model: PretrainedModel = architecture.model
    groups: list[list[str]] = []
    total, room = 0, 0
    for name, like in architecture.shapes().items():
        if not is_adapter(name):
            size = 4 * math.prod(like.shape)
            if size > room:
                groups.append([])
                room = FILE_BYTES
            groups[-1].append(name)
            total, room = total + size, room - size
    places: dict[str, str] = {}
    for number, names in enumerate(groups, 1):
        filename = f"model-{number:05}-of-{len(groups):05}.safetensors" if groups[1:] else WEIGHTS
        tensors = {stored_name(model.layout, n): _merged(model, parameters, n) for n in names}
        safetensors.numpy.save_file(tensors, out / filename, metadata={"format": "pt"})
        places |= dict.fromkeys(tensors, filename)
    if groups[1:]:
        _write(out / INDEX, {"metadata": {"total_size": total}, "weight_map": places})

    config = model.files.read_json("config.json")
    config |= {field: "float32" for field in ("dtype", "torch_dtype") if field in config}
    _write(out / "config.json", config)
    # The model was tuned to stop at this token. The original's ways of sampling are left behind.
    start, end = architecture.start, architecture.end
    ids = {"bos_token_id": start, "eos_token_id": end, "pad_token_id": end}
    never = [start] * (start != end) + list(range(architecture.vocabulary, model.layout.rows))
    _write(out / "generation_config.json", ids | ({"suppress_tokens": never} if never else {}))


def _merged(model: PretrainedModel, parameters: Parameters, name: str) -> np.ndarray:
    # An array keeps what the host has read of it, so the host reads a copy.
    value, owner = np.asarray(parameters[name].copy(), np.float32), name.removesuffix("/weight")
    if f"{owner}/lora_a" in parameters:
        a, b = (np.asarray(parameters[f"{owner}/lora_{x}"], np.float32) for x in "ab")
        value = value + model.adapter.scale * b @ a
    return np.ascontiguousarray(value.T if is_flipped(model.layout, name) else value)


def _write(path: pathlib.Path, values: dict[str, Any]) -> None:
    path.write_text(json.dumps(values, indent=2) + "\n")
