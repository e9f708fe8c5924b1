"""Names the models that an arm's results are to depend on: its start, its teacher and its judges.

Once an arm has made use of one, that model's folder may go.
"""

import dataclasses
import logging
from collections.abc import Callable

from etils import epath

from ssjax._src import files
from ssjax._src.reports import results
from ssjax._src.runs import base, identity
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.identity import BASELINE, NO_AUDIT, Identity, model_name
from ssjax._src.settings.fields import flatten
from ssjax._src.sweeps.grid import Arm
from ssjax._src.training.plan import Plan


@dataclasses.dataclass(frozen=True)
class Done:
    """What an arm has on record, if every seed has a result or a checkpoint, and its first run."""

    has: Identity
    run: RunFolder

    @classmethod
    def of(cls, workdir: epath.Path, arm: Arm, runs: epath.Path) -> "Done":
        found, folders = [], [RunFolder(runs / f"seed{seed}") for seed in arm.seeds]
        for seed, folder in zip(arm.seeds, folders, strict=True):
            if result := results.read_result(workdir, arm.folder, seed):
                found.append(result["identity"])
            elif folder.exists() and folder.checkpoints.steps():
                start = model_name(folder.origin.checksum if folder.origin else None)
                found.append(Identity(start=start, teacher=model_name(folder.manifest["teacher"])))
            else:
                return cls(Identity(), folder)
        return cls(found[0], folders[0])

    def model(self, role: str, field: str, plan: Plan, find: Callable[[], str]) -> str:
        """The model that `field` names. If that folder is gone, it is the one on record."""
        named, recorded = flatten(plan.config)[field], getattr(self.has, role)
        is_as_before = not self.run.exists() or self.run.manifest["config"].get(field) == named
        if not (recorded and is_as_before and _is_gone(named)):
            return find()
        logging.getLogger("ssjax").warning(
            "%s: %s is gone, so the sweep keeps the %s that it has on record", field, named, role
        )
        return recorded


def _is_gone(named: str) -> bool:
    return bool(named) and not base.hub_name(named) and not files.absolute(named).exists()


def _best_model(folder: RunFolder | None) -> str:
    return model_name(folder.model_checksum(folder.require_best())) if folder else ""


def teacher_and_judges(arm: Arm, plan: Plan, done: Done) -> dict[str, str]:
    judge = done.model("judge", "eval.judge", plan, lambda: _best_model(plan.open_judge()))
    auditor = NO_AUDIT if plan.method.why_no_audit else judge
    if not (plan.corpus.exact or auditor or plan.method.is_teacher_forced):
        auditor = BASELINE if arm.baseline else NO_AUDIT
    teacher = BASELINE
    if not arm.learns_from_baseline:
        teacher = done.model(
            "teacher", "method.checkpoint", plan, lambda: _best_model(plan.teacher)
        )
    return {"teacher": teacher, "judge": judge, "auditor": auditor}


def _first_weights(plan: Plan) -> str:
    if not plan.start:
        return ""
    plan.start.require_fit(plan.config, plan.corpus)
    return model_name(plan.start.origin.checksum)


def start(plan: Plan, done: Done) -> str:
    field = plan.start.field if plan.start else "train.init_from"
    return done.model("start", field, plan, lambda: _first_weights(plan))


def check_shared_start(plan: Plan, folder: RunFolder, done: Done) -> None:
    """Refuses to change the steps or the first weights of a start that has begun."""
    is_trained = done.has.start or folder.checkpoints.steps()
    is_gone = plan.start and is_trained and not plan.start.folder.path.exists()
    first = None if is_gone else _first_weights(plan)
    if folder.exists():
        origin = model_name(folder.origin.checksum if folder.origin else None)
        was, now = (
            Identity(config={"sweep.pretrain_steps": config.train.steps}, start=weights)
            for config, weights in ((folder.config, origin), (plan.config, first))
        )
        found = identity.differences(was, now)
        identity.refuse(
            [each._replace(remedy=identity.Remedy.REFUSE) for each in found], folder.path
        )
