"""The tokeniser seam: the protocol, the form in which the lab holds one, and those built in."""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ssjax._src.core.decoder import USUAL_RULES, Specials, TokenRules
from ssjax._src.data.bpe import Bpe
from ssjax._src.data.characters import Characters
from ssjax._src.data.hugging_face import HuggingFace
from ssjax._src.data.pretrained import BaseTokeniser
from ssjax._src.data.rows import Rows
from ssjax._src.data.vocabulary import UNKNOWN, Vocabulary
from ssjax._src.data.words import Words, rule_for
from ssjax._src.errors import UserError
from ssjax._src.settings import user_code
from ssjax._src.tasks.catalogue import task_options
from ssjax.config import Config, Data

BUILT_IN: dict[str, Any] = {
    "words": Words,
    "characters": Characters,
    "bpe": Bpe,
}

# A few words in a hundred are rare in any corpus.
_NOTABLE_SHARE_OF_WORDS = 0.05


class Tokeniser(Protocol):
    """Text to ids and back.

    `data.tokeniser` names a class. Its static method `learn(texts)` is given the training texts,
    and returns a state that JSON can hold. The class is then called with that state. `learn` may
    also take `source_kind`, and any field of `data` by its name, such as `min_count`.

    Attributes:
        size: Ids run from 0 to `size - 1`.
        pad: If it is None, the start or the end, the lab pads with the id `size`.
        start: The first input of a decoder. It may be the end token too.
        end: Ends a text. The lab adds it, and `encode` does not.
        ordinary: The ids that are text.

    Two more are optional: `unknown`, the ordinary id that stands for text with no token, and
    `names`, each id's name, for tokens that `decode` cannot tell apart one at a time.
    """

    size: int
    pad: int
    start: int
    end: int
    ordinary: np.ndarray

    def encode(self, text: str) -> list[int]:
        """Ordinary ids only."""

    def decode(self, ids: Iterable[int]) -> str:
        """The text of any ordinary ids."""


class CheckedTokeniser:
    """Any tokeniser, as the lab holds it. It follows the protocol, with every optional part.

    Padding has an id of its own, `ordinary` is sorted, and `decode` takes a model's row as it is.
    """

    def __init__(self, kind: Any, state: Any) -> None:
        self.kind, self._name = kind, f"the tokeniser {kind.__name__}"
        try:
            # Built from what a run folder will hold, so that it is the same when opened again.
            self.state = json.dumps(state, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise UserError(f"{self._name} must learn a state that JSON holds: {error}") from None
        self.own = own = kind(json.loads(self.state))
        for name in ("size", "start", "end", "ordinary", "encode", "decode"):
            self._require(getattr(own, name, None) is not None, f"has no `{name}`")
        self._require(isinstance(own.size, int | np.integer), "needs a whole number as `size`")
        ids, ordinary = range(own.size), np.asarray(list(own.ordinary))
        self._require(own.start in ids and own.end in ids, "needs `start` and `end` below `size`")
        self.size, self.start, self.end = len(ids), int(own.start), int(own.end)
        pad: Any = getattr(own, "pad", None)
        self.pad = int(pad) if pad in ids and pad not in (self.start, self.end) else self.size
        others = set(ids) - set(Specials.of(self))
        self._text = set(ordinary.tolist())
        self._require(
            ordinary.dtype.kind in "iu" and self._text <= others,
            "must list in `ordinary` some ids below `size`, and not its padding, start or end",
        )
        self.ordinary = np.unique(ordinary).astype(np.int32)
        self.unknown: int | None = getattr(own, "unknown", None)
        self._require(self.unknown in {None, *self._text}, "must list `unknown` in `ordinary`")
        names = getattr(own, "names", None)
        words = [own.decode([i]) if names is None else names[i] for i in self.ordinary.tolist()]
        self._require(all(isinstance(word, str) for word in words), "must decode ids to a str")
        reserved = sorted(others - self._text | {self.pad} & {self.size - 1})
        spell = None if kind is Words else own.decode
        self.rules: TokenRules = own.rules if kind is BaseTokeniser else USUAL_RULES
        self.positions: int = own.positions if kind is BaseTokeniser else 0
        if self.rules.inner_ends:
            self._text |= own.markers
        self.vocabulary = Vocabulary(words, Specials.of(self), reserved, spell, self.rules)
        self.names = self.vocabulary.names

    def encode(self, text: str) -> list[int]:
        ids = list(self.own.encode(text))
        if not self._text.issuperset(ids):
            stray = next(token for token in ids if token not in self._text)
            raise UserError(
                f"{self._name} encodes {text!r:.80} with the id {stray!r}, which is not in "
                "`ordinary`; the lab adds the start and the end itself"
            )
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        """The text before the end token or padding. Ids that no text can hold are left out."""
        before = self.vocabulary.before_end(ids)
        return self.own.decode([token for token in before if token in self._text])

    def _require(self, holds: bool, complaint: str) -> None:
        if not holds:
            raise UserError(f"{self._name} {complaint}")

    @property
    def prompt(self) -> str | None:
        """The template in which a pretrained model reads its source."""
        return self.own.template if self.kind is BaseTokeniser else None

    def reference(self, text: str) -> str:
        """A target as an output could be, so without markers that stand for its start and end."""
        return self.own.unframed(text) if self.rules.inner_ends else text

    def unknown_share(self, ids: Any) -> float:
        """Of the ids that are not padding or an end."""
        ids = np.asarray(ids)
        pads, ends, unknown = (
            int(np.sum(ids == x))
            for x in (self.pad, self.end, -1 if self.unknown is None else self.unknown)
        )
        return unknown / max(ids.size - pads - ends, 1)

    def rows(self, texts: Sequence[str]) -> Rows:
        """A row for each text: its ids, and the end token."""
        is_ours = isinstance(self.own, HuggingFace)  # Its ids need no check.
        encoded = self.own.encode_all(texts) if is_ours else map(self.encode, texts)
        return Rows.of(([*ids, self.end] for ids in encoded), self.pad)


def is_notable(tokeniser: CheckedTokeniser, unknown_share: float) -> bool:
    """Only `words` is expected to meet text that it has no token for."""
    least = _NOTABLE_SHARE_OF_WORDS if tokeniser.kind is Words else 0
    return unknown_share > 0 and unknown_share >= least


def unknown_warning(
    tokeniser: CheckedTokeniser, texts: Sequence[str], role: str = "source"
) -> str | None:
    """What to tell a user if a notable share of these texts has no token."""
    if tokeniser.unknown is None:
        return None
    ids = [token for text in texts for token in tokeniser.encode(text)]
    unknown = sum(token == tokeniser.unknown for token in ids)
    if not is_notable(tokeniser, unknown / max(len(ids), 1)):
        return None
    words = (word for text in texts for word in text.split())
    first = next((word for word in words if tokeniser.unknown in tokeniser.encode(word)), " ")
    return (
        f"{unknown:,} of {len(ids):,} {role} {unit_of(tokeniser)} are not in the model's "
        f"vocabulary, and become {UNKNOWN}; the first is {first!r:.80}"
    )


def unit_of(tokeniser: CheckedTokeniser) -> str:
    return {Words: "words", Characters: "characters"}.get(tokeniser.kind, "tokens")


def task_tokeniser(vocabulary: Vocabulary) -> CheckedTokeniser:
    """An exact task's words, with spaces between them."""
    state = {"rule": "spaces", "words": vocabulary.words, "specials": Specials.of(vocabulary)}
    return CheckedTokeniser(Words, state)


def find_tokeniser(data: Data) -> tuple[Any, dict[str, Any]]:
    """The class that `data.tokeniser` names, and the fields of `data` that it learns with."""
    # Any other name is looked for only when it is learnt, since a run must open without it.
    reference = user_code.Reference.parse(data.tokeniser)
    kind = reference.load() if reference else BUILT_IN.get(data.tokeniser, HuggingFace)
    learn = getattr(kind, "learn", None)
    if not (inspect.isclass(kind) and callable(learn)):
        raise UserError(
            f"data.tokeniser: {data.tokeniser} must be a class with a static method `learn(texts)`"
        )
    fields, parameters = dataclasses.asdict(data), inspect.signature(learn).parameters
    asked = list(parameters.values())[1:]
    needed = [p.name for p in asked if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    if not parameters or set(needed) - {"source_kind", *fields}:
        raise UserError(
            f"data.tokeniser: `learn` of {data.tokeniser} must be a static method that takes the "
            "texts, and then only `source_kind` or fields of `data`, such as `min_count`"
        )
    return kind, {p.name: fields[p.name] for p in asked if p.name in fields}


def tokeniser_fields(config: Config, *, has_base: bool = False) -> dict[str, Any]:
    """The fields under `data` that the data and its tokeniser read, under their full names.

    An exact task has words of its own, so it does not read `data.tokeniser`.
    """
    data = config.data
    read = ["path", "task", "train_size", "eval_size", "seed"]
    if data.path and has_base:
        read = ["path", "prompt", "special_tokens", "max_length", "memory_gb"]
        read += ["as_chat", "chat_template"]
    elif data.path:
        read = ["path", "tokeniser", "max_length", "memory_gb", *find_tokeniser(data)[1]]
        read += ["prompt"] * bool(set(placeholders(data.prompt)) - {"source"})
    fields = {f"data.{name}": x for name, x in dataclasses.asdict(data).items() if name in read}
    options = {} if data.path else task_options(data.task, data.options)
    return fields | {f"data.options.{name}": value for name, value in options.items()}


def placeholders(prompt: str) -> list[str]:
    return re.findall(r"\{([^{}]+)\}", prompt)


def describe_tokenisers(
    target: CheckedTokeniser, source: CheckedTokeniser | None
) -> dict[str, Any]:
    """What a run folder needs besides the vocabularies. For `words`, that is nothing."""
    return {
        key: {
            "specials": list(Specials.of(each)),
            "reserved": each.vocabulary.reserved,
            "state": each.state,
            **({"rules": _listed(each.rules)} if each.rules != USUAL_RULES else {}),
        }
        for key, each in (("tokeniser", target), ("source_tokeniser", source))
        if each and each.kind is not Words
    }


def _listed(rules: TokenRules) -> dict[str, Any]:
    """As JSON gives them back."""
    return rules._asdict() | {"other_ends": list(rules.other_ends)}


def stored_vocabulary(data: Mapping[str, Any], side: str = "") -> Vocabulary:
    """From a result of `describe_data`, without running any user's code. `side` may be source_."""
    ids = data.get(f"{side}tokeniser", {})
    specials = Specials(*ids.get("specials", ()))
    rules = TokenRules(**ids.get("rules", {}))
    rules = rules._replace(other_ends=tuple(rules.other_ends))
    return Vocabulary(data[f"{side}vocabulary"], specials, ids.get("reserved", ()), rules=rules)


def stored_tokenisers(
    config: Config, data: Mapping[str, Any], *, has_base: bool = False
) -> tuple[CheckedTokeniser, CheckedTokeniser | None]:
    """A run's tokenisers for targets and for sources, from its config and `describe_data`."""
    if not config.data.path:
        words = task_tokeniser(stored_vocabulary(data))
        return words, None if data["source_vocabulary"] is None else words

    def restored(side: str) -> CheckedTokeniser:
        words, stored = data[f"{side}vocabulary"], data.get(f"{side}tokeniser")
        if stored is None:
            return CheckedTokeniser(Words, {"rule": rule_for(data["source_kind"]), "words": words})
        kind = BaseTokeniser if has_base else find_tokeniser(config.data)[0]
        tokeniser = CheckedTokeniser(kind, json.loads(stored["state"]))
        if tokeniser.names != stored_vocabulary(data, side).names:
            raise UserError(
                f"data.tokeniser: {config.data.tokeniser} gives other ids than it did in training; "
                "they must follow from its state alone, and not from the order of a set"
            )
        return tokeniser

    return restored(""), None if data["source_vocabulary"] is None else restored("source_")
