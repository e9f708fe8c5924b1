"""Conversations in records. An example has no turns, so only a first exchange can be read."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ssjax._src.errors import UserError

_ANSWERERS = ("assistant", "gpt", "chatgpt", "model", "bot")


class Turn(NamedTuple):
    """`field` is the key that holds the `text`."""

    role: str
    field: str
    text: Any

    @property
    def is_answer(self) -> bool:
        return self.role in _ANSWERERS


def turns_of(value: Any) -> list[Turn]:
    """The turns of a list in ShareGPT's form or in that of `messages`. Other values have none."""
    turns = []
    for entry in value if isinstance(value, list) else ():
        role = entry.get("role") or entry.get("from") if isinstance(entry, dict) else None
        if not isinstance(role, str):
            return []
        field = next((key for key in ("content", "value", "text") if key in entry), "content")
        turns.append(Turn(role.lower(), field, entry.get(field)))
    return turns


def refusal(chats: Mapping[str, Sequence[Turn]], where: str, *, pairs: bool) -> UserError:
    """For a record with these conversations, by field. It names the flags for the first answer."""
    paths = [
        (turn, f"'{name}[{n}].{turn.field}'")
        for name, turns in chats.items()
        for n, turn in enumerate(turns)
    ]
    asked = next((p for t, p in paths if not t.is_answer and t.role != "system"), "COLUMN")
    answer = next((p for t, p in paths if t.is_answer), "COLUMN")
    flags = f"--source_column={asked} " * pairs + f"--caption_column={answer}"
    return UserError(
        f"{where}: {next(iter(chats))!r} is a conversation, and ssjax cannot give an answer the "
        f"turns before it; take each first answer alone with {flags}, or write one row an answer, "
        "with its history in the prompt"
    )


def unseen(turns: Sequence[Turn], source: str, answers: Sequence[str]) -> list[Turn]:
    """The turns that come before one of the `answers`, and that the `source` lacks."""
    texts = [turn.text if turn.is_answer else None for turn in turns]
    end = max((texts.index(a) if a in texts else len(turns) for a in answers if a), default=0)
    if sum(answer in texts for answer in answers) > 1:
        end = max(n for n, text in enumerate(texts) if text in answers)
    return [turn for turn in turns[:end] if turn.text and str(turn.text).strip() not in source]
