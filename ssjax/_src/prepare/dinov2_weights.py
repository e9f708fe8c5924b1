"""Builds DINOv2 from weights in the layout of Hugging Face `transformers`."""

import json
import math
import os
import pathlib

import huggingface_hub
import jax.numpy as jnp
import numpy as np
import safetensors
from flax import nnx
from huggingface_hub import errors

from ssjax._src.data.hugging_face import hub_fault
from ssjax._src.errors import UserError
from ssjax._src.prepare.dinov2 import Dinov2, Shape

_WAY_OUT = (
    "give a DINOv2 model such as facebook/dinov2-small, or a folder with its config.json and "
    "model.safetensors"
)


def load_dinov2(name_or_folder: str, *, image_size: int) -> Dinov2:
    """The pretrained model, with position embeddings resized for square pictures of this size."""
    shape = _read_shape(_find(name_or_folder, "config.json"), name_or_folder, image_size)
    path = _find(name_or_folder, "model.safetensors")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            weights = _convert(file, shape)
    except (safetensors.SafetensorError, ValueError) as error:
        raise UserError(
            f"{path} does not hold this model's weights ({error}); {_WAY_OUT}"
        ) from None
    model = nnx.eval_shape(lambda: Dinov2(shape, nnx.Rngs(0)))
    for place, parameter in nnx.to_flat_state(nnx.state(model)):
        name = ".".join(map(str, place))
        value = weights.pop(name)
        if value.shape != parameter.shape:
            raise UserError(
                f"{path}: {name} has shape {value.shape}, but config.json calls for "
                f"{parameter.shape}; take both files from one model"
            )
        parameter.set_value(jnp.asarray(value))
    return model


def _find(name_or_folder: str, filename: str) -> pathlib.Path:
    folder = pathlib.Path(os.path.expanduser(name_or_folder))
    if name_or_folder and folder.is_dir():
        if not (folder / filename).is_file():
            raise UserError(f"{folder} has no {filename}; {_WAY_OUT}")
        return folder / filename
    if folder.exists() or name_or_folder.startswith(("/", ".", "~")):
        raise UserError(f"backbone {name_or_folder!r} is not a folder; {_WAY_OUT}")
    try:
        return pathlib.Path(huggingface_hub.hf_hub_download(name_or_folder, filename))
    except (errors.HFValidationError, errors.HfHubHTTPError, errors.EntryNotFoundError) as error:
        raise UserError(
            f"backbone {name_or_folder!r} is not a folder, and its {filename} could not be "
            f"fetched from the Hugging Face Hub {hub_fault(error, _WAY_OUT)}"
        ) from None


def _read_shape(path: pathlib.Path, name: str, image_size: int) -> Shape:
    try:
        config = json.loads(path.read_bytes())
        kind, activation = config.get("model_type"), config.get("hidden_act", "gelu")
    except (ValueError, AttributeError):
        raise UserError(f"{path} is not a JSON object; {_WAY_OUT}") from None
    if kind != "dinov2":
        raise UserError(f"backbone {name!r} has the architecture {kind!r}; {_WAY_OUT}")
    swiglu = bool(config.get("use_swiglu_ffn"))
    if activation != "gelu" and not swiglu:
        raise UserError(f"backbone {name!r} uses the activation {activation!r}; {_WAY_OUT}")

    def size(field: str) -> int:
        value = config.get(field)
        if not isinstance(value, int) or value < 1:
            raise UserError(f"{path}: {field} is {value!r}, not a positive integer; {_WAY_OUT}")
        return value

    width, patch, heads = size("hidden_size"), size("patch_size"), size("num_attention_heads")
    if image_size % patch or width % heads:
        raise UserError(
            f"{path}: patch_size must divide {image_size}, and num_attention_heads must divide "
            f"hidden_size; {_WAY_OUT}"
        )
    hidden = int(width * config.get("mlp_ratio", 4))
    return Shape(
        width=width,
        layers=size("num_hidden_layers"),
        heads=heads,
        hidden=8 * math.ceil(2 * hidden // 3 / 8) if swiglu else hidden,
        patch=patch,
        side=image_size // patch,
        swiglu=swiglu,
        norm_epsilon=config.get("layer_norm_eps", 1e-6),
    )


def _convert(file: safetensors.safe_open, shape: Shape) -> dict[str, np.ndarray]:
    """The file's tensors, under the names and in the layouts of `Dinov2`'s parameters."""
    stored = set(file.keys())
    # A model with a classifier on top keeps the backbone under a prefix.
    prefix = "dinov2." if "dinov2.layernorm.weight" in stored else ""
    if f"{prefix}encoder.layer.{shape.layers}.norm1.weight" in stored:
        raise ValueError(f"it has more than the {shape.layers} layers of config.json")

    def read(name: str) -> np.ndarray:
        return file.get_tensor(prefix + name).astype(np.float32)

    projection = read("embeddings.patch_embeddings.projection.weight")
    weights = {
        "embed.kernel": projection.transpose(2, 3, 1, 0).reshape(-1, len(projection)),
        "embed.bias": read("embeddings.patch_embeddings.projection.bias"),
        "class_token": read("embeddings.cls_token").ravel(),
        "positions": _resize_positions(read("embeddings.position_embeddings")[0], shape.side),
        "norm.scale": read("layernorm.weight"),
        "norm.bias": read("layernorm.bias"),
    }
    linears = {
        "query": "attention.attention.query",
        "key": "attention.attention.key",
        "value": "attention.attention.value",
        "output": "attention.output.dense",
        "up": "mlp.weights_in" if shape.swiglu else "mlp.fc1",
        "down": "mlp.weights_out" if shape.swiglu else "mlp.fc2",
    }
    for layer in range(shape.layers):
        ours, theirs = f"blocks.{layer}", f"encoder.layer.{layer}"
        for name, source in linears.items():
            weights[f"{ours}.{name}.kernel"] = read(f"{theirs}.{source}.weight").T
            weights[f"{ours}.{name}.bias"] = read(f"{theirs}.{source}.bias")
        for name, number in (("attention", 1), ("mlp", 2)):
            weights[f"{ours}.{name}_norm.scale"] = read(f"{theirs}.norm{number}.weight")
            weights[f"{ours}.{name}_norm.bias"] = read(f"{theirs}.norm{number}.bias")
            weights[f"{ours}.{name}_scale"] = read(f"{theirs}.layer_scale{number}.lambda1")
    return weights


def _resize_positions(positions: np.ndarray, side: int) -> np.ndarray:
    """Resizes the square grid of embeddings that follows the class token's."""
    old = math.isqrt(len(positions) - 1)
    matrix = _bicubic(old, side)
    grid = positions[1:].reshape(old, old, -1)
    grid = np.einsum("ya,xb,abw->yxw", matrix, matrix, grid, optimize=True)
    return np.concatenate([positions[:1], grid.reshape(side * side, -1)], dtype=np.float32)


def _bicubic(old: int, new: int) -> np.ndarray:
    """PyTorch's bicubic resize along one axis, as a matrix.

    `jax.image.resize` differs: its kernel has a = -0.5, and it does not repeat the edge.
    """
    a = -0.75
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(taps - centres)
    kernel = np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2)
    return np.einsum("nt,nto->no", kernel, np.eye(old)[taps.clip(0, old - 1)])
