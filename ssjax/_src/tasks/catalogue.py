"""The tasks that have no source: the shipped ones by name, and a user's by its file."""

import pathlib
import runpy

from ssjax._src.errors import UserError
from ssjax._src.settings import user_code
from ssjax._src.tasks.automaton import Move, Task


def _copy(prefix: str) -> list[Move]:
    """`0 0` and `1 1`, equally often (Huszár 2015). Right marginals can hide a broken relation."""
    if not prefix:
        return [("0", 0.5, "0"), ("1", 0.5, "1")]
    return [(prefix, 1.0, prefix * 2)] if len(prefix) == 1 else []


COPY = Task(start="", moves=_copy)

_WALK_RING = 16
_WALK_LENGTH = 10


def _walk(state: tuple[int, int]) -> list[Move]:
    """Ten places on a ring of 16, each the last plus 1 or 2. Fidelity against recovery."""
    taken, place = state
    if taken == _WALK_LENGTH:
        return []
    options = (
        range(_WALK_RING) if taken == 0 else [(place + 1) % _WALK_RING, (place + 2) % _WALK_RING]
    )
    return [(str(option), 1 / len(options), (taken + 1, option)) for option in options]


WALK = Task(start=(0, 0), moves=_walk)

_LEAPS_RING = 32
_LEAPS_LENGTH = 10
_LEAPS_STRIDES = {1: 0.48, 2: 0.48, 3: 0.01, 4: 0.01, 5: 0.01, 6: 0.01}


def _leaps(state: tuple[int, int]) -> list[Move]:
    """A walk on a ring of 32 that now and then leaps. Some of its valid tokens are rare."""
    taken, place = state
    if taken == _LEAPS_LENGTH:
        return []
    strides = _LEAPS_STRIDES if taken else dict.fromkeys(range(_LEAPS_RING), 1 / _LEAPS_RING)
    options = {(place + stride) % _LEAPS_RING: chance for stride, chance in strides.items()}
    return [(str(option), chance, (taken + 1, option)) for option, chance in options.items()]


LEAPS = Task(start=(0, 0), moves=_leaps)

_RECALL_SYMBOLS = "abcde"
_RECALL_COUNT = 3
_RECALL_GAP = "_" * 3


def _recall(state: tuple[str, str]) -> list[Move]:
    """Three random symbols, a gap, and the same symbols again: a long dependency."""
    phase, text = state
    if phase == "repeat":
        return [(text[0], 1.0, (phase, text[1:]))] if text else []
    last = len(text) == _RECALL_COUNT - 1
    return [
        (
            s,
            1 / len(_RECALL_SYMBOLS),
            ("repeat", _RECALL_GAP + text + s) if last else (phase, text + s),
        )
        for s in _RECALL_SYMBOLS
    ]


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

SHIPPED = {"copy": COPY, "walk": WALK, "leaps": LEAPS, "recall": RECALL, "brackets": BRACKETS}


def find_task(name: str) -> Task:
    if name in SHIPPED:
        return SHIPPED[name]
    if not name.endswith(".py"):
        raise UserError(
            f"data.task: unknown task {name!r}; choose from scenes, {', '.join(SHIPPED)}, or "
            "give a Python file that defines TASK"
        )
    if not pathlib.Path(name).is_file():
        raise UserError(f"data.task: there is no file {name}")
    try:
        task = runpy.run_path(name).get("TASK")
    except Exception as error:
        cause = user_code.blame(error, name) or f"{name} failed with {error!r}"
        raise UserError(f"data.task: {cause}") from error
    if not isinstance(task, Task):
        raise UserError(f"data.task: {name} must define TASK = ssjax.Task(start=..., moves=...)")
    return task
