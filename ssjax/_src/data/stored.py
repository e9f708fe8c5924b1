"""The corpus of a prepared dataset."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ssjax._src.core.decoder import Specials
from ssjax._src.data.corpus import Corpus, Split
from ssjax._src.data.hugging_face import HuggingFace
from ssjax._src.data.prepared import Arrays, Prepared, Texts, open_prepared
from ssjax._src.data.pretrained import Pretrained
from ssjax._src.data.tokenisers import CheckedTokeniser, encode_rows, is_notable, unit_of
from ssjax._src.data.vocabulary import UNKNOWN
from ssjax._src.data.words import Words
from ssjax._src.errors import UserError
from ssjax._src.settings import user_code

_TEXTS_TO_TRY = 1000


def learn_states(path: str, kind: Any, /, **fields: Any) -> tuple[str, ...]:
    """As JSON, what `kind` learns of a dataset's targets, and then of its sources if it has any."""
    prepared = _open(path)
    return tuple(each.state for each in _learn(prepared, prepared.texts("train"), kind, fields))


def stored_corpus(
    path: str, kind: Any = Words, states: Sequence[str] | None = None, /, **fields: Any
) -> Corpus:
    """Opens a dataset, with tokenisers of this `kind`. With no `states`, they are learnt now.

    `fields` are `max_length`, `memory_gb`, those of `data` that the tokeniser takes, and perhaps
    `ends_cut_targets`.
    """
    prepared, max_length = _open(path), fields["max_length"]
    texts = functools.cache(prepared.texts)
    prepared.check_arrays()
    given = [CheckedTokeniser(kind, json.loads(state)) for state in states or ()]
    target, *others = given or _learn(prepared, texts("train"), kind, fields)
    source = others[0] if others else None
    if target.ordinary.tolist() == [target.unknown]:
        if "min_count" not in fields:
            raise UserError(f"data.tokeniser learnt no token from the training targets of {path}")
        raise UserError(
            f"no word in the training captions of {path} comes {fields['min_count']} times; "
            "lower data.min_count"
        )

    ends_cut_targets = fields.get("ends_cut_targets", False)

    @functools.cache
    def captions(name: str) -> Sequence[Sequence[str]]:
        written = texts(name).captions
        if not target.rules.inner_ends:
            return written
        return [list(map(target.reference, each)) for each in written]

    @functools.cache
    def tokens(name: str) -> np.ndarray:
        limit = max_length if max_length and name == "train" else None
        rows = encode_rows(target, _targets(captions(name)), limit=limit)
        if limit and ends_cut_targets:
            rows[rows[:, -1] != target.pad, -1] = target.end
        return rows

    @functools.cache
    def load(name: str) -> Split:
        streamed, source_lengths = False, None
        sources: Callable
        if source:
            encoded = source.source_rows(texts(name).sources or ())
            sources, source_lengths = encoded.__getitem__, np.sum(encoded != source.pad, axis=1)
        elif prepared.kind == "none":
            sources = np.zeros(len(texts(name).ids), np.int32).__getitem__
        else:
            arrays = prepared.arrays(name)
            streamed = arrays.nbytes > fields["memory_gb"] * 1e9
            sources = arrays.take if streamed else _in_memory(arrays, now=name == "train")
        return Split(
            ids=texts(name).ids,
            result_ids=texts(name).result_ids,
            captions=captions(name),
            tokens=tokens(name),
            sources=sources,
            streamed=streamed,
            source_texts=texts(name).sources,
            source_lengths=source_lengths,
            specials=Specials.of(target),
            rules=target.rules,
        )

    return Corpus(
        vocabulary=target.vocabulary,
        learnt=target,
        source_tokeniser=source,
        source_kind=prepared.kind,
        source_shape=(max(source.size, source.pad + 1),) if source else tuple(prepared.shape),
        length=max_length + 1 if max_length else tokens("train").shape[1],
        fingerprint=prepared.fingerprint,
        exact=False,
        loaders={name: functools.partial(load, name) for name, n in prepared.splits.items() if n},
        backbone=prepared.backbone,
        ends_cut_targets=ends_cut_targets,
    )


def _in_memory(arrays: Arrays, *, now: bool) -> Callable[[np.ndarray], np.ndarray]:
    """A held-out split is often opened for its text alone."""
    load = functools.cache(arrays.load)
    return load().__getitem__ if now else lambda items: load()[items]


def _learn(
    prepared: Prepared, train: Texts, kind: Any, fields: dict[str, Any]
) -> list[CheckedTokeniser]:
    """The targets' tokeniser, and then the sources' if they are text."""

    def learn(texts: Sequence[str]) -> CheckedTokeniser:
        learn = functools.partial(kind.learn, texts)
        return CheckedTokeniser(
            kind, user_code.call(learn, {}, source_kind=prepared.kind, **fields)
        )

    sources = [list(train.sources or ())] if prepared.kind == "source" else []
    return [learn(texts) for texts in (_targets(train.captions), *sources)]


def _open(path: str) -> Prepared:
    prepared = open_prepared(path)
    if not prepared.splits.get("train"):
        raise UserError(f"{path} has no train split, only {', '.join(prepared.splits)}")
    return prepared


def encoding_warnings(corpus: Corpus) -> list[str]:
    """What of a prepared dataset's text the model never sees."""
    found = [_cut(corpus), _altered(corpus), _unknown(corpus, corpus.tokeniser, "target")]
    if source := corpus.source_tokeniser:
        found.append(_unknown(corpus, source, "source"))
    return [warning for warning in found if warning]


def _cut(corpus: Corpus) -> str | None:
    train, limit, target = corpus.split("train"), corpus.length - 1, corpus.tokeniser
    targets, unit = _targets(train.captions), unit_of(target)
    full = [len(target.encode(targets[row])) for row in np.flatnonzero(train.lengths > limit)]
    if not (cut := sum(tokens > limit for tokens in full)):
        return None
    effect = "learns to end there" if corpus.ends_cut_targets else "never sees their ends"
    return (
        f"{cut:,} of {len(targets):,} training targets ({_percent(cut / len(targets))}) are "
        f"cut at data.max_length={limit}, and the model {effect}; "
        f"the longest has {max(full):,} {unit}"
    )


def _altered(corpus: Corpus) -> str | None:
    """Some published tokenisers fold case, accents or white space."""
    target = corpus.tokeniser
    if target.kind not in (HuggingFace, Pretrained):
        return None
    targets = _targets(corpus.split("train").captions)
    tried = targets[:: -(-len(targets) // _TEXTS_TO_TRY)]
    back = (target.decode(target.encode(text)) for text in tried)
    if not (altered := [pair for pair in zip(tried, back, strict=True) if pair[0] != pair[1]]):
        return None
    is_own = target.kind is Pretrained
    name = "the model's tokeniser" if is_own else "data.tokeniser"
    return (
        f"{name} does not give back {len(altered):,} of the {len(tried):,} training "
        f"targets that were tried, so outputs cannot match such references: {altered[0][0]!r:.80} "
        f"becomes {altered[0][1]!r:.80}{'. bpe gives back any text' * (not is_own)}"
    )


def _unknown(corpus: Corpus, tokeniser: CheckedTokeniser, side: str) -> str | None:
    if tokeniser.unknown is None:
        return None
    shares = {}
    for name in corpus.loaders:
        split = corpus.split(name)
        rows = split.tokens if side == "target" else split.sources(np.arange(len(split.ids)))
        text = np.sum((rows != tokeniser.pad) & (rows != tokeniser.end))
        shares[name] = float(np.sum(rows == tokeniser.unknown) / max(1, text))
    if not is_notable(tokeniser, max(shares.values())):
        return None
    listed = ", ".join(f"{_percent(share)} in {name}" for name, share in shares.items())
    which = f"{unit_of(tokeniser)} that data.tokeniser does not know"
    if tokeniser.kind is Words:
        which = "words that training has fewer than data.min_count times"
    return f"{side} {which} become {UNKNOWN}: {listed}"


def _targets(captions: Sequence[Sequence[str]]) -> list[str]:
    return [text for item in captions for text in item]


def _percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"
