"""What a measure is given: one model on one split."""

# mypy: disable-error-code="override"
# What the base class is given is worked out here, on first use.

import dataclasses
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ssjax._src.data.corpus import Corpus, Split, spread_over
from ssjax._src.data.rows import Rows
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.errors import UserError
from ssjax._src.inference import wrappers
from ssjax._src.inference.decoding import Decoding, tempered_sample
from ssjax._src.inference.outputs import Cost, outputs
from ssjax._src.inference.runner import ModelOrOracle, Runner, Trained
from ssjax._src.inference.survival import TextLosses, text_losses
from ssjax._src.measures import matching
from ssjax._src.measures.seam import TextSubject
from ssjax.config import Eval


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Subject(TextSubject):
    """One model on one split. Each part is worked out on first use, and shared by all measures.

    `judge` is an exact task's oracle, on real text a frozen model, or None. What measures share
    cannot be changed: texts come in tuples, and arrays are read-only. `model` has the wrapper of
    `decoding` around it, so every measure judges that. The judge has none. `beside_base` gives a
    runner on the text of `base_kl`, the model with no wrapper, and its base.
    """

    runner: Runner
    corpus: Corpus
    model: ModelOrOracle
    judge: ModelOrOracle | None
    decoding: Decoding
    settings: Eval
    beside_base: Callable[[], tuple[Runner, Trained, Trained]] | None = None

    def __post_init__(self) -> None:
        settings = matching.resolved(self.settings, self.runner.split.captions)
        object.__setattr__(self, "settings", settings)
        if not isinstance(model := self.model, Trained) or wrappers.is_wrapped(model):
            return
        if wrapper := self.decoding.wrapper:
            size = wrapper.batch_size(self.runner.batch_size)
            object.__setattr__(self, "model", wrapper.around(model))
            object.__setattr__(self, "runner", dataclasses.replace(self.runner, batch_size=size))
        if wrappers.erasing_of(model) == "backspaces":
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
        """Each item's reference texts. That of a continuation is the text after its prefix."""
        if self.decoding.prefix_tokens:
            return tuple((text,) for text in self._texts(self._halves[1]))
        return tuple(map(tuple, self.runner.split.captions))

    @property
    def reference_tokens(self) -> np.ndarray:
        """Every reference, or window of one, as a row of ids, with its end and then padding."""
        return _read_only(self.runner.split.tokens)

    @property
    def reference_items(self) -> np.ndarray:
        """The number of the item that each of those rows belongs to."""
        return _read_only(self.runner.split.items)

    @functools.cached_property
    def sources(self) -> tuple[str, ...] | np.ndarray | None:
        """Each item's source text, prefix, pixels or features. None for data with no source."""
        if self.decoding.prefix_tokens:
            return self._texts(self._halves[0])
        return sources_of(self.runner.split, np.arange(len(self.ids)), self.corpus.source_kind)

    @functools.cached_property
    def columns(self) -> tuple[Mapping[str, Any], ...]:
        """The other columns of each item's row. A turn's also has the `messages` before it."""
        return columns_of(self.runner.split, np.arange(len(self.ids)))

    @property
    def length(self) -> int:
        """The most tokens in an output, its end token included."""
        return self.decoding.max_length or self.corpus.output_length(self.runner.split)

    @functools.cached_property
    def limits(self) -> np.ndarray:
        """The same for each item."""
        if self.decoding.max_length or self.corpus.source_kind == "none":
            return np.full(len(self.ids), self.length)
        return self.corpus.output_limits(self.runner.split)

    @functools.cached_property
    def _halves(self) -> tuple[Rows, Rows]:
        """Each text's prefix, which is at most half of it, and what an output can hold after it."""
        whole = self.runner.split.encoded
        begun = whole.cut(np.minimum(self.decoding.prefix_tokens, (whole.lengths - 1) // 2))
        rooms = self.runner.rooms([self.model], np.arange(len(whole)))
        return begun, whole.cut(np.minimum(begun.lengths + self.length, rooms)).after(begun.lengths)

    @functools.cached_property
    def outputs_and_cost(self) -> tuple[Rows, Cost]:
        made = functools.partial(outputs, self.runner, self.model, self.decoding, oracle=self.judge)
        items = np.arange(len(self.ids))
        if not self.decoding.prefix_tokens:
            return made(items, self.limits)
        begun = self._halves[0]
        whole, cost = made(items, self.limits + begun.width, begun)
        return whole.after(begun.lengths).cut(self.length), cost

    @functools.cached_property
    def output_rows(self) -> Rows:
        return self.outputs_and_cost[0]

    @functools.cached_property
    def tokens(self) -> np.ndarray:
        """The outputs as `[items, time]` ids, each with its end token and then padding."""
        return _read_only(self.output_rows.padded(self.length))

    @functools.cached_property
    def outputs(self) -> tuple[str, ...]:
        """The text that is decoded for each item."""
        return self._texts(self.output_rows)

    @functools.cached_property
    def drawn(self) -> tuple[np.ndarray, Rows]:
        return draw(self, self.model)

    @functools.cached_property
    def samples(self) -> tuple[str, ...]:
        """`eval.samples` texts drawn from the model as it is, spread evenly over the items."""
        return self._texts(self.drawn[1])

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
        split = self.runner.split
        is_alike = tokens.shape[1] == split.rows.width and np.array_equal(items, split.items)
        if is_alike and np.array_equal(tokens, split.tokens):
            items = split.contexts  # A later window follows the one before it.
        return self.runner(function, models, items, tokens)

    def _texts(self, rows: Rows) -> tuple[str, ...]:
        return tuple(map(self.tokeniser.decode, rows.lists()))


def prefixes_of(subject: Subject) -> Rows:
    """What each item's output continues. They are empty with no `prefix_tokens`."""
    if subject.decoding.prefix_tokens:
        return subject._halves[0]
    return subject.output_rows.cut(0)


def sources_of(split: Split, items: np.ndarray, kind: str) -> tuple[str, ...] | np.ndarray | None:
    if split.source_texts is not None:
        return tuple(split.source_texts[item] for item in items)
    return None if kind == "none" else _read_only(split.sources(items))


def columns_of(split: Split, items: np.ndarray) -> tuple[Mapping[str, Any], ...]:
    return tuple(types.MappingProxyType(split.columns[i] if split.columns else {}) for i in items)


def draw(
    subject: Subject, model: ModelOrOracle, temperature: float = 1.0
) -> tuple[np.ndarray, Rows]:
    """The items and the tokens of `eval.samples` draws, which are spread evenly over the items.

    An exact task's are set against its truth, so they have its length.
    """
    count = subject.settings.samples
    items = spread_over(len(subject.ids), count)
    limits = (
        np.full(count, subject.corpus.length) if subject.corpus.exact else subject.limits[items]
    )
    heat = np.full(count, temperature, np.float32)
    return items, subject.runner.generate(tempered_sample, model, items, limits, heat)


def losses_of(subject: Subject, contexts: np.ndarray, rows: Rows) -> TextLosses:
    """Of any texts. An attempt at one has the limit that fits the data, whatever the decoding."""
    corpus, split = subject.corpus, subject.runner.split
    limits: Any = corpus.length if corpus.exact else corpus.output_length(split)
    if not corpus.exact and corpus.source_kind != "none":
        limits = corpus.output_limits(split)[contexts]
    sizes: dict[str, Any] = {"limits": limits, "vocabulary": subject.tokeniser.size}
    runner, model = subject.runner, subject.model
    return text_losses(runner, model, contexts, rows, settings=subject.settings, **sizes)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
