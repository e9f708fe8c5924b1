"""A whole sweep: every check, then the jobs that are left, then the report."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from ssjax._src import files
from ssjax._src.errors import RunError, UserError
from ssjax._src.notices import each_warning_once
from ssjax._src.reports.report import write_report
from ssjax._src.settings.checks import check_fields
from ssjax._src.settings.fields import changed
from ssjax._src.sweeps import execution, folder, grid, jobs
from ssjax._src.training.oversights import require_options_taken
from ssjax.config import Config


class SweepFailed(RunError):
    """Some runs failed. `tables` are those of the others."""

    def __init__(self, message: str, tables: str) -> None:
        super().__init__(message)
        self.tables = tables


class _Grid(NamedTuple):
    config: Config
    methods: list[str]
    varied: dict[str, list[Any]]
    seeds: int | None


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
    grids, varied = {}, dict[str, object]()
    for case, settings in grid.case_configs(config, overrides, cases).items():
        check_fields(settings)
        listed = settings.sweep.methods if methods is None else methods
        names = listed.split(",") if isinstance(listed, str) else listed
        values = grid.checked_varied(vary or grid.parse_varied(settings.sweep.vary.split()))
        grids[case] = _Grid(settings, [method.strip() for method in names], values, seeds)
        varied |= {field: first for field, (first, *_) in values.items()}
    grid.require_within_limit(sum(grid.count_runs(*each) for each in grids.values()))
    if config.sweep.cases:
        folder.check_folder(workdir, config)
    by_case, descriptions = {}, {}
    arms_of = {case: grid.make_arms(*each) for case, each in grids.items()}
    configs = [arm.config for arms in arms_of.values() for arm in arms]
    require_options_taken(plain, {*overrides, *varied}, configs)
    for (case, each), arms in zip(grids.items(), arms_of.values(), strict=True):
        folder.check_folder(workdir / case, each.config)
        by_case[case] = jobs.make_jobs(workdir / case, each.config, arms)
        descriptions[case] = folder.describe_sweep(f"{name} {case}".strip(), arms, by_case[case])
    everyone = [job for each in by_case.values() for job in each]
    mine = jobs.share(everyone, shard_index, shard_count)
    jobs.warn_of_oversights(everyone, varied, overrides)

    with contextlib.ExitStack() as stack:
        for case, description in descriptions.items():
            stack.enter_context(folder.in_use(workdir / case, description))
        folder.write_cases(workdir, name, config)
        for case, (first, *_) in by_case.items():
            folder.write_plan(first, descriptions[case], images)
        failed = execution.run_jobs(mine, everyone)
        tables = write_report(str(workdir)) if any(job.result() for job in everyone) else ""
    if failed:
        message = f"{len(failed)} of {len(everyone)} runs failed; run again to retry them"
        raise SweepFailed(message, tables)
    return tables
