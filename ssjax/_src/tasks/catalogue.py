"""The tasks of words alone: the shipped ones by name, and a user's by its file."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from ssjax._src.errors import UserError
from ssjax._src.settings import user_code
from ssjax._src.tasks import foresight
from ssjax._src.tasks.automaton import Move, Task


def _copy(prefix: str) -> list[Move]:
    """`0 0` and `1 1`, equally often (Huszár 2015). Right marginals can hide a broken relation."""
    if not prefix:
        return [("0", 0.5, "0"), ("1", 0.5, "1")]
    return [(prefix, 1.0, prefix * 2)] if len(prefix) == 1 else []


COPY = Task(start="", moves=_copy)


def _walk(ring: int, strides: Mapping[int, float], length: int = 10) -> Task:
    """Places on a ring: the first is any, and each other is the last plus a drawn stride."""

    def moves(state: tuple[int, int]) -> list[Move]:
        taken, place = state
        chances = strides if taken else dict.fromkeys(range(ring), 1 / ring)
        places = {(place + stride) % ring: chance for stride, chance in chances.items()}
        return [(str(x), chance, (taken + 1, x)) for x, chance in places.items() if taken < length]

    return Task(start=(0, 0), moves=moves)


# It sets fidelity against recovery.
WALK = _walk(16, {1: 0.5, 2: 0.5})
# Some of its valid tokens are rare.
LEAPS = _walk(32, {1: 0.48, 2: 0.48, 3: 0.01, 4: 0.01, 5: 0.01, 6: 0.01})

_RECALL_SYMBOLS = "abcde"
_RECALL_COUNT = 3
_RECALL_GAP = "_" * 3


def _recall(state: tuple[str, str]) -> list[Move]:
    """Three random symbols, a gap, and the same symbols again: a long dependency."""
    phase, text = state
    if phase == "repeat":
        return [(text[0], 1.0, (phase, text[1:]))] if text else []
    phase, gap = ("repeat", _RECALL_GAP) if len(text) == _RECALL_COUNT - 1 else (phase, "")
    return [(s, 1 / len(_RECALL_SYMBOLS), (phase, gap + text + s)) for s in _RECALL_SYMBOLS]


RECALL = Task(start=("draw", ""), moves=_recall)

_BRACKETS_PAIRS = ("()", "[]", "{}")
_BRACKETS_DEPTH = 3
_BRACKETS_LENGTH = 12
_BRACKETS_STOP = 0.25


def _brackets(state: tuple[int, str]) -> list[Move]:
    """Balanced brackets of three kinds, at most three deep and twelve long: structure."""
    taken, owed = state
    if len(owed) == _BRACKETS_DEPTH or taken + len(owed) == _BRACKETS_LENGTH:
        opening = 0.0
    elif owed:
        opening = 0.5
    else:
        opening = 1 - _BRACKETS_STOP if taken else 1.0
    opens: list[Move] = [
        (left, opening / len(_BRACKETS_PAIRS), (taken + 1, right + owed))
        for left, right in map(tuple, _BRACKETS_PAIRS)
    ]
    return [*opens, (owed[0] if owed else None, 1 - opening, (taken + 1, owed[1:]))]


BRACKETS = Task(start=(0, ""), moves=_brackets)

# A task, or a function from its options to one.
SHIPPED: dict[str, Task | Callable[..., Task]] = {
    "copy": COPY,
    "walk": WALK,
    "leaps": LEAPS,
    "recall": RECALL,
    "brackets": BRACKETS,
    "star": foresight.star,
    "colouring": foresight.colouring,
    "maze": foresight.maze,
}


def task_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the task takes, with the defaults of those that are not given."""
    return _options(_found(name), given) if name in SHIPPED or _is_file(name) else {}


def find_task(name: str, options: Mapping[str, Any] = {}) -> Task:
    found = _found(name)
    try:
        task = found(**_options(found, options)) if callable(found) else found
    except Exception as error:
        raise user_code.blame(error, os.path.expanduser(name)) or error from None
    if not isinstance(task, Task):
        raise UserError(
            f"data.task: {name} must define TASK = ssjax.Task(start=..., moves=...), or a "
            "function TASK that returns one"
        )
    return task


def _options(found: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    if not callable(found):
        return {}
    return user_code.options_of(found, given, "data.options", supplied=())


def _is_file(name: str) -> bool:
    return name.endswith(".py") and os.path.isfile(os.path.expanduser(name))


def _found(name: str) -> Any:
    if name in SHIPPED:
        return SHIPPED[name]
    if not name.endswith(".py"):
        raise UserError(
            f"data.task: unknown task {name!r}; choose from scenes, {', '.join(SHIPPED)}, or "
            "give a Python file that defines TASK"
        )
    if not _is_file(name):
        raise UserError(f"data.task: there is no file {name}")
    return user_code.from_file("data.task", name, lambda names: names.get("TASK"))
