"""Turns a sweep's arms into jobs, and refuses what its folder cannot take, before any job runs."""

import contextlib
import dataclasses
import hashlib
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.reports import results
from ssjax._src.runs import base, identity, migrate
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.identity import BASELINE, NO_AUDIT, Identity, effective, model_name
from ssjax._src.settings.fields import changed, flatten
from ssjax._src.sweeps.earlier_runs import EarlierRuns
from ssjax._src.sweeps.grid import Arm, with_method
from ssjax._src.sweeps.jobs import Job, Training, began_with, best_model, unfinished
from ssjax._src.training.plan import Plan
from ssjax.config import Config


class _Runs(NamedTuple):
    """A config to train, and the folder that holds its runs, one for each seed."""

    config: Config
    folder: epath.Path


def make_jobs(workdir: epath.Path, config: Config, arms: Sequence[Arm]) -> list[Job]:
    """Baselines come first, since other jobs may learn from them or be judged by them."""
    planner = _Planner(workdir, config, arms)
    for arm in sorted(arms, key=lambda arm: arm.baseline is not None):
        try:
            for seed in arm.seeds:
                planner.add(arm, seed)
        except UserError as error:
            raise UserError(f"{arm.name}: {error}") from error
    jobs = list(planner.jobs.values())
    for job in unfinished(jobs):
        if (done := max(job.folder.checkpoints.steps(), default=0)) > job.config.train.steps:
            raise UserError(
                f"train.steps={job.config.train.steps}, but {job.label} has done {done}; "
                "ask for at least as many, or use a new --workdir"
            )
    return jobs


class _Planner:
    def __init__(self, workdir: epath.Path, config: Config, arms: Sequence[Arm]) -> None:
        self.jobs: dict[tuple[str, int], Job] = {}
        self._workdir, self._earlier = workdir, EarlierRuns(workdir)
        self._runs = _runs_by_arm(workdir, arms)
        self._starts = {arm.name: _shared_start(workdir, config, arm) for arm in arms}
        self._used = {arm.name: self._models_used(arm) for arm in arms}

    def add(self, arm: Arm, seed: int) -> None:
        baseline = self.jobs[arm.baseline.name, seed] if arm.baseline else None
        changes: dict[str, Any] = {"seed": seed}

        def training(runs: _Runs, name: str) -> Training:
            path, config = runs.folder / f"seed{seed}", changed(runs.config, changes)
            plan = self._earlier.plan(config, RunFolder(path), arm.varied)
            return Training(path, plan, f"{name}, seed {seed}")

        runs, starts, start = self._runs[arm.name], self._starts[arm.name], None
        if starts:
            start = training(starts, "the start")
            changes |= {"train.init_from": "", "train.continue_from": str(start.path)}
        if baseline and arm.learns_from_baseline:
            changes["method.checkpoint"] = str(baseline.run.path)
        run = own = training(runs, arm.name)
        if runs.config is not arm.config:
            own = training(runs._replace(config=arm.config), arm.name)
        config, corpus = own.plan.config, own.plan.corpus
        corpus.require(config.sweep.split)
        if first := self.jobs.get((arm.name, arm.seeds[0])):
            wanted = first.wanted
        else:
            own.plan.check_code()
            models = self._models(arm, own)
            # A variant with another model has its own start, which only its job checks.
            if start and (not baseline or baseline.start == start):
                models["start"] = identity.PRETRAINED
            wanted = identity.of_result(config, run.plan.config, corpus, **models)
        if start:
            _check_shared_start(start, is_used=bool(self._used[arm.name].start))
        job = Job(arm, config, run, start, self._workdir, baseline, wanted)
        if result := job.written():
            identity.refuse(job.differences(result), job.result_file)
        for each in filter(None, (start, run)):
            each.folder.check(each.plan.config, each.plan.corpus)
        self.jobs[arm.name, seed] = job

    def _models_used(self, arm: Arm) -> Identity:
        """Those that an arm has on record, if every seed has a result or a checkpoint."""
        found = []
        for seed in arm.seeds:
            folder = RunFolder(self._runs[arm.name].folder / f"seed{seed}")
            if result := results.read_result(self._workdir, arm.folder, seed):
                found.append(result["identity"])
            elif folder.exists() and folder.checkpoints.steps():
                found.append(Identity().but(**began_with(folder)))
            else:
                return Identity()
        return found[0]

    def _models(self, arm: Arm, run: Training) -> dict[str, str]:
        """Names the models that the arm's results are to depend on, but for a shared start."""
        plan, folder = run.plan, run.folder

        def named(role: str, field: str, find: Callable[[], str]) -> str:
            """Once the arm has made use of a model, that model's folder may go."""
            place, used = flatten(plan.config)[field], getattr(self._used[arm.name], role)
            is_as_before = not folder.exists() or folder.manifest["config"].get(field) == place
            is_gone = place and not base.hub_name(place) and not files.absolute(place).exists()
            if not (used and is_as_before and is_gone):
                return find()
            message = "%s: %s is gone, so the sweep keeps the %s that it has on record"
            logging.getLogger("ssjax").warning(message, field, place, role)
            return used

        judge = named("judge", "eval.judge", lambda: best_model(plan.open_judge()))
        auditor = NO_AUDIT if plan.method.why_no_audit else judge
        if not (plan.corpus.exact or auditor or plan.method.is_teacher_forced):
            auditor = BASELINE if arm.baseline else NO_AUDIT
        auditor = NO_AUDIT if plan.config.eval.only else auditor
        found = {"teacher": BASELINE, "judge": judge, "auditor": auditor}
        if not arm.learns_from_baseline:
            found["teacher"] = named(
                "teacher", "method.checkpoint", lambda: best_model(plan.teacher)
            )
        if not self._starts[arm.name]:
            field = plan.start.field if plan.start else "train.init_from"
            found["start"] = named("start", field, lambda: _first_weights(plan))
        return found


def _first_weights(plan: Plan) -> str:
    if not plan.start:
        return ""
    plan.start.require_fit(plan.config, plan.corpus)
    return model_name(plan.start.origin.checksum)


def _check_shared_start(start: Training, *, is_used: bool) -> None:
    """Refuses to change the steps or the first weights of a start that has begun."""
    plan, folder, field = start.plan, start.folder, "sweep.pretrain_steps"
    is_gone = plan.start and not plan.start.folder.path.exists()
    first = None if is_gone and (is_used or folder.checkpoints.steps()) else _first_weights(plan)
    if folder.exists():
        was = Identity(config={field: folder.config.train.steps}, start=began_with(folder)["start"])
        now = Identity(config={field: plan.config.train.steps}, start=first)
        found = identity.differences(was, now)
        identity.refuse([x._replace(remedy=identity.Remedy.REFUSE) for x in found], folder.path)


def _shared_start(workdir: epath.Path, config: Config, arm: Arm) -> _Runs | None:
    """The teacher-forced runs that an arm goes on from, if the sweep has `pretrain_steps`.

    They have the sweep's own settings. Only another model or other data needs another start.
    """
    if not config.sweep.pretrain_steps:
        return None
    usual = flatten(config)
    own = {
        name: value
        for name, value in flatten(arm.config).items()
        if name.startswith(("model.", "data.")) and name != "model.dropout"
        if value != usual.get(name)
    }
    length = {"train.steps": config.sweep.pretrain_steps, "train.eval_every": 0}
    forced = changed(with_method(config, "teacher_forcing"), own | length)
    differing = sorted((name, value) for name, value in effective(forced).items() if name in own)
    tag = "-" + hashlib.sha256(repr(differing).encode()).hexdigest()[:12] if differing else ""
    return _Runs(forced, workdir / "starts" / f"teacher_forcing{tag}")


def _runs_by_arm(workdir: epath.Path, arms: Sequence[Arm]) -> dict[str, _Runs]:
    """Arms that differ only under `eval` share the first one's runs.

    Such runs are validated as if those fields were not varied, so they are the runs of the sweep
    without them. An arm that was once trained on its own stays so.
    """
    first: dict[tuple, _Runs] = {}
    found = {}
    for arm in arms:
        trained = tuple((n, x) for n, x in effective(arm.config).items() if n[:5] != "eval.")
        varied = {name: x for name, x in arm.varied.items() if not name.startswith("eval.")}
        plain = dataclasses.replace(arm, varied=varied)
        shared = first.setdefault(trained, _Runs(arm.unvaried, workdir / "runs" / plain.folder))
        own = _Runs(arm.config, workdir / "runs" / arm.folder)
        is_apart = shared.folder != own.folder and _was_trained_apart(workdir, arm)
        found[arm.name] = own if is_apart else shared
    return found


def _was_trained_apart(workdir: epath.Path, arm: Arm) -> bool:
    if (workdir / "runs" / arm.folder).exists():
        return True
    for path in (workdir / "results" / arm.folder).glob("seed*.json"):
        with contextlib.suppress(*migrate.MISSHAPEN):  # Reading the result will say what is wrong.
            return migrate.result(files.read_json(path), path)["run"] == arm.folder
    return False
