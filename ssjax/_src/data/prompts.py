"""From a source, a row with columns or a conversation to what a model of text reads."""

import dataclasses
import difflib
import functools
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ssjax._src.data.examples import Conversation, Example
from ssjax._src.data.pretrained import BaseTokeniser
from ssjax._src.data.rows import Rows
from ssjax._src.data.templates import ChatTemplate
from ssjax._src.data.tokenisers import CheckedTokeniser, placeholders
from ssjax._src.errors import UserError, refuse_if
from ssjax.config import Data


class Answer(NamedTuple):
    """An assistant's turn. `place` is its number among the messages. An encoder's has no ids."""

    place: int
    text: str
    prompt: Sequence[int] = ()
    ids: Sequence[int] = ()


def reading_of(
    data: Data, columns: Collection[str], *, conversations: bool, pretrained: bool
) -> dict[str, Any]:
    """The fields of `Prompts` that are not at their defaults, for a dataset with these columns."""
    named = list(dict.fromkeys(placeholders(data.prompt)))
    used = [name for name in named if name in columns and name != "source"]
    for name in set(named) - {"source", *used}:
        for meant in difflib.get_close_matches(name, columns, 1, 0.75):
            raise UserError(f"data.prompt names {{{name}}}, and the data's column is {meant!r}")
    is_default = data.prompt == Data().prompt
    if conversations:
        refuse_if(not is_default, "data.prompt is for pairs; a conversation has data.chat_template")
        return {"chat": True}
    refuse_if(
        pretrained and not (used or "source" in named),
        f"data.prompt={data.prompt!r} has no {{source}}, so the model would never see its source"
        + f"; it may also name {', '.join(columns)}" * bool(columns),
    )
    chat = pretrained and data.as_chat
    reading: dict[str, Any] = {"chat": True} if chat else {}
    if used or (chat and not is_default):
        reading |= {"template": data.prompt, "columns": used}
    return reading


@dataclasses.dataclass(frozen=True)
class Prompts:
    """`tokeniser` is that of the sources. There is none while it is being learnt.

    Attributes:
        template: Is filled with the source, and with the `columns` that it names.
        chat: Whether all goes through a chat template. A source is then the user's one turn.
    """

    tokeniser: CheckedTokeniser | None = None
    template: str = "{source}"
    columns: Sequence[str] = ()
    chat: bool = False

    @property
    def base(self) -> BaseTokeniser | None:
        """The tokeniser, if it is a pretrained model's own."""
        own = self.tokeniser and self.tokeniser.own
        return own if isinstance(own, BaseTokeniser) else None

    @functools.cached_property
    def _chat(self) -> ChatTemplate:
        return self.base.chat if self.base else ChatTemplate()

    def text(self, example: Example) -> str:
        """What the model reads, unless a pretrained model's tokeniser still has to frame it."""
        if self.chat:
            return self._chat.prompt(self.conversation(example, self._as_text))
        refuse_if(
            isinstance(example, Conversation),
            "this run was not trained on conversations, so it takes a source text",
        )
        return self.filled(example, self._as_text if self.columns else str)

    def rows(self, examples: Sequence[Example]) -> Rows:
        assert self.tokeniser
        texts, base = list(map(self.text, examples)), self.base
        if not base:
            return self.tokeniser.rows(texts)
        encode = base.prompt_of if self.chat or self.columns else base.prompt
        return Rows.of(map(encode, texts), self.tokeniser.pad)

    def filled(self, example: Any, as_text: Callable[[str], str] = str) -> str:
        row = {"source": example} if isinstance(example, str) else example
        names = [name for name in ("source", *self.columns) if f"{{{name}}}" in self.template]
        if lacking := [name for name in names if name not in row]:
            raise UserError(
                f"data.prompt names {{{lacking[0]}}}, and {row!r:.80} has no such column; give "
                f"each input as a row with {', '.join(names)}"
            )

        cells = {f"{{{name}}}": as_text(written(row[name])) for name in names}
        return re.sub(r"\{[^{}]+\}", lambda match: cells.get(match[0], match[0]), self.template)

    def conversation(self, example: Example, as_text: Callable[[str], str] = str) -> Conversation:
        if not isinstance(example, Conversation):
            return Conversation([{"role": "user", "content": self.filled(example, as_text)}])
        messages, tools = _each_text(as_text, [example.messages, example.tools])
        return Conversation(messages, tools, example.where)

    def answers(self, conversation: Conversation) -> Iterator[Answer]:
        for place, prompt, text in self._chat.turns(self.conversation(conversation, self._as_text)):
            if self.base:
                try:
                    prompt_ids, ids, text = self.base.turn(prompt, text)
                except UserError as error:
                    raise UserError(f"{conversation.where}: {error}") from None
                yield Answer(place, text, prompt_ids, ids)
            else:
                yield Answer(place, text.removesuffix("\n\n"))

    def answered(
        self, examples: Sequence[Example], texts: Sequence[str], target: CheckedTokeniser
    ) -> tuple[Rows, Rows]:
        """The ids of each prompt of a chat, and those of its text as the next answer."""
        if not self.base:
            return self.rows(examples), target.rows(texts)
        found = [self.answer(*each) for each in zip(examples, texts, strict=True)]
        prompts, answers = zip(*((x.prompt, x.ids) for x in found), strict=True)
        return Rows.of(prompts, target.pad), Rows.of(answers, target.pad)

    def answer(self, example: Example, text: str, where: str = "") -> Answer:
        asked = self.conversation(example)
        messages = [*asked.messages, {"role": "assistant", "content": text}]
        return [*self.answers(Conversation(messages, asked.tools, asked.where or where))][-1]

    def _as_text(self, text: str) -> str:
        return self.base.as_text(text) if self.base else text


def written(cell: Any) -> str:
    return cell or "" if isinstance(cell, str | None) else json.dumps(cell, ensure_ascii=False)


def _each_text(function: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _each_text(function, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_each_text(function, each) for each in value]
    return function(value) if isinstance(value, str) else value


def nested(prompts: Sequence[Sequence[int]], pad: int) -> Rows:
    """As rows, in which a prompt that begins the next one shares its ids, and so its start."""
    kept: list[Sequence[int]] = []
    owners = []
    for ids in reversed(prompts):
        kept += [] if kept and kept[-1][: len(ids)] == ids else [ids]
        owners.append(len(kept) - 1)
    return Rows.of(kept, pad)[np.array(owners[::-1], int)].cut([len(ids) for ids in prompts])
