"""What training and evaluation see of any data: splits of token rows, each with its source."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ssjax._src.core.decoder import USUAL_RULES, Specials, TokenRules
from ssjax._src.data.tokenisers import (
    CheckedTokeniser,
    describe_tokenisers,
    stored_vocabulary,
    task_tokeniser,
)
from ssjax._src.data.vocabulary import Vocabulary
from ssjax._src.errors import UserError
from ssjax._src.tasks.automaton import Automaton
from ssjax._src.tasks.oracle import Arcs


@dataclasses.dataclass(frozen=True, kw_only=True)
class Truth:
    """An exact task's distribution: one automaton for each item, or one that all items share."""

    automata: Sequence[Automaton]
    arcs: Arcs

    def arcs_of(self, items: np.ndarray) -> Arcs:
        rows = items % len(self.automata)
        return Arcs(*(getattr(self.arcs, part.name)[rows] for part in dataclasses.fields(Arcs)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Split:
    """Items, such as pictures, and their captions.

    Attributes:
        tokens: One row a caption. Only the training split is cut to a length.
        items: The item that each caption belongs to.
        sources: Item numbers to the encoder's inputs.
        streamed: Whether `sources` reads from disk.
        source_lengths: For text sources, the tokens in each item's.
        result_ids: What COCO's results format calls each item.
        specials, rules: The special ids in `tokens` and their use, which are the vocabulary's.
    """

    ids: Sequence[str]
    result_ids: Sequence[int | str]
    captions: Sequence[Sequence[str]]
    tokens: np.ndarray
    sources: Callable[[np.ndarray], np.ndarray]
    streamed: bool = False
    source_texts: Sequence[str] | None = None
    source_lengths: np.ndarray | None = None
    truth: Truth | None = None
    specials: Specials = dataclasses.field(default_factory=Specials)
    rules: TokenRules = USUAL_RULES

    @functools.cached_property
    def items(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.ids)), [len(texts) for texts in self.captions])

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        return (self.tokens != self.specials.pad).sum(1)

    def thinned(self, count: int) -> "Split":
        """At most `count` items, spread evenly, each with all its captions. 0 keeps all."""
        if not 0 < count < len(self.ids):
            return self
        kept = np.arange(count) * len(self.ids) // count

        def of_kept(values: Any) -> Any:
            return None if values is None else [values[item] for item in kept]

        truth = self.truth
        if truth and len(truth.automata) > 1:
            truth = Truth(automata=of_kept(truth.automata), arcs=truth.arcs_of(kept))
        return dataclasses.replace(
            self,
            ids=of_kept(self.ids),
            result_ids=of_kept(self.result_ids),
            captions=of_kept(self.captions),
            tokens=self.tokens[np.isin(self.items, kept)],
            sources=lambda items: self.sources(kept[items]),
            source_texts=of_kept(self.source_texts),
            source_lengths=None if self.source_lengths is None else self.source_lengths[kept],
            truth=truth,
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
        learnt: The targets' tokeniser. An exact task learns none, since it has its words.
        backbone: What made the features, if `prepare` did.
        ends_cut_targets: Whether a target that is cut gets an end token, as in a run of format 1.
    """

    vocabulary: Vocabulary
    source_kind: str
    source_shape: tuple[int, ...]
    length: int
    fingerprint: str
    exact: bool
    loaders: Mapping[str, Callable[[], Split]]
    learnt: CheckedTokeniser | None = None
    source_tokeniser: CheckedTokeniser | None = None
    backbone: dict | None = None
    ends_cut_targets: bool = False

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

    def output_length(self, split: Split) -> int:
        """The positions that hold any training row, and any reference of a split.

        With no source, no output has a reference of its own, so the longest hundredth is left out.
        """
        if self.source_kind == "none":
            return max(self.length, int(np.quantile(split.lengths, 0.99, method="higher")))
        return max(self.length, split.tokens.shape[1])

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
        **({"ends_cut_targets": True} if corpus.ends_cut_targets else {}),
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
