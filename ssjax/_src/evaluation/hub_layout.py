"""Writes a tuned model as a folder that `transformers` opens, or its adapter for `peft`."""

import json
import math
import pathlib
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from ssjax._src.data.hugging_face import load_tokeniser
from ssjax._src.data.templates import PLAIN, own_templates
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.errors import refuse_if
from ssjax._src.models.architecture import Architecture
from ssjax._src.models.pretrained.files import GENERATION, INDEX, WEIGHTS
from ssjax._src.models.pretrained.layout import read_layout, version_4_fields
from ssjax._src.models.pretrained.model import PretrainedModel, is_adapter
from ssjax._src.models.pretrained.tensors import is_flipped, stored_name
from ssjax._src.models.seam import Parameters

FILE_BYTES = 2**31  # One file's tensors are in memory at a time.
# Settings of the base's own class of tokeniser, which the exported tokenizer.json does not need.
_OF_CLASS = ("auto_map", "add_bos_token", "add_eos_token", "add_prefix_space")


def write_model(architecture: Architecture, parameters: Parameters, out: pathlib.Path) -> None:
    for name, content in model_files(architecture, parameters):
        (out / name).write_bytes(content)


def model_files(
    architecture: Architecture, parameters: Parameters, dtype: str = "float32"
) -> Iterator[tuple[str, bytes]]:
    """The name and content of the configs, and of each file of weights, with the adapter merged.

    It is merged in single precision, and only the sum is rounded to `dtype`.
    """
    model: PretrainedModel = architecture.model
    groups: list[list[str]] = []
    total, room = 0, 0
    for name, like in model.by_layer.items():
        if not is_adapter(name):
            size = jnp.dtype(dtype).itemsize * math.prod(like.shape)
            if size > room:
                groups.append([])
                room = FILE_BYTES
            groups[-1].append(name)
            total, room = total + size, room - size
    places: dict[str, str] = {}
    for number, names in enumerate(groups, 1):
        filename = f"model-{number:05}-of-{len(groups):05}.safetensors" if groups[1:] else WEIGHTS
        tensors = {
            stored_name(model.layout, n): _merged(model, parameters, n, dtype) for n in names
        }
        yield filename, safetensors.numpy.save(tensors, metadata={"format": "pt"})
        places |= dict.fromkeys(tensors, filename)
    if groups[1:]:
        yield INDEX, _json({"metadata": {"total_size": total}, "weight_map": places})
    yield "config.json", _json(_config(model, dtype))
    yield GENERATION, _json(_generation(architecture))


def adapter_files(
    architecture: Architecture, parameters: Parameters
) -> Iterator[tuple[str, bytes]]:
    """The same for the adapter alone, in single precision, under the names that `peft` gives it."""
    model: PretrainedModel = architecture.model
    files, tensors, targets = model.files, {}, set()
    for name in filter(is_adapter, model.by_layer):
        projection = stored_name(model.layout, name.rpartition("/")[0])
        key = f"base_model.model.{projection}.lora_{name[-1].upper()}.weight"
        tensors[key] = np.ascontiguousarray(parameters[name], np.float32)
        targets.add(projection.rpartition(".")[2])
    yield "adapter_model.safetensors", safetensors.numpy.save(tensors, metadata={"format": "pt"})
    alpha = model.adapter.alpha
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": files.name if files.on_hub else str(files.root),
        "revision": files.revision if files.on_hub else None,
        "r": model.adapter.rank,
        "lora_alpha": alpha if alpha % 1 else int(alpha),  # Some servers want an integer.
        "lora_dropout": 0.0,
        "target_modules": sorted(targets),
        "fan_in_fan_out": model.layout.flipped,
        "bias": "none",
        "inference_mode": True,
    }
    yield "adapter_config.json", _json(config)
    yield GENERATION, _json(_generation(architecture))


def tokeniser_files(
    model: Architecture, tokeniser: CheckedTokeniser
) -> Iterator[tuple[str, bytes]]:
    """The tokeniser is the run's own copy, under a class that takes it exactly as it is."""
    state = json.loads(tokeniser.state)
    loaded, chat = load_tokeniser(state["tokenizer"]), state.get("chat")
    yield "tokenizer.json", loaded.to_str(pretty=True).encode()
    start, end = map(loaded.id_to_token, (tokeniser.start, tokeniser.end))
    stated = model.model.files.read_json("tokenizer_config.json")
    settings = {name: value for name, value in stated.items() if name not in _OF_CLASS}
    # `transformers` 5 writes a list here, at which 4 fails. Both read the older name.
    if isinstance(settings.get("extra_special_tokens"), list):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    settings |= {
        "tokenizer_class": "PreTrainedTokenizerFast",
        # Otherwise `transformers` 4 adds `token_type_ids`, which GPT-2 embeds as words.
        "model_input_names": ["input_ids", "attention_mask"],
        "bos_token": settings.get("bos_token", start),
        "eos_token": chat["tokens"]["eos_token"] if chat else end,  # A template may write it.
        "pad_token": settings.get("pad_token") or end,
        "clean_up_tokenization_spaces": False,
    }
    templates = {name: path.read_bytes() for name, path in model.model.files.templates().items()}
    if chat and (used := chat["texts"]["default"]) != own_templates(
        str(model.model.files.root)
    ).get("default"):
        lead = [str(loaded.id_to_token(token)) for token in state["lead"] * (used == PLAIN)]
        templates = {"chat_template.jinja": "".join([*lead, used]).encode()}
        settings.pop("chat_template", None)
    yield "tokenizer_config.json", _json(settings)
    yield from templates.items()


def _config(model: PretrainedModel, dtype: str) -> dict[str, Any]:
    config = model.files.read_json("config.json")
    config |= {field: dtype for field in ("dtype", "torch_dtype") if field in config}
    if read_layout(model.files).tied and not model.layout.tied:
        config["tie_word_embeddings"] = False
    return config | version_4_fields(model.files)


def _generation(architecture: Architecture) -> dict[str, Any]:
    """Where ssjax stops, and what it never gives. The base's ways of sampling are left behind."""
    start, end, rules = architecture.start, architecture.end, architecture.rules
    ends = [end, *rules.other_ends] if rules.other_ends else end
    ids = {"bos_token_id": start, "eos_token_id": ends, "pad_token_id": end}
    never = [] if rules.says_start or start == end else [start]
    never += range(architecture.vocabulary, architecture.model.layout.rows)
    return ids | ({"suppress_tokens": never} if never else {})


def _merged(model: PretrainedModel, parameters: Parameters, name: str, dtype: str) -> np.ndarray:
    # An array keeps what the host has read of it, so the host reads a copy.
    value = np.asarray(model.weight(parameters, name).copy(), np.float32)
    owner = name.removesuffix("/weight")
    if f"{owner}/lora_a" in parameters:
        a, b = (np.asarray(parameters[f"{owner}/lora_{x}"], np.float32) for x in "ab")
        value = value + model.adapter.scale * b @ a
    refuse_if(
        dtype != "float32" and np.abs(value).max() > float(jnp.finfo(dtype).max),
        f"--precision=base: the weight {name} has grown too large for {dtype}; export in float32",
    )
    value = value.T if is_flipped(model.layout, name) else value
    return np.ascontiguousarray(value, jnp.dtype(dtype))


def _json(values: dict[str, Any]) -> bytes:
    return f"{json.dumps(values, indent=2)}\n".encode()
