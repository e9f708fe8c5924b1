"""The corpus of a prepared dataset."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ssjax._src.core.decoder import Specials
from ssjax._src.data.corpus import Corpus, Split
from ssjax._src.data.prepared import open_prepared
from ssjax._src.data.tokenisers import NOTABLE_SHARE, CheckedTokeniser, encode_rows, unit_of
from ssjax._src.data.vocabulary import UNKNOWN
from ssjax._src.data.words import Words
from ssjax._src.errors import UserError
from ssjax._src.settings import user_code


def stored_corpus(path: str, kind: Any = Words, /, **fields: Any) -> Corpus:
    """Opens a dataset, with tokenisers of this `kind` that are learnt from its training split.

    `fields` are `max_length`, `memory_gb`, and those of `data` that the tokeniser takes.
    """
    prepared, max_length = open_prepared(path), fields["max_length"]
    texts = functools.cache(prepared.texts)

    def learn(training: Sequence[str]) -> CheckedTokeniser:
        learn = functools.partial(kind.learn, training)
        state = user_code.call(learn, {}, source_kind=prepared.kind, **fields)
        return CheckedTokeniser(kind, state)

    if not prepared.splits.get("train"):
        raise UserError(f"{path} has no train split, only {', '.join(prepared.splits)}")
    prepared.check_arrays()
    target = learn(_targets(texts("train").captions))
    source = learn(list(texts("train").sources or ())) if prepared.kind == "source" else None
    if target.ordinary.tolist() == [target.unknown]:
        if "min_count" not in fields:
            raise UserError(f"data.tokeniser learnt no token from the training targets of {path}")
        raise UserError(
            f"no word in the training captions of {path} comes {fields['min_count']} times; "
            "lower data.min_count"
        )

    @functools.cache
    def load(name: str) -> Split:
        streamed, source_lengths = False, None
        sources: Callable
        if source:
            encoded = encode_rows(source, texts(name).sources or ())
            sources, source_lengths = encoded.__getitem__, np.sum(encoded != source.pad, axis=1)
        else:
            arrays = prepared.arrays(name)
            streamed = arrays.nbytes > fields["memory_gb"] * 1e9
            sources = arrays.take if streamed else arrays.load().__getitem__
        limit = max_length if name == "train" else None
        return Split(
            ids=texts(name).ids,
            result_ids=texts(name).result_ids,
            captions=texts(name).captions,
            tokens=encode_rows(target, _targets(texts(name).captions), limit=limit),
            sources=sources,
            streamed=streamed,
            source_texts=texts(name).sources,
            source_lengths=source_lengths,
            specials=Specials.of(target),
        )

    return Corpus(
        vocabulary=target.vocabulary,
        learnt=target,
        source_tokeniser=source,
        source_kind=prepared.kind,
        source_shape=(max(source.size, source.pad + 1),) if source else tuple(prepared.shape),
        length=max_length + 1,
        fingerprint=prepared.fingerprint,
        exact=False,
        loaders={name: functools.partial(load, name) for name, n in prepared.splits.items() if n},
        backbone=prepared.backbone,
    )


def encoding_warnings(corpus: Corpus) -> list[str]:
    """What of a prepared dataset's text the model never sees."""
    found, train, limit = [], corpus.split("train"), corpus.length - 1
    target, source, targets = corpus.tokeniser, corpus.source_tokeniser, _targets(train.captions)
    full = [len(target.encode(targets[row])) for row in np.flatnonzero(train.lengths > limit)]
    if cut := sum(tokens > limit for tokens in full):
        effect = "learns to end there" if target.ends_cut_rows else "never sees their ends"
        found.append(
            f"{cut:,} of {len(targets):,} training targets ({_percent(cut / len(targets))}) are "
            f"cut at data.max_length={limit}, and the model {effect}; "
            f"the longest has {max(full):,} {unit_of(target)}"
        )
    if source and source.unknown is not None:
        shares = {name: _unknown_share(source, corpus.split(name)) for name in corpus.loaders}
        if max(shares.values()) >= NOTABLE_SHARE:
            listed = ", ".join(f"{_percent(share)} in {name}" for name, share in shares.items())
            which = "tokens that data.tokeniser does not know"
            if source.kind is Words:
                which = "words that training has fewer than data.min_count times"
            found.append(f"source {which} become {UNKNOWN}: {listed}")
    return found


def _targets(captions: Sequence[Sequence[str]]) -> list[str]:
    return [text for item in captions for text in item]


def _unknown_share(tokeniser: CheckedTokeniser, split: Split) -> float:
    sources = split.sources(np.arange(len(split.ids)))
    text = np.sum((sources != tokeniser.pad) & (sources != tokeniser.end))
    return float(np.sum(sources == tokeniser.unknown) / max(1, text))


def _percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"
