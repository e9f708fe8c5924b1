"""Does what is left of a sweep's jobs, in one process. One that fails does not stop the others."""

import collections
import contextlib
import itertools
import logging
import traceback
from collections.abc import Iterator, Sequence

from ssjax._src import files
from ssjax._src.errors import Preempted, RunError, UserError, out_of_memory
from ssjax._src.evaluation.evaluator import Evaluator
from ssjax._src.evaluation.replay import audit_run
from ssjax._src.methods.method import needs_checkpoint
from ssjax._src.reports import unrecorded
from ssjax._src.reports.identity import BASELINE, model_name
from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.folder import Busy
from ssjax._src.sweeps.jobs import Job, unfinished
from ssjax._src.sweeps.summary import judge_name, summarise
from ssjax._src.training.loop import train_together
from ssjax._src.training.trainer import Trainer

_logger = logging.getLogger("ssjax")
_TOGETHER = 16
_Errors = dict[Job, BaseException]


def run_jobs(mine: Sequence[Job], everyone: Sequence[Job]) -> list[Job]:
    """Runs `mine`, audits any finished job whose judge is now ready, and returns the failures."""
    failed: list[Job] = []
    untried = set(mine)
    for job in mine:
        job.failure_file.unlink(missing_ok=True)
    # Whether a student's result stands is known only once its teacher's does.
    for with_students in (False, True):
        left = [
            job
            for job in unfinished(everyone)
            if job in untried and (with_students or not job.arm.learns_from_baseline)
        ]
        untried -= set(left)
        for group in _groups(left):
            failed += _record(_finish(group))
    for job in everyone:
        errors: _Errors = {}
        with _isolated([job], errors):
            _audit(job)
        failed += _record(errors)
    return list(dict.fromkeys(failed))


def _groups(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Small runs that differ only in seed or schedule are trained side by side."""
    alike = collections.defaultdict(list)
    for job in jobs:
        config = job.plan.config
        together = job.plan.slots > 1 and not needs_checkpoint(config.method)
        shared = (config.data, config.train, config.method.dagger)
        alike[(job.plan.step, repr(shared)) if together else job].append(job)
    for group in alike.values():
        yield from (group[first : first + _TOGETHER] for first in range(0, len(group), _TOGETHER))


def _finish(group: Sequence[Job]) -> _Errors:
    """A run that cannot go on for a damaged checkpoint gets one more try, from the start."""
    errors, again = _attempt(group), []
    for job in [job for job, error in errors.items() if isinstance(error, Damaged)]:
        del errors[job]
        with _isolated([job], errors):
            _set_aside(job, "a checkpoint that it needs is damaged or gone")
            again.append(job)
    return errors | _attempt(again)


def _attempt(group: Sequence[Job]) -> _Errors:
    """Trains and evaluates. An earlier result stays until the new one replaces it."""
    errors: _Errors = {}
    with contextlib.ExitStack() as stack:
        by_step: dict[int, dict[Trainer, Job]] = collections.defaultdict(dict)
        for job in group:
            with _isolated([job], errors):
                _prepare(job)
                run = Trainer(job.plan, job.folder, stack)
                by_step[run.resumed_from][run] = job
        for jobs in by_step.values():
            first, *others = jobs.values()
            label = first.label + (f" and {len(others)} more" if others else "")
            with _isolated([first, *others], errors):
                errors |= {jobs[run]: e for run, e in train_together(list(jobs), label).items()}
        for job in group:
            if job not in errors:
                with _isolated([job], errors):
                    result = summarise(Evaluator.open(job.folder, job.plan.config.sweep.split))
                    result["teacher_is_baseline"] = job.arm.learns_from_baseline
                    files.write_json(job.result_file, result, indent=None)
    return errors


def _prepare(job: Job) -> None:
    teacher = job.wanted["teacher"]
    if teacher == BASELINE:
        if not (job.baseline and job.baseline.holds_model()):
            raise RunError("the teacher-forced run that it learns from has not finished")
        folder = job.baseline.folder
        teacher = model_name(folder.model_checksum(folder.find_step("best")))
    if result := job.written():
        if cause := job.standing(result).stale:
            _logger.info("%s is brought up to date: %s", job.label, cause)
        # An older result's models are read from its run folder, which now changes.
        raw = files.read_json(job.result_file)
        keys = [key for key in unrecorded.KEYS if key in result]
        if any(key not in raw for key in keys):
            files.write_json(job.result_file, raw | {key: result[key] for key in keys}, indent=None)
    if job.folder.exists() and model_name(job.folder.manifest["teacher"]) != teacher:
        _set_aside(job, "it began with another teacher")


def _set_aside(job: Job, cause: str) -> None:
    """Moves a run's folder out of the way, with a copy of its result."""
    folder, parent = job.folder, job.workdir / "set_aside" / job.arm.folder
    if not folder.exists():
        return
    places = (parent / f"seed{job.seed}-{count}" for count in itertools.count(1))
    with folder.locked():
        place = next(place for place in places if not place.exists())
        files.write_text(place / "reason.txt", cause + "\n")
        if job.result_file.exists():
            files.write_bytes(place / "result.json", job.result_file.read_bytes())
        folder.path.rename(place / "run")
    _logger.warning("%s starts again, since %s. The old run is in %s", job.label, cause, place)


def _audit(job: Job) -> None:
    if not (job.lacks_audit() and job.holds_model()):
        return
    config = job.plan.config
    judge = None if job.plan.corpus.exact else config.eval.judge
    if job.baseline and job.wanted["auditor"] == BASELINE:
        if not job.baseline.holds_model():
            return
        judge = str(job.baseline.folder.path)
    result = files.read_json(job.result_file)
    evaluator = Evaluator.open(job.folder, config.sweep.split, data=config.data.path, judge=judge)
    audit = audit_run(evaluator, result["scores"]["step"]) | {"auditor": judge_name(evaluator)}
    if files.read_json(job.result_file) == result:  # Else another shard has replaced it meanwhile.
        files.write_json(job.result_file, result | {"audit": audit}, indent=None)


@contextlib.contextmanager
def _isolated(jobs: Sequence[Job], errors: _Errors) -> Iterator[None]:
    try:
        yield
    except Preempted:
        raise
    except Exception as error:
        cause = out_of_memory(error) or error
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
        files.write_text(job.failure_file, cause.replace(f"{job.workdir}/", "") + "\n")
        failed.append(job)
    return failed
