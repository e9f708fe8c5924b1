"""The `ssjax` command: finds the subcommand, parses its flags and turns errors into statuses.

A subcommand is a module of this package with a docstring (its help, with an example),
a table of `FLAGS` and `run(flags, inputs)`. It imports heavy libraries inside `run`.
It defines `TAKES_INPUTS` if it has positional arguments.
"""

import dataclasses
import gc
import importlib
import importlib.metadata
import io
import logging
import os
import re
import sys
import textwrap
import traceback
from collections.abc import Iterator, Sequence
from types import ModuleType

from absl import flags as absl_flags

from ssjax._src.cli import options
from ssjax._src.errors import Preempted, RunError, UserError, each_warning_once
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import DECLARED

COMMANDS = (
    *("prepare", "train", "sweep", "evaluate", "report", "score", "compare", "generate"),
    *("export", "audit", "fit"),
)
_HELP = {"--help", "-h", "-help"}
# Any other error is a fault of ssjax's own, and keeps its traceback.
_STATUSES = {(UserError, absl_flags.Error): 2, (RunError, OSError): 1, (Preempted,): 143}
# What a terminal obeys rather than shows: control characters but for the tab and the line break,
# and those that reverse the order of text.
_OBEYED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def _printable(message: str) -> str:
    """Messages quote users' files, which may hold escape codes."""
    return _OBEYED.sub(lambda match: ascii(match[0])[1:-1], message)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _printable(super().format(record))


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"ssjax._src.cli.{command}")


def _overview() -> str:
    rows = [f"  {name:<9} {(_module(name).__doc__ or '').splitlines()[0]}" for name in COMMANDS]
    more = "`ssjax COMMAND --help` lists its flags, and `ssjax train --helpfields` the fields."
    return "\n".join(["usage: ssjax COMMAND [FLAGS]", "", *rows, "", more])


def _entry(head: str, meaning: str) -> str:
    return f"  {head}\n{textwrap.indent(textwrap.fill(meaning, 90), ' ' * 6)}"


def _command_help(module: ModuleType, flags: options.Flags) -> Iterator[str]:
    yield f"{(module.__doc__ or '').strip()}\n\nFlags:"
    for flag in map(flags.__getitem__, flags):
        default = "" if flag.default in (None, "", []) else f" (default: {flag.default})"
        yield _entry(f"--{flag.name}", f"{flag.help}{default}")
    if "config" in flags:
        yield _entry("--helpfields", "List the config's fields, with their meanings.")


def _fields_help() -> Iterator[str]:
    yield "Set a field as --config.NAME=VALUE. A config file may change the defaults given here.\n"
    for name, field in DECLARED.items():
        about = field.metadata
        default = {} if field.default is dataclasses.MISSING else field.default
        bounds = f", {about['range'].text}" if "range" in about else ""
        choices = f" One of {', '.join(about['choices'])}." if about.get("choices") else ""
        head = f"{name} ({type(default).__name__}{bounds}; default: {default!r})"
        yield _entry(head, about["meaning"] + choices)


def _dispatch(argv: Sequence[str]) -> None:
    if not argv:
        raise UserError(f"no command given\n\n{_overview()}")
    command, *arguments = argv
    if command in _HELP or command == "help":
        print(_overview())
    elif command == "--version":
        print(f"ssjax {importlib.metadata.version('ssjax')}")
    elif command in COMMANDS:
        _run(_module(command), arguments)
    else:
        raise UserError(f"unknown command {command!r}; choose from {', '.join(COMMANDS)}")


def _run(module: ModuleType, arguments: Sequence[str]) -> None:
    flags = options.define(module.FLAGS)
    if "config" in flags and {"--helpfields", "--help=fields"}.intersection(arguments):
        print(*_fields_help(), sep="\n")
    elif _HELP.intersection(arguments):
        print(*_command_help(module, flags), sep="\n")
    else:
        inputs = options.parse(flags, arguments)
        if inputs and not getattr(module, "TAKES_INPUTS", False):
            raise UserError(f"unexpected argument {inputs[0]!r}; flags are written --name=value")
        module.run(flags, inputs)


def execute(argv: Sequence[str]) -> int:
    """Runs one command line, without the program's name, and returns its exit status."""
    logger = logging.getLogger("ssjax")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter("%(levelname)s: %(message)s"))
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    try:
        with each_warning_once():
            _dispatch(argv)
    except KeyboardInterrupt:
        print("ssjax: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        cause = user_code.explained(error)
        for kinds, status in _STATUSES.items():
            if isinstance(cause, kinds):
                print(_printable(f"ssjax: {cause}"), file=sys.stderr)
                return status
        raise
    finally:
        logger.handlers, logger.propagate = [], True
    return 0


def main() -> None:
    """The console entry point."""
    # Imports and traces make millions of lasting objects, which each full collection walks.
    gc.set_threshold(100_000, 20, 100)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # An ASCII terminal has no ± or ε.
    try:
        status = execute(sys.argv[1:])
    except Exception:
        sys.stderr.write(_printable(traceback.format_exc()))
        status = 1
    jax = sys.modules.get("jax")
    if status not in (0, 143) and jax and jax.distributed.is_initialized():
        # An ordinary exit would wait minutes for the other processes, which wait for this one.
        sys.stderr.flush()
        os._exit(status)
    gc.freeze()  # So would those at exit.
    sys.exit(status)
