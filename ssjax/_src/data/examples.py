"""The kinds of example that are more than a text."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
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

    def first(self, count: int) -> "Conversation":
        return dataclasses.replace(self, messages=self.messages[:count])


Example = str | Mapping[str, Any] | Conversation
"""What a model of text is given: a source, a row with columns, or the turns before an answer."""


class Mapped(Sequence[Any]):
    """`function` of each of `values`, worked out on request, since texts may be on disk."""

    def __init__(self, function: Callable[[Any], Any], values: Any) -> None:
        self._function, self._values = function, values

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        return self._function(self._values[int(index)])

    def __iter__(self) -> Iterator[Any]:
        return map(self._function, self._values)
