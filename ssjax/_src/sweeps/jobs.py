"""A sweep laid out in its folder: one job for each arm and seed, all checked before any runs."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.reports import identity, results
from ssjax._src.reports.identity import BASELINE, NO_AUDIT, PRETRAINED, model_name
from ssjax._src.reports.measures import Result
from ssjax._src.reports.schema import conform
from ssjax._src.runs.changes import refuse_changes
from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.effective import effective, warn_of_idle_overrides
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.frozen import open_frozen
from ssjax._src.runs.peers import kept_teacher
from ssjax._src.settings.fields import changed, flatten
from ssjax._src.sweeps import sharing
from ssjax._src.sweeps.grid import Arm
from ssjax._src.sweeps.precedents import Precedents
from ssjax._src.sweeps.summary import recorded_fields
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
    wanted: identity.Identity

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
        baseline = self.arm.baseline.folder if self.arm.baseline else None
        return results.read_result(self.workdir, self.arm.folder, self.seed, baseline)

    def standing(self, result: Result) -> identity.Standing:
        if self.start and self.start.last_model() not in ("", result.get("start")):
            return identity.Standing("it began from another start")
        uses_baseline = self.start or BASELINE in (self.wanted["teacher"], self.wanted["auditor"])
        baseline = self.baseline.result() if self.baseline and uses_baseline else None
        wanted = conform(self.wanted, results.WANTED, "")
        return identity.standing(result, wanted, self.plan.config.sweep.split, baseline)

    def result(self) -> Result | None:
        """What an earlier sweep wrote, if that stands."""
        result = self.written()
        return result if result and not self.standing(result).stale else None

    def lacks_audit(self) -> bool:
        if self.wanted["auditor"] == NO_AUDIT:
            return False
        result = self.result()
        return not result or "audit" not in result or bool(self.standing(result).stale_audit)

    def holds_model(self, *, with_teacher: bool = True) -> bool:
        """Whether the result stands, and the run's folder can give its model, whole."""
        result, folder = self.result(), self.folder
        if not result or not folder.exists():
            return False
        try:
            step = folder.require_best()
            name = model_name(folder.model_checksum(step))
            if with_teacher and self.wanted["teacher"]:
                kept_teacher(folder)
        except UserError:
            return False
        return (step, name) == (result["scores"].get("step"), result.get("model", name))

    def warnings(self) -> list[str]:
        start = self.plan.start
        if self.start:
            return self.plan.warnings(self.start.plan.config.train.steps)
        return self.plan.warnings(start.origin.earlier_steps if start else 0)


def make_jobs(workdir: epath.Path, base: Config, arms: Sequence[Arm]) -> list[Job]:
    """Baselines come first, since other jobs may learn from them or be judged by them."""
    jobs: dict[tuple[str, int], Job] = {}
    runs, earlier = sharing.runs_of(workdir, arms), Precedents(workdir)
    for arm in sorted(arms, key=lambda arm: arm.baseline is not None):
        wanted, shared_start = None, sharing.start_of(workdir, base, arm)
        for seed in arm.seeds:
            baseline = jobs[arm.baseline.name, seed] if arm.baseline else None
            changes: dict[str, Any] = {}
            if baseline and arm.learns_from_baseline:
                changes["method.checkpoint"] = str(baseline.run.path)
            try:
                start = shared_start and _training(earlier, shared_start, seed, "the start", {})
                if start:
                    changes |= {"train.init_from": "", "train.continue_from": str(start.path)}
                run = _training(earlier, runs[arm.name], seed, arm.name, changes)
                own = run.plan
                if runs[arm.name].config is not arm.config:
                    own = earlier.plan(changed(arm.config, changes | {"seed": seed}), run.folder)
                own.corpus.require(own.config.sweep.split)
                if not wanted:
                    run.plan.check_code()
                    wanted = _wanted(arm, own, run.plan) | _wanted_start(own, start, baseline)
            except UserError as error:
                raise UserError(f"{arm.name}: {error}") from error
            job = jobs[arm.name, seed] = Job(arm, own.config, run, start, workdir, baseline, wanted)
            _refuse_another_experiment(job)
            for each in filter(None, (start, run)):
                each.folder.check(each.plan.config, each.plan.corpus)
            if start and start.folder.exists():
                before = {"sweep.pretrain_steps": start.folder.config.train.steps}
                refuse_changes(before, flatten(base), start.path)
    for job in unfinished(list(jobs.values())):
        _refuse_fewer_steps(job, max(job.folder.checkpoints.steps(), default=0))
    return list(jobs.values())


def _training(
    earlier: Precedents, shared: sharing.Shared, seed: int, name: str, changes: dict[str, Any]
) -> Training:
    path = shared.folder / f"seed{seed}"
    plan = earlier.plan(changed(shared.config, changes | {"seed": seed}), RunFolder(path))
    return Training(path, plan, f"{name}, seed {seed}")


def _wanted_start(plan: Plan, start: Training | None, baseline: Job | None) -> dict[str, str]:
    first = start.plan if start else plan
    if first.start:
        first.start.require_fit(first.config, first.corpus)
    if not start:
        return {"start": model_name(plan.start.origin.checksum if plan.start else None)}
    # A variant with another model has a start of its own, which only its job can check.
    return {"start": PRETRAINED} if not baseline or baseline.start == start else {}


def _wanted(arm: Arm, plan: Plan, trained: Plan) -> dict[str, Any]:
    def best_model(folder: RunFolder | None) -> str:
        return model_name(folder.model_checksum(folder.require_best())) if folder else ""

    config, method, is_real = plan.config, plan.method, not plan.corpus.exact
    named = config.eval.judge if is_real else ""
    judge = best_model(open_frozen(named, config, "eval.judge") if named else None)
    auditor = NO_AUDIT if method.why_no_audit else judge
    if is_real and not auditor and not method.is_teacher_forced:
        auditor = BASELINE if arm.baseline else NO_AUDIT
    fields = recorded_fields(config, trained.config, plan.corpus)
    return {
        "config": {name: value for name, value in fields.items() if name != "seed"},
        "steps": config.train.steps,
        "fingerprint": plan.corpus.fingerprint,
        "teacher": BASELINE if arm.learns_from_baseline else best_model(plan.teacher),
        "judge": judge,
        "auditor": auditor,
    }


def _refuse_another_experiment(job: Job) -> None:
    """A result that does not stand is redone, unless that would replace other work."""
    result = job.written()
    if not result or not job.standing(result).stale:
        return
    before = files.read_json(job.result_file).get("config") or {}
    pretrained = {"sweep.pretrain_steps": job.config.sweep.pretrain_steps}
    before = {"sweep.pretrain_steps": 0} | before
    refuse_changes(before, effective(job.config) | pretrained, job.result_file)
    if result.get("fingerprint") not in (None, job.plan.corpus.fingerprint):
        raise UserError(f"{job.result_file} is from another dataset; use a new --workdir")
    _refuse_fewer_steps(job, result.get("steps") or 0)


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
            judge = job.baseline if job.wanted["auditor"] == BASELINE else None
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
