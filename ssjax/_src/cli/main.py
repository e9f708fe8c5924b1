"""The `ssjax` command: finds the subcommand, parses its flags and turns errors into statuses.

A subcommand is a module of this package with a docstring (its help, with an example),
`define_flags(flags)` and `run(flags, inputs)`. It imports heavy libraries inside `run`.
It may define `parse(flags, arguments)`, and `TAKES_INPUTS` if it has positional arguments.
"""

import contextlib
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

from ssjax._src.errors import Preempted, RunError, UserError, out_of_memory
from ssjax._src.notices import each_warning_once
from ssjax._src.settings.declared import fields_help

COMMANDS = (
    "prepare",
    "train",
    "sweep",
    "evaluate",
    "report",
    "score",
    "compare",
    "generate",
    "export",
    "audit",
    "fit",
)
_HELP = {"--help", "-h", "-help"}
# What a terminal obeys rather than shows: control characters but for the tab and the line break,
# and those that reverse the order of text.
_OBEYED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def _printable(message: str) -> str:
    """Messages quote users' files, which may hold escape codes."""
    return _OBEYED.sub(lambda match: ascii(match[0])[1:-1], message)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _printable(super().format(record))


def _complain(error: object) -> None:
    print(_printable(f"ssjax: {error}"), file=sys.stderr)


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"ssjax._src.cli.{command}")


def _overview() -> str:
    rows = [f"  {name:<9} {(_module(name).__doc__ or '').splitlines()[0]}" for name in COMMANDS]
    more = "`ssjax COMMAND --help` lists its flags, and `ssjax train --helpfields` the fields."
    return "\n".join(["usage: ssjax COMMAND [FLAGS]", "", *rows, "", more])


def _command_help(module: ModuleType, flags: absl_flags.FlagValues) -> str:
    lines = [(module.__doc__ or "").strip(), "", "Flags:"]
    for name in flags:
        flag = flags[name]
        default = "" if flag.default in (None, "", []) else f" (default: {flag.default})"
        lines.append(f"  --{name}")
        lines.append(textwrap.indent(textwrap.fill(f"{flag.help}{default}", 90), "      "))
    if "config" in flags:
        lines += ["  --helpfields", "      List the config's fields, with their meanings."]
    return "\n".join(lines)


def _dispatch(argv: Sequence[str]) -> None:
    if not argv:
        raise UserError(f"no command given\n\n{_overview()}")
    command, *arguments = argv
    if command in _HELP or command == "help":
        print(_overview())
        return
    if command == "--version":
        print(f"ssjax {importlib.metadata.version('ssjax')}")
        return
    if command not in COMMANDS:
        raise UserError(f"unknown command {command!r}; choose from {', '.join(COMMANDS)}")
    module = _module(command)
    flags = absl_flags.FlagValues()
    module.define_flags(flags)
    if "config" in flags and {"--helpfields", "--help=fields"}.intersection(arguments):
        print(fields_help())
        return
    if _HELP.intersection(arguments):
        print(_command_help(module, flags))
        return
    if hasattr(module, "parse"):
        inputs = module.parse(flags, arguments)
    else:
        inputs = flags([command, *arguments])[1:]
    if inputs and not getattr(module, "TAKES_INPUTS", False):
        raise UserError(f"unexpected argument {inputs[0]!r}; flags are written --name=value")
    module.run(flags, inputs)


@contextlib.contextmanager
def _blaming_user_code() -> Iterator[None]:
    """An error that came through a user's file becomes a message with that file and line."""
    try:
        yield
    except Preempted:
        raise
    except Exception as error:
        from ssjax._src.settings.user_code import blame

        if not (blamed := blame(error)):
            raise
        file = str(blamed).partition(", line ")[0]
        if isinstance(error, UserError | RunError) and file in str(error):
            raise
        raise blamed from error


def execute(argv: Sequence[str]) -> int:
    """Runs one command line, without the program's name, and returns its exit status."""
    logger = logging.getLogger("ssjax")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter("%(levelname)s: %(message)s"))
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    try:
        with each_warning_once(), _blaming_user_code():
            _dispatch(argv)
    except (UserError, absl_flags.Error) as error:
        _complain(error)
        return 2
    except (RunError, OSError) as error:
        _complain(error)
        return 1
    except Preempted as error:
        _complain(error)
        return 143
    except KeyboardInterrupt:
        _complain("interrupted")
        return 130
    except Exception as error:
        if not (exhausted := out_of_memory(error)):
            raise
        _complain(exhausted)
        return 1
    finally:
        logger.handlers, logger.propagate = [], True
    return 0


def main() -> None:
    """The console entry point."""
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
    sys.exit(status)
