"""Runs ssjax's commands on tiny settings. Tests that keep to these share compiled programs."""

import contextlib
import dataclasses
import io
import json
import socket
import subprocess
import sys
import time

import jax
import numpy as np

from ssjax._src.cli.main import execute
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.logs import read_metrics
from ssjax._src.training.step import State

TINY = {
    "data.train_size": 32,
    "data.eval_size": 16,
    "model.width": 16,
    "model.dropout": 0.1,
    "train.steps": 10,
    "train.batch_size": 8,
    "train.log_every": 1,
    "train.eval_every": 0,
    "eval.batch_size": 64,
    "eval.samples": 64,
    "eval.enumerate_limit": 1000,  # Enough for `copy`. To judge all 8,192 walks takes seconds.
    "optimizer.warmup_steps": 2,
    "optimizer.decay_steps": 10,
}


@dataclasses.dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def json(self):
        (only,) = self.lines
        return only


def ssjax(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = execute([str(argument) for argument in arguments])
    return Finished(status, out.getvalue(), err.getvalue())


def flags(workdir, config="walk", **fields):
    """`train__steps=4` stands for `--config.train.steps=4`."""
    fields = TINY | {name.replace("__", "."): value for name, value in fields.items()}
    overrides = [f"--config.{name}={value}" for name, value in fields.items()]
    return [f"--config={config}", f"--workdir={workdir}", *overrides]


def train(workdir, config="walk", **fields):
    return ssjax("train", *flags(workdir, config, **fields))


def start(*arguments, **options):
    """The command in a process of its own."""
    command = [sys.executable, "-m", "ssjax", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes, **options)


def start_together(count, *arguments):
    """The command as the processes of one job, which meet on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        joining = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", f"--num_processes={count}"]
    return [start(*arguments, *joining, f"--process_id={index}") for index in range(count)]


def updates(workdir):
    return [line for line in logged(workdir) if "loss" in line]


def logged(workdir):
    """The log's lines, without what the clock decides."""
    lines = read_metrics(RunFolder(workdir).path)
    return [{name: x for name, x in line.items() if name != "tokens_per_second"} for line in lines]


def wait_for_step(workdir, step, *processes):
    while not any(line["step"] >= step for line in updates(workdir)):
        for process in processes:
            assert process.poll() is None, process.communicate()[1]
        time.sleep(0.05)


def newest_state(workdir):
    """The bytes of the newest checkpoint's weights and moments."""
    folder = RunFolder(workdir)
    like = State.shapes(folder.architecture).items()
    state = folder.checkpoints.restore(folder.find_step("latest"), like)
    return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(state)]


def contents(folder):
    """Every file's bytes, by its path in the folder."""
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
