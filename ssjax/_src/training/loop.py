"""The training loop, for one run or for several that share a compiled step."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
import tqdm

from ssjax._src import cluster, sharding
from ssjax._src.core.loss import Loss
from ssjax._src.errors import Preempted, RunError
from ssjax._src.runs.folder import RunFolder
from ssjax._src.training.objective import Knobs
from ssjax._src.training.plan import Plan
from ssjax._src.training.step import compiled
from ssjax._src.training.trainer import Trainer

# Dispatches that may be queued. The device never idles, and SIGTERM is still answered promptly.
_AHEAD = 4
_COMPILING = threading.Lock()


class Stretch(NamedTuple):
    """Each run's losses by update, the time taken less compilation, and whether SIGTERM came."""

    losses: list[Loss]
    seconds: float
    stopped: bool


def train(plan: Plan, folder: RunFolder) -> Trainer:
    """Trains, or resumes, up to `train.steps`."""
    with contextlib.ExitStack() as stack:
        run = Trainer(plan, folder, stack)
        for error in train_together([run], folder.path.name).values():
            raise error
    return run


def train_together(runs: Sequence[Trainer], label: str) -> dict[Trainer, RunError]:
    """Trains runs that have equal steps and stand at the same point. Returns those that failed."""
    failures: dict[Trainer, RunError] = {}
    step, last = runs[0].progress.step, runs[0].config.train.steps
    bar = tqdm.tqdm(
        desc=label,
        initial=step,
        total=last,
        unit="step",
        disable=not cluster.is_primary() or step == last,
        mininterval=0.5 if sys.stderr.isatty() else 30,
    )
    with bar, cluster.preemption() as must_stop, ThreadPoolExecutor(len(runs)) as pool:
        while runs and step < last:
            lanes = [runs] if _vmap_pays() else [[run] for run in runs]
            others = [pool.submit(stretch, lane, must_stop) for lane in lanes[1:]]
            done = [stretch(lanes[0], must_stop, bar.update), *(lane.result() for lane in others)]
            seconds, stopped = (
                max(x.seconds for x in done) / len(runs),
                any(x.stopped for x in done),
            )
            for run, losses in zip(runs, (each for x in done for each in x.losses), strict=True):
                bar.set_postfix(loss=f"{losses.total[-1] / losses.tokens[-1]:.3f}", refresh=False)
                try:
                    run.end_stretch(losses, seconds, must_save=stopped)
                except RunError as error:
                    failures[run] = error
                    _mark([run], "failed")
            runs = [run for run in runs if run not in failures]
            step = min((run.progress.step for run in runs), default=last)
            if stopped:
                _mark(runs, "stopped" if step < last else "finished")
                raise Preempted(f"stopped by SIGTERM, and saved step {step}; run again to resume")
    _mark(runs, "finished")
    return failures


def _vmap_pays() -> bool:
    """A small step leaves most of any device idle. On a CPU, only threads were found to fill it."""
    return jax.default_backend() != "cpu"


def stretch(
    runs: Sequence[Trainer],
    must_stop: Callable[[int], bool],
    advanced: Callable[[int], object] = lambda count: None,
) -> Stretch:
    """Dispatches updates up to the next stop, under `vmap` if there are several runs.

    The host runs ahead, so each batch is read and sent while earlier ones are being computed.
    """
    began = time.perf_counter()
    plan, step, stop = runs[0].plan, runs[0].progress.step, min(run.next_stop() for run in runs)
    for run in runs:
        run.begin_stretch()
    teachers = [
        r.teacher.parameters if r.teacher and plan.step.objective.teacher else {} for r in runs
    ]
    pending, stopped = [], False
    while step < stop and not stopped:
        count = min(plan.slots, stop - step)
        capacity, inputs = _inputs(runs, step, count)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), inputs[-1])
        compiling = time.perf_counter()
        with _COMPILING:
            advance = compiled(plan.step, capacity, shapes)
        began += time.perf_counter() - compiling
        states, losses = advance([run.state for run in runs], teachers, *inputs)
        for run, state in zip(runs, states, strict=True):
            run.state = state
        pending.append((losses, count))
        if len(pending) > _AHEAD:
            jax.block_until_ready(pending[-1 - _AHEAD][0])
        step += count
        advanced(count)
        stopped = must_stop(step)
    parts = [jax.tree.map(lambda x, n=n: np.asarray(x)[:n], losses) for losses, n in pending]
    joined = jax.tree.map(lambda *x: np.concatenate(x), *parts)
    by_run = [jax.tree.map(lambda x, i=i: x[:, i], joined) for i in range(len(runs))]
    return Stretch(by_run, time.perf_counter() - began, stopped)


def _inputs(runs: Sequence[Trainer], step: int, count: int) -> tuple[int, tuple]:
    """The capacity, and the count, knobs and batches of one dispatch, on the devices."""
    mesh, front = runs[0].plan.mesh, (runs[0].plan.slots, len(runs))
    knobs = Knobs.zeros(front)
    numbers = np.array([[run.knobs(step + slot) for run in runs] for slot in range(count)])
    for index, array in enumerate(knobs):
        array[:count] = numbers[..., index]
    drawn = [next(run.batches) for _ in range(count) for run in runs]
    batches = [batch for batch, _ in drawn]
    batches += batches[:1] * (front[0] * front[1] - len(batches))
    stacked = jax.tree.map(lambda *x: np.stack(x).reshape(*front, *x[0].shape), *batches)
    whole = sharding.place_local(sharding.replicated(mesh), (np.int32(count), knobs))
    return drawn[0][1], (*whole, sharding.place_local(sharding.by_rows(mesh, 2), stacked))


def _mark(runs: Sequence[Trainer], status: str) -> None:
    for run in runs if cluster.is_primary() else ():
        # A full disk must not hide the error that it has already caused.
        with contextlib.suppress(*[OSError] * (status == "failed")):
            run.folder.mark(status)
