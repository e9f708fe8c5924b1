"""What a measure is, and what it is given. Built-in measures and users' are made alike.

This file imports no JAX, so that a score of text and its measure can share a file that
`ssjax score` loads quickly.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np

from ssjax._src.errors import UserError
from ssjax.config import Eval

_T = TypeVar("_T")


class TextSubject:
    """What a measure of text is given: outputs and their references, with no model behind them.

    Each member but `settings` has an entry for each item. `Subject` adds a model.
    """

    sources: Any = None

    def __init__(
        self, outputs: Sequence[str], references: Sequence[Sequence[str]], settings: Eval
    ) -> None:
        self.outputs, self.settings = tuple(outputs), settings
        self.references = tuple(map(tuple, references))
        self.ids = tuple(map(str, range(len(outputs))))
        self.columns: tuple[Mapping[str, Any], ...] = ({},) * len(outputs)

    @functools.cached_property
    def _kept(self) -> dict[Callable[..., Any], Any]:
        return {}

    def once(self, function: Callable[[Self], _T]) -> _T:
        """`function(self)`, worked out once however many measures ask for it."""
        if function not in self._kept:
            self._kept[function] = function(self)
        return self._kept[function]


class Conditions(NamedTuple):
    """What is known of a measurement before there is a model.

    Attributes:
        source_kind: features, image, source (text) or none.
        exact: Whether the data is an exact task's.
        judged: Whether there is a judge. An exact task always has one: its oracle.
        guarded: Whether a guard is around the model.
        backspaces: Whether the model was trained with backspaces.
        redraws: Whether it retries, or the way of decoding draws an output more than once.
        has_targets: False for a dataset of prompts alone.
        has_base: Whether the model tunes a pretrained one, which can be set beside it.
        is_trained_on: Whether the data is the run's own, and so has what it was trained on.
    """

    source_kind: str
    exact: bool
    judged: bool
    guarded: bool = False
    backspaces: bool = False
    redraws: bool = False
    has_targets: bool = True
    has_base: bool = False
    is_trained_on: bool = True


def always(on: Conditions) -> bool:
    return True


def never(on: Conditions) -> bool:
    return False


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A value, with no standard error if it was enumerated."""

    value: float
    standard_error: float | None = None

    @classmethod
    def of_sample(cls, values: np.ndarray) -> "Estimate":
        return cls(float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values))))

    def method(self) -> dict[str, float | str]:
        if self.standard_error is None:
            return {"method": "enumerated"}
        return {"method": "sampled", "standard_error": self.standard_error}


@dataclasses.dataclass(frozen=True, eq=False)
class Measure:
    """One number for a model on a split.

    Attributes:
        key: Its name in results and in `train.select`: letters, digits and underscores.
        label: Its name in a report's tables.
        better: "higher", "lower", or None for a measure that does not rank models.
        compute: From a `Subject` to a number, or to one number for each item. The value is then
            their mean, and a report's intervals allow for the choice of items.
        note: What it is, in a line. Reports print it after the label, under their tables.
        decimals: How many a report shows.
        applies: Whether it is defined under some `Conditions`.
        evaluated: False for a built-in that `evaluate` gives only if `eval.measures` names it.
        validated: Whether validation logs it even if `train.select` does not name it.
        details: Further entries of the scores, such as a profile by position.
        counts: Further arrays with a row for each item, where the value is not a mean over items.
        caveat: From a `Subject` to why the value may mislead, or to "". It is given as a warning,
            kept in the scores, and printed under a report's tables that show the measure.
    """

    key: str
    label: str
    better: Literal["higher", "lower"] | None
    compute: Callable[[Any], Any]
    _: dataclasses.KW_ONLY
    note: str = ""
    decimals: int = 3
    applies: Callable[[Conditions], bool] = always
    evaluated: bool = True
    validated: Callable[[Conditions], bool] = never
    details: Mapping[str, Callable[[Any], Any]] = dataclasses.field(default_factory=dict)
    counts: Mapping[str, Callable[[Any], Any]] = dataclasses.field(default_factory=dict)
    caveat: Callable[[Any], str] = lambda subject: ""

    def __post_init__(self) -> None:
        for key in (self.key, *self.details, *self.counts):
            if not (isinstance(key, str) and key.isascii() and key.isidentifier()):
                raise UserError(
                    "a measure's key is made of letters, digits and underscores, and begins with "
                    f"no digit; got {key!r}"
                )
        wanted = {
            "label": (isinstance(self.label, str) and self.label.strip(), "some text"),
            "better": (self.better in ("higher", "lower", None), '"higher", "lower" or None'),
            "compute": (callable(self.compute), "a function of a Subject"),
            "note": (isinstance(self.note, str), "text"),
            "decimals": (type(self.decimals) is int and 0 <= self.decimals <= 12, "from 0 to 12"),
            "applies": (callable(self.applies), "a function of the conditions"),
            "validated": (callable(self.validated), "a function of the conditions"),
            "caveat": (callable(self.caveat), "a function of a Subject"),
        }
        for name, (holds, what) in wanted.items():
            if not holds:
                raise UserError(
                    f"the measure {self.key}: {name} must be {what}, got {getattr(self, name)!r}"
                )

    def description(self) -> dict[str, Any]:
        """What a result file keeps, so that a report needs no code."""
        return {name: getattr(self, name) for name in ("label", "better", "note", "decimals")}
