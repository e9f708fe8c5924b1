"""The built-in measures, and those that `eval.measures` names."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ssjax._src.errors import UserError
from ssjax._src.measures import (
    answers,
    drift,
    fidelity,
    forgetting,
    likelihood,
    outputs,
    overlap,
    recovery,
)
from ssjax._src.measures.functions import as_measure
from ssjax._src.measures.seam import Conditions, Measure
from ssjax._src.settings import user_code

_FAMILIES = (likelihood, outputs, overlap, answers, recovery, fidelity, drift, forgetting)
BUILT_IN = {measure.key: measure for family in _FAMILIES for measure in family.MEASURES}

_FIELD = "eval.measures"
# What else stands beside a measure's key: in scores, in the log, and in a report's columns.
_RESERVED = re.compile(
    "auto|step|split|beams|decoding|tokenize|estimates|caveats|depends_on|left_out|seen_in_training"
    "|loss|epsilon|reference_share|replaced_tokens|learning_rate"
    "|arm|method|seed|steps|train_seconds|audit_(contradictory|base_rate|epsilon)"
)


class Further(NamedTuple):
    """A measure that is given only on request. `identity` is what a result records of its code."""

    measure: Measure
    identity: str


def _named(names: str, field: str) -> dict[str, Measure]:
    found = {name: user_code.find(field, name, BUILT_IN) for name in user_code.entries(names)}
    return {name: as_measure(each, f"{field}: {name}") for name, each in found.items()}


def require_applicable(names: str, on: Conditions, field: str = _FIELD) -> None:
    """What is asked for by name is never left out in silence."""
    for name, measure in _named(names, field).items():
        if measure.applies(on):
            continue
        if measure.applies(on._replace(judged=True)):
            raise UserError(f"{field}: {name} needs a judge; name a run in eval.judge or --judge")
        if measure.applies(on._replace(has_base=True)):
            raise UserError(
                f"{field}: {name} needs a pretrained model, and a text that it was not tuned on: "
                "name a file in eval.base_text, or evaluate the run with --text"
            )
        raise UserError(f"{field}: {name} is not measured on this data; leave it out")


def further_measures(names: str, field: str = _FIELD) -> dict[str, Further]:
    """By key, the measures in `names`, less those that `evaluate` gives anyway."""
    found: dict[str, Further] = {}
    for name, measure in _named(names, field).items():
        others = [each.measure for each in found.values()]
        if measure in others:
            continue
        if reference := user_code.Reference.parse(name):
            _require_own_keys(measure, others, f"{field}: {name}")
            found[measure.key] = Further(measure, reference.identity)
        elif not measure.evaluated:
            found[measure.key] = Further(measure, "built in")
    return found


def _require_own_keys(measure: Measure, others: list[Measure], where: str) -> None:
    """A user's measure may take a built-in one's place, but not a part of what another records."""
    others = [*(each for each in BUILT_IN.values() if each.key != measure.key), *others]
    taken = {key for other in others for key in _keys(other)}
    for key in _keys(measure):
        if key in taken or _RESERVED.fullmatch(key):
            raise UserError(
                f"{where} has the key {key}, which means something else in results already; "
                f"choose another, such as my_{key}"
            )
        taken.add(key)


def _keys(measure: Measure) -> tuple[str, ...]:
    return (measure.key, *measure.details, *measure.counts)


def available(further: Mapping[str, Further]) -> dict[str, Measure]:
    """By key. A user's measure takes the place of a built-in one with its key."""
    return BUILT_IN | {key: each.measure for key, each in further.items()}


def evaluated(further: Mapping[str, Further], on: Conditions, only: str = "") -> list[Measure]:
    """The measures that `evaluate` gives. `only` is `eval.only`."""
    keys = user_code.entries(only) or [key for key, each in BUILT_IN.items() if each.evaluated]
    for key in (key for key in keys if key not in BUILT_IN):
        raise UserError(f"eval.only cannot hold {key!r}; choose from {', '.join(BUILT_IN)}")
    wanted = (each for key, each in available(further).items() if key in keys or key in further)
    return [measure for measure in wanted if measure.applies(on)]
