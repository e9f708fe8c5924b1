"""Times what lies around the train step.

python benchmarks/overheads.py sweep length help
python benchmarks/overheads.py quickstart [--against=PYTHON]
python benchmarks/overheads.py vmap [--steps=1000]
"""

import contextlib
import functools
import json
import pathlib
import statistics
import sys
import tempfile
from collections.abc import Callable

import internals
import timing
from internals import Run, config_of

from ssjax import lab

_RUNS = 16
_TASK = """import ssjax
TASK = ssjax.Task(start=0, moves=lambda n: [(str(w), 0.02, n + 1) for w in range(50)] * (n < {}))
"""
_TOLERANCE = 5e-3  # Nats a token, over the first 25 steps. Later, a flipped draw parts the runs.


def command(*arguments: str, cache: str = "") -> float:
    environment = {"JAX_COMPILATION_CACHE_DIR": cache} if cache else {}
    return timing.command(*arguments, environment=environment).wall_seconds


def sweep(scratch: str) -> None:
    """Each side trains and evaluates 16 seeds, and begins with an empty compilation cache."""
    grid = ("--config=walk", "--methods=scheduled_sampling", f"--seeds={_RUNS}")
    together = command("sweep", *grid, f"--workdir={scratch}/sweep", cache=f"{scratch}/one")
    training = evaluating = 0.0
    for seed in range(_RUNS):
        workdir, cache = f"--workdir={scratch}/seed{seed}", f"{scratch}/other"
        training += command("train", "--config=walk", f"--config.seed={seed}", workdir, cache=cache)
        evaluating += command("evaluate", workdir, cache=cache)
    print(f"sweep: {together:.0f} s; apart, train {training:.0f} s and evaluate {evaluating:.0f} s")
    print(f"sweep: {(training + evaluating) / together:.2f} times as fast")


def quickstart(scratch: str, against: str) -> None:
    """Its sweeps with an empty cache, and the one sweep of the release that another Python has."""
    found = []
    sides = [(sys.executable, ["quickstart_retry", "quickstart"]), (against, ["quickstart"])]
    for number, (python, configs) in enumerate(sides[: 1 + bool(against)]):
        cache, seconds = {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache{number}"}, 0.0
        for config in configs:
            flags = ("sweep", f"--config={config}", f"--workdir={scratch}/{config}{number}")
            with contextlib.chdir(scratch):  # In a clone, every Python would import the clone's.
                seconds += timing.command(*flags, environment=cache, python=python).wall_seconds
        found.append(seconds)
        print(f"quickstart: {seconds:.0f} s under {python}", flush=True)
    if against:
        print(f"quickstart: {found[0] / found[1]:.2f} times the time")


def length(scratch: str) -> None:
    """A coin's step on an LSTM of 256, at 20 positions and at 200."""
    with contextlib.ExitStack() as stack:
        runs = []
        for positions in (20, 200):
            (task := pathlib.Path(scratch, f"{positions}.py")).write_text(
                _TASK.format(positions - 1)
            )
            fields = {"data.task": str(task), "data.train_size": 64, "method.feed": "coin_flip"}
            runs.append(Run(fields | {"train.log_every": 3}, stack))
        short, long = runs
        sides = {"short": lambda: short.round().seconds, "long": lambda: long.round().seconds}
        _, *rounds = zip(*timing.in_turn(sides, 6).values(), strict=True)
    print(f"length: {statistics.median(b / a for a, b in rounds):.1f} times the time")
    more, less = (sum(run.bytes_of_step().values()) for run in (long, short))
    print(f"length: {more / less:.1f} times the memory")


def vmap(scratch: str, steps: int) -> None:
    """16 seeds of `walk` under `vmap` against one alone, which must begin with the same loss."""
    fields = {"train.steps": steps, "train.log_every": 25, "data.train_size": 2000}
    fields |= {"eval.enumerate_limit": 0, "eval.samples": 64, "eval.batch_size": 256}
    config, method = config_of(fields, "walk"), "scheduled_sampling"
    swept, one = pathlib.Path(scratch, "sweep"), pathlib.Path(scratch, "alone")
    with internals.always_vmap():
        whole, _ = timing.timed(lambda: lab.sweep(config, swept, methods=[method], seeds=_RUNS))
        lab.train(config, one)
    runs = [swept / "runs" / method / f"seed{seed}" for seed in range(_RUNS)]
    together, alone = sum(map(internals.seconds_trained, runs)), internals.seconds_trained(one)
    logs = [(run / "metrics.jsonl").read_text().splitlines() for run in (runs[0], one)]
    first, again = (json.loads(lines[0])["loss"] for lines in logs)
    seconds = {"sweep": whole, "training_together": together, "training_one_alone": alone}
    gains = {"speed_up": _RUNS * alone / together, "loss_difference": abs(first - again)}
    print(json.dumps({"seconds": seconds, **gains}))
    if not abs(first - again) < _TOLERANCE:
        sys.exit("the run does not begin under vmap as it does alone")


def help_(scratch: str) -> None:
    print(f"help: {statistics.median(command('--help') for _ in range(5)):.2f} s")


def main() -> None:
    parser = timing.parser_of(__doc__)
    parser.add_argument(
        "cases", nargs="+", choices=("sweep", "length", "help", "vmap", "quickstart")
    )
    parser.add_argument(
        "--against", default="", help="a Python, by its full path, with another ssjax"
    )
    parser.add_argument("--steps", type=int, default=1000, help="of vmap's runs")
    options = parser.parse_args()
    cases: dict[str, Callable] = {"sweep": sweep, "length": length, "help": help_}
    cases["vmap"] = functools.partial(vmap, steps=options.steps)
    cases["quickstart"] = functools.partial(quickstart, against=options.against)
    internals.set_up()
    for case in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            cases[case](scratch)


if __name__ == "__main__":
    main()
