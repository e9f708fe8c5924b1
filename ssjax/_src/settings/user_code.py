"""A user's own code, which a field names as `FILE.py:NAME`, and the options that it is given.

A file is known by what it and its own modules hold, not by where it lies.
"""

import contextlib
import inspect
import json
import os
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ssjax._src import files
from ssjax._src.errors import Preempted, RunError, UserError, out_of_memory
from ssjax._src.settings.user_program import Program, executed_files

# The fields that can name a user's code. `eval.measures` holds several, between commas.
FIELDS = ("data.tokeniser", "model.kind", "method.kind", "eval.measures")
# The methods whose option `reward` can.
REWARDED = ("self_critical", "grpo")

_WITHHELD = "untrusted:"
SCALARS = (bool, int, float, str)

_pinned: dict[str, Program] = {}


class Reference(NamedTuple):
    """`withheld` marks a run folder's copy that nobody has said to trust. `pin` is the digest
    of the program as it was when it was `pinned`."""

    path: str
    name: str
    withheld: bool = False
    pin: str = ""

    @classmethod
    def parse(cls, text: str) -> "Reference | None":
        """None for the name of something built in."""
        if text.endswith(".py"):
            raise UserError(f"{text} names a file but nothing in it; write {text}:NAME")
        path, _, name = text.removeprefix(_WITHHELD).rpartition(":")
        name, _, pin = name.partition("@")
        return cls(path, name, text.startswith(_WITHHELD), pin) if path.endswith(".py") else None

    def __str__(self) -> str:
        return f"{_WITHHELD * self.withheld}{self.path}:{self.name}{self.pin and '@'}{self.pin}"

    def pinned(self, program: Program | None = None) -> "Reference":
        """The program as it is now, so that an edit cannot reach a run that is under way."""
        program = program or self.program
        _pinned[program.digest] = program
        return self._replace(path=str(files.absolute(self.path)), pin=program.digest)

    @property
    def program(self) -> Program:
        if self.pin in _pinned:
            return _pinned[self.pin]
        path = files.absolute(self.path)
        try:
            source = path.read_bytes()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            raise UserError(f"{self}: there is no file {self.path}") from None
        return Program.of(source, str(path))

    @property
    def identity(self) -> str:
        """What a result records. It holds no path."""
        return f"{self.name}@{self.program.digest}"

    def load(self) -> Any:
        """Runs the file, unless an equal one has run, and returns what it calls `name`."""
        program = self.program
        if self.withheld and not program.has_run:
            raise UserError(
                f"opening this run would execute its copy of {self.path}. If you trust that "
                "file, pass --trust_code, or trust_code=True in Python. `train` and `sweep` "
                "execute it only if their own settings name an equal file"
            )
        try:
            module = program.run(str(files.absolute(self.path)))
        except Exception as error:
            raise blame(error) or error from error
        if not hasattr(module, self.name):
            raise UserError(f"{self.path} defines no {self.name}")
        return getattr(module, self.name)


def rewritten(flat: Mapping[str, Any], rewrite: Callable[[Reference], object]) -> dict[str, Any]:
    """Flat fields, with each reference to a user's code replaced by `rewrite`'s text for it."""

    def one(text: str) -> str:
        reference = Reference.parse(text)
        return str(rewrite(reference)) if reference else text

    return dict(flat) | {
        field: ",".join(map(one, _parts(field, flat[field]))) for field in code_fields(flat)
    }


def references(flat: Mapping[str, Any]) -> list[Reference]:
    texts = (text for field in code_fields(flat) for text in _parts(field, flat[field]))
    return [reference for text in texts if (reference := Reference.parse(text))]


def code_fields(flat: Mapping[str, Any]) -> list[str]:
    """Those of `flat` that can name a user's code."""
    rewards = ["method.options.reward"] * (flat.get("method.kind") in REWARDED)
    return [field for field in (*FIELDS, *rewards) if isinstance(flat.get(field), str)]


def _parts(field: str, value: str) -> list[str]:
    return entries(value) if field == "eval.measures" else [value]


def entries(text: str) -> list[str]:
    """A list of names and references, with commas between them. A path may hold commas too."""
    return re.findall(r"[\s,]*(\w+|.*?\.py:[\w@]+|[^,\s][^,]*?)\s*(?=,|$)", text)


def find(field: str, value: str, built_in: Mapping[str, Any]) -> Any:
    """What a field names: one of `built_in`, or something in a user's file."""
    if value in built_in:
        return built_in[value]
    if reference := Reference.parse(value):
        return reference.load()
    raise UserError(
        f"{field} cannot be {value!r}; choose from {', '.join(built_in)}, or give FILE.py:NAME"
    )


def options_of(
    make: Callable[..., Any], given: Mapping[str, Any], field: str, *, supplied: tuple[str, ...]
) -> dict[str, Any]:
    """The options of a class or function: its parameters' defaults, or the values in `given`.

    The lab itself passes the parameters in `supplied`. Values that `make` does not take are left
    out, since they may be meant for another arm of a sweep.
    """
    options: dict[str, Any] = {}
    for name, parameter in inspect.signature(make).parameters.items():
        if name in supplied or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in given and parameter.default is None and given[name] in (None, "None", "null"):
            options[name] = None
        elif name in given:
            options[name] = _typed(f"{field}.{name}", given[name], type(parameter.default))
        elif parameter.default is parameter.empty:
            raise UserError(f"{field}.{name} has no default, so it must be set")
        elif parameter.default is None or type(parameter.default) in SCALARS:
            options[name] = parameter.default
    return options


def _typed(name: str, value: Any, kind: type) -> Any:
    """An option has the type of its default. Flags give text, since they cannot know that type."""
    if kind not in SCALARS:  # With no such default, text is whatever it spells.
        with contextlib.suppress(ValueError):
            text = {"True": "true", "False": "false"}.get(value, value)
            spelt = json.loads(text) if isinstance(value, str) else value
            return spelt if type(spelt) in SCALARS else value
        return value
    value = parse_as(kind, name, value) if isinstance(value, str) else value
    require_type(name, value, kind)
    return kind(value)


def require_type(name: str, value: Any, kind: type) -> None:
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise UserError(f"{name} takes a value of type {kind.__name__}, got {value!r}")
    if kind in (int, float) and not abs(value) <= sys.float_info.max:
        raise UserError(f"{name} must be a finite number, got {value!s:.40}")


def parse_as(kind: type, name: str, text: str) -> Any:
    truths = {"true": True, "1": True, "false": False, "0": False}
    try:
        return truths[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        raise UserError(f"{name} takes a value of type {kind.__name__}, got {text!r}") from None


def call(make: Callable[..., Any], options: Mapping[str, Any], **offered: Any) -> Any:
    """`make(**options)`, with those of `offered` that it has a parameter for."""
    taken = inspect.signature(make).parameters
    return make(**options, **{name: value for name, value in offered.items() if name in taken})


def from_file(field: str, path: str, take: Callable[[dict[str, Any]], Any]) -> Any:
    """What `take` finds among the names of a file of which no run keeps a copy. It can import the
    files beside it."""
    path, before = os.path.expanduser(path), set(sys.modules)
    sys.path.append(folder := os.path.dirname(os.path.abspath(path)))
    try:
        return take(runpy.run_path(path))
    except Exception as error:
        cause = blame(error, path) or f"{path} failed with {error!r}"
        raise UserError(f"{field}: {cause}") from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
        for name in set(sys.modules) - before:  # Another folder may have a file of that name.
            if os.path.dirname(getattr(sys.modules[name], "__file__", None) or "") == folder:
                del sys.modules[name]


def explained(error: Exception) -> Exception:
    """An error as the user should see it: with its place in their code, or with a way out."""
    blamed = None if isinstance(error, Preempted) else blame(error)
    file = str(blamed).partition(", line ")[0]
    if blamed and not (isinstance(error, UserError | RunError) and file in str(error)):
        return blamed
    return out_of_memory(error) or error


def blame(error: BaseException, *paths: str) -> UserError | None:
    """An error that came through a user's code, or through `paths`, with its file and line."""
    known = {*paths, *executed_files}
    places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    cause = str(error).split("\n\n")[0]
    if isinstance(error, SyntaxError):
        places, cause = [*places, (error.filename or "", error.lineno)], error.msg
    kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
    for path, line in reversed(places):
        if path in known:
            return UserError(f"{path}, line {line}: {kind}{cause}")
    return None
