"""How every benchmark takes its times, and its cases from the command line. It imports no JAX."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

# By name, a function that does one round of work, and returns the seconds that a unit of it took.
Sides = dict[str, Callable[[], float]]
_REPLY = "reply: "
ALONE = "time ssjax alone, with no PyTorch"


def settle() -> None:
    time.sleep(0.05)  # PyTorch's threads spin for a moment after their work.


def timed(function: Callable, *arguments: Any) -> tuple[float, Any]:
    """The seconds that a call takes, and its result."""
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def in_turn(sides: Sides, rounds: int) -> dict[str, list[float]]:
    """Each side's rounds. They take turns, so a drift in the machine's speed falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, one_round in sides.items():
            settle()
            times[name].append(one_round())
    return times


class Costs(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_resident_gb: float


def command(
    *arguments: str, environment: Mapping[str, str] | None = None, python: str = sys.executable
) -> Costs:
    """Runs `ssjax`. Its peak memory counts from what this process holds."""
    line, began = [python, "-m", "ssjax", *arguments], time.perf_counter()
    variables = {**os.environ, **(environment or {})}
    with subprocess.Popen(line, env=variables, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"ssjax {arguments[0]} ended with status {child.returncode}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Costs(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak / 1e9)


class Side:
    """A program in a process of its own, which takes a step each time that it is asked.

    It is sent `job`, and then empty lines. It answers each with `reply`.
    """

    def __init__(self, arguments: list[str], job: Any, stack: contextlib.ExitStack) -> None:
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen([sys.executable, *arguments], env=environment, **pipes)
        stack.enter_context(self._process)
        stack.callback(self._process.kill)
        self.first = self.ask(json.dumps(job))

    def ask(self, line: str = "") -> dict[str, Any]:
        print(line, file=self._process.stdin, flush=True)
        for answer in self._process.stdout or ():
            if answer.startswith(_REPLY):
                return json.loads(answer.removeprefix(_REPLY))
        sys.exit("a side has failed")


def reply(**found: Any) -> None:
    """From within a `Side`. It returns when that is asked again."""
    print(f"\n{_REPLY}{json.dumps(found)}", flush=True)
    input()


def own_peak_bytes() -> int:
    """On Linux. `getrusage` would count the memory of the process that started this one."""
    with open("/proc/self/status") as file:
        return 1024 * next(int(line.split()[1]) for line in file if line.startswith("VmHWM"))


def parser_of(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def add_choices(
    parser: argparse.ArgumentParser, flag: str, known: Iterable[str], default: str = ""
) -> None:
    """A flag that takes some of `known`, with commas between them. By default it takes all."""
    names = list(known)

    def some(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(names):
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: choose from {every}")
        return text.split(",")

    every = ",".join(names)
    parser.add_argument(flag, type=some, default=default or every, help=f"some of {every}")


def subcommands(description: str | None, *functions: Callable) -> tuple[Any, ...]:
    """A parser, and then one for each function, which the parsed options have as `run`."""
    parser, found = parser_of(description), []
    group = parser.add_subparsers(required=True)
    for function in functions:
        about = function.__doc__ or ""
        found.append(group.add_parser(function.__name__, help=about.split("\n")[0], epilog=about))
        found[-1].set_defaults(run=function)
    return parser, *found
