"""What training and evaluation see of any data: splits of rows, each with its context."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ssjax._src.core.decoder import USUAL_RULES, Specials, TokenRules
from ssjax._src.data.examples import Example
from ssjax._src.data.rows import Rows
from ssjax._src.data.tokenisers import (
    CheckedTokeniser,
    describe_tokenisers,
    stored_vocabulary,
    task_tokeniser,
)
from ssjax._src.data.vocabulary import Vocabulary
from ssjax._src.errors import UserError
from ssjax._src.tasks.automaton import Automaton, allows
from ssjax._src.tasks.oracle import Arcs, tabulate

_SHORT = 256  # Tokens. Outputs up to this length cost too little to give them limits of their own.


def spread_over(count: int, samples: int) -> np.ndarray:
    """`samples` numbers below `count`, which cover that range evenly."""
    return np.arange(samples) * count // samples


@dataclasses.dataclass(frozen=True)
class Truth:
    """An exact task's distribution: one automaton for each item, or one that all items share.

    They are found on first use, which for a training split may never come. `rules` gives an item's
    moves and first state, where the task has prompts, so that one sentence is checked without them.
    """

    find: Callable[[], Sequence[Automaton]]
    vocabulary: Vocabulary
    rules: Callable[[int], tuple[Callable, Any]] | None = None

    def allows(self, item: int, sentence: Sequence[str]) -> bool:
        if self.rules:
            return allows(*self.rules(item), sentence)
        return allows(self.automata[item % len(self.automata)].moves.__getitem__, 0, sentence)

    @functools.cached_property
    def automata(self) -> Sequence[Automaton]:
        return self.find()

    @functools.cached_property
    def arcs(self) -> Arcs:
        return tabulate(self.automata, self.vocabulary.numbers, end=self.vocabulary.end)

    def arcs_of(self, items: np.ndarray) -> Arcs:
        rows = items % len(self.automata)
        return jax.tree.map(lambda x: x[rows], self.arcs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Split:
    """Items and their targets. An item is a picture, a source, a document or an assistant's turn.

    Every kind comes down to rows of tokens, all of which are scored and open to a feed. What comes
    before a row, and is neither, is its context: an array, a prompt, or the token before a window.

    Attributes:
        result_ids: What COCO's results format calls each item.
        captions: Each item's reference texts.
        encoded: The ids of each of those, with the end token.
        window: Texts are cut into rows of so many tokens. With 0, each is one row.
        arrays: From items' numbers to their pictures or features.
        streamed: Whether `arrays` reads from disk.
        prompts: Each item's source, as ids.
        teacher_prompts: What a teacher reads before each row, if that is not its item's prompt.
        examples: What each item's prompt was made from.
        columns: The other columns of each item's row in its file.
        groups: For turns, the number of each one's conversation.
        left_out: How many references were left out, since they do not fit the model's positions.
        specials, rules: The special ids in the rows and their use, which are the vocabulary's.
    """

    ids: Sequence[str]
    result_ids: Sequence[int | str]
    captions: Sequence[Sequence[str]]
    encoded: Rows
    window: int = 0
    arrays: Callable[[np.ndarray], np.ndarray] | None = None
    streamed: bool = False
    prompts: Rows | None = None
    teacher_prompts: Rows | None = None
    source_texts: Sequence[str] | None = None
    examples: Sequence[Example] | None = None
    columns: Sequence[Mapping[str, Any]] | None = None
    groups: np.ndarray | None = None
    left_out: int = 0
    truth: Truth | None = None
    specials: Specials = dataclasses.field(default_factory=Specials)
    rules: TokenRules = USUAL_RULES

    @functools.cached_property
    def _cut(self) -> tuple[Rows, np.ndarray]:
        whole, texts = self.encoded, np.arange(len(self.encoded))
        if not 0 < self.window < whole.width:
            return whole, texts
        windows = Rows.end_to_end(whole.ids, -(-whole.lengths // self.window), whole.pad)
        texts = np.repeat(texts, windows.lengths)
        return whole[texts].after(windows.places() * self.window).cut(self.window), texts

    @property
    def rows(self) -> Rows:
        return self._cut[0]

    @property
    def texts(self) -> np.ndarray:
        """The row of `encoded` that each of `rows` is, or is a window of."""
        return self._cut[1]

    @functools.cached_property
    def items(self) -> np.ndarray:
        """The item that each row belongs to."""
        if len(self.encoded) == len(self.ids):
            return self.texts
        return np.repeat(np.arange(len(self.ids)), [len(x) for x in self.captions])[self.texts]

    @functools.cached_property
    def contexts(self) -> np.ndarray:
        """What `sources` takes for each row: its item, or `-1 - token` for a window after one."""
        (later,) = np.nonzero(self.rows.starts != self.encoded.starts[self.texts])
        contexts = self.items.copy() if len(later) else self.items
        contexts[later] = -1 - self.rows.ids[self.rows.starts[later] - 1].astype(int)
        return contexts

    @functools.cached_property
    def tokens(self) -> np.ndarray:
        """The rows as one padded array, for users' code. A long row makes it large."""
        return self.rows.padded()

    def sources(self, contexts: np.ndarray, width: int | None = None) -> np.ndarray:
        """What a model is given. `width` is that of prompts, by default the longest's."""
        if self.prompts is not None:
            return self.prompts[contexts].padded(width or self.prompts.width)
        if self.arrays is not None:
            return self.arrays(contexts)
        return np.maximum(-contexts, 0).astype(np.int32)

    def with_rows(self, tokens: np.ndarray) -> "Split":
        """With other tokens in place of each row's, which follow no earlier window."""
        split = dataclasses.replace(self, encoded=Rows.unpadded(tokens, self.rows.pad), window=0)
        vars(split)["items"] = self.items
        return split

    def thinned(self, count: int) -> "Split":
        """At most `count` items, spread evenly, each with all its references. 0 keeps all."""
        if not 0 < count < len(self.ids):
            return self
        kept, arrays = spread_over(len(self.ids), count), self.arrays

        def of_kept(values: Any) -> Any:
            return None if values is None else [values[item] for item in kept.tolist()]

        truth = self.truth
        if truth and len(truth.automata) > 1:
            truth = Truth(functools.partial(of_kept, truth.automata), truth.vocabulary)
        listed = ("ids", "result_ids", "captions", "source_texts", "examples", "columns")
        return dataclasses.replace(
            self,
            encoded=self.encoded[np.unique(self.texts[np.isin(self.items, kept)])],
            arrays=arrays and (lambda items: arrays(kept[items])),
            prompts=None if self.prompts is None else self.prompts[kept],
            groups=None if self.groups is None else self.groups[kept],
            truth=truth,
            **{name: of_kept(getattr(self, name)) for name in listed},
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Corpus:
    """A dataset, with its splits loaded on first use.

    Attributes:
        vocabulary: The ids and names of the targets' tokens.
        source_kind: features, image, source (text) or none.
        source_shape: One item's shape, or for text the number of source ids, padding included.
        length: The positions in a training row.
        exact: Whether each split has a `truth`.
        has_targets: False for prompts alone, each of which has one empty target.
        learnt: The targets' tokeniser. An exact task learns none, since it has its words.
        backbone: What made the features, if `prepare` did.
        columns: A hash of its rows' other columns, if they have any. `fingerprint` has the rest.
        reading: How its rows become sources, where that is more than taking them as they are.
        hashes: From a split's name to a number for each example, by which any dataset knows it.
        cuts_texts: Whether it is read as a run of format 1 read it. A long text is then cut, and
            not put into windows, and under `words` it gets an end token there.
    """

    vocabulary: Vocabulary
    source_kind: str
    source_shape: tuple[int, ...]
    length: int
    fingerprint: str
    exact: bool
    loaders: Mapping[str, Callable[[], Split]]
    has_targets: bool = True
    learnt: CheckedTokeniser | None = None
    source_tokeniser: CheckedTokeniser | None = None
    backbone: dict | None = None
    columns: str | None = None
    reading: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    hashes: Callable[[str], np.ndarray] | None = None
    cuts_texts: bool = False

    @functools.cached_property
    def tokeniser(self) -> CheckedTokeniser:
        return self.learnt or task_tokeniser(self.vocabulary)

    def split(self, name: str) -> Split:
        self.require(name)
        split = self.loaders[name]()
        if split.specials != Specials.of(self.vocabulary):
            raise UserError(
                f"the {name} split has {split.specials}, "
                f"and its vocabulary has {Specials.of(self.vocabulary)}"
            )
        return split

    @property
    def likely_lengths(self) -> np.ndarray:
        """Of the model's own samples, as far as the data tells. They set only the speed."""
        return self.split("train").rows.lengths if self.has_targets else np.array([self.length])

    def output_length(self, split: Split) -> int:
        """The positions that hold any training row, and any reference of a split.

        With no source, no output has a reference of its own, so the longest hundredth is left out.
        """
        if self.source_kind == "none":
            return max(self.length, int(np.quantile(split.rows.lengths, 0.99, method="higher")))
        return max(self.length, split.rows.width)

    def output_limits(self, split: Split) -> np.ndarray:
        """Those for each item's output. A few very long references raise only their own."""
        fitted, lengths = self.output_length(split), split.rows.lengths
        usual = min(fitted, max(_SHORT, 4 * int(np.quantile(lengths, 0.99, method="higher"))))
        limits = np.full(len(split.ids), usual if self.has_targets else fitted)
        limits[split.items[lengths > usual]] = fitted
        return limits

    def require(self, name: str) -> None:
        if name not in self.loaders:
            raise UserError(f"the dataset has no {name} split, only {', '.join(self.loaders)}")


def describe_data(corpus: Corpus) -> dict[str, Any]:
    """What a run must remember of its data, to know it again and to decode without it."""
    source = corpus.source_tokeniser
    return {
        "fingerprint": corpus.fingerprint,
        "source_kind": corpus.source_kind,
        "source_shape": list(corpus.source_shape),
        "length": corpus.length,
        "backbone": corpus.backbone,
        "vocabulary": corpus.vocabulary.words,
        "source_vocabulary": source and source.vocabulary.words,
        **({"columns": corpus.columns} if corpus.columns else {}),
        **({"cuts_texts": True} if corpus.cuts_texts else {}),
        **({"reading": dict(corpus.reading)} if corpus.reading else {}),
        **({"prompt": source.prompt} if source and source.prompt else {}),
    } | describe_tokenisers(corpus.tokeniser, source)


def other_tokens(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    """What keeps a model of one description from reading the other's data, if anything.

    A pretrained model may have another start or end, as a base and its chat model do.
    """
    any_ends = any(map(_is_pretrained, (ours, theirs)))
    for side in ("", "source_"):
        if _token_map(ours, side, any_ends) != _token_map(theirs, side, any_ends):
            return f"{side}vocabulary".replace("_", " ")
    keys = ("source_kind", "source_shape", "backbone")
    return next((key.replace("_", " ") for key in keys if ours[key] != theirs[key]), None)


def _is_pretrained(data: Mapping[str, Any]) -> bool:
    return "rules" in data.get("tokeniser", {})


def _token_map(data: Mapping[str, Any], side: str, any_ends: bool) -> object:
    if data[f"{side}vocabulary"] is None:
        return None
    vocabulary = stored_vocabulary(data, side)
    # Where two ids share a name, equal names do not show that the ids mean the same.
    distinct = len(vocabulary.numbers) == len(vocabulary.words)
    state = None if distinct else data.get(f"{side}tokeniser", {}).get("state")
    specials = vocabulary.pad if any_ends else Specials.of(vocabulary)
    return vocabulary.size, vocabulary.words, vocabulary.ordinary.tolist(), specials, state
