"""A pretrained model's own tokeniser, which also makes a prompt of each source."""

import functools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ssjax._src.core.decoder import TokenRules
from ssjax._src.data.examples import Conversation
from ssjax._src.data.hugging_face import HuggingFace, load_tokeniser, read_file, require_unicode
from ssjax._src.data.templates import ChatTemplate, find_template, shared_length
from ssjax._src.errors import UserError, refuse_if
from ssjax.config import Data

_SOURCE = "{source}"
_PROBES = ("a", "b", "it", "the", " a")  # Completions, to see how they begin.
# A state that lacks a key has this value for it, as that of an earlier release does.
_ABSENT: dict[str, Any] = {
    "other_ends": [],
    "says_start": False,
    "special_tokens": "auto",
    "keeps_space": False,
    "joined": False,
    "gap": "",
    "positions": 0,
    "chat": None,
}
# No text has this code point. Within the name of a special token, it keeps that name text.
_AS_TEXT = "\ufdd0"


class Base(NamedTuple):
    """A published model, whose tokeniser is to be used."""

    folder: str
    revision: str

    def state(
        self,
        data: Data,
        source_kind: str,
        *,
        chat: bool,
        texts: Sequence[str] = (),
        sources: Sequence[str] = (),
        where: str = "",
    ) -> dict[str, Any]:
        """Texts and sources are searched for special tokens. `where` names the first chat."""
        template = find_template(self.folder, data.chat_template) if chat else None
        stated = read_file(self.folder, "config.json")
        positions = stated.get("n_positions") or stated.get("max_position_embeddings")
        settings = data.prompt, source_kind, data.special_tokens, positions or 0
        return BaseTokeniser.learn(texts, self.folder, *settings, template, where, sources)


class BaseTokeniser(HuggingFace):
    """Besides `tokenizer`, `start` and `end`, the state has these keys.

    lead: The ids that the tokeniser puts before a text.
    prompt: The template, or None for plain text.
    other_ends, says_start: As in `TokenRules`.
    special_tokens: As in the config.
    keeps_space: Whether a source keeps its outer white space.
    joined: Whether a completion goes without the space that the tokeniser puts before a text.
    gap: The space that ends the template, if it belongs to the completion's first token.
    positions: The most tokens that the model reads, or 0 if its files do not say.
    chat: What `find_template` gave, if prompts are conversations.
    """

    @staticmethod
    def learn(
        texts: Sequence[str],
        folder: str,
        prompt: str = "",
        source_kind: str = "none",
        special_tokens: str = "auto",
        positions: int = 0,
        chat: Mapping[str, Any] | None = None,
        where: str = "",
        sources: Sequence[str] = (),
    ) -> dict[str, Any]:
        """Reads the model's `folder`. No id is added, since the model would have no row for it."""
        refuse_if(
            source_kind == "source" and not (chat or re.search(r"\{[^{}]+\}", prompt)),
            f"data.prompt={prompt!r} has no {_SOURCE}, so the model would never see its source",
        )
        spec = read_file(folder, "tokenizer.json")
        if not spec:
            raise UserError(
                f"model.name: {folder} has no tokenizer.json; save the model's tokeniser there, as "
                "AutoTokenizer.save_pretrained does"
            )
        loaded = load_tokeniser(_embedded(spec, read_file(folder, "config.json").get("vocab_size")))
        probe = loaded.encode("a")
        lead = probe.ids[: [*probe.special_tokens_mask, 0].index(0)]
        ends = _named(loaded, folder, "eos_token")
        if not ends:
            raise UserError(
                f"model.name: {folder} names no end token that its tokeniser has; set eos_token in "
                "its tokenizer_config.json, or eos_token_id in its config.json"
            )
        if special_tokens == "auto":
            _refuse_templated(loaded, texts)
            _refuse_templated(loaded, sources)
        boundary = _boundary(loaded, prompt) if source_kind == "source" else {}
        if chat:
            chat = {**chat, "tokens": {"eos_token": loaded.id_to_token(ends[0])} | chat["tokens"]}
            closers, boundary = _tried(loaded, ChatTemplate(chat), where)
            ends = [*closers, *ends]
        return {
            "tokenizer": json.loads(loaded.to_str()),
            "start": [*lead, *_named(loaded, folder, "bos_token"), *ends][0],
            "end": ends[0],
            "lead": lead,
            "prompt": prompt if source_kind == "source" else None,
            "other_ends": sorted(set(ends) - {ends[0]}),
            "says_start": True,
            "special_tokens": special_tokens,
            "keeps_space": True,
            "positions": positions,
            "chat": chat,
            **boundary,
        }

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__(state)
        state = _ABSENT | state
        self.template, self._lead, self._gap = state["prompt"], state["lead"], state["gap"]
        self._keeps_space, self._as_ids = state["keeps_space"], state["special_tokens"] == "ids"
        self.rules = TokenRules(tuple(state["other_ends"]), state["says_start"], self._as_ids)
        self.markers, self.positions = self._special, state["positions"]
        self.chat = state["chat"] and ChatTemplate(state["chat"])
        self._joined = None
        if state["joined"]:
            self._joined = load_tokeniser(_without_first_space(state["tokenizer"]))
        if self.unknown in (self.start, self.end):  # As in GPT-2, where no text is unknown.
            self.unknown = None

    def encode(self, text: str) -> list[int]:
        """The ids that a completion has after its prompt, or plain text after the start token."""
        require_unicode(text)
        text = self._gap + (self._after_start(text) if self._as_ids else text)
        ids = _ids(self._tokeniser, text, specials=self._as_ids)
        if self._joined:  # After an added token, the tokeniser has its own way again.
            joined = _ids(self._joined, text, specials=self._as_ids)
            ids = joined[: self._first_added(joined)] + ids[self._first_added(ids) :]
        ids = ids if self._as_ids else self._spelt(ids)
        for token in self.rules.other_ends:
            refuse_if(
                token in ids,
                f"{text!r:.80} holds {self._tokeniser.id_to_token(token)}, at which the model ends "
                "a text; put what comes before it in a source, or take it out",
            )
        return ids

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        is_plain = not (self._gap or self._as_ids or self._joined)
        return super().encode_all(texts) if is_plain else list(map(self.encode, texts))

    def decode(self, ids: Iterable[int]) -> str:
        text = (self._joined or self._tokeniser).decode(list(ids), skip_special_tokens=False)
        return text.removeprefix(self._gap)

    def unframed(self, text: str) -> str:
        """Without a last end token, or plain text's first start token, which the lab adds."""
        ends = (re.escape(self.names[token] or "") for token in (self.end, *self.rules.other_ends))
        return re.sub(rf"(?:(?:{'|'.join(ends)})\s*)+\Z", "", self._after_start(text))

    def _after_start(self, text: str) -> str:
        return text if self.template else text.removeprefix(self.names[self.start] or "")

    def as_text(self, text: str) -> str:
        """A user's text, marked so that within a prompt it spells the names of special tokens."""
        require_unicode(text)
        if self._as_ids:
            return text
        return self._names.sub(lambda name: name[0][0] + _AS_TEXT + name[0][1:], text)

    def prompt(self, source: str) -> list[int]:
        source = source if self._keeps_space else source.strip()
        return self.prompt_of(self.template.replace(_SOURCE, self.as_text(source)))

    def prompt_of(self, text: str) -> list[int]:
        """At least one id. Templates may name tokens, and users' text has had `as_text`."""
        return self._begun(self._marked(text.removesuffix(self._gap)))

    def turn(self, prompt: str, answer: str) -> tuple[list[int], list[int], str]:
        """The ids of a chat's prompt, those of its answer up to one end token, and that answer.

        They are cut as one text, as `transformers` cuts them.
        """
        ends = (re.escape(self.names[token] or "") for token in (self.end, *self.rules.other_ends))
        answer, *rest = re.split("|".join(ends), answer)
        refuse_if(
            any(self._names.sub("", part).strip() for part in rest[:-1]),
            f"the chat template goes on after the token that ends an answer: {rest[:1]!r:.80}; "
            "give another template in data.chat_template",
        )
        answer = answer if rest else answer.rstrip()
        whole = self._marked(prompt + answer + (self.names[self.end] or ""))
        count = shared_length(self._marked(prompt), whole[:-1])
        text = answer if self._as_ids else self._names.sub("", answer).replace(_AS_TEXT, "")
        return self._begun(whole[:count]), whole[count:], text

    def _begun(self, ids: list[int]) -> list[int]:
        """A model's own chat template writes the start token, if the model is to have one."""
        has_lead = ids[: len(self._lead)] == self._lead or (self.chat and not self.chat.is_plain)
        return [*([] if has_lead else self._lead), *ids] or [self.start]

    def _marked(self, text: str) -> list[int]:
        if _AS_TEXT not in text:
            return _ids(self._tokeniser, text, specials=True)
        ids: list[Any] = []
        for place, part in enumerate(self._names.split(text)):
            if place % 2:
                ids.append(self._tokeniser.token_to_id(part))
            else:
                ids += super().encode(part.replace(_AS_TEXT, ""))
        return ids

    @functools.cached_property
    def _names(self) -> re.Pattern[str]:
        names = sorted((self.names[token] or "" for token in self._special), key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, names))})")

    @functools.cached_property
    def _added(self) -> set[int]:
        return set(self._tokeniser.get_added_tokens_decoder()) - {self.unknown}

    def _first_added(self, ids: list[int]) -> int:
        return next((place for place, token in enumerate(ids) if token in self._added), len(ids))


def _ids(loaded: Any, text: str, *, specials: bool) -> list[int]:
    """With `specials`, the name of a special token is that token."""
    loaded.encode_special_tokens = not specials
    try:
        return loaded.encode(text, add_special_tokens=False).ids
    finally:
        loaded.encode_special_tokens = True


def _embedded(spec: dict[str, Any], rows: Any) -> dict[str, Any]:
    """Less the special tokens that the model has no row for, such as Gemma's for pictures."""
    if type(rows) is not int:
        return spec
    kept = [x for x in spec.get("added_tokens", []) if x["id"] < rows or not x["special"]]
    return spec | {"added_tokens": kept}


def _named(loaded: Any, folder: str, role: str) -> list[int]:
    """The ids that the tokeniser's settings give a role, and then those that the model's do."""
    name = read_file(folder, "tokenizer_config.json").get(role)
    name = name.get("content") if isinstance(name, dict) else name
    found = [loaded.token_to_id(name) if isinstance(name, str) else None]
    for file in ("config.json", "generation_config.json"):
        given = read_file(folder, file).get(f"{role}_id")
        found += given if isinstance(given, list) else [given]
    known = set(loaded.get_vocab().values())
    return [token for token in found if type(token) is int and token in known]


def _refuse_templated(loaded: Any, texts: Sequence[str]) -> None:
    """Either reading of a chat template's markers could be meant, and the two differ much."""
    added = loaded.get_added_tokens_decoder().values()
    unknown = getattr(loaded.model, "unk_token", None)  # Some corpora write it for a rare word.
    names = [re.escape(each.content) for each in added if each.special and each.content != unknown]
    pattern = re.compile("|".join(names) or "(?!)")
    found = [match[0] for match in map(pattern.search, texts) if match]
    if 2 * len(found) > len(texts):
        raise UserError(
            f"{len(found):,} of {len(texts):,} training texts hold the name of one of the model's "
            f"special tokens, such as {found[0]}. Set data.special_tokens=ids to read each as that "
            "token, as a chat template means it, or data.special_tokens=text to spell it out"
        )


def _tried(loaded: Any, chat: ChatTemplate, where: str) -> tuple[list[int], dict[str, Any]]:
    """The special token with which a template closes an answer, and how an answer begins.

    A base model may have a chat template, and yet not list that token among its ends.
    """
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "QZQ"}]
    ((_, prompt, answer),) = chat.turns(Conversation(messages, where=where))
    added = loaded.get_added_tokens_decoder()
    after = _ids(loaded, answer.rpartition("QZQ")[2], specials=True)
    closers = [token for token in after if token in added and added[token].special]
    return closers[:1], _boundary(loaded, prompt)


def _boundary(loaded: Any, template: str) -> dict[str, Any]:
    """How a completion begins, as the tokeniser cuts it in one text with its prompt."""
    prompt = template.replace(_SOURCE, "a")

    def ids(text: str) -> list[int]:
        return _ids(loaded, text, specials=True)

    # Most tokenisers have a space and the word after it in one token.
    begun = ids(prompt)
    spans = any(ids(prompt + word)[: len(begun)] != begun for word in _PROBES)
    gap = " " if prompt.endswith(" ") and spans else ""
    prompt = prompt.removesuffix(gap)
    is_as_alone = all(ids(prompt + word) == ids(prompt) + ids(word) for word in _PROBES)
    spec = {} if is_as_alone else json.loads(loaded.to_str())
    return {"gap": gap, "joined": bool(spec) and _without_first_space(spec) != spec}


def _without_first_space(spec: dict[str, Any]) -> dict[str, Any]:
    """A tokeniser that puts no space before a text, as SentencePiece does, and takes none off."""

    def changed(step: Any, stage: str) -> Any:
        match step and step["type"], stage:
            case "Sequence", _:
                (key,) = step.keys() - {"type"}
                steps = (changed(each, stage) for each in step[key])
                return step | {key: [each for each in steps if each]}
            case ("Prepend", "normalizer") | ("Strip", "decoder"):
                return None
            case "Metaspace", _:
                return step | {"prepend_scheme": "never"}
            case "ByteLevel", "pre_tokenizer":
                return step | {"add_prefix_space": False}
        return step

    stages = ("normalizer", "pre_tokenizer", "decoder")
    return spec | {stage: changed(spec[stage], stage) for stage in stages}
