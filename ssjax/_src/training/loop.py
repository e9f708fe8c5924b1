"""The training loop, for one run or for several side by side."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import numpy as np
import tqdm
from etils import epath

from ssjax._src import cluster, sharding
from ssjax._src.core.loss import Loss
from ssjax._src.errors import Preempted, RunError, each_warning_once
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.logs import OnLog
from ssjax._src.settings.fields import changed
from ssjax._src.training import compiling
from ssjax._src.training.oversights import require_options_taken, warn_of_idle_overrides
from ssjax._src.training.plan import Plan
from ssjax._src.training.step import Numbers, Step
from ssjax._src.training.trainer import Trainer
from ssjax.config import Config

# Dispatches that may be queued. The device never idles, and SIGTERM is still answered promptly.
_AHEAD = 4


class Stretch(NamedTuple):
    """Each run's losses by update, the time taken less compilation, and whether SIGTERM came."""

    losses: list[Loss]
    seconds: float
    stopped: bool
    runs: int = 1  # That shared the time.


@each_warning_once()
def train(
    config: Config,
    workdir: epath.PathLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    on_log: OnLog = None,
) -> dict[str, int]:
    """Does what `ssjax train` does, and returns its `step`, `resumed_from` and `best_step`.

    `overrides` are fields to set, by their dotted names. One that has no effect draws a warning.
    `on_log` is called with each row of the log, as in `{"step": 50, "train/loss": 2.1, ...}`.
    """
    plain, config = config, changed(config, overrides or {})
    folder = RunFolder(workdir)
    plan = Plan.of(config, folder=folder)
    require_options_taken(plain, overrides or {}, [config])
    plan.check_code()
    # Training never asks the judge, so a run goes on if the one that it has is gone.
    if not (folder.exists() and folder.config.eval.judge == plan.config.eval.judge):
        plan.open_judge()
    if cluster.is_primary():
        warn_of_idle_overrides(overrides or {}, [config])
    run = carry_out(plan, folder, on_log)
    # Only the process that saves can be sure to see the last checkpoint already.
    best = folder.require_best() if cluster.is_primary() else run.progress.best_step
    done = {"step": run.progress.step, "resumed_from": run.resumed_from}
    return done | {"best_step": best or run.progress.step}


def carry_out(plan: Plan, folder: RunFolder, on_log: OnLog = None) -> Trainer:
    """Trains, or resumes, up to `train.steps`."""
    with contextlib.ExitStack() as stack:
        run = Trainer(plan, folder, stack, on_log)
        for warning in plan.warnings(run.earlier_steps) if cluster.is_primary() else ():
            logging.getLogger("ssjax").warning(warning)
        for error in train_together([run], folder.path.name).values():
            raise error
    return run


def train_together(runs: Sequence[Trainer], label: str) -> dict[Trainer, Exception]:
    """Trains runs side by side, each on its own plan's mesh. Returns those that failed."""
    failures: dict[Trainer, Exception] = {}
    step, last = runs[0].progress.step, runs[0].config.train.steps
    runs = _unfinished(runs)
    if not runs:
        return failures
    bar = tqdm.tqdm(
        desc=label,
        initial=step,
        total=last,
        unit="step",
        disable=not cluster.is_primary(),
        mininterval=0.5 if sys.stderr.isatty() else 30,
    )
    with bar, cluster.preemption() as must_stop, ThreadPoolExecutor(len(runs)) as pool:
        while runs:
            first, *rest = _grouped(runs, lambda run: run.plan.mesh)
            others = [pool.submit(_on_one_mesh, each, must_stop, pool) for each in rest]
            done = _on_one_mesh(first, must_stop, pool, bar.update)
            for other in others:
                done |= other.result()
            stopped = any(x.stopped for x in done.values() if isinstance(x, Stretch))
            for run in runs:
                try:
                    if isinstance(own := done[run], Exception):
                        raise own
                    run.end_stretch(own.losses[0], own.seconds, own.runs, must_save=stopped)
                    bar.set_postfix_str(run.describe(), refresh=False)
                except Exception as error:
                    failures[run] = error
                    _mark([run] * isinstance(error, RunError), "failed")
            step = max(run.progress.step for run in runs)
            runs = _unfinished([run for run in runs if run not in failures])
            if stopped:
                _mark(runs, "stopped")
                raise Preempted(f"stopped by SIGTERM, and saved step {step}; run again to resume")
    return failures


def _grouped(runs: Sequence[Trainer], key: Callable[[Trainer], object]) -> list[list[Trainer]]:
    groups: dict[object, list[Trainer]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())


def _unwatched(count: int) -> None:
    """Only one run moves the progress bar."""


def _on_one_mesh(
    runs: Sequence[Trainer],
    must_stop: Callable[[int], bool],
    pool: ThreadPoolExecutor,
    advanced: Callable[[int], object] = _unwatched,
) -> dict[Trainer, Stretch | Exception]:
    """A stretch of each run. Those that share a program go at once, and share its time equally."""
    found: dict[Trainer, Stretch | Exception] = {}
    for alike in _grouped(runs, lambda run: (run.step, run.progress.step, run.plan.batching)):
        lanes = [alike] if _vmap_pays() else [[run] for run in alike]
        others = [pool.submit(stretch, lane, must_stop) for lane in lanes[1:]]
        try:
            first = stretch(lanes[0], must_stop, _unwatched if found else advanced)
            done = [first, *(lane.result() for lane in others)]
        except Exception as error:
            wait(others)
            found |= dict.fromkeys(alike, error)
            continue
        seconds, stopped = max(x.seconds for x in done) / len(alike), any(x.stopped for x in done)
        for run, losses in zip(alike, (each for x in done for each in x.losses), strict=True):
            found[run] = Stretch([losses], seconds, stopped, len(alike))
    return found


def _unfinished(runs: Sequence[Trainer]) -> list[Trainer]:
    """Marks the others as finished."""
    for run in runs:
        if run.is_done and cluster.is_primary():
            is_early = run.progress.step < run.config.train.steps
            run.folder.mark("finished", run.progress.step if is_early else None)
    return [run for run in runs if not run.is_done]


def _vmap_pays() -> bool:
    """A small step leaves most of any device idle. On a CPU, only threads were found to fill it."""
    return jax.default_backend() != "cpu"


def stretch(
    runs: Sequence[Trainer],
    must_stop: Callable[[int], bool],
    advanced: Callable[[int], object] = _unwatched,
) -> Stretch:
    """Dispatches updates up to the next stop, under `vmap` if there are several runs.

    The host runs ahead, so each batch is read and sent while earlier ones are being computed.
    """
    began = time.perf_counter()
    program, step, stop = runs[0].step, runs[0].progress.step, min(run.next_stop() for run in runs)
    for run in runs:
        run.begin_stretch()
    pending: list[tuple[Any, int]] = []
    stopped = False
    # On a CPU a queued step would take its scratch memory while the last one still has its own.
    ahead = 0 if program.slots == 1 and jax.default_backend() == "cpu" else _AHEAD
    while step < stop and not stopped:
        count = min(program.slots, stop - step)
        batches, waits = zip(
            *(run.next_batch(step + slot) for slot in range(count) for run in runs), strict=True
        )
        inputs = _inputs(runs, step, count, batches)
        if len(pending) > ahead:
            jax.block_until_ready(pending[-1 - ahead][0])
        advance, waited = compiling.ready(Step.trace, program, inputs[-1])
        began += waited + sum(waits)
        compiling.make_room(advance, runs[0].last_program)
        runs[0].last_program = advance
        states, losses = advance([x.state for x in runs], [x.frozen for x in runs], *inputs)
        for run, state in zip(runs, states, strict=True):
            run.advance_to(state)
        pending.append((losses, count))
        step += count
        advanced(count)
        stopped = must_stop(step)
    parts = [jax.tree.map(lambda x, n=n: np.asarray(x)[:n], losses) for losses, n in pending]
    joined = jax.tree.map(lambda *x: np.concatenate(x), *parts)
    by_run = [jax.tree.map(lambda x, i=i: x[:, i], joined) for i in range(len(runs))]
    return Stretch(by_run, time.perf_counter() - began, stopped)


def _inputs(runs: Sequence[Trainer], step: int, count: int, batches: tuple) -> tuple:
    """The count, numbers and batches of one dispatch, on the devices."""
    mesh, front = runs[0].plan.mesh, (runs[0].step.slots, len(runs))
    given = [run.numbers(step + slot) for slot in range(count) for run in runs]
    numbers = Numbers.zeros(front, given[0].knobs)
    jax.tree.map(lambda array, *values: np.put(array, range(len(values)), values), numbers, *given)
    batches += batches[:1] * (front[0] * front[1] - len(batches))
    stacked = jax.tree.map(lambda *x: np.stack(x).reshape(*front, *x[0].shape), *batches)
    whole = sharding.place_local(sharding.replicated(mesh), (np.int32(count), numbers))
    return *whole, sharding.place_local(sharding.by_rows(mesh, 2), stacked)


def _mark(runs: Sequence[Trainer], status: str) -> None:
    for run in runs if cluster.is_primary() else ():
        # A full disk must not hide the error that it has already caused.
        with contextlib.suppress(*[OSError] * (status == "failed")):
            run.folder.mark(status)
