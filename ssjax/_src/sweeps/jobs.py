"""A sweep laid out in its folder: one job for each arm and seed, all checked before any runs."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from ssjax._src.errors import UserError
from ssjax._src.reports import results
from ssjax._src.reports.measures import Result
from ssjax._src.runs import identity
from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.identity import BASELINE, NO_AUDIT, Difference, Identity, Remedy, model_name
from ssjax._src.runs.peers import kept_teacher
from ssjax._src.settings.fields import changed
from ssjax._src.sweeps import roles, sharing
from ssjax._src.sweeps.grid import Arm
from ssjax._src.sweeps.inheritance import Inheritance
from ssjax._src.training.oversights import warn_of_idle_overrides
from ssjax._src.training.plan import Plan
from ssjax.config import Config


@dataclasses.dataclass(frozen=True)
class Training:
    """A run to train, which several jobs may share. Two in one place are the same."""

    path: epath.Path
    plan: Plan = dataclasses.field(compare=False)
    label: str = dataclasses.field(compare=False)

    @property
    def folder(self) -> RunFolder:
        """Opened afresh, since the run may have been set aside."""
        return RunFolder(self.path)

    def last_model(self) -> str:
        """The name of its model once it has finished, and until then nothing."""
        try:
            steps = self.plan.config.train.steps
            return model_name(self.folder.model_checksum(steps))
        except Damaged:
            return ""


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """An arm under one seed: a `run` to train, from a shared `start` if any, and then to evaluate.

    `config` is the run's but for its fields under `eval`. `baseline` is the teacher-forced job of
    the same seed, if the sweep has one. `wanted` is the identity that its result must have.
    """

    arm: Arm
    config: Config
    run: Training
    start: Training | None
    workdir: epath.Path
    baseline: "Job | None"
    wanted: Identity

    @property
    def plan(self) -> Plan:
        return self.run.plan

    @property
    def seed(self) -> int:
        return self.plan.config.seed

    @property
    def label(self) -> str:
        return f"{self.arm.name}, seed {self.seed}"

    @property
    def folder(self) -> RunFolder:
        return self.run.folder

    @property
    def result_file(self) -> epath.Path:
        return self.workdir / "results" / self.arm.folder / f"seed{self.seed}.json"

    @property
    def failure_file(self) -> epath.Path:
        return self.result_file.with_suffix(".failed.txt")

    def written(self) -> Result | None:
        """What an earlier sweep wrote, whether it stands or not."""
        return results.read_result(self.workdir, self.arm.folder, self.seed)

    def differences(self, result: Result) -> list[Difference]:
        """Why a result does not stand."""
        if self.start and self.start.last_model() not in ("", result["identity"].start):
            found = [Difference("start", Remedy.RESTART, "it began from another start")]
        else:
            found = []
        # Where the run is still there, it knows better what has chosen its checkpoint.
        chose = (
            ()
            if self.folder.exists()
            else identity.choosing(self.config, self.plan.corpus.source_kind)
        )
        uses_baseline = self.start or self.wanted.teacher == BASELINE
        baseline = self.baseline.result() if self.baseline and uses_baseline else None
        return found + identity.in_sweep(result, self.wanted, baseline, chose)

    def result(self) -> Result | None:
        """What an earlier sweep wrote, if that stands."""
        result = self.written()
        return result if result and not self.differences(result) else None

    def lacks_audit(self) -> bool:
        if self.wanted.auditor == NO_AUDIT:
            return False
        if not (result := self.result()) or "audit" not in result:
            return True
        judge = self.baseline if self.wanted.auditor == BASELINE else None
        return bool(identity.audit_fault(result, self.wanted, judge.result() if judge else None))

    def holds_model(self, *, with_teacher: bool = True) -> bool:
        """Whether the result stands, and the run's folder can give its model, whole."""
        result, folder = self.result(), self.folder
        if not result or not folder.exists():
            return False
        try:
            step = folder.require_best()
            name = model_name(folder.model_checksum(step))
            if with_teacher and self.wanted.teacher:
                kept_teacher(folder)
        except UserError:
            return False
        return (step, name) == (result["scores"].get("step"), result.get("model"))

    def warnings(self) -> list[str]:
        start = self.plan.start
        if self.start:
            return self.plan.warnings(self.start.plan.config.train.steps)
        origin = start.origin if start and start.folder.exists() else None
        origin = origin or (self.folder.origin if self.folder.exists() else None)
        return self.plan.warnings(origin.earlier_steps if origin else 0)


def make_jobs(workdir: epath.Path, base: Config, arms: Sequence[Arm]) -> list[Job]:
    """Baselines come first, since other jobs may learn from them or be judged by them."""
    jobs: dict[tuple[str, int], Job] = {}
    runs, earlier = sharing.runs_of(workdir, arms), Inheritance(workdir)
    for arm in sorted(arms, key=lambda arm: arm.baseline is not None):
        wanted, shared_start = None, sharing.start_of(workdir, base, arm)
        for seed in arm.seeds:
            baseline = jobs[arm.baseline.name, seed] if arm.baseline else None
            changes: dict[str, Any] = {"seed": seed}
            try:
                start = shared_start and _training(earlier, arm, shared_start, "the start", changes)
                if start:
                    changes |= {"train.init_from": "", "train.continue_from": str(start.path)}
                if baseline and arm.learns_from_baseline:
                    changes["method.checkpoint"] = str(baseline.run.path)
                run = _training(earlier, arm, runs[arm.name], arm.name, changes)
                own = run.plan
                if runs[arm.name].config is not arm.config:
                    own = earlier.plan(changed(arm.config, changes), run.folder, arm.varied)
                own.corpus.require(own.config.sweep.split)
                if not wanted:
                    own.check_code()
                    done = roles.Done.of(workdir, arm, runs[arm.name].folder)
                    models = roles.teacher_and_judges(arm, own, done)
                    if not start:
                        models["start"] = roles.start(own, done)
                    # A variant with another model has its own start, which only its job checks.
                    elif not baseline or baseline.start == start:
                        models["start"] = identity.PRETRAINED
                    wanted = identity.of_result(own.config, run.plan.config, own.corpus, **models)
                if start:
                    roles.check_shared_start(start.plan, start.folder, done)
            except UserError as error:
                raise UserError(f"{arm.name}: {error}") from error
            job = jobs[arm.name, seed] = Job(arm, own.config, run, start, workdir, baseline, wanted)
            if result := job.written():
                identity.refuse(job.differences(result), job.result_file)
            for each in filter(None, (start, run)):
                each.folder.check(each.plan.config, each.plan.corpus)
    for job in unfinished(list(jobs.values())):
        _refuse_fewer_steps(job, max(job.folder.checkpoints.steps(), default=0))
    return list(jobs.values())


def _training(
    earlier: Inheritance, arm: Arm, shared: sharing.Shared, name: str, changes: dict[str, Any]
) -> Training:
    path = shared.folder / f"seed{changes['seed']}"
    plan = earlier.plan(changed(shared.config, changes), RunFolder(path), arm.varied)
    return Training(path, plan, f"{name}, seed {changes['seed']}")


def _refuse_fewer_steps(job: Job, done: int) -> None:
    if done > job.plan.config.train.steps:
        raise UserError(
            f"train.steps={job.plan.config.train.steps}, but {job.label} has done {done}; "
            "ask for at least as many, or use a new --workdir"
        )


def unfinished(jobs: Sequence[Job]) -> list[Job]:
    """The jobs with no result that stands, and those whose model is needed and cannot be had.

    A run whose folder was deleted is trained again to teach, but not just for an audit.
    """
    left = {job for job in jobs if not job.result()}
    needed = {job.baseline for job in left if job.arm.learns_from_baseline}
    for job in jobs:
        if job.lacks_audit() and (job in left or job.folder.exists()):
            judge = job.baseline if job.wanted.auditor == BASELINE else None
            if not judge or judge.folder.exists():
                needed |= {job, judge}
    return [job for job in jobs if job in left or (job in needed and not job.holds_model())]


def share(jobs: Sequence[Job], index: int, count: int) -> list[Job]:
    """One shard's jobs. Those that share a start or a run, or learn from one, stay together."""
    if not 0 <= index < count:
        raise UserError(f"--shard_index={index} must be below --shard_count={count}")
    teachers = {job: job.baseline if job.arm.learns_from_baseline else None for job in jobs}
    leaders = {job: (teachers[job] or job).start or (teachers[job] or job).run for job in jobs}
    places = {leader: place for place, leader in enumerate(dict.fromkeys(leaders.values()))}
    return [job for job in jobs if places[leaders[job]] % count == index]


def warn_of_oversights(jobs: Sequence[Job], *given: Mapping[str, Any]) -> None:
    """`given` holds fields from the command line, each of which some run should read."""
    configs = [job.arm.config for job in jobs]
    for fields in given:
        own = {name: value for name, value in fields.items() if not name.startswith("sweep.")}
        warn_of_idle_overrides(own, configs)
    firsts = {(job.workdir, job.arm.name): job for job in jobs}.values()
    for warning in dict.fromkeys(text for job in firsts for text in job.warnings()):
        logging.getLogger("ssjax").warning(warning)
