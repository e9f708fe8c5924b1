"""Opens the corpus that a config names."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from ssjax._src.data.corpus import Corpus
from ssjax._src.data.generated import generated_corpus
from ssjax._src.data.pretrained import Pretrained
from ssjax._src.data.tokenisers import find_tokeniser
from ssjax._src.data.words import Words
from ssjax._src.errors import UserError
from ssjax.config import Data


def open_corpus(
    data: Data,
    kept: Mapping[str, Any] | None = None,
    *,
    base: Callable[[], tuple[str, str]] | None = None,
) -> Corpus:
    """Runs in one process share a corpus, for as long as its files stay the same.

    `kept` is the `describe_data` of a run that has this `data.tokeniser`. If that run had this
    dataset too, its tokenisers are taken as they are, and nothing is learnt or fetched again.
    `base` finds the folder and the revision of a pretrained model, whose tokeniser is then used.
    """
    if data.path:
        from ssjax._src.data.prepared import open_prepared

        prepared = open_prepared(data.path)
        fingerprint = prepared.fingerprint
        if base and prepared.kind not in ("source", "none"):
            sources = "pictures" if prepared.kind == "image" else prepared.kind
            raise UserError(
                f"a pretrained model continues text, and the sources in {data.path} are {sources}"
            )
        kind, fields = (Pretrained, {}) if base else find_tokeniser(data)
        if kind is Words:  # A run keeps no state for it.
            states = None
        elif kept and kept["fingerprint"] == fingerprint and _has_states(kept, data, kind):
            sides = (key for key in ("tokeniser", "source_tokeniser") if key in kept)
            states = tuple(kept[side]["state"] for side in sides)
        elif base:
            folder, revision = base()
            asked = {"folder": folder, "revision": revision, "prompt": data.prompt}
            asked["special_tokens"] = data.special_tokens
            states = _learnt(data.path, fingerprint, kind, **asked)
        else:
            states = _learnt(data.path, fingerprint, kind, **fields)
        fields |= {"max_length": data.max_length, "memory_gb": data.memory_gb}
        if kind is Words and data.max_length and kept and kept.get("ends_cut_targets"):
            fields["ends_cut_targets"] = True
        return _stored(data.path, fingerprint, kind, states, **fields)
    if not data.task:
        raise UserError(
            "data.path is not set: make a dataset with `ssjax prepare --out=DIR`, and pass "
            "--config.data.path=DIR"
        )
    generate = generated_corpus if data.task.endswith(".py") else _shipped
    return generate(data.task, train_size=data.train_size, eval_size=data.eval_size, seed=data.seed)


def _has_states(kept: Mapping[str, Any], data: Data, kind: Any) -> bool:
    if kind is not Pretrained or "tokeniser" not in kept:
        return "tokeniser" in kept
    state = json.loads(kept["tokeniser"]["state"])
    return state.get("special_tokens", "auto") == data.special_tokens


_shipped = functools.lru_cache(maxsize=4)(generated_corpus)


@functools.lru_cache(maxsize=8)
def _learnt(path: str, fingerprint: str, kind: Any, /, **fields: Any) -> tuple[str, ...]:
    from ssjax._src.data.stored import learn_states

    return learn_states(path, kind, **fields)


@functools.lru_cache(maxsize=2)
def _stored(
    path: str, fingerprint: str, kind: Any, states: tuple[str, ...] | None, /, **fields: Any
) -> Corpus:
    from ssjax._src.data.stored import stored_corpus

    return stored_corpus(path, kind, states, **fields)
