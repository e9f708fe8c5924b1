"""What a measure is given: one model on one split."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ssjax._src.errors import UserError

if TYPE_CHECKING:
    from ssjax._src.data.corpus import Corpus
    from ssjax._src.data.tokenisers import CheckedTokeniser
    from ssjax._src.inference.decoding import Decoding
    from ssjax._src.inference.runner import ModelOrOracle, Runner
    from ssjax.config import Eval

_T = TypeVar("_T")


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
        from ssjax._src.inference import wrappers
        from ssjax._src.inference.runner import Trained
        from ssjax._src.measures import matching

        settings = matching.resolved(self.settings, self.runner.split.captions)
        object.__setattr__(self, "settings", settings)
        if not isinstance(model := self.model, Trained) or wrappers.is_wrapped(model):
            return
        if wrapper := self.decoding.wrapper:
            size = wrapper.batch_size(self.runner.batch_size)
            object.__setattr__(self, "model", wrapper.around(model))
            object.__setattr__(self, "runner", dataclasses.replace(self.runner, batch_size=size))
        if wrappers.is_only_sampled(model):
            object.__setattr__(self, "settings", dataclasses.replace(settings, enumerate_limit=0))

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
        from ssjax._src.inference.decoding import decode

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
