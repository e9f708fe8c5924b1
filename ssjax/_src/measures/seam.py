"""What a measure is, and what it is given. Built-in measures and users' are made alike.

This file imports no JAX, so that a score of text and its measure can share a file that
`ssjax score` loads quickly.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import numpy as np

from ssjax._src.errors import UserError

if TYPE_CHECKING:
    from ssjax._src.data.corpus import Corpus
    from ssjax._src.data.tokenisers import CheckedTokeniser
    from ssjax._src.measures.decoding import Decoding
    from ssjax._src.measures.runner import ModelOrOracle, Runner
    from ssjax.config import Eval

_T = TypeVar("_T")


class Conditions(NamedTuple):
    """What is known of a measurement before there is a model.

    Attributes:
        source_kind: features, image, source (text) or none.
        exact: Whether the data is an exact task's.
        judged: Whether there is a judge. An exact task always has one: its oracle.
        guarded: Whether a guard is around the model.
        backspaces: Whether the model was trained with backspaces.
    """

    source_kind: str
    exact: bool
    judged: bool
    guarded: bool = False
    backspaces: bool = False


def always(on: Conditions) -> bool:
    return True


def with_source(on: Conditions) -> bool:
    return on.source_kind != "none"


def with_text_source(on: Conditions) -> bool:
    return on.source_kind == "source"


def on_real_text(on: Conditions) -> bool:
    return not on.exact


def never(on: Conditions) -> bool:
    return False


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A value, with no standard error if it was enumerated."""

    value: float
    standard_error: float | None = None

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
    compute: Callable[[Subject], Any]
    _: dataclasses.KW_ONLY
    note: str = ""
    decimals: int = 3
    applies: Callable[[Conditions], bool] = always
    evaluated: bool = True
    validated: Callable[[Conditions], bool] = never
    details: Mapping[str, Callable[[Subject], Any]] = dataclasses.field(default_factory=dict)
    counts: Mapping[str, Callable[[Subject], Any]] = dataclasses.field(default_factory=dict)
    caveat: Callable[[Subject], str] = lambda subject: ""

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


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Subject:
    """One model on one split. Each part is worked out on first use, and shared by all measures.

    `judge` is an exact task's oracle, on real text a frozen model, or None. What measures share
    cannot be changed: texts come in tuples, and arrays are read-only. `model` has the wrapper of
    `decoding` around it, so every measure judges that. The judge has none.
    """

    runner: Runner
    corpus: Corpus
    model: ModelOrOracle
    judge: ModelOrOracle | None
    decoding: Decoding
    settings: Eval
    _kept: dict[Callable[..., Any], Any] = dataclasses.field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        from ssjax._src.measures import matching, wrapping

        settings = matching.resolved(self.settings, self.runner.split.captions)
        object.__setattr__(self, "settings", settings)
        for name, value in wrapping.parts_of(self).items():
            object.__setattr__(self, name, value)

    @property
    def tokeniser(self) -> CheckedTokeniser:
        return self.corpus.tokeniser

    @functools.cached_property
    def ids(self) -> tuple[str, ...]:
        """Each item's name."""
        return tuple(self.runner.split.ids)

    @functools.cached_property
    def references(self) -> tuple[tuple[str, ...], ...]:
        """Each item's reference texts."""
        return tuple(map(tuple, self.runner.split.captions))

    @property
    def reference_tokens(self) -> np.ndarray:
        """Every reference as a row of ids, with its end token and then padding."""
        return _read_only(self.runner.split.tokens)

    @property
    def reference_items(self) -> np.ndarray:
        """The number of the item that each of those rows belongs to."""
        return _read_only(self.runner.split.items)

    @functools.cached_property
    def sources(self) -> tuple[str, ...] | np.ndarray | None:
        """Each item's source text, pixels or features. None for data with no source."""
        split = self.runner.split
        if split.source_texts is not None:
            return tuple(split.source_texts)
        if self.corpus.source_kind == "none":
            return None
        return _read_only(split.sources(np.arange(len(split.ids))))

    @property
    def length(self) -> int:
        """The most tokens in an output, its end token included."""
        return self.decoding.max_length or self.corpus.output_length(self.runner.split)

    @functools.cached_property
    def tokens(self) -> np.ndarray:
        """The outputs as `[items, time]` ids, each with its end token and then padding."""
        from ssjax._src.measures.decoding import decode

        items, length = np.arange(len(self.ids)), self.length
        tokens = self.runner(decode, [self.model], items, length=length, decoding=self.decoding)
        return _read_only(tokens)

    @functools.cached_property
    def outputs(self) -> tuple[str, ...]:
        """The text that is decoded for each item."""
        return self._texts(self.tokens)

    @functools.cached_property
    def samples(self) -> tuple[str, ...]:
        """`eval.samples` texts drawn from the model as it is, spread evenly over the items."""
        from ssjax._src.measures.ensembles import sample_of_model

        return self._texts(self.once(sample_of_model).tokens)

    def run(
        self,
        function: Callable[..., Any],
        tokens: np.ndarray,
        items: np.ndarray | None = None,
        *,
        judged: bool = False,
    ) -> Any:
        """Compiles `function(keys, model, tokens)`, and runs it over `[rows, time]` tokens.

        `model` is a `Decoder` that has read the source of each row's item. By default row i is of
        item i. With `judged`, the call is `function(keys, model, judge, tokens)`. The function
        returns arrays with one row for each that it was given.
        """
        tokens = np.asarray(tokens)
        items = np.arange(len(self.ids)) if items is None else np.asarray(items)
        if tokens.ndim != 2 or items.shape != tokens.shape[:1]:
            raise UserError(
                f"run takes a row of tokens for each of {items.size} items, got the shape "
                f"{tokens.shape}; give each row's item in `items`"
            )
        if not (items.size and np.isin(items, np.arange(len(self.ids))).all()):
            raise UserError(f"run needs some rows, each of an item from 0 to {len(self.ids) - 1}")
        models = [self.model]
        if judged:
            if self.judge is None:
                raise UserError(
                    "this measure needs a judge. On real text, name one in eval.judge or --judge; "
                    "validation has none there"
                )
            models.append(self.judge)
        return self.runner(function, models, items, tokens)

    def once(self, function: Callable[[Subject], _T]) -> _T:
        """`function(self)`, worked out once however many measures ask for it."""
        if function not in self._kept:
            self._kept[function] = function(self)
        return self._kept[function]

    def _texts(self, tokens: np.ndarray) -> tuple[str, ...]:
        return tuple(map(self.tokeniser.decode, tokens))


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
