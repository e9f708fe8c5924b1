"""Opens the corpus that a config names."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ssjax._src.data.corpus import Corpus
from ssjax._src.data.generated import generated_corpus
from ssjax._src.data.pretrained import Pretrained
from ssjax._src.data.prompts import reading_of
from ssjax._src.data.templates import find_template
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


class Base(NamedTuple):
    """A pretrained model, whose tokeniser is to be used."""

    folder: str
    revision: str
    positions: int


def open_corpus(
    data: Data, kept: Mapping[str, Any] | None = None, *, base: Callable[[], Base] | None = None
) -> Corpus:
    """Runs in one process share a corpus, for as long as its files stay the same.

    `kept` is the `describe_data` of a run that has this `data.tokeniser`. If that run had this
    dataset too, its tokenisers are taken as they are, and nothing is learnt or fetched again.
    """
    if not data.path:
        refuse_if(
            not data.task,
            "data.path is not set: make a dataset with `ssjax prepare --out=DIR`, and pass "
            "--config.data.path=DIR",
        )
        generate = generated_corpus if data.task.endswith(".py") else _shipped
        sizes = {"train_size": data.train_size, "eval_size": data.eval_size}
        return generate(data.task, **sizes, seed=data.seed)
    from ssjax._src.data.prepared import open_prepared

    prepared, kept = open_prepared(data.path), kept or {}
    if base and prepared.kind not in ("source", "none"):
        sources = "pictures" if prepared.kind == "image" else prepared.kind
        raise UserError(
            f"a pretrained model continues text, and the sources in {data.path} are {sources}"
        )
    kind = Pretrained if base else find_tokeniser(data)[0]
    key = _Key(prepared.fingerprint, dataclasses.astuple(data), kind, prepared, data)
    reading = _reading(key)
    if kept.get("fingerprint") == prepared.fingerprint and _fits(kept, data, kind, reading):
        states = tuple(kept[x]["state"] for x in ("tokeniser", "source_tokeniser") if x in kept)
    else:
        states = _learnt(key, base and base())
    return _stored(key, states, bool(data.max_length and kept.get("cuts_texts")))


def other_corpus(config: Config, kept: Mapping[str, Any]) -> Corpus | None:
    """The dataset in `data.path`, read as the run that `kept` describes would read it, or None."""
    from ssjax._src.data.prepared import open_prepared
    from ssjax._src.data.stored import stored_corpus

    prepared, reading = open_prepared(config.data.path), kept.get("reading", {})
    if prepared.kind != kept["source_kind"] or prepared.has_conversations > ("chat" in reading):
        return None
    tokenisers = [each for each in stored_tokenisers(config, kept) if each]
    return stored_corpus(prepared, config.data, tokenisers, reading, fitted=kept["length"])


def base_tokeniser(
    data: Data, base: Base, source_kind: str, chat: bool, texts: Sequence[str] = ()
) -> CheckedTokeniser:
    """`texts` are looked at for the names of special tokens."""
    template = find_template(base.folder, data.chat_template) if chat else None
    settings = data.prompt, source_kind, data.special_tokens, base.positions, template
    return CheckedTokeniser(Pretrained, Pretrained.learn(texts, base.folder, *settings))


def _fits(kept: Mapping[str, Any], data: Data, kind: Any, reading: Mapping[str, Any]) -> bool:
    """A run keeps no state for `words`."""
    if "tokeniser" not in kept or kept.get("reading", {}) != reading:
        return False
    state = json.loads(kept["tokeniser"]["state"]) if kind is Pretrained else None
    return not state or state.get("special_tokens", "auto") == data.special_tokens


@dataclasses.dataclass(frozen=True)
class _Key:
    """A dataset and the way in which it is read, for the caches."""

    fingerprint: str
    fields: tuple
    kind: Any
    prepared: Any = dataclasses.field(compare=False)
    data: Data = dataclasses.field(compare=False)


_shipped = functools.lru_cache(maxsize=4)(generated_corpus)


@functools.lru_cache(maxsize=8)
def _reading(key: _Key) -> dict[str, Any]:
    prepared, columns = key.prepared, dict[str, Any]()
    if prepared.kind != "source":
        return {}
    for name in prepared.splits if set(placeholders(key.data.prompt)) - {"source"} else ():
        columns |= {
            x: None for rows in prepared.texts(name).columns or () for row in rows for x in row
        }
    chats, pretrained = prepared.has_conversations, key.kind is Pretrained
    return reading_of(key.data, columns, conversations=chats, pretrained=pretrained)


@functools.lru_cache(maxsize=8)
def _learnt(key: _Key, base: Base | None) -> tuple[str, ...]:
    """As JSON, the state of the targets' tokeniser, and then of the sources' if they are text."""
    from ssjax._src.data.stored import training_texts

    prepared, data, reading = key.prepared, key.data, _reading(key)
    if base:
        looked_at = data.special_tokens == "auto" and not prepared.has_conversations
        sides = (
            training_texts(prepared, {}) if looked_at else [()] * (1 + (prepared.kind != "none"))
        )
        settings = data, base, prepared.kind, "chat" in reading
        return tuple(base_tokeniser(*settings, texts).state for texts in sides)
    refuse_if(
        "train" not in prepared.splits,
        f"{data.path} has no train split, only {', '.join(prepared.splits)}",
    )
    fields, found = find_tokeniser(data)[1], []
    for texts in training_texts(prepared, reading):
        learn = functools.partial(
            key.kind.learn, texts if key.kind in BUILT_IN.values() else [*texts]
        )
        found.append(
            CheckedTokeniser(
                key.kind, user_code.call(learn, {}, source_kind=prepared.kind, **fields)
            )
        )
    if found[0].ordinary.tolist() == [found[0].unknown]:
        refuse_if(
            key.kind is Words,
            f"no word in the training targets of {data.path} comes {data.min_count} times; lower "
            "data.min_count",
        )
        raise UserError(f"data.tokeniser learnt no token from the training targets of {data.path}")
    return tuple(each.state for each in found)


@functools.lru_cache(maxsize=2)
def _stored(key: _Key, states: tuple[str, ...], cuts_texts: bool) -> Corpus:
    from ssjax._src.data.stored import stored_corpus

    tokenisers = [CheckedTokeniser(key.kind, json.loads(state)) for state in states]
    data = dataclasses.replace(key.data)
    return stored_corpus(key.prepared, data, tokenisers, _reading(key), cuts_texts=cuts_texts)
