"""The corpus of a prepared dataset, and the tokenisers that it is read with."""

import dataclasses
import functools
import hashlib
import json
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tqdm

from ssjax._src.core.decoder import Specials
from ssjax._src.data import documents
from ssjax._src.data.corpus import Corpus, Split
from ssjax._src.data.examples import Mapped
from ssjax._src.data.items import source_texts, text_items, text_split
from ssjax._src.data.prepared import Arrays, Prepared, Texts, example_keys, open_prepared
from ssjax._src.data.pretrained import Base, BaseTokeniser
from ssjax._src.data.prompts import Prompts, reading_of
from ssjax._src.data.rows import Rows
from ssjax._src.data.templates import text_in_file
from ssjax._src.data.tokenisers import (
    BUILT_IN,
    CheckedTokeniser,
    find_tokeniser,
    placeholders,
    stored_tokenisers,
)
from ssjax._src.data.words import Words
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.settings import user_code
from ssjax.config import Config, Data

_UNBOUNDED = 256  # The tokens in a row, where no target says how long one should be.


@dataclasses.dataclass(frozen=True)
class _Dataset:
    """A dataset under the config's fields. It keys the caches, so that runs share their work."""

    fingerprints: tuple
    fields: str
    kind: Any
    prepared: Prepared = dataclasses.field(compare=False)
    data: Data = dataclasses.field(compare=False)


def opened(data: Data, kept: Mapping[str, Any], base: Callable[[], Base] | None) -> Corpus:
    """As `open_corpus`."""
    prepared, kind = open_prepared(data.path), BaseTokeniser if base else find_tokeniser(data)[0]
    refuse_if(
        base and prepared.kind not in ("source", "none"),
        f"a pretrained model continues text, and the sources in {data.path} are "
        + prepared.kind.replace("image", "pictures"),
    )
    known_by = prepared.fingerprint, prepared.columns_fingerprint
    dataset = _Dataset(known_by, repr(data), kind, prepared, dataclasses.replace(data))
    # A run keeps no state for `words`.
    states = tuple(kept[x]["state"] for x in ("tokeniser", "source_tokeniser") if x in kept)
    was = json.loads(states[0]).get("special_tokens", "auto") if base and states else None
    is_same = (kept.get("fingerprint"), kept.get("reading", {})) == (
        prepared.fingerprint,
        _reading(dataset),
    )
    if not (states and is_same and was in (None, data.special_tokens)):
        template = text_in_file(data.chat_template)  # So that an edit misses the cache.
        states = _of_base(dataset, base(), template) if base else _learnt(dataset)
    return _corpus(dataset, states, bool(data.max_length and kept.get("cuts_texts")))


def opened_for(config: Config, kept: Mapping[str, Any], *, has_base: bool) -> Corpus | None:
    """The dataset in `data.path`, read as the run that `kept` describes would read it, or None."""
    prepared, reading = open_prepared(config.data.path), kept.get("reading", {})
    if prepared.kind != kept["source_kind"] or prepared.has_conversations > ("chat" in reading):
        return None
    tokenisers = [each for each in stored_tokenisers(config, kept, has_base=has_base) if each]
    return stored_corpus(prepared, config.data, tokenisers, reading, fitted=kept["length"])


@functools.lru_cache(maxsize=8)
def _reading(dataset: _Dataset) -> dict[str, Any]:
    prepared, data = dataset.prepared, dataset.data
    if prepared.kind != "source":
        return {}
    for name in prepared.texts(next(iter(prepared.splits))).prompt_columns:
        refuse_if(
            f"{{{name}}}" not in data.prompt,
            f"{data.path} was prepared with --prompt_columns={name}, and data.prompt has no "
            f"{{{name}}}, so the model would not see it",
        )
    searched = prepared.splits if set(placeholders(data.prompt)) - {"source"} else ()
    rows = (row for name in searched for item in prepared.texts(name).columns or () for row in item)
    columns, chats = sorted({name for row in rows for name in row}), prepared.has_conversations
    return reading_of(data, columns, conversations=chats, pretrained=dataset.kind is BaseTokeniser)


@functools.lru_cache(maxsize=8)
def _of_base(dataset: _Dataset, base: Base, template: str) -> tuple[str, ...]:
    """As JSON, the state of the targets' tokeniser, and then of the sources' if they are text."""
    prepared, is_chat = dataset.prepared, "chat" in _reading(dataset)
    texts = prepared.texts("train" if "train" in prepared.splits else next(iter(prepared.splits)))
    where = texts.conversations[0].where if texts.conversations else ""
    state = functools.partial(base.state, dataset.data, prepared.kind, chat=is_chat, where=where)
    sides = [(), ()] if texts.conversations else _sides(prepared.kind, texts, {})
    return (json.dumps(state(texts=sides[0], sources=sides[-1])),) * len(sides)


@functools.lru_cache(maxsize=8)
def _learnt(dataset: _Dataset) -> tuple[str, ...]:
    """The same, for tokenisers that learn from the training split."""
    prepared, data, kind, found = dataset.prepared, dataset.data, dataset.kind, []
    refuse_if(
        not prepared.has_targets and data.tokeniser in BUILT_IN,
        f"{data.path} has only prompts, from which no model learns what words its outputs have; "
        "tune a pretrained model",
    )
    fields = find_tokeniser(data)[1] | {"source_kind": prepared.kind}
    for texts in _sides(prepared.kind, prepared.texts("train"), _reading(dataset)):
        shown = tqdm.tqdm(texts, "learning tokens", mininterval=2, delay=2, unit=" texts")
        learn = functools.partial(kind.learn, shown if kind in BUILT_IN.values() else list(texts))
        found.append(CheckedTokeniser(kind, user_code.call(learn, {}, **fields)))
    if found[0].ordinary.tolist() == [found[0].unknown]:
        refuse_if(
            kind is Words,
            f"no word in the training targets of {data.path} comes {data.min_count} times; lower "
            "data.min_count",
        )
        raise UserError(f"data.tokeniser learnt no token from the training targets of {data.path}")
    return tuple(each.state for each in found)


def _sides(kind: str, texts: Texts, reading: Mapping[str, Any]) -> list[Sequence[str]]:
    """The targets, and then the sources if they are text."""
    if kind == "none":
        return [Mapped(operator.itemgetter(0), texts.captions)]
    if kind != "source":
        return [[text for each in texts.captions for text in each]]
    items = text_items(texts, prompts := Prompts(**reading))
    return [[text for item in items for text in item.targets], source_texts(items, prompts)]


@functools.lru_cache(maxsize=2)
def _corpus(dataset: _Dataset, states: tuple[str, ...], cuts_texts: bool) -> Corpus:
    made = {state: CheckedTokeniser(dataset.kind, json.loads(state)) for state in set(states)}
    parts = dataset.prepared, dataset.data, [made[state] for state in states], _reading(dataset)
    return stored_corpus(*parts, cuts_texts=cuts_texts)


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
    length = data.max_length + 1 if data.max_length else _UNBOUNDED * (not prepared.has_targets)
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
            columns=Mapped(operator.itemgetter(0), texts.columns) if texts.columns else None,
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
        columns=prepared.columns_fingerprint,
        exact=False,
        has_targets=prepared.has_targets,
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
