"""Takes measures of a subject, and checks what they return."""

import dataclasses
import logging
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ssjax._src.errors import Undefined, UserError
from ssjax._src.measures import captions, matching, translation
from ssjax._src.measures.seam import Conditions, Estimate, Measure, TextSubject
from ssjax.config import Eval

_OF_TEXT = (*translation.MEASURES, *captions.MEASURES)


class Measurement(NamedTuple):
    """A measure's value, and where they exist, each item's value and how it was estimated."""

    value: float
    by_item: np.ndarray | None = None
    estimate: Estimate | None = None


def read(measure: Measure, subject: TextSubject) -> Measurement:
    result = measure.compute(subject)
    if isinstance(result, Estimate):
        return Measurement(float(result.value), estimate=result)
    count = len(subject.ids)
    try:
        values = np.asarray(result)
    except ValueError:  # Its rows differ in length.
        values = np.asarray(None)
    is_numeric = values.dtype.kind in "biuf"
    drawn = len(vars(subject).get("samples", ()))  # They are drawn only once they are read.
    if is_numeric and drawn and drawn != count and values.shape == (drawn,):
        estimate = Estimate.of_sample(values)
        return Measurement(estimate.value, estimate=estimate)
    if not is_numeric or values.shape not in ((), (count,)):
        got = f"numbers of the shape {values.shape}" if is_numeric else reprlib.repr(result)
        raise UserError(
            f"the measure {measure.key} must return one number, or one for each of the {count} "
            f"items or for each of the samples, and returned {got}"
        )
    values = values.astype(np.float64)
    return Measurement(float(values.mean()), values if values.ndim else None)


@dataclasses.dataclass(frozen=True)
class Scored:
    """`scores` has the values, their details, `estimates` and any `caveats`.

    `items` has a row for each item. A measure that the model cannot have is only a caveat.
    """

    scores: dict[str, Any]
    items: dict[str, np.ndarray]
    labels: dict[str, dict[str, Any]]


def score(measures: Iterable[Measure], subject: TextSubject) -> Scored:
    values, estimates, items, labels, caveats = {}, {}, {}, {}, {}
    details: dict[str, Any] = {}
    for measure in measures:
        try:
            found = read(measure, subject)
        except Undefined as reason:
            caveats[measure.key] = f"left out, since {reason}"
            continue
        values[measure.key], labels[measure.key] = found.value, measure.description()
        if found.by_item is not None:
            items[measure.key] = found.by_item
        if found.estimate:
            estimates[measure.key] = found.estimate.method()
        details |= {key: compute(subject) for key, compute in measure.details.items()}
        items |= {key: compute(subject) for key, compute in measure.counts.items()}
        if caveat := subject.once(measure.caveat):
            caveats[measure.key] = str(caveat)
    warn_of(caveats)
    details |= {"caveats": caveats} if caveats else {}
    return Scored({**values, **details, "estimates": estimates}, items, labels)


def score_texts(
    candidates: Sequence[str],
    references: Sequence[Sequence[str]],
    settings: Eval,
    *,
    translation: bool,
) -> Scored:
    """Scores any system's outputs, one an item, by the very measures that score a run."""
    settings = matching.resolved(settings, references)
    matching.splitter(settings.tokenize)
    on = Conditions("source" if translation else "image", exact=False, judged=False)
    measures = [measure for measure in _OF_TEXT if measure.applies(on)]
    scored = score(measures, TextSubject(candidates, references, settings))
    scored.scores["tokenize"] = settings.tokenize
    return scored


def caveat_lines(caveats: Mapping[str, str]) -> list[str]:
    """Each caveat once, after the names of the measures that have it."""
    return [
        f"{', '.join(name for name in caveats if caveats[name] == text)}: {text}"
        for text in dict.fromkeys(filter(None, caveats.values()))
    ]


def warn_of(caveats: Mapping[str, str]) -> None:
    for line in caveat_lines(caveats):
        logging.getLogger("ssjax").warning("%s", line)
