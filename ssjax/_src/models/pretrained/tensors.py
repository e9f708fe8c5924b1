"""The tensors of a model's safetensors files, under our names. They are read one at a time."""

import contextlib
import dataclasses
import functools
import pathlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ssjax._src.errors import UserError
from ssjax._src.models.pretrained.family import NetworkLayout
from ssjax._src.models.pretrained.files import INDEX, WEIGHTS, Files
from ssjax._src.models.seam import Parameters

# Constants that earlier versions of `transformers` saved with the weights.
_BUFFERS = re.compile(r".*\.((attn|attention)\.(masked_)?bias|rotary_emb\.inv_freq)")


def stored_name(layout: NetworkLayout, name: str) -> str:
    return ".".join(layout.names.get(part, part) for part in name.split("/"))


def is_flipped(layout: NetworkLayout, name: str) -> bool:
    return layout.flipped and name.startswith("blocks/")


def _tables(layout: NetworkLayout) -> tuple[str, str]:
    """The stored names of the head and of the embedding."""
    return stored_name(layout, "unembed/weight"), stored_name(layout, "embed/weight")


@functools.lru_cache(maxsize=64)
def as_stored(files: Files, layout: NetworkLayout) -> NetworkLayout:
    """Untied if the files hold a head that is not the embedding, whatever config.json says."""
    if not (layout.tied and files.may_store(_tables(layout)[0])):
        return layout
    places = _places(files.weights(), layout)
    pair = [places.get(name) for name in _tables(layout)]
    if not (pair[0] and pair[1]):
        return layout
    return dataclasses.replace(layout, tied=np.array_equal(_read(*pair[0]), _read(*pair[1])))


def _places(
    paths: list[pathlib.Path], layout: NetworkLayout
) -> dict[str, tuple[pathlib.Path, str]]:
    """Each tensor's file and its key there, by its full name, which the first GPT-2 files lack."""
    head, embedding = _tables(layout)
    prefix, places = embedding.partition(".")[0] + ".", {}
    for path in paths:
        with _opened(path) as file:
            for key in file.keys():  # noqa: SIM118 (It is no dictionary.)
                places[key if key == head else prefix + key.removeprefix(prefix)] = path, key
    return places


class Tensors:
    """Refuses files that do not hold exactly the weights in `shapes`, by their headers."""

    def __init__(self, files: Files, layout: NetworkLayout, shapes: Parameters) -> None:
        paths, headers = files.weights(), {}
        if not paths:
            raise UserError(
                f"{files.name} has no {WEIGHTS} and no {INDEX}, and ssjax loads no pickle such as "
                "pytorch_model.bin; save the model again with `save_pretrained` of transformers"
            )
        self._layout, self._places = layout, _places(paths, layout)
        head, embedding = _tables(layout)
        if layout.tied and head in self._places:  # Either name may hold the one tensor.
            self._places.setdefault(embedding, self._places.pop(head))
        for name, (path, key) in self._places.items():
            with _opened(path) as file:
                part = file.get_slice(key)
                headers[name] = tuple(part.get_shape()), part.get_dtype()

        def refuse(fault: str) -> UserError:
            return UserError(f"{files.name}: {fault}; take config.json and weights from one model")

        for name, like in shapes.items():
            key = stored_name(layout, name)
            if key not in headers:
                raise refuse(f"the weights lack the tensor {key}")
            shape, dtype = headers.pop(key)
            wanted = like.shape[::-1] if is_flipped(layout, name) else like.shape
            if dtype not in ("F32", "BF16", "F16"):
                raise refuse(f"{key} is of the type {dtype}, and quantised weights are unsupported")
            if shape != wanted:
                raise refuse(f"{key} has the shape {shape}, and config.json calls for {wanted}")
        if surplus := [key for key in headers if not _BUFFERS.fullmatch(key)]:
            raise refuse(f"config.json has no place for the tensor {surplus[0]}")

    def read(self, name: str) -> np.ndarray:
        tensor = _read(*self._places[stored_name(self._layout, name)])
        return np.ascontiguousarray(tensor.T) if is_flipped(self._layout, name) else tensor


def _read(path: pathlib.Path, key: str) -> np.ndarray:
    # Opened anew each time, since the pages that an open file has mapped stay in memory.
    with _opened(path) as file:
        return file.get_tensor(key)


@contextlib.contextmanager
def _opened(path: pathlib.Path) -> Iterator[Any]:
    import safetensors

    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is no whole safetensors file ({error}); get it again") from None
