"""Takes measures of a subject, and checks what they return."""

from __future__ import annotations

import dataclasses
import logging
import reprlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ssjax._src.errors import Undefined, UserError
from ssjax._src.measures.seam import Estimate, Measure

if TYPE_CHECKING:
    from ssjax._src.measures.subject import Subject


class Reading(NamedTuple):
    """A measure's value, and where they exist, each item's value and how it was estimated."""

    value: float
    by_item: np.ndarray | None = None
    estimate: Estimate | None = None


def read(measure: Measure, subject: Subject) -> Reading:
    result = measure.compute(subject)
    if isinstance(result, Estimate):
        return Reading(float(result.value), estimate=result)
    count = len(subject.ids)
    try:
        values = np.asarray(result)
    except ValueError:  # Its rows differ in length.
        values = np.asarray(None)
    is_numeric = values.dtype.kind in "biuf"
    drawn = len(vars(subject).get("samples", ()))  # They are drawn only once they are read.
    if is_numeric and drawn and drawn != count and values.shape == (drawn,):
        estimate = Estimate(float(values.mean()), float(values.std(ddof=1)) / drawn**0.5)
        return Reading(estimate.value, estimate=estimate)
    if not is_numeric or values.shape not in ((), (count,)):
        got = f"numbers of the shape {values.shape}" if is_numeric else reprlib.repr(result)
        raise UserError(
            f"the measure {measure.key} must return one number, or one for each of the {count} "
            f"items or for each of the samples, and returned {got}"
        )
    values = values.astype(np.float64)
    return Reading(float(values.mean()), values if values.ndim else None)


@dataclasses.dataclass(frozen=True)
class Scored:
    """`scores` has the values, their details, `estimates` and any `caveats`.

    `items` has a row for each item. A measure that the model cannot have is only a caveat.
    """

    scores: dict[str, Any]
    items: dict[str, np.ndarray]
    labels: dict[str, dict[str, Any]]


def score(measures: Iterable[Measure], subject: Subject) -> Scored:
    values, estimates, items, labels, caveats = {}, {}, {}, {}, {}
    details: dict[str, Any] = {}
    for measure in measures:
        try:
            reading = read(measure, subject)
        except Undefined as reason:
            caveats[measure.key] = f"left out, since {reason}"
            continue
        values[measure.key], labels[measure.key] = reading.value, measure.description()
        if reading.by_item is not None:
            items[measure.key] = reading.by_item
        if reading.estimate:
            estimates[measure.key] = reading.estimate.method()
        details |= {key: compute(subject) for key, compute in measure.details.items()}
        items |= {key: compute(subject) for key, compute in measure.counts.items()}
        if caveat := subject.once(measure.caveat):
            caveats[measure.key] = str(caveat)
    warn_of(caveats)
    details |= {"caveats": caveats} if caveats else {}
    return Scored({**values, **details, "estimates": estimates}, items, labels)


def caveat_lines(caveats: Mapping[str, str]) -> list[str]:
    """Each caveat once, after the names of the measures that have it."""
    return [
        f"{', '.join(name for name in caveats if caveats[name] == text)}: {text}"
        for text in dict.fromkeys(filter(None, caveats.values()))
    ]


def warn_of(caveats: Mapping[str, str]) -> None:
    for line in caveat_lines(caveats):
        logging.getLogger("ssjax").warning("%s", line)
