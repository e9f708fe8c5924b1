"""Features of pictures, by a frozen DINOv2 (Oquab et al. 2023) with `transformers`' weights."""

import concurrent.futures
import math
import os
import pathlib
from typing import Annotated

import huggingface_hub
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import safetensors.numpy
from huggingface_hub import errors
from jaxtyping import Array, Float, Float16, UInt8

from ssjax._src.data.hugging_face import hub_fault
from ssjax._src.errors import RunError, UserError
from ssjax._src.prepare.images import Extractor

IMAGE_SIZE = 224
_WAY_OUT = (
    "give a DINOv2 model such as facebook/dinov2-small, or a folder with its config.json and "
    "model.safetensors"
)
_PATCHES, _POSITIONS = "embeddings.patch_embeddings.projection", "embeddings.position_embeddings"
# ImageNet's channel statistics, with which DINOv2 was trained.
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_Size = Annotated[int, msgspec.Meta(gt=0)]


class Dinov2(msgspec.Struct, frozen=True):
    """A model's `config.json`. It is called with the weights that `load_backbone` reads."""

    hidden_size: _Size
    num_hidden_layers: _Size
    num_attention_heads: _Size
    patch_size: _Size
    layer_norm_eps: float = 1e-6
    use_swiglu_ffn: bool = False
    hidden_act: str = "gelu"

    @property
    def side(self) -> int:
        """The number of patches along an edge of a picture."""
        return IMAGE_SIZE // self.patch_size

    def __call__(
        self, weights: dict[str, Array], pixels: Float[Array, "batch y x 3"]
    ) -> Float[Array, "batch token width"]:
        """Normalised pixels in; the class token and then the patch tokens, row by row, out."""

        def linear(name: str, x: Array) -> Array:
            return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

        def norm(name: str, x: Array) -> Array:
            x -= x.mean(-1, keepdims=True)
            x *= jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + self.layer_norm_eps)
            return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

        def attend(name: str, x: Array) -> Array:
            heads = (*x.shape[:2], self.num_attention_heads, -1)
            query, key, value = (
                linear(f"{name}.attention.{part}", x).reshape(heads).swapaxes(1, 2)
                for part in ("query", "key", "value")
            )
            scores = (query * query.shape[-1] ** -0.5) @ key.mT
            # A softmax whose division waits for the smaller array, after the product.
            shares = jnp.exp(scores - scores.max(-1, keepdims=True))
            mixed = (shares @ value) / shares.sum(-1, keepdims=True)
            return linear(f"{name}.output.dense", mixed.swapaxes(1, 2).reshape(x.shape))

        def mlp(name: str, x: Array) -> Array:
            if self.use_swiglu_ffn:
                gate, hidden = jnp.split(linear(f"{name}.weights_in", x), 2, axis=-1)
                return linear(f"{name}.weights_out", jax.nn.silu(gate) * hidden)
            hidden = linear(f"{name}.fc1", x)
            return linear(f"{name}.fc2", 0.5 * hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)))

        batch, side, patch = len(pixels), self.side, self.patch_size
        patches = pixels.reshape(batch, side, patch, side, patch * 3).swapaxes(2, 3)
        x = linear(_PATCHES, patches.reshape(batch, side * side, -1))
        first = jnp.broadcast_to(weights["embeddings.cls_token"], (batch, 1, self.hidden_size))
        x = jnp.concatenate([first, x], axis=1) + weights[_POSITIONS]
        for layer in (f"encoder.layer.{n}" for n in range(self.num_hidden_layers)):
            attended = attend(f"{layer}.attention", norm(f"{layer}.norm1", x))
            x += weights[f"{layer}.layer_scale1.lambda1"] * attended
            mixed = mlp(f"{layer}.mlp", norm(f"{layer}.norm2", x))
            x += weights[f"{layer}.layer_scale2.lambda1"] * mixed
        return norm("layernorm", x)


class Backbone(Extractor):
    """Maps pictures to their class token and then `grid` by `grid` means of patches, row by row.

    A call takes any number of pictures, and a picture's result does not depend on the others.
    """

    def __init__(self, model: Dinov2, weights: dict[str, Array], *, grid: int) -> None:
        super().__init__(IMAGE_SIZE)
        side, width = model.side, model.hidden_size
        grids = [n for n in range(1, side + 1) if side % n == 0]
        if grid not in grids:
            raise UserError(
                f"grid={grid} does not divide the backbone's {side} patches a side; "
                f"choose from {', '.join(map(str, grids))}"
            )
        # A CPU is fastest on several chunks at once, each small enough for its cache.
        on_cpu = jax.default_backend() == "cpu"
        self._chunk = 2 if on_cpu else 32
        self._threads = min(os.cpu_count() or 1, 8) if on_cpu else 2
        self._feature_shape, self._weights = (1 + grid * grid, width), weights

        def extract(weights: dict[str, Array], pictures: Array) -> Float[Array, "n vector width"]:
            # Accelerators round products by default; features must agree between machines.
            with jax.default_matmul_precision("highest"):
                tokens = model(weights, (pictures / 255 - _MEAN) / _DEVIATION)
            cells = tokens[:, 1:].reshape(-1, grid, side // grid, grid, side // grid, width)
            pooled = cells.mean((2, 4)).reshape(-1, grid * grid, width)
            return jnp.concatenate([tokens[:, :1], pooled], axis=1).astype(jnp.float16)

        chunk = jax.ShapeDtypeStruct((self._chunk, IMAGE_SIZE, IMAGE_SIZE, 3), jnp.uint8)
        self._extract = jax.jit(extract).lower(self._weights, chunk).compile()

    def __call__(
        self, pictures: UInt8[np.ndarray, "n 224 224 3"]
    ) -> Float16[np.ndarray, "n vector width"]:
        pictures = np.asarray(pictures)
        if pictures.dtype != np.uint8 or pictures.shape[1:] != (IMAGE_SIZE, IMAGE_SIZE, 3):
            raise UserError(
                f"the backbone takes uint8 RGB pictures of shape (n, {IMAGE_SIZE}, {IMAGE_SIZE}, "
                f"3), not {pictures.dtype} of shape {pictures.shape}; resize and convert them"
            )
        features = np.empty((len(pictures), *self._feature_shape), np.float16)

        def fill(start: int) -> None:
            chunk = pictures[start : start + self._chunk]
            padded = np.pad(chunk, [(0, self._chunk - len(chunk)), (0, 0), (0, 0), (0, 0)])
            result = np.asarray(self._extract(self._weights, padded))
            features[start : start + len(chunk)] = result[: len(chunk)]

        with concurrent.futures.ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(fill, range(0, len(pictures), self._chunk)))
        if not np.isfinite(features).all():
            raise RunError("the backbone gave non-finite features; its weights may be damaged")
        return features


def load_backbone(name_or_folder: str, *, grid: int = 2) -> Backbone:
    """Loads a DINOv2 by its Hugging Face name, or from a folder in that layout, and compiles it."""
    model = _read_config(_find(name_or_folder, "config.json"), name_or_folder)
    path = _find(name_or_folder, "model.safetensors")
    try:
        # A model with a classifier on top keeps the backbone under a prefix.
        stored = safetensors.numpy.load_file(path).items()
        weights = {name.removeprefix("dinov2."): np.asarray(w, np.float32) for name, w in stored}
        if f"encoder.layer.{model.num_hidden_layers}.norm1.weight" in weights:
            raise ValueError(f"it has more than {model.num_hidden_layers} layers")
        weights = {name: w.T if w.ndim == 2 else w for name, w in weights.items()}
        kernel = weights[f"{_PATCHES}.weight"]
        weights[f"{_PATCHES}.weight"] = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
        weights[_POSITIONS] = _resize_positions(weights[_POSITIONS][0], model.side)
        jax.eval_shape(model.__call__, weights, jnp.zeros((1, IMAGE_SIZE, IMAGE_SIZE, 3)))
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} does not hold the weights that config.json calls for ({error}); {_WAY_OUT}"
        ) from None
    return Backbone(model, jax.device_put(weights), grid=grid)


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


def _read_config(path: pathlib.Path, name: str) -> Dinov2:
    try:
        config = msgspec.json.decode(path.read_bytes(), type=dict)
        if (kind := config.get("model_type")) != "dinov2":
            raise UserError(f"backbone {name!r} has the architecture {kind!r}; {_WAY_OUT}")
        model = msgspec.convert(config, Dinov2)
    except msgspec.MsgspecError as error:
        raise UserError(f"{path} is not a model's settings ({error}); {_WAY_OUT}") from None
    if model.hidden_act != "gelu" and not model.use_swiglu_ffn:
        raise UserError(f"backbone {name!r} uses the activation {model.hidden_act!r}; {_WAY_OUT}")
    if IMAGE_SIZE % model.patch_size:
        raise UserError(f"{path}: patch_size must divide {IMAGE_SIZE}; {_WAY_OUT}")
    return model


def _resize_positions(positions: np.ndarray, side: int) -> np.ndarray:
    """Resizes the square grid of embeddings that follows the class token's, as PyTorch's bicubic.

    `jax.image.resize` differs: its kernel has a = -0.5, and it does not repeat the edge.
    """
    a, old = -0.75, math.isqrt(len(positions) - 1)
    centres = (np.arange(side)[:, None] + 0.5) * old / side - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(taps - centres)
    kernel = np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2)
    matrix = np.einsum("nt,nto->no", kernel, np.eye(old)[taps.clip(0, old - 1)])
    grid = positions[1:].reshape(old, old, -1)
    grid = np.einsum("ya,xb,abw->yxw", matrix, matrix, grid, optimize=True)
    return np.concatenate([positions[:1], grid.reshape(side * side, -1)], dtype=np.float32)
