"""Does what is left of a sweep's jobs, in one process. One that fails does not stop the others."""

import collections
import contextlib
import logging
import traceback
from collections.abc import Iterator, Sequence

from ssjax._src import files
from ssjax._src.errors import Preempted, RunError, UserError
from ssjax._src.experiments.evaluation import Bench
from ssjax._src.experiments.layout import Job
from ssjax._src.experiments.replay import audit_run, is_auditable, is_teacher_forced
from ssjax._src.experiments.summary import summarise
from ssjax._src.training.checks import needs_checkpoint
from ssjax._src.training.loop import train_together
from ssjax._src.training.run import Run
from ssjax._src.training.run_folder import Busy

_logger = logging.getLogger("ssjax")
_TOGETHER = 16


def run_jobs(mine: Sequence[Job], everyone: Sequence[Job]) -> list[Job]:
    """Runs `mine`, audits any finished job whose judge is now ready, and returns the failures."""
    failed: list[Job] = []
    left = [job for job in mine if job.result() is None]
    for job in left:
        job.result_file.unlink(missing_ok=True)
        job.failure_file.unlink(missing_ok=True)
    for group in _groups(left):
        for job in _train(group, failed):
            with _isolated([job], failed):
                config = job.plan.config
                result = summarise(Bench.open(job.folder, config.sweep.split))
                files.write_json(job.result_file, result, indent=None)
    for job in everyone:
        with _isolated([job], failed):
            _audit(job)
    return failed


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


def _train(group: Sequence[Job], failed: list[Job]) -> list[Job]:
    """Returns the jobs that finished."""
    finished = []
    with contextlib.ExitStack() as stack:
        by_step: dict[int, dict[Run, Job]] = collections.defaultdict(dict)
        for job in group:
            with _isolated([job], failed):
                if job.arm.learns_from_baseline and not (job.baseline and job.baseline.result()):
                    raise RunError("the teacher-forced run that it learns from has not finished")
                run = Run(job.plan, job.folder, stack)
                by_step[run.resumed_from][run] = job
        for jobs in by_step.values():
            first, *others = jobs.values()
            label = first.label + (f" and {len(others)} more" if others else "")
            with _isolated([first, *others], failed):
                errors = train_together(list(jobs), label)
                for run, error in errors.items():
                    _record_failure(jobs[run], str(error), failed)
                finished += [job for run, job in jobs.items() if run not in errors]
    return finished


def _audit(job: Job) -> None:
    result, config = job.result(), job.plan.config
    if (
        not result
        or "audit" in result
        or not is_auditable(config.method)
        or not job.folder.exists()
    ):
        return
    judge = None
    if not (job.plan.corpus.exact or config.eval.judge or is_teacher_forced(config.method)):
        if not (job.baseline and job.baseline.result() and job.baseline.folder.exists()):
            return
        judge = str(job.baseline.folder.path)
    bench = Bench.open(job.folder, config.sweep.split, data=config.data.path, judge=judge)
    result["audit"] = audit_run(bench, result["scores"]["step"])
    files.write_json(job.result_file, result, indent=None)


@contextlib.contextmanager
def _isolated(jobs: Sequence[Job], failed: list[Job]) -> Iterator[None]:
    try:
        yield
    except Preempted:
        raise
    except Busy as error:
        _logger.warning("%s is left out: %s", jobs[0].label, error)
    except Exception as error:
        if not isinstance(error, UserError | RunError | OSError):
            traceback.print_exc()
        for job in jobs:
            _record_failure(job, str(error) or repr(error), failed)


def _record_failure(job: Job, cause: str, failed: list[Job]) -> None:
    _logger.error("%s failed: %s", job.label, cause)
    failed.append(job)
    files.write_text(job.failure_file, cause + "\n")
