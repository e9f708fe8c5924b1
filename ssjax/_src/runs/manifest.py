"""The shape of a `run.json`, and what it says of the run's method."""

from typing import Any, NotRequired, TypedDict

import jax
import msgspec

from ssjax._src.methods.building import OpenMethod
from ssjax._src.methods.catalogue import KINDS
from ssjax._src.models.architecture import Parameters
from ssjax._src.settings.fields import DEFAULTS, is_option


class _Data(TypedDict):
    fingerprint: str
    source_kind: str
    source_shape: list[int]
    length: int
    backbone: Any
    vocabulary: list[str]
    source_vocabulary: list[str] | None


class _Method(TypedDict):
    shapes: dict[str, list[int]]
    wraps: bool


class _Manifest(TypedDict):
    format_version: int
    config: dict[str, Any]
    data: _Data
    teacher: int | None
    implied: dict[str, int]
    output_length: int
    method: NotRequired[_Method]


def describe_method(method: OpenMethod) -> _Method:
    """Enough to read a checkpoint without running the method's code."""
    return {"shapes": {n: [*x.shape] for n, x in method.shapes().items()}, "wraps": method.wraps}


def method_shapes(manifest: dict[str, Any]) -> Parameters:
    shapes = manifest.get("method", {}).get("shapes", {})
    return {name: jax.ShapeDtypeStruct(tuple(shape), "float32") for name, shape in shapes.items()}


def may_wrap(manifest: dict[str, Any]) -> bool:
    """Whether inference must ask the method. To ask a built-in one takes no trust."""
    if "method" in manifest:
        return manifest["method"]["wraps"]
    return manifest["config"].get("method.kind") in KINDS


def fault_in(manifest: Any) -> str | None:
    """What keeps this from being the content of a `run.json`. Further keys are no fault."""
    try:
        config = msgspec.convert(manifest, _Manifest)["config"]
    except msgspec.ValidationError as error:
        return str(error)
    # Any other field may be missing, since it may be newer than the run.
    for name in ("model.kind", "train.steps", *config):
        if not (name in DEFAULTS or is_option(name)):
            return f"this ssjax has no config field {name!r}"
        kind = bool | int | float | str | None if is_option(name) else type(DEFAULTS[name])
        try:
            msgspec.convert(config.get(name), kind)
        except msgspec.ValidationError:
            return f"its {name!r} is missing, or of the wrong type"
    return None
