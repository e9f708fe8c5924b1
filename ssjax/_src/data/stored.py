"""The corpus of a prepared dataset."""

import functools
import sys
from collections.abc import Callable, Iterable

import numpy as np

from ssjax._src.core.decoder import END, PAD
from ssjax._src.data import sentences
from ssjax._src.data.corpus import Corpus, Split
from ssjax._src.data.prepared import open_prepared
from ssjax._src.data.treebank import tokenise
from ssjax._src.data.vocabulary import UNKNOWN, Vocabulary
from ssjax._src.errors import UserError

# Of source words. A few in a hundred are rare in any corpus.
NOTABLE_SHARE = 0.05


def stored_corpus(path: str, *, min_count: int, max_length: int, memory_gb: float) -> Corpus:
    """Opens a dataset, with vocabularies from its training split."""
    prepared = open_prepared(path)
    is_text = prepared.kind == "source"
    split_words = sentences.split if is_text else tokenise
    texts = functools.cache(prepared.texts)

    @functools.cache
    def words_of(name: str) -> list[list[str]]:
        return _split_all((text for item in texts(name).captions for text in item), split_words)

    def source_words_of(name: str) -> list[list[str]]:
        return _split_all(texts(name).sources or (), sentences.split)

    if not prepared.splits.get("train"):
        raise UserError(f"{path} has no train split, only {', '.join(prepared.splits)}")
    prepared.check_arrays()
    vocabulary = Vocabulary.count(words_of("train"), min_count)
    source_vocabulary = Vocabulary.count(source_words_of("train"), min_count) if is_text else None
    if len(vocabulary.words) == 1:
        raise UserError(
            f"no word in the training captions of {path} comes {min_count} times; "
            "lower data.min_count"
        )

    @functools.cache
    def load(name: str) -> Split:
        streamed, source_lengths = False, None
        sources: Callable
        if source_vocabulary is not None:
            encoded = source_vocabulary.encode(source_words_of(name))
            sources, source_lengths = encoded.__getitem__, np.sum(encoded != PAD, axis=1)
        else:
            arrays = prepared.arrays(name)
            streamed = arrays.nbytes > memory_gb * 1e9
            sources = arrays.take if streamed else arrays.load().__getitem__
        return Split(
            ids=texts(name).ids,
            result_ids=texts(name).result_ids,
            captions=texts(name).captions,
            tokens=vocabulary.encode(words_of(name), words=max_length if name == "train" else None),
            sources=sources,
            streamed=streamed,
            source_texts=texts(name).sources,
            source_lengths=source_lengths,
        )

    return Corpus(
        vocabulary=vocabulary,
        source_vocabulary=source_vocabulary,
        source_kind=prepared.kind,
        source_shape=(len(source_vocabulary),) if source_vocabulary else tuple(prepared.shape),
        length=max_length + 1,
        fingerprint=prepared.fingerprint,
        exact=False,
        loaders={name: functools.partial(load, name) for name, n in prepared.splits.items() if n},
        join=sentences.join if is_text else " ".join,
        backbone=prepared.backbone,
    )


def encoding_warnings(corpus: Corpus) -> list[str]:
    """What of a prepared dataset's text the model never sees."""
    found, train, limit = [], corpus.split("train"), corpus.length - 1
    split_words = sentences.split if corpus.source_kind == "source" else tokenise
    targets = [text for item in train.captions for text in item]
    full = [len(split_words(targets[row])) for row in np.flatnonzero(train.lengths > limit)]
    if cut := sum(words > limit for words in full):
        found.append(
            f"{cut:,} of {len(targets):,} training targets ({_percent(cut / len(targets))}) are "
            f"cut at data.max_length={limit}, and the model learns to end there; "
            f"the longest has {max(full):,} words"
        )
    if corpus.source_vocabulary is not None:
        unknown = corpus.source_vocabulary.numbers[UNKNOWN]
        shares = {name: _share_of(unknown, corpus.split(name)) for name in corpus.loaders}
        if max(shares.values()) >= NOTABLE_SHARE:
            listed = ", ".join(f"{_percent(share)} in {name}" for name, share in shares.items())
            found.append(
                f"source words that training has fewer than data.min_count times become {UNKNOWN}: "
                f"{listed}"
            )
    return found


def _share_of(token: int, split: Split) -> float:
    sources = split.sources(np.arange(len(split.ids)))
    return float(np.sum(sources == token) / max(1, np.sum((sources != PAD) & (sources != END))))


def _percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _split_all(texts: Iterable[str], split: Callable[[str], list[str]]) -> list[list[str]]:
    # Interning keeps one copy of each word, where a large dataset has millions.
    return [[sys.intern(word) for word in split(text)] for text in texts]
