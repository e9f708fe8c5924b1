"""Times what lies around the train step: a sweep, a shared start, long sequences and `--help`.

python benchmarks/benchmark_overheads.py sweep start length help
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time

from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings.fields import build
from ssjax._src.training import loop, runtime
from ssjax._src.training.fit import trace_largest
from ssjax._src.training.plan import Plan
from ssjax._src.training.trainer import Trainer

_RUNS = 16
_TASK = """import ssjax
TASK = ssjax.Task(start=0, moves=lambda n: [(str(w), 0.02, n + 1) for w in range(50)] * (n < {}))
"""


def command(*arguments: str, cache: str = "") -> float:
    environment = os.environ | ({"JAX_COMPILATION_CACHE_DIR": cache} if cache else {})
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "ssjax", *arguments],
        env=environment,
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - began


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


def start(scratch: str) -> None:
    """Five arms of 1,000 steps, with and without 800 in common. Each cache begins empty."""
    grid = ("--config=quickstart", "--seeds=1", "--config.optimizer.decay_steps=1000")
    shared, apart = (
        command(
            "sweep",
            *grid,
            f"--config.sweep.pretrain_steps={common}",
            f"--config.train.steps={1000 - common}",
            f"--workdir={scratch}/sweep{common}",
            cache=f"{scratch}/cache{common}",
        )
        for common in (800, 0)
    )
    print(f"start: {shared:.0f} s with a shared start, and {apart:.0f} s without")


def length(scratch: str) -> None:
    """A coin's step on an LSTM of 256, at 20 positions and at 200."""
    runtime.set_up()
    with contextlib.ExitStack() as stack:
        runs = []
        for positions in (20, 200):
            with open(f"{scratch}/{positions}.py", "w") as file:
                file.write(_TASK.format(positions - 1))
            fields = {"data.task": file.name, "data.train_size": 64, "method.feed": "coin_flip"}
            plan = Plan.of(build(fields | {"train.log_every": 3, "train.eval_every": 0}))
            runs.append(Trainer(plan, RunFolder(f"{scratch}/{positions}"), stack))
        rounds = [[loop.stretch([run], lambda _: False).seconds for run in runs] for _ in range(6)]
    print(f"length: {statistics.median(b / a for a, b in rounds[1:]):.1f} times the time")
    sizes = [trace_largest(run.plan).lower().compile().memory_analysis() for run in runs]
    short, long = (x.temp_size_in_bytes + x.argument_size_in_bytes for x in sizes if x)
    print(f"length: {long / short:.1f} times the memory")


def help_(scratch: str) -> None:
    print(f"help: {statistics.median(command('--help') for _ in range(5)):.2f} s")


def main() -> None:
    cases = {"sweep": sweep, "start": start, "length": length, "help": help_}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=cases)
    for case in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as scratch:
            cases[case](scratch)


if __name__ == "__main__":
    main()
