"""The shape of a `run.json`."""

from collections.abc import Mapping
from typing import Any

from ssjax._src.settings.fields import DEFAULTS, is_option

_KEYS = {"format_version": int, "config": dict, "data": dict, "teacher": int | None}
_DATA = {
    "fingerprint": str,
    "source_kind": str,
    "source_shape": list,
    "length": int,
    "backbone": object,
    "vocabulary": list,
    "source_vocabulary": list | None,
}
_ENTRIES = {"source_shape": int, "vocabulary": str, "source_vocabulary": str}


def fault_in(manifest: Any) -> str | None:
    """What keeps this from being the content of a `run.json`. Further keys are no fault."""
    name = _misfit(manifest, _KEYS) or _misfit(manifest["data"], _DATA)
    if not name:
        # Any other field may be missing, since it may be newer than the run.
        fields = ["model.kind", "train.steps", *manifest["config"]]
        if unknown := [field for field in fields if not (field in DEFAULTS or is_option(field))]:
            return f"this ssjax has no config field {unknown[0]!r}"
        name = _misfit(manifest["config"], {field: _kind_of(field) for field in fields})
        for key, kind in _ENTRIES.items():
            if not all(isinstance(entry, kind) for entry in manifest["data"][key] or ()):
                name = key
    return name and f"its {name!r} is missing, or of the wrong type"


def _kind_of(field: str) -> Any:
    if is_option(field):
        return bool | int | float | str
    return int | float if isinstance(DEFAULTS[field], float) else type(DEFAULTS[field])


def _misfit(content: Any, kinds: Mapping[str, Any]) -> str | None:
    held = content if isinstance(content, dict) else {}
    return next((k for k in kinds if k not in held or not isinstance(held[k], kinds[k])), None)
