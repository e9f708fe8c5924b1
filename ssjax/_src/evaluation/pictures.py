"""New pictures and features, as a trained model's sources. No dataset is needed."""

import functools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from ssjax._src.errors import UserError, refuse_if
from ssjax._src.evaluation.inputs import as_list
from ssjax._src.prepare.images import load_image

_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".avif")


class PictureInputs:
    """Reads inputs as a run's dataset held them. `data` is the description in its `run.json`."""

    prompts = None

    def __init__(self, data: Mapping[str, Any]) -> None:
        self._shape, self._of_features = tuple(data["source_shape"]), data["source_kind"] != "image"
        self._made_by = (data["backbone"] or {}).get("name")
        self._network = functools.cache(self._load_network)
        self._takes = "pictures, as files or as uint8 arrays of [height, width, 3]"
        self._takes += f", or else features of {list(self._shape)}" * self._of_features

    def from_arguments(self, arguments: Sequence[str]) -> list[Any]:
        """A command line's inputs, with a folder's pictures in its place."""
        found = []
        for path in map(os.path.expanduser, arguments):
            refuse_if(not os.path.exists(path), f"{path}: no such picture or folder")
            if not os.path.isdir(path):
                found.append(path)
                continue
            names = [n for n in os.listdir(path) if n.lower().endswith(_SUFFIXES) and n[0] != "."]
            refuse_if(not names, f"{path} holds no pictures")
            found += [os.path.join(path, name) for name in sorted(names)]
        return found

    def listed(self, inputs: Any) -> list[Any]:
        """One input or several, as a list."""
        refuse_if(inputs is None, f"there is no input; this run takes {self._takes}")
        is_one = isinstance(inputs, str | bytes) or _is_picture(inputs) or self._fits(inputs)
        if not is_one and hasattr(inputs, "shape") and np.asarray(inputs).dtype.kind in "fiub":
            inputs = np.asarray(inputs)
            first = inputs[0] if inputs.ndim and len(inputs) else None
            if not (_is_picture(first) or self._fits(first)):
                self._require_picture(inputs)
        return as_list(inputs, is_one=is_one)

    def sources(self, inputs: Sequence[Any], backbone: str | None) -> dict[str, Any]:
        """The fields of a `Split`, for a result of `listed`. Files are read a batch at a time."""
        refuse_if(
            backbone and not self._of_features,
            "--backbone is for runs on features, and this run reads pixels",
        )

        def read(items: np.ndarray) -> np.ndarray:
            distinct, repeats = np.unique(items, return_inverse=True)
            return self._read([inputs[item] for item in distinct], backbone)[repeats]

        return {"arrays": read}

    def _read(self, inputs: list[Any], backbone: str | None) -> np.ndarray:
        if not self._of_features:
            return np.stack([self._picture(each, self._shape[0]) for each in inputs])
        if all(map(self._fits, inputs)):
            features = np.stack([np.reshape(each, self._shape) for each in inputs], dtype="f")
            refuse_if(
                not np.isfinite(features).all(), "the features hold a value that is not finite"
            )
            return features
        if any(map(self._fits, inputs)):
            raise UserError("some inputs are features and some are not; give one kind in a call")
        for each in inputs:
            self._require_picture(each)
        if not (name := backbone or self._made_by):
            raise UserError(
                "the run's features came from a file, so ssjax cannot tell what made them; name "
                "that model in --backbone, as in --backbone=facebook/dinov2-small"
            )
        network = self._network(name)
        found = network(np.stack([self._picture(each, network.image_size) for each in inputs]))
        found = found[:, : 1 if self._shape[0] == 1 else None]
        refuse_if(
            found.shape[1:] != self._shape,
            f"{name} gives features of {found.shape[1:]}, and the run needs {self._shape}",
        )
        return found

    def _load_network(self, name: str) -> Any:
        from ssjax._src.prepare.backbone import load_backbone

        return load_backbone(name, grid=max(math.isqrt(self._shape[0] - 1), 1))

    def _fits(self, value: Any) -> bool:
        """Whether it is one item's features. A single vector may lack the first axis."""
        shape = getattr(value, "shape", None)
        return self._of_features and shape is not None and self._shape in (shape, (1, *shape))

    def _picture(self, value: Any, size: int) -> np.ndarray:
        self._require_picture(value)
        if _is_picture(value):
            picture = Image.fromarray(np.asarray(value))
            return np.asarray(picture.resize((size, size), Image.Resampling.BICUBIC))
        return load_image(os.path.expanduser(value), size)

    def _require_picture(self, value: Any) -> None:
        if not (isinstance(value, str | os.PathLike) or _is_picture(value)):
            is_array = hasattr(value, "shape") and hasattr(value, "dtype")
            found = f"{value.dtype} {list(value.shape)}" if is_array else type(value).__name__
            raise UserError(f"this run takes {self._takes}; got {found}")


def _is_picture(value: Any) -> bool:
    shape: tuple[int, ...] = getattr(value, "shape", ())
    return len(shape) == 3 and shape[2] == 3 and 0 not in shape and value.dtype == np.uint8
