"""New texts and conversations, as a trained model's sources. No dataset is needed."""

import contextlib
import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ssjax._src.data.examples import Conversation, Example
from ssjax._src.data.prompts import Prompts
from ssjax._src.data.rows import Rows
from ssjax._src.data.tokenisers import CheckedTokeniser, unit_of, unknown_warning
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.prepare.conversations import conversation_of, read_conversations
from ssjax._src.prepare.items import MAX_CHARACTERS, composed
from ssjax._src.prepare.readers.text import read_lines

# It ends in an extension, or is one word with a slash in it.
_FILE_NAME = re.compile(r"\w\.[A-Za-z][A-Za-z0-9]{1,4}$|^[^\s/]*/\S*$")

_log = logging.getLogger("ssjax")


class TextInputs:
    """Reads inputs as a run's dataset held them. `prompts` is None for a model with no source."""

    def __init__(self, prompts: Prompts | None) -> None:
        self.prompts = prompts

    def from_arguments(self, arguments: Sequence[str]) -> list[Any]:
        """A command line's inputs, with a file's lines or conversations in its place."""
        found: list[Any] = []
        prompts = self.prompts or Prompts()
        for text in arguments:
            if os.path.isfile(path := os.path.expanduser(text)):
                has_chats = prompts.chat and not prompts.columns and re.search(r"\.jsonl?\b", text)
                found += read_conversations(text, answered=False) if has_chats else read_lines(text)
                continue
            if _FILE_NAME.search(text) or os.path.isdir(path):
                _log.warning(f"there is no file {text!r:.200}, so it is taken as text")
            found.append(text)
        refuse_if(arguments and not found, f"{' '.join(arguments)} holds no sentences")
        return [*map(_row, filter(str.strip, found))] if prompts.columns else found

    def listed(self, inputs: Any) -> list[Any]:
        """One input or several, as a list. A model with no source has the one input None."""
        if not self.prompts:
            refuse_if(inputs is not None, "this run's model has no source, so it takes no input")
            return [None]
        refuse_if(inputs is None, "there is no input; this run takes sentences")
        is_one = isinstance(inputs, str | Mapping | Conversation) or _is_messages(inputs)
        return [_example(*each) for each in enumerate(as_list(inputs, is_one=is_one), 1)]

    def sources(self, inputs: Sequence[Any], backbone: str | None) -> dict[str, Any]:
        """The fields of a `Split`, for a result of `listed`."""
        refuse_if(backbone, "--backbone is for runs on features, and this run reads text")
        if not (self.prompts and (tokeniser := self.prompts.tokeniser)):
            return {}
        if tokeniser.unknown is not None and (
            warning := unknown_warning(tokeniser, [*map(self.prompts.text, inputs)])
        ):
            _log.warning(warning)
        return {"prompts": self.prompts.rows(inputs)}


class Prefixes:
    """The beginnings of texts that are to be continued, and their ids as `rows`."""

    def __init__(self, tokeniser: CheckedTokeniser, texts: list[str], length: int) -> None:
        unit, self._tokeniser = unit_of(tokeniser), tokeniser
        # Elsewhere a space belongs to the token after it, and no model has seen one on its own.
        self._texts = [text if unit == "characters" else text.rstrip(" ") for text in texts]
        self.rows = Rows.of(map(tokeniser.encode, self._texts), tokeniser.pad)
        for number in np.flatnonzero(self.rows.lengths >= length)[:1]:
            raise UserError(
                f"prefix {number + 1} has {self.rows.lengths[number]:,} {unit}, and outputs stop "
                f"at {length:,}; shorten it, or raise max_length"
            )
        if warning := unknown_warning(tokeniser, self._texts, "prefix"):
            _log.warning(warning)

    def text(self, number: int, output: list[int]) -> str:
        """The prefix as it was written, even where it has no tokens, and then what follows it."""
        begun = self._tokeniser.decode([*self.rows.row(number), self._tokeniser.end])
        whole = self._tokeniser.decode(output)
        return self._texts[number] + whole[len(begun) :] if whole.startswith(begun) else whole


def as_list(values: Any, *, is_one: bool) -> list[Any]:
    return list(values) if not is_one and np.iterable(values) else [values]


def checked_texts(texts: Any, noun: str) -> list[str]:
    """One text or several, in the form in which `prepare` stores them."""
    texts = as_list(texts, is_one=isinstance(texts, str))
    return [_checked(text, f"{noun} {number}") for number, text in enumerate(texts, start=1)]


def _checked(text: Any, name: str) -> str:
    if not isinstance(text, str):
        raise UserError(f"{name} must be a str, got {text!r:.80}")
    refuse_if(
        len(text) > MAX_CHARACTERS, f"{name} is over the limit of {MAX_CHARACTERS} characters"
    )
    return composed(text)


def _row(text: str) -> Any:
    with contextlib.suppress(ValueError):
        if isinstance(row := json.loads(text), dict):
            return row
    return text


def _is_messages(value: Any) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else None
    return isinstance(first, Mapping) and bool({"role", "from"} & first.keys())


def _example(number: int, value: Any) -> Example:
    """Of a conversation that ends with an answer, the model is to give that answer."""
    if any(map(_is_messages, value.values() if isinstance(value, Mapping) else [value])):
        value = conversation_of(value, f"conversation {number}", answered=False)
    if isinstance(value, Conversation):
        return value.first(-1) if value.messages[-1]["role"] == "assistant" else value
    return value if isinstance(value, Mapping) else _checked(value, f"sentence {number}")
