"""The kinds of example that are more than a text."""

import dataclasses
from typing import Any

ROLES = ("system", "user", "assistant", "tool")


@dataclasses.dataclass(frozen=True)
class Conversation:
    """Turns in the form that chat templates take.

    Attributes:
        messages: Each has a `role` of `ROLES`, and a text as its `content`. An assistant's may
            have `tool_calls`, each `{"type": "function", "function": {"name", "arguments"}}` with
            parsed arguments. Any further keys, such as `reasoning_content`, are as written.
        tools: Each is `{"type": "function", "function": SCHEMA}`.
        where: Its file and line, for messages.
    """

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None = None
    where: str = dataclasses.field(default="", compare=False)
