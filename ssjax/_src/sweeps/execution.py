"""Does what is left of a sweep's jobs, in one process. One that fails does not stop the others."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import logging
import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from ssjax._src import files, sharding
from ssjax._src.errors import Preempted, RunError, UserError
from ssjax._src.evaluation.evaluator import Evaluator, evaluate
from ssjax._src.evaluation.replay import audit_run
from ssjax._src.inference.decoding import Decoding
from ssjax._src.measures import catalogue
from ssjax._src.measures.validation import conditions
from ssjax._src.runs import identity
from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.folder import Busy
from ssjax._src.runs.identity import Identity, model_name
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import flatten
from ssjax._src.sweeps.jobs import Job, Training, began_with, unfinished
from ssjax._src.sweeps.summary import judge_name, save_samples, summarise
from ssjax._src.training.loop import train_together
from ssjax._src.training.plan import Plan
from ssjax._src.training.trainer import Trainer

_logger = logging.getLogger("ssjax")
_TOGETHER = 16
_AHEAD = 3  # Groups that may wait for their evaluation while another trains.
_Errors = dict[Job, BaseException]
_FAILED = ".failed.txt"  # In place of a result's suffix.


def run_jobs(mine: Sequence[Job], everyone: Sequence[Job]) -> list[Job]:
    """Runs `mine`, audits any finished job whose judge is now ready, and returns the failures."""
    failed: list[Job] = []
    untried = set(mine)
    for job in mine:
        job.result_file.with_suffix(_FAILED).unlink(missing_ok=True)
    # Whether a student's result stands is known only once its teacher's does.
    for students in (False, True):
        left = [x for x in unfinished(everyone) if x in untried and (students or not x.teacher)]
        untried -= set(left)
        for of_group in _attempts(_groups(left)):
            failed += _record(_retried(of_group))
    for job in everyone:
        errors: _Errors = {}
        with _isolated([job], errors):
            _audit(job)
            if job in untried:
                _complete(job)
        failed += _record(errors)
    return list(dict.fromkeys(failed))


def _groups(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Small runs are trained side by side, if they differ only in seed or schedule.

    On a host with several devices they may differ in anything, since each device takes its own.
    """
    alike: dict[object, dict[Training, list[Job]]] = collections.defaultdict(dict)
    for job in jobs:
        plan = job.run.plan
        together = (plan.step(None).is_small and "teacher" not in plan.method.needs) or _goes_alone(
            plan
        )
        kind = (plan.step(None), plan.batching) if together else job.run
        alike[kind].setdefault(job.run, []).append(job)
    groups = [list(group.values()) for group in alike.values()]
    spread = [run for group in groups for run in group if _goes_alone(run[0].run.plan)]
    # Threads gain nothing beyond the cores, and a smaller group lets evaluation begin sooner.
    most = max(_evaluators(), 4) if jax.default_backend() == "cpu" else _TOGETHER
    rest = [(group, most) for group in groups if not _goes_alone(group[0][0].run.plan)]
    for runs, most in [(spread, _TOGETHER * jax.device_count()), *rest]:
        for first in range(0, len(runs), most):
            yield [job for sharers in runs[first : first + most] for job in sharers]


def _goes_alone(plan: Plan) -> bool:
    """Whether a run is trained on one of its host's several devices."""
    is_one_host = jax.process_count() == 1
    return plan.is_small and is_one_host and plan.mesh.size > 1 and plan.config.mesh.fsdp == 1


def _placed(plan: Plan, place: float) -> Plan:
    """Neighbours in a group, at a `place` from 0 to 1, share a device and often a program."""
    if not _goes_alone(plan):
        return plan
    device = plan.mesh.devices.flat[int(place * plan.mesh.size)]
    return dataclasses.replace(plan, mesh=sharding.make_mesh(1, [device]))


def _retried(errors: _Errors) -> _Errors:
    """A run that cannot go on for a damaged checkpoint gets one more try, from the start."""
    again = []
    for job in [job for job, error in errors.items() if isinstance(error, Damaged)]:
        del errors[job]
        with _isolated([job], errors):
            cause = "a checkpoint that it needs is damaged or gone"
            _set_aside(job, job.run, cause)
            if job.start and not _is_whole(job.start):
                _set_aside(job, job.start, cause)
            again.append(job)
    (further,) = _attempts([again])
    return errors | further


def _is_whole(start: Training) -> bool:
    items = start.plan.items(start.plan.shapes)
    try:
        start.folder.checkpoints.verify(start.plan.config.train.steps, items)
    except Damaged:
        return False
    return True


def _attempts(groups: Iterable[Sequence[Job]]) -> Iterator[_Errors]:
    """Trains and evaluates each group. An earlier result stays until the new one replaces it.

    Small runs are evaluated side by side, while the next group trains.
    """
    with contextlib.ExitStack() as locks, ThreadPoolExecutor(_evaluators()) as pool:
        under_way: collections.deque[Callable[[], _Errors]] = collections.deque()
        try:
            for group in groups:
                is_aside = all(_can_share_process(job) for job in group)
                while under_way and (len(under_way) > _AHEAD or not is_aside):
                    yield under_way.popleft()()
                stack = locks.enter_context(contextlib.ExitStack())
                under_way.append(_begun(group, stack, pool if is_aside else None))
                if not is_aside:
                    yield under_way.pop()()
            yield from (finish() for finish in under_way)
        finally:
            pool.shutdown(cancel_futures=True)


def _evaluators() -> int:
    return min(os.cpu_count() or 1, _TOGETHER)


def _can_share_process(job: Job) -> bool:
    """A user's code, or a pretrained model's tokeniser, may not bear a second thread."""
    plan = job.run.plan
    is_ours = not (plan.architecture.has_base or user_code.references(flatten(job.config)))
    return is_ours and plan.step(None).is_small


def _begun(
    group: Sequence[Job], stack: contextlib.ExitStack, pool: ThreadPoolExecutor | None
) -> Callable[[], _Errors]:
    """Trains the group. The result waits for its evaluation, and then releases its folders."""
    errors: _Errors = {}
    for job in group:
        with _isolated([job], errors):
            _prepare(job)
    unbegun = [job for job in group if not job.folder.checkpoints.steps()]
    with contextlib.ExitStack() as of_starts:
        starts = {job: job.start for job in unbegun if job.start and not job.start.last_model()}
        _train(starts, errors, of_starts)
    _train({job: job.run for job in group}, errors, stack)

    trained: dict[Job, Evaluator] = {}
    for job in (job for job in group if job not in errors):
        with _isolated([job], errors):  # Here, so that no two threads load one split.
            trained[job] = _evaluator(job)

    def score(jobs: list[Job]) -> None:
        for job in jobs:
            with _isolated([job], errors):
                files.write_json(job.result_file, summarise(trained.pop(job), job), indent=None)

    # Jobs that share a run write to one folder.
    by_run = [[x for x in trained if x.run == run] for run in dict.fromkeys(x.run for x in trained)]
    waits = [pool.submit(score, x).result if pool else functools.partial(score, x) for x in by_run]

    def finish() -> _Errors:
        with stack:
            for wait in waits:
                wait()
        return {job: errors[job] for job in group if job in errors}

    return finish


def _train(runs: Mapping[Job, Training], errors: _Errors, stack: contextlib.ExitStack) -> None:
    """Trains each distinct run once. If it fails, so do all the jobs that wanted it."""
    sharers = collections.defaultdict(list)
    for job, run in runs.items():
        if job not in errors:
            sharers[run].append(job)
    group: dict[Trainer, Training] = {}
    for number, (run, jobs) in enumerate(sharers.items()):
        with _isolated(jobs, errors):
            group[Trainer(_placed(run.plan, number / len(sharers)), run.folder, stack)] = run
    if group:
        first, *others = group.values()
        label = first.label + (f" and {len(others)} more" if others else "")
        with _isolated([job for run in group.values() for job in sharers[run]], errors):
            for trainer, error in train_together(list(group), label).items():
                with _isolated(sharers[group[trainer]], errors):
                    raise error


def _evaluator(job: Job, judge: str | None = None) -> Evaluator:
    config = job.config
    return Evaluator.open(
        job.folder, config.sweep.split, data=config.data.path, judge=judge, settings=config.eval
    )


def _prepare(job: Job) -> None:
    """Sets a run aside if it began with another start or teacher than it would now."""
    start = job.start.last_model() if job.start else job.wanted.start
    now = Identity(start=start or None, teacher=job.wanted.teacher)
    if job.teacher:
        if not job.teacher.holds_model():
            raise RunError("the teacher-forced run that it learns from has not finished")
        folder = job.teacher.folder
        now = now.but(teacher=model_name(folder.model_checksum(folder.find_step("best"))))
    if (result := job.written()) and (found := job.differences(result)):
        _logger.info("%s is brought up to date: %s", job.label, "; ".join(x.words for x in found))
    began = Identity().but(**began_with(job.folder)) if job.folder.exists() else now
    if found := identity.differences(began, now):
        _set_aside(job, job.run, found[0].words)


def _set_aside(job: Job, run: Training, cause: str) -> None:
    """Moves a run's folder out of the way, with a copy of the job's result."""
    folder, parent = run.folder, job.workdir / "set_aside" / run.path.parent.name
    if not folder.exists():
        return
    places = (parent / f"seed{job.config.seed}-{count}" for count in itertools.count(1))
    with folder.locked():
        place = next(place for place in places if not place.exists())
        files.write_text(place / "reason.txt", cause + "\n")
        if job.result_file.exists():
            files.write_bytes(place / "result.json", job.result_file.read_bytes())
        folder.path.rename(place / "run")
    _logger.warning("%s starts again, since %s. The old run is in %s", run.label, cause, place)


def _complete(job: Job) -> None:
    """Scores a result again if it lacks a measure. If its model is gone, nothing is trained."""
    if not job.result():
        return
    corpus, config, old = job.run.plan.corpus, job.config, files.read_json(job.result_file)
    judged, erasing = bool(job.wanted.judge), job.run.plan.method.erasing
    on = conditions(config, corpus, Decoding.of(config.eval), judged, erasing)
    known = {*old["scores"], *old["scores"].get("caveats", {})}
    further = catalogue.further_measures(config.eval.measures)
    due = catalogue.evaluated(further, on, config.eval.only)
    lacking = [measure.key for measure in due if measure.key not in known]
    if not (lacking and job.holds_model(with_teacher=False)):
        return
    try:
        evaluator = _evaluator(job)
    except UserError:  # Its judge is gone.
        return
    _logger.info("%s is scored again, for %s", job.label, ", ".join(lacking))
    done = evaluate(evaluator, old["scores"]["step"])
    samples = save_samples(done, job)
    _amend(job, old, scores=done.scores, items=done.items, measures=done.labels, **samples)


def _audit(job: Job) -> None:
    if not (job.lacks_audit() and job.result()):
        return
    for needed in filter(None, (job, job.auditor)):
        if needed.result() and not needed.folder.exists():
            _logger.warning(
                "%s gets no audit, since %s is gone. Delete %s to train that run again",
                *(job.label, needed.folder.path, needed.result_file),
            )
        if not needed.holds_model():
            return
    result = files.read_json(job.result_file)
    evaluator = _evaluator(job, str(job.auditor.run.path) if job.auditor else None)
    audit = audit_run(evaluator, result["scores"]["step"]) | {"auditor": judge_name(evaluator)}
    _amend(job, result, audit=audit)


def _amend(job: Job, old: dict[str, Any], **changes: Any) -> None:
    if files.read_json(job.result_file) == old:  # Else another shard has replaced it meanwhile.
        files.write_json(job.result_file, old | changes, indent=None)


@contextlib.contextmanager
def _isolated(jobs: Sequence[Job], errors: _Errors) -> Iterator[None]:
    try:
        yield
    except Preempted:
        raise
    except Exception as error:
        cause = user_code.explained(error)
        if not isinstance(cause, UserError | RunError | OSError):
            traceback.print_exc()
        # Its frames would keep the failed run's arrays on the devices.
        traceback.clear_frames(error.__traceback__)
        errors.update(dict.fromkeys(jobs, cause))


def _record(errors: _Errors) -> list[Job]:
    """Returns the jobs that failed. One that another process is working on has not."""
    failed = []
    for job, error in errors.items():
        if isinstance(error, Busy):
            _logger.warning("%s is left out: %s", job.label, error)
            continue
        cause = str(error) or repr(error)
        _logger.error("%s failed: %s", job.label, cause)
        # Reports repeat the cause, and are passed on.
        shared = cause.replace(f"{job.workdir}/", "")
        files.write_text(job.result_file.with_suffix(_FAILED), shared + "\n")
        failed.append(job)
    return failed
