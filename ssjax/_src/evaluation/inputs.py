"""New sentences, pictures and features, as a trained model's sources. No dataset is needed."""

import functools
import logging
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ssjax._src.data.tokenisers import CheckedTokeniser, unknown_warning
from ssjax._src.errors import UserError
from ssjax._src.prepare.items import MAX_CHARACTERS, composed

_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".avif")
# It ends in an extension, or is one word with a slash in it.
_FILE_NAME = re.compile(r"\w\.[A-Za-z][A-Za-z0-9]{1,4}$|^[^\s/]*/\S*$")

_log = logging.getLogger("ssjax")

# Inputs' numbers to what the model's encoder takes.
Sources = Callable[[np.ndarray], np.ndarray]


def expand(arguments: Sequence[str], source_kind: str) -> list[str]:
    """A command line's inputs, with a file's lines or a folder's pictures in its place."""
    if not arguments or source_kind not in ("source", "none"):
        return _picture_files(arguments)
    use = "translated as a sentence" if source_kind == "source" else "taken as text"
    return _sentences(arguments, use)


def _sentences(inputs: Sequence[str], use: str) -> list[str]:
    found = []
    for text in inputs:
        if os.path.isfile(path := os.path.expanduser(text)):
            from ssjax._src.prepare.readers.text import read_lines

            found += read_lines(text)
            continue
        if _FILE_NAME.search(text) or os.path.isdir(path):
            _log.warning(f"there is no file {text!r:.200}, so it is {use}")
        found.append(text)
    if not found:
        raise UserError(f"{inputs[0]} holds no sentences")
    return found


def _picture_files(inputs: Sequence[str]) -> list[str]:
    found = []
    for path in map(os.path.expanduser, inputs):
        if not os.path.exists(path):
            raise UserError(f"{path}: no such picture or folder")
        if not os.path.isdir(path):
            found.append(path)
            continue
        names = [n for n in os.listdir(path) if n.lower().endswith(_SUFFIXES) and n[0] != "."]
        if not names:
            raise UserError(f"{path} holds no pictures")
        found += [os.path.join(path, name) for name in sorted(names)]
    return found


def checked_texts(texts: Any, noun: str) -> list[str]:
    """One text or several, in the form in which `prepare` stores them."""
    texts = _listed(texts, is_one=isinstance(texts, str))
    for number, text in enumerate(texts, start=1):
        if not isinstance(text, str):
            raise UserError(f"{noun} {number} must be a str, got {text!r:.80}")
        if len(text) > MAX_CHARACTERS:
            raise UserError(f"{noun} {number} is over the limit of {MAX_CHARACTERS} characters")
    return [composed(text) for text in texts]


def _listed(values: Any, *, is_one: bool) -> list[Any]:
    return list(values) if not is_one and np.iterable(values) else [values]


class Reader:
    """Reads inputs as a run's dataset held them. `data` is the description in its `run.json`."""

    def __init__(self, data: Mapping[str, Any], tokeniser: CheckedTokeniser | None) -> None:
        self.kind, self._shape = data["source_kind"], tuple(data["source_shape"])
        self._tokeniser, self._made_by = tokeniser, (data["backbone"] or {}).get("name")
        self._network = functools.cache(self._load_network)

    def listed(self, inputs: Any) -> list[Any]:
        """One input or several, as a list. A model with no source has the one input None."""
        if self.kind == "none":
            if inputs is not None:
                raise UserError("this run's model has no source, so it takes no input")
            return [None]
        if inputs is None:
            raise UserError(f"there is no input; this run takes {self._takes}")
        if self.kind == "source":
            return checked_texts(inputs, "sentence")
        is_one = isinstance(inputs, str | bytes) or _is_picture(inputs) or self._fits(inputs)
        if not is_one and hasattr(inputs, "shape") and np.asarray(inputs).dtype.kind in "fiub":
            inputs = np.asarray(inputs)
            first = inputs[0] if inputs.ndim and len(inputs) else None
            if not (_is_picture(first) or self._fits(first)):
                self._require_picture(inputs)
        return _listed(inputs, is_one=is_one)

    def sources(self, inputs: Sequence[Any], backbone: str | None) -> Sources:
        """For a result of `listed`. Pictures are read a batch at a time."""
        if backbone and self.kind != "features":
            raise UserError(
                "--backbone is for runs on features, and this run's source is not features"
            )
        if self.kind == "none":
            return lambda items: np.zeros(len(items), np.int32)
        if self._tokeniser is not None:
            if warning := unknown_warning(self._tokeniser, inputs):
                _log.warning(warning)
            return self._tokeniser.source_rows(inputs).__getitem__

        def read(items: np.ndarray) -> np.ndarray:
            distinct, repeats = np.unique(items, return_inverse=True)
            return self._read([inputs[item] for item in distinct], backbone)[repeats]

        return read

    def _read(self, inputs: list[Any], backbone: str | None) -> np.ndarray:
        if self.kind == "image":
            return np.stack([self._picture(each, self._shape[0]) for each in inputs])
        if all(map(self._fits, inputs)):
            features = np.stack([np.reshape(each, self._shape) for each in inputs], dtype="f")
            if not np.isfinite(features).all():
                raise UserError("the features hold a value that is not finite")
            return features
        if any(map(self._fits, inputs)):
            raise UserError("some inputs are features and some are not; give one kind in a call")
        for each in inputs:
            self._require_picture(each)
        name = backbone or self._made_by
        if not name:
            raise UserError(
                "the run's features came from a file, so ssjax cannot tell what made them; name "
                "that model in --backbone, as in --backbone=facebook/dinov2-small"
            )
        network = self._network(name)
        found = network(np.stack([self._picture(each, network.image_size) for each in inputs]))
        found = found[:, : 1 if self._shape[0] == 1 else None]
        if found.shape[1:] != self._shape:
            raise UserError(
                f"{name} gives features of {found.shape[1:]}, and the run needs {self._shape}"
            )
        return found

    def _load_network(self, name: str) -> Any:
        from ssjax._src.prepare.backbone import load_backbone

        return load_backbone(name, grid=max(math.isqrt(self._shape[0] - 1), 1))

    def _fits(self, value: Any) -> bool:
        """Whether it is one item's features. A single vector may lack the first axis."""
        shape = getattr(value, "shape", None)
        return self.kind == "features" and shape is not None and self._shape in (shape, (1, *shape))

    def _picture(self, value: Any, size: int) -> np.ndarray:
        from PIL import Image

        from ssjax._src.prepare.images import load_image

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

    @property
    def _takes(self) -> str:
        pictures = "pictures, as files or as uint8 arrays of [height, width, 3]"
        features = f"{pictures}, or else features of {list(self._shape)}"
        return {"source": "sentences", "image": pictures, "features": features}[self.kind]


def _is_picture(value: Any) -> bool:
    shape: tuple[int, ...] = getattr(value, "shape", ())
    return len(shape) == 3 and shape[2] == 3 and 0 not in shape and value.dtype == np.uint8
