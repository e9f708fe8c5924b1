"""The model that a config names."""

import dataclasses
from typing import Any

from ssjax._src.errors import UserError
from ssjax._src.models.architecture import Architecture
from ssjax.config import Config

_KINDS = ("lstm", "attention_lstm", "transformer")


def open_model(config: Config, data: dict[str, Any]) -> Architecture:
    """`data` is a result of `describe_data`. Equal models share their compiled programs."""
    fields = dataclasses.asdict(config.model)
    del fields["options"]
    return Architecture(
        **fields,
        vocabulary=len(data["vocabulary"]) + 3,
        source_kind=data["source_kind"],
        source_shape=tuple(data["source_shape"]),
        precision=config.train.precision,
    )


def model_fields(config: Config) -> dict[str, Any]:
    """The fields and options under `model` that this kind reads, under their full names."""
    model = config.model
    if model.kind not in _KINDS:
        raise UserError(f"model.kind cannot be {model.kind!r}; choose from {', '.join(_KINDS)}")
    unread = ("options", "heads" if model.kind == "lstm" else "modulation")
    return {f"model.{n}": x for n, x in dataclasses.asdict(model).items() if n not in unread}


def fewest_parameters(config: Config, vocabulary: int) -> int:
    """A lower bound, by arithmetic alone: the large matrices of the decoder."""
    model = config.model
    layer = (12 if model.kind == "transformer" else 8) * model.width
    tables = vocabulary * (1 if model.tie_embeddings else 2)
    modulation = 3 * model.modulation * (model.kind == "lstm")
    return model.width * (model.layers * layer + tables + modulation)
