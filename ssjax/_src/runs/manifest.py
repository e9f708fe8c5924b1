"""The shape of a `run.json`."""

from typing import Any, TypedDict

import msgspec

from ssjax._src.settings.fields import DEFAULTS, is_option


class _Data(TypedDict):
    fingerprint: str
    source_kind: str
    source_shape: list[int]
    length: int
    backbone: Any
    vocabulary: list[str]
    source_vocabulary: list[str] | None


class _Manifest(TypedDict):
    format_version: int
    config: dict[str, Any]
    data: _Data
    teacher: int | None
    implied: dict[str, int]
    output_length: int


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
