"""The model that a config names, and the fields that it reads."""

import inspect
import json
from typing import Any

from ssjax._src.core.decoder import Specials
from ssjax._src.data.tokenisers import stored_vocabulary
from ssjax._src.errors import UserError
from ssjax._src.models.architecture import BUILT_IN, Architecture, constructor_of, supplied_to
from ssjax._src.models.checks import blamed
from ssjax._src.models.seam import ALL_FIELDS, FIELDS, Abilities
from ssjax._src.settings import user_code
from ssjax.config import Config


def open_model(config: Config, data: dict[str, Any]) -> Architecture:
    """`data` is a result of `describe_data`. Equal models share their compiled programs."""
    kind, fields, options = _find(config)
    kind = config.model.kind if config.model.kind in BUILT_IN else kind
    vocabulary = stored_vocabulary(data)
    known: dict[str, Any] = fields | Specials.of(vocabulary)._asdict()
    if data["source_kind"] == "source":
        known["source_vocabulary"] = data["source_shape"][0]
        known["source_pad"] = stored_vocabulary(data, "source_").pad
    else:
        known["source_shape"] = tuple(data["source_shape"])
    with blamed(kind):
        return Architecture(
            kind=kind,
            options=json.dumps(options, sort_keys=True),
            hidden=tuple(name for name in ALL_FIELDS if name not in fields),
            rules=vocabulary.rules,
            vocabulary=vocabulary.size,
            source_kind=data["source_kind"],
            precision=config.train.precision,
            **known,
        )


def model_fields(config: Config) -> dict[str, Any]:
    """The fields and options under `model` that this kind reads, under their full names."""
    _, fields, options = _find(config)
    read = {"kind": config.model.kind} | fields | {f"options.{n}": x for n, x in options.items()}
    return {f"model.{name}": value for name, value in read.items()}


def abilities_of(config: Config) -> Abilities:
    """What the model declares, which needs no data and no weights. A user's file is run."""
    return Abilities.of(user_code.find("model.kind", config.model.kind, BUILT_IN))


def fewest_parameters(config: Config, vocabulary: int) -> int:
    """A lower bound, by arithmetic alone. It is 0 for a model that states none."""
    bound = getattr(_find(config)[0], "fewest_parameters", None)
    return bound(config.model, vocabulary) if bound else 0


def _find(config: Config) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The model's class, the fields that it reads, and its options."""
    model = config.model
    kind = user_code.find("model.kind", model.kind, BUILT_IN)
    if not (inspect.isclass(kind) or inspect.isfunction(kind)):
        raise UserError(f"model.kind: {model.kind} must be a class, which the lab will call")
    make = constructor_of(kind)
    options = user_code.options_of(make, model.options, "model.options", supplied=supplied_to(kind))
    reads = getattr(kind, "reads", None)
    if reads is None:  # It is then taken to read all that it is shown.
        shown = ALL_FIELDS if Abilities.of(kind).has_base else FIELDS
        reads = shown if "context" in inspect.signature(make).parameters else ()
    if not isinstance(reads, tuple | list | set) or not set(reads) <= set(ALL_FIELDS):
        raise UserError(
            f"model.kind: `reads` of {model.kind} must be a tuple of some of "
            + ", ".join(ALL_FIELDS)
        )
    return kind, {name: getattr(model, name) for name in ALL_FIELDS if name in reads}, options
