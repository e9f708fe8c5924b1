"""The shape of a run's result, which msgspec checks. A report keeps only what it describes."""

# mypy: disable-error-code="misc, valid-type, operator"
# The shapes are built from the table of measures, so mypy cannot follow them.

import dataclasses
import functools
import json
import math
import re
from typing import Any, Required, TypedDict

import msgspec

from ssjax._src.measures.table import DESCRIPTIONS
from ssjax._src.runs.identity import Identity, users_measures

# Control characters, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(value: Any) -> str:
    """Text as one line that is safe to print, and anything else as JSON."""
    line = re.sub(r"[\t\r\n]+", " ", value if isinstance(value, str) else json.dumps(value))
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line)


def conform(content: Any, shape: Any) -> Any:
    """With printable text, None for numbers that are not finite, and no key whose value is None."""
    return msgspec.convert(_cleaned(content), shape)


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {printable(k): x for k, raw in value.items() if (x := _cleaned(raw)) is not None}
    if isinstance(value, list):
        return list(map(_cleaned, value))
    if isinstance(value, str):
        return printable(value)
    return value if value is not None and math.isfinite(value) else None


def _object(numbers: str = "", texts: str = "", /, **others: Any) -> Any:
    """The first two list keys. A key may be absent, unless it is `Required`."""
    fields = dict.fromkeys(numbers.split(), _Number) | dict.fromkeys(texts.split(), str)
    return TypedDict("Object", fields | others, total=False)


_Number, _Name = int | float | None, Required[str]
_Numbers = list[_Number]
_IDENTITY = {x.name: str for x in dataclasses.fields(Identity)} | {"config": dict, "steps": _Number}
_LABELS = dict[str, _object("", "label better note", decimals=int)]
# The part of a result that says which measures it has, and so decides the shape of the rest.
_MEASURED = _object(measures=_LABELS, scores=_object(depends_on=_object(measures=dict[str, str])))
_CURVES = "loss_by_position regret_by_position recovery_by_distance corruption_loss_by_distance "
_CURVES += "recovery_kl_by_distance recovery_kl_counts entropy_drift_by_position"
_DETAILS = {
    **dict.fromkeys(("step", "lost_text"), _Number),
    **dict.fromkeys(("beams", "left_out", "seen_in_training"), int),
    **dict.fromkeys(("split", "decoding", "sacrebleu_signature", "chrf_signature"), str),
    **dict.fromkeys(_CURVES.split(), dict[str, _Numbers]),
    "drawn_tokens": _Number,
    "caveats": dict[str, str],
    "depends_on": dict,
    "estimates": dict[str, _object("standard_error", method=_Name)],
}
_COUNTS = {
    name: _Numbers if each.pooling.counts[1:] else list[_Numbers]
    for each in DESCRIPTIONS.values()
    if each.pooling
    for name in each.pooling.counts
}
_WORST = _object("probability", "prefix reference target")
_SAMPLE = _object("", "output source", id=Required[str | int], references=list[str], valid=bool)
_TOKENS = Required[list[str]]


@functools.cache
def _shape(named: tuple[str, ...], users: tuple[str, ...]) -> Any:
    """Of a result with these measures. A user's may have details of any shape under its key."""
    keys, own = [*DESCRIPTIONS, *named], tuple(f"{key}_" for key in users)
    numbers = dict.fromkeys(keys, _Number)
    details = {key: shape for key, shape in _DETAILS.items() if not key.startswith(own)}
    return _object(
        "stopped_at train_seconds timed_with samples_checksum",
        "model",
        **_IDENTITY,
        seed=Required[int],
        primary=dict[str, str],
        measures=_LABELS,
        dose=dict[str, _Number],
        training=list[_object("step loss epsilon reference_share")],
        validation=list[_object("step", **numbers)],
        scores=Required[_object(**details | numbers)],
        items=_object(**dict.fromkeys(keys, _Numbers) | _COUNTS),
        groups=list[int],
        audit=_object(
            "contradictory base_rate epsilon",
            "judge auditor",
            by_position=_Numbers,
            worst=list[_WORST],
        ),
        fed=list[_object(reference=_TOKENS, fed=_TOKENS, kept=Required[_Numbers])],
        samples=list[_SAMPLE],
    )


def conform_run(content: dict[str, Any]) -> dict[str, Any]:
    """A result as a report reads it. Its shape depends on the measures that it says it has."""
    said = conform({key: content.get(key) for key in ("measures", "scores")}, _MEASURED)
    users = tuple(users_measures(said.get("scores", {})))
    run = conform(content, _shape(tuple(said.get("measures", ())), users))
    return run | {
        # The config stays as it was written, since it is compared with a run's own.
        "identity": Identity.read(run | {"config": content.get("config")}),
        "trained_steps": run.get("stopped_at", run.get("steps")),
        "users": users,
        "not_finite": [key for key in content["scores"] if key not in run["scores"]],
    }
