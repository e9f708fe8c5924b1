"""Finds a task that has no source: a shipped one by name, or a user's by its file."""

import pathlib
import runpy

from ssjax._src.errors import UserError
from ssjax._src.tasks import brackets, copy, leaps, recall, walk
from ssjax._src.tasks.automaton import Task

SHIPPED = {
    "copy": copy.TASK,
    "walk": walk.TASK,
    "leaps": leaps.TASK,
    "recall": recall.TASK,
    "brackets": brackets.TASK,
}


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
        raise UserError(f"data.task: {name} failed with {error!r}") from error
    if not isinstance(task, Task):
        raise UserError(f"data.task: {name} must define TASK = ssjax.Task(start=..., moves=...)")
    return task
