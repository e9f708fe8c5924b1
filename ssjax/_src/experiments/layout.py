"""A sweep laid out in its folder: one job for each arm and seed, all checked before any runs."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.experiments.grid import Arm
from ssjax._src.experiments.measures import COMPARED
from ssjax._src.experiments.results import FORMAT
from ssjax._src.training.effects import effective, horizon_warnings, warn_of_idle_overrides
from ssjax._src.training.fields import changed
from ssjax._src.training.method import describe
from ssjax._src.training.plan import Plan
from ssjax._src.training.run_folder import RunFolder, refuse_changes
from ssjax.config import Sweep


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """`baseline` is the teacher-forced job of the same seed, if the sweep has one."""

    arm: Arm
    plan: Plan
    folder: RunFolder
    result_file: epath.Path
    baseline: "Job | None"

    @property
    def label(self) -> str:
        return f"{self.arm.name}, seed {self.plan.config.seed}"

    @property
    def failure_file(self) -> epath.Path:
        return self.result_file.with_suffix(".failed.txt")

    def result(self) -> dict[str, Any] | None:
        """What an earlier sweep wrote, if that is what this one asks for."""
        if not self.result_file.exists():
            return None
        config = self.plan.config
        try:
            result = files.read_json(self.result_file)
            before, fingerprint, steps = result["config"], result["fingerprint"], result["steps"]
            split = result["scores"]["split"]
        except (UserError, KeyError, TypeError):
            raise UserError(f"{self.result_file} is damaged; delete it and run again") from None
        refuse_changes(before, effective(config), self.result_file)
        if fingerprint != self.plan.corpus.fingerprint:
            raise UserError(f"{self.result_file} is from another dataset; use a new --workdir")
        if steps > config.train.steps:
            raise UserError(f"train.steps={config.train.steps}, but {self.label} has done {steps}")
        return result if (steps, split) == (config.train.steps, config.sweep.split) else None


def make_jobs(workdir: epath.Path, arms: Sequence[Arm]) -> list[Job]:
    """Baselines come first, since other jobs may learn from them or be judged by them."""
    if not (workdir / "sweep.json").exists():
        files.require_empty(workdir, "one-case sweep")
    jobs: dict[tuple[str, int], Job] = {}
    for arm in sorted(arms, key=lambda arm: arm.baseline is not None):
        for seed in arm.seeds:
            baseline = jobs[arm.baseline.name, seed] if arm.baseline else None
            changes: dict[str, Any] = {"seed": seed}
            if baseline and arm.learns_from_baseline:
                changes["method.checkpoint"] = str(baseline.folder.path)
            try:
                plan = Plan.of(changed(arm.config, changes))
                plan.corpus.require(plan.config.sweep.split)
                if not arm.learns_from_baseline:
                    plan.teacher  # noqa: B018 - opening it is the check.
            except UserError as error:
                raise UserError(f"{arm.name}: {error}") from None
            folder = RunFolder(workdir / "runs" / arm.folder / f"seed{seed}")
            folder.check(plan.config, plan.corpus)
            result_file = workdir / "results" / arm.folder / f"seed{seed}.json"
            jobs[arm.name, seed] = Job(arm, plan, folder, result_file, baseline)
    return list(jobs.values())


def share(jobs: Sequence[Job], index: int, count: int) -> list[Job]:
    """One shard's jobs. A job that learns from its baseline goes to the same shard."""
    if index >= count:
        raise UserError(f"--shard_index={index} must be below --shard_count={count}")
    leaders = {job: job.baseline if job.arm.learns_from_baseline else job for job in jobs}
    places = {leader: place for place, leader in enumerate(dict.fromkeys(leaders.values()))}
    return [job for job in jobs if places[leaders[job]] % count == index]


def warn_of_oversights(jobs: Sequence[Job], *given: Mapping[str, Any]) -> None:
    """`given` holds fields from the command line, each of which some run should read."""
    configs = [job.arm.config for job in jobs]
    for fields in given:
        own = {name: value for name, value in fields.items() if not name.startswith("sweep.")}
        warn_of_idle_overrides(own, configs)
    plans = [job.plan for job in jobs]
    found = [horizon_warnings(p.config, len(p.corpus.split("train").tokens)) for p in plans]
    for warning in dict.fromkeys(text for texts in found for text in texts):
        logging.getLogger("ssjax").warning(warning)


def describe_sweep(name: str, arms: Sequence[Arm]) -> dict[str, Any]:
    """The content of `sweep.json`."""
    settings = arms[0].config.sweep
    return {
        "format": FORMAT,
        "name": name,
        "split": settings.split,
        "primary": _primary(settings, arms),
        "arms": [
            {
                "name": arm.name,
                "folder": arm.folder,
                "method": arm.method,
                "varied": arm.varied,
                "description": describe(arm.config.method),
                "baseline": arm.baseline and arm.baseline.name,
                "oracle": arm.oracle and arm.oracle.name,
                "seeds": list(arm.seeds),
            }
            for arm in arms
        ],
    }


def _primary(settings: Sweep, arms: Sequence[Arm]) -> dict[str, str] | None:
    if not settings.primary:
        return None
    method, _, measure = settings.primary.partition(":")
    keys = [known.key for known in COMPARED]
    if measure not in keys:
        raise UserError(f"sweep.primary must be METHOD:MEASURE, with one of {', '.join(keys)}")
    if sum(arm.method == method and arm.baseline is not None for arm in arms) != 1:
        raise UserError(f"sweep.primary: {method!r} must name one arm that has a baseline")
    return {"method": method, "measure": measure}
