"""The corpus of a prepared dataset."""

import dataclasses
import functools
import hashlib
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ssjax._src.core.decoder import Specials
from ssjax._src.data import documents
from ssjax._src.data.corpus import Corpus, Split
from ssjax._src.data.examples import Mapped
from ssjax._src.data.items import source_texts, text_items, text_split
from ssjax._src.data.prepared import Arrays, Prepared, example_keys
from ssjax._src.data.prompts import Prompts
from ssjax._src.data.rows import Rows
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.data.words import Words
from ssjax._src.errors import refuse_if
from ssjax.config import Data


def training_texts(prepared: Prepared, reading: Mapping[str, Any]) -> list[Sequence[str]]:
    """What tokenisers learn from: the targets, and then the sources if they are text."""
    texts = prepared.texts(
        next(name for name in ("train", "test", "val") if name in prepared.splits)
    )
    if prepared.kind == "none":
        return [Mapped(operator.itemgetter(0), texts.captions)]
    if prepared.kind != "source":
        return [[text for each in texts.captions for text in each]]
    items = text_items(texts, prompts := Prompts(**reading))
    return [[text for item in items for text in item.targets], source_texts(items, prompts)]


def stored_corpus(
    prepared: Prepared,
    data: Data,
    tokenisers: Sequence[CheckedTokeniser],
    reading: Mapping[str, Any],
    *,
    cuts_texts: bool = False,
    fitted: int = 0,
) -> Corpus:
    """`tokenisers` are the targets', and then the sources' if they are text.

    `fitted` is the length of training rows, for a model that was trained on other data.
    """
    prepared.check_arrays()
    target, source = [*tokenisers, None][:2]
    assert target
    length = data.max_length + 1 if data.max_length else 0
    window = min(length or documents.WINDOW, (target.positions or 2**31) - 1)
    window *= prepared.kind == "none" and not cuts_texts

    def without_text_source(name: str, limit: int) -> Split:
        texts, arrays, streamed = prepared.texts(name), None, False
        captions = texts.captions
        if prepared.kind == "none":
            plain = Mapped(lambda each: target.reference(each[0]), captions)
            captions = Mapped(lambda text: [text], plain)
            rows = documents.encoded(
                target, plain, f"{prepared.fingerprint} {name} {data.tokeniser}"
            )
        else:
            rows, stored = (
                target.rows([x for each in captions for x in each]),
                prepared.arrays(name),
            )
            streamed = stored.nbytes > data.memory_gb * 1e9
            arrays = stored.take if streamed else _in_memory(stored, now=name == "train")
        return Split(
            ids=texts.ids,
            result_ids=texts.result_ids,
            captions=captions,
            encoded=rows.cut(limit) if limit and not window else rows,
            window=window,
            arrays=arrays,
            streamed=streamed,
            columns=texts.columns and Mapped(operator.itemgetter(0), texts.columns),
        )

    @functools.cache
    def load(name: str) -> Split:
        limit = length * (name == "train")
        if source:
            prompts = Prompts(source, **reading)
            split = text_split(text_items(prepared.texts(name), prompts), prompts, target, limit)
            refuse_if(
                split.left_out > len(split.encoded),
                f"{split.left_out:,} of the {split.left_out + len(split.encoded):,} {name} targets "
                f"do not fit the model's {target.positions:,} positions together with their "
                "prompts; shorten data.prompt, the sources or the targets, or choose another model",
            )
        else:
            split = without_text_source(name, limit)
        if limit and cuts_texts and target.kind is Words:
            tokens = split.encoded.padded(limit)
            tokens[tokens[:, -1] != target.pad, -1] = target.end
            split = dataclasses.replace(split, encoded=Rows.unpadded(tokens, target.pad))
        return dataclasses.replace(split, specials=Specials.of(target), rules=target.rules)

    names = [name for name, count in prepared.splits.items() if count]
    return Corpus(
        vocabulary=target.vocabulary,
        learnt=target,
        source_tokeniser=source,
        source_kind=prepared.kind,
        source_shape=(max(source.size, source.pad + 1),) if source else tuple(prepared.shape),
        length=fitted
        or min(length, window or length)
        or (load("train").rows.width if "train" in names else 1),
        fingerprint=prepared.fingerprint,
        exact=False,
        loaders={name: functools.partial(load, name) for name in names},
        backbone=prepared.backbone,
        reading=reading,
        hashes=functools.cache(functools.partial(example_hashes, prepared)),
        cuts_texts=cuts_texts,
    )


def example_hashes(prepared: Prepared, name: str) -> np.ndarray:
    keys: Iterable[Hashable] = example_keys(prepared.kind, prepared.texts(name))
    digests = (hashlib.blake2b(ascii(key).encode(), digest_size=8).digest() for key in keys)
    return np.fromiter(digests, "V8", prepared.splits[name]).view("<u8")


def _in_memory(arrays: Arrays, *, now: bool) -> Callable[[np.ndarray], np.ndarray]:
    """A held-out split is often opened for its text alone."""
    load = functools.cache(arrays.load)
    return load().__getitem__ if now else lambda items: load()[items]
