"""A whole sweep: every check, then the jobs that are left, then the report.

A sweep of several cases, such as tasks, is an ordinary sweep for each, in a folder of its name.
"""

import contextlib
import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from ssjax._src import files
from ssjax._src.errors import RunError, UserError, each_warning_once
from ssjax._src.reports.report import write_report
from ssjax._src.settings.fields import changed, check_fields
from ssjax._src.sweeps import execution, folder
from ssjax._src.sweeps.grid import MAX_RUNS, Grid
from ssjax._src.sweeps.jobs import shard
from ssjax._src.sweeps.planning import make_jobs
from ssjax._src.training.oversights import require_options_taken, warn_of_idle_overrides
from ssjax.config import Config


class SweepFailed(RunError):
    """Some runs failed. `tables` are those of the others."""

    def __init__(self, message: str, tables: str) -> None:
        super().__init__(message)
        self.tables = tables


@each_warning_once()
def sweep(
    config: Config,
    workdir: epath.PathLike,
    *,
    methods: Sequence[str] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int | None = None,
    cases: Sequence[str] | None = None,
    shard_index: int = 0,
    shard_count: int = 1,
    images: str | None = None,
    name: str = "",
    overrides: Mapping[str, Any] | None = None,
) -> str:
    """Does what `ssjax sweep` does, with its flags as arguments, and returns the report's tables.

    `vary` has each field's values. `name` heads the report, and `overrides` are fields that win
    over a case's. If a run fails the others go on, and then a `RuntimeError` is raised.
    """
    if images and not os.path.isdir(images):
        raise UserError(f"--images: there is no folder {images}")
    workdir, overrides = files.absolute(workdir), overrides or {}
    plain, config = config, changed(config, overrides)
    check_fields(config)
    name = name or folder.data_name(config)
    grids = {case: Grid(x, methods, vary, seeds) for case, x in _cases(config, overrides, cases)}
    if (runs := sum(grid.count_runs() for grid in grids.values())) > MAX_RUNS:
        raise UserError(
            f"the sweep has {runs:,} runs, more than the limit of {MAX_RUNS:,}; "
            "lower --seeds, or split its methods, values or cases between several sweeps"
        )
    if config.sweep.cases:
        folder.check_folder(workdir, config)
    arms = {case: grid.arms() for case, grid in grids.items()}
    configs = [arm.config for each in arms.values() for arm in each]
    varied = {field: x[0] for grid in grids.values() for field, x in grid.varied.items()}
    require_options_taken(plain, {*overrides, *varied}, configs)
    jobs, plans = {}, {}
    for case, grid in grids.items():
        folder.check_folder(workdir / case, grid.config)
        jobs[case] = make_jobs(workdir / case, grid.config, arms[case])
        plans[case] = folder.describe_sweep(f"{name} {case}".strip(), arms[case], jobs[case])
    everyone = [job for each in jobs.values() for job in each]
    mine = shard(everyone, shard_index, shard_count)
    for given in (varied, overrides):
        of_runs = {field: x for field, x in given.items() if not field.startswith("sweep.")}
        warn_of_idle_overrides(of_runs, configs)
    for text in (x for plan in plans.values() for arm in plan["arms"] for x in arm["warnings"]):
        logging.getLogger("ssjax").warning(text)

    with contextlib.ExitStack() as stack:
        for case, plan in plans.items():
            stack.enter_context(folder.in_use(workdir / case, plan))
        folder.write_cases(workdir, name, config)
        for case, plan in plans.items():
            folder.write_plan(jobs[case][0], plan, images)
        failed = execution.run_jobs(mine, everyone)
        tables = write_report(str(workdir)) if any(job.result() for job in everyone) else ""
    if failed:
        message = f"{len(failed)} of {len(everyone)} runs failed; run again to retry them"
        raise SweepFailed(message, tables)
    return tables


def _cases(
    config: Config, overrides: Mapping[str, Any], chosen: Sequence[str] | None
) -> list[tuple[str, Config]]:
    """Each chosen case's config, under the command line's fields. With no cases, the name is ""."""
    cases = config.sweep.cases
    for name in cases:
        if not re.fullmatch(r"[\w-]{1,60}", name, re.ASCII) or name == "figures":
            raise UserError(f"sweep.cases: {name!r} cannot name a case's folder")
    if chosen is not None and not (chosen and set(chosen) <= set(cases)):
        raise UserError(f"--cases={','.join(chosen)}: the config has {', '.join(cases) or 'none'}")
    return [
        (name, changed(config, {**fields, **overrides, "sweep.cases": {}}))
        for name, fields in (cases or {"": {}}).items()
        if chosen is None or name in chosen
    ]
