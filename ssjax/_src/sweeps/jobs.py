"""A sweep's jobs, one for each arm and seed: whose results stand, and what is left to do."""

import dataclasses
from collections.abc import Sequence

from etils import epath

from ssjax._src.errors import UserError
from ssjax._src.reports import results
from ssjax._src.reports.quantities import Result
from ssjax._src.runs import identity
from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.identity import BASELINE, NO_AUDIT, Difference, Identity, model_name
from ssjax._src.runs.lineage import kept_teacher
from ssjax._src.sweeps.grid import Arm
from ssjax._src.training.plan import Plan
from ssjax.config import Config


def began_with(folder: RunFolder) -> dict[str, str]:
    """The names of a run's start and teacher, as in an `Identity`."""
    start = folder.origin.checksum if folder.origin else None
    return {"start": model_name(start), "teacher": model_name(folder.manifest["teacher"])}


def best_model(folder: RunFolder | None) -> str:
    """The name of a run's best model, once that has been read whole."""
    return model_name(folder.model_checksum(folder.require_best())) if folder else ""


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

    def last_model(self) -> str | None:
        """The name of its model, once it has finished."""
        try:
            return model_name(self.folder.model_checksum(self.plan.config.train.steps))
        except Damaged:
            return None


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
    def label(self) -> str:
        return f"{self.arm.name}, seed {self.config.seed}"

    @property
    def folder(self) -> RunFolder:
        return self.run.folder

    @property
    def teacher(self) -> "Job | None":
        """The job whose model this one learns from, if any."""
        return self.baseline if self.wanted.teacher == BASELINE else None

    @property
    def auditor(self) -> "Job | None":
        """The job whose model judges this one's audit, if any."""
        return self.baseline if self.wanted.auditor == BASELINE else None

    @property
    def result_file(self) -> epath.Path:
        return self.workdir / "results" / self.arm.folder / f"seed{self.config.seed}.json"

    def written(self) -> Result | None:
        """What an earlier sweep wrote, whether it stands or not."""
        return results.read_result(self.workdir, self.arm.folder, self.config.seed)

    def differences(self, result: Result) -> list[Difference]:
        """Why a result does not stand."""
        start = self.start and self.start.last_model()
        wanted = self.wanted.but(start=start) if start else self.wanted
        baseline = self.baseline if self.start else self.teacher
        # Where the run is still there, it knows better what has chosen its checkpoint.
        source_kind = self.run.plan.corpus.source_kind
        chose = () if self.folder.exists() else identity.choosing(self.config, source_kind)
        return identity.in_sweep(result, wanted, baseline.result() if baseline else None, chose)

    def result(self) -> Result | None:
        """What an earlier sweep wrote, if that stands."""
        result = self.written()
        return result if result and not self.differences(result) else None

    def lacks_audit(self) -> bool:
        if self.wanted.auditor == NO_AUDIT:
            return False
        if not (result := self.result()) or "audit" not in result:
            return True
        judged_by = self.auditor.result() if self.auditor else None
        return bool(identity.audit_fault(result, self.wanted, judged_by))

    def holds_model(self, *, with_teacher: bool = True) -> bool:
        """Whether the result stands, and the run's folder can give its model, whole."""
        result, folder = self.result(), self.folder
        if not result or not folder.exists():
            return False
        try:
            found = best_model(folder), folder.find_step("best")
            if with_teacher and self.wanted.teacher:
                kept_teacher(folder)
        except UserError:
            return False
        return found == (result.get("model"), result["scores"].get("step"))

    def warnings(self) -> list[str]:
        plan = self.run.plan
        if self.start:
            return plan.warnings(self.start.plan.config.train.steps)
        origin = plan.start.origin if plan.start and plan.start.folder.exists() else None
        origin = origin or (self.folder.origin if self.folder.exists() else None)
        return plan.warnings(origin.earlier_steps if origin else 0)


def unfinished(jobs: Sequence[Job]) -> list[Job]:
    """The jobs with no result that stands, and those whose model is needed and cannot be had.

    A run whose folder was deleted is trained again to teach, but not just for an audit.
    """
    left = {job for job in jobs if not job.result()}
    needed = {job.teacher for job in left}
    for job in jobs:
        can_be_judged = not job.auditor or job.auditor.folder.exists()
        if can_be_judged and (job in left or job.folder.exists()) and job.lacks_audit():
            needed |= {job, job.auditor}
    return [job for job in jobs if job in left or (job in needed and not job.holds_model())]


def shard(jobs: Sequence[Job], index: int, count: int) -> list[Job]:
    """One shard's jobs. Those that share a start or a run, or learn from one, stay together."""
    if not 0 <= index < count:
        raise UserError(f"--shard_index={index} must be below --shard_count={count}")
    leaders = {job: (job.teacher or job).start or (job.teacher or job).run for job in jobs}
    places = {leader: place for place, leader in enumerate(dict.fromkeys(leaders.values()))}
    return [job for job in jobs if places[leaders[job]] % count == index]
