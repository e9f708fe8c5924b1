"""Checks ssjax's commands on JAX's default device against the CPU and theory, with no download.

It prints one JSON object, and exits with 1 if a check fails. The commands run side by side, so
it takes no timings.

  python benchmarks/check_agreement.py [--checks=losses,resume,scores,copy]
"""

import csv
import dataclasses
import itertools
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import internals
import timing

_KINDS = ("lstm", "attention_lstm", "transformer", "pretrained")
_FEEDS = ("teacher_forcing", "coin_flip", "soft_mix")
_DETERMINISTIC = "--xla_gpu_deterministic_ops=true"
_SCENES = {
    "data.train_size": 256,
    "data.eval_size": 64,
    "model.dropout": 0.1,
    "method.schedule.kind": "constant",
    "train.steps": 20,
    "train.log_every": 1,
    "train.eval_every": 0,
    "eval.beams": 3,
    "eval.batch_size": 64,
    "eval.samples": 256,
}
# Nats a token. A GPU's float32 products keep 10 bits of each factor, and bfloat16 keeps 7.
_TOLERANCE = {"float32": 5e-3, "bfloat16": 5e-2}

Found = dict[str, Any]


@dataclasses.dataclass
class Commands:
    """Runs commands in `scratch`, as many at a time as the host has cores."""

    scratch: pathlib.Path
    device: str
    cores: threading.Semaphore
    small: bool

    def run(self, platform: str, *arguments: str, xla_flags: str = "") -> str:
        environment = os.environ | {
            "JAX_PLATFORMS": platform,
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {xla_flags}".strip(),
        }
        command = [sys.executable, "-m", "ssjax", *arguments]
        with self.cores:
            done = subprocess.run(
                command, cwd=self.scratch, env=environment, capture_output=True, text=True
            )
        if done.returncode:
            raise RuntimeError(f"ssjax {' '.join(arguments)} failed: {done.stderr[-2000:]}")
        return done.stdout

    def train(self, platform: str, name: str, fields: Found, xla_flags: str = "") -> list[float]:
        """The loss of every step of a short run on `scenes`."""
        overrides = [f"--config.{field}={value}" for field, value in (_SCENES | fields).items()]
        flags = ("--config=scenes", f"--workdir={name}", *overrides)
        self.run(platform, "train", *flags, xla_flags=xla_flags)
        lines = (self.scratch / name / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line)["loss"] for line in lines]


def side_by_side(function: Callable, cases: Iterable) -> list:
    with ThreadPoolExecutor(64) as pool:
        return list(pool.map(function, cases))


def largest_gap(first: Iterable[float], second: Iterable[float]) -> float:
    return max(abs(a - b) for a, b in zip(first, second, strict=True))


def losses(commands: Commands) -> Found:
    """Twenty steps of each model kind and feed, in both precisions, against the CPU's float32."""
    cases = list(itertools.product(_KINDS, _FEEDS))
    extra: dict[str, Found] = {}
    if commands.small:
        cases = [("lstm", "coin_flip")]
    else:
        data = internals.write_numbers(commands.scratch, "tiny", 64, 12)
        base = internals.write_model(commands.scratch / "base", "tiny", weights=True)
        extra["pretrained"] = {"data.path": data, "model.name": base, "model.lora_rank": 4}

    def case(names: tuple[str, str]) -> Found:
        def train(way: tuple[str, str, str]) -> list[float]:
            label, platform, precision = way
            fields = {"model.kind": names[0], "method.feed": names[1], "train.precision": precision}
            name = "-".join((*names, label))
            return commands.train(platform, name, fields | extra.get(names[0], {}))

        ways = [("cpu", "cpu", "float32"), *((x, commands.device, x) for x in _TOLERANCE)]
        on_cpu, *others = side_by_side(train, ways)
        return {x: largest_gap(on_cpu, found) for x, found in zip(_TOLERANCE, others, strict=True)}

    gaps = dict(zip(map(" ".join, cases), side_by_side(case, cases), strict=True))
    passed = all(gap[x] < _TOLERANCE[x] for gap in gaps.values() for x in gap)
    return {"passed": passed, "largest_difference": gaps}


def resume(commands: Commands) -> Found:
    """Forty steps against 15, a restart and 25. Only deterministic kernels must agree exactly."""

    def train(way: tuple[str, tuple[int, ...]]) -> list[float]:
        xla_flags, stops = way
        name, fields = f"resume{len(xla_flags)}-{len(stops)}", {"method.feed": "coin_flip"}
        return [
            commands.train(commands.device, name, fields | {"train.steps": stop}, xla_flags)
            for stop in stops
        ][-1]

    kernels = (_DETERMINISTIC,) if commands.small else ("", _DETERMINISTIC)
    found = side_by_side(train, itertools.product(kernels, ((40,), (15, 40))))
    default, deterministic = largest_gap(*found[:2]), largest_gap(*found[-2:])
    return {
        "passed": deterministic == 0 and default < _TOLERANCE["float32"],
        "largest_difference": {"default": default, "deterministic": deterministic},
    }


def scores(commands: Commands) -> Found:
    """One checkpoint, evaluated on both kinds of device."""
    fields = {"train.steps": 400, "model.kind": "transformer"}
    commands.train(commands.device, "scored", {} if commands.small else fields)
    on_cpu, on_device = (
        json.loads(commands.run(platform, "evaluate", "--workdir=scored"))
        for platform in ("cpu", commands.device)
    )
    keys = ("nll", "kl", "invalid_mass", "recovery", "exposure_gap", "cider")
    gaps = {key: abs(on_cpu[key] - on_device[key]) for key in keys}
    return {"passed": max(gaps.values()) < 1e-3, "difference": gaps}


def copy(commands: Commands) -> Found:
    """The invalid mass on `copy` is (1 - ε)/2 under a coin, and 0 with oracle targets."""
    methods = "scheduled_sampling" + ",oracle" * (not commands.small)
    grid = (f"--methods={methods}", "--vary=method.schedule.epsilon=0.75,0.5,0.25")
    commands.run(commands.device, "sweep", "--config=copy", "--seeds=1", *grid, "--workdir=copy")
    with open(commands.scratch / "copy" / "runs.csv", encoding="utf-8-sig") as file:
        masses = {row["arm"]: float(row["invalid_mass"]) for row in csv.DictReader(file)}
    theory = [0 if "oracle" in arm else (1 - float(arm.split("=")[1])) / 2 for arm in masses]
    return {"passed": largest_gap(masses.values(), theory) < 0.01, "invalid_mass": masses}


def main() -> None:
    checks = {check.__name__: check for check in (scores, copy, resume, losses)}
    parser = timing.parser_of(__doc__)
    timing.add_choices(parser, "--checks", checks)
    parser.add_argument("--small", action="store_true", help="one case of each check")
    options = parser.parse_args()
    names = options.checks
    with tempfile.TemporaryDirectory() as scratch:
        cores = threading.Semaphore(min(os.cpu_count() or 1, 16))
        device = os.environ.get("JAX_PLATFORMS", "")
        commands = Commands(pathlib.Path(scratch), device, cores, options.small)

        def attempt(name: str) -> Found:
            try:
                return checks[name](commands)
            except RuntimeError as error:
                return {"passed": False, "error": str(error)}

        found = dict(zip(names, side_by_side(attempt, names), strict=True))
    print(json.dumps(found))
    sys.exit(0 if all(each["passed"] for each in found.values()) else 1)


if __name__ == "__main__":
    main()
