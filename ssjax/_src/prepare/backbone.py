"""Feature vectors from pictures, by a frozen pretrained DINOv2."""

import concurrent.futures
import os

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Float16, UInt8

from ssjax._src.errors import RunError, UserError
from ssjax._src.prepare.dinov2 import IMAGE_SIZE, Dinov2, load_dinov2

# ImageNet's channel statistics, with which DINOv2 was trained.
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


class Backbone:
    """Maps pictures to their class token and then `grid` by `grid` means of patches, row by row.

    A call takes any number of pictures, and a picture's result does not depend on the others.

    Attributes:
        image_size: the side, in pixels, of the pictures it takes.
        batch_size: how many pictures a call needs to keep the machine busy.
    """

    image_size = IMAGE_SIZE

    def __init__(self, model: Dinov2, weights: dict[str, Array], *, grid: int) -> None:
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
        self.batch_size = 64
        self._feature_shape = (1 + grid * grid, width)
        self._weights = weights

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
    return Backbone(*load_dinov2(name_or_folder), grid=grid)
