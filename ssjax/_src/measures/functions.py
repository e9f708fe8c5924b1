"""A user's plain function of one output and its row, as a measure or a reward."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from ssjax._src.errors import UserError
from ssjax._src.measures.seam import Measure, TextSubject

_GIVEN: dict[str, Callable[[TextSubject, int], Any]] = {
    "output": lambda subject, item: subject.outputs[item],
    "source": lambda subject, item: None if subject.sources is None else subject.sources[item],
    "target": lambda subject, item: subject.references[item][0],
    "references": lambda subject, item: subject.references[item],
}


def as_measure(given: object, where: str) -> Measure:
    if isinstance(given, Measure):
        return given
    if not inspect.isfunction(given):
        raise UserError(
            f"{where} must be a function of an `output`, or a lab.Measure(key, label, better, "
            f"compute), and is of type {type(given).__name__}"
        )
    return _of_function(given)


@functools.lru_cache(maxsize=64)
def _of_function(function: Any) -> Measure:
    """Its parameters are filled by name. Higher is better."""
    code, name = inspect.unwrap(function).__code__, function.__name__
    where = f"{code.co_filename}, line {code.co_firstlineno}: {name}"
    parameters = inspect.signature(function).parameters.values()
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
    named = [x for x in parameters if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)]
    if "output" not in (each.name for each in named):
        raise UserError(
            f"{where} needs a parameter `output`. It is called for one text at a time, and may "
            "also take source, target, references and the columns of the row, by their names. "
            "A function of a whole Subject goes in a lab.Measure"
        )

    def of_item(subject: TextSubject, item: int) -> float:
        cells = subject.columns[item]
        arguments = dict(cells) if takes_all else {}
        arguments |= {x.name: cells[x.name] for x in named if x.name in cells}
        asked = _GIVEN.keys() if takes_all else _GIVEN.keys() & {x.name for x in named}
        arguments |= {key: _GIVEN[key](subject, item) for key in asked}
        for lacking in (x.name for x in named if x.name not in arguments and x.default is x.empty):
            raise UserError(
                f"{where} takes `{lacking}`, and the row of {subject.ids[item]!r:.80} has only "
                + ", ".join([*_GIVEN, *cells])
            )
        value = function(**arguments)
        if not (isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)):
            raise UserError(
                f"{where} must return a finite number, and gave {value!r:.40} for "
                f"{subject.outputs[item]!r:.80}"
            )
        return float(value)

    key = name if name.isidentifier() else "reward"
    return Measure(
        key, key.replace("_", " "), "higher", lambda x: [of_item(x, i) for i in range(len(x.ids))]
    )
