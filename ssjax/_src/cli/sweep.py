"""Trains and evaluates methods x varied fields x seeds, then reports.

Run again, it does what is left. Later wins: the config, its overrides, the method's name, --vary.

Example:
  ssjax sweep --config=scenes --methods=teacher_forcing,scheduled_sampling \\
      --vary=method.schedule.kind=linear,exponential --seeds=3 --workdir=runs/schedules
"""

import os
import pathlib
from collections.abc import Sequence

from absl import flags as absl_flags

from ssjax._src.cli import options
from ssjax._src.errors import RunError, UserError

parse = options.parse_with_config


def define_flags(flags: absl_flags.FlagValues) -> None:
    options.define_config(flags)
    options.define_workdir(flags, "The sweep's folder.")
    absl_flags.DEFINE_list(
        "methods",
        None,
        "By default the config's sweep.methods. From: teacher_forcing, scheduled_sampling, "
        "free_running, soft_mix, uniform, gumbel, straight_through, gated, gated_uniform, oracle, "
        "distillation, optimal_completion, dagger, whole_samples, and the config's sweep.variants.",
        flag_values=flags,
    )
    absl_flags.DEFINE_list(
        "cases",
        None,
        "Which of the config's sweep.cases to run, by default all.",
        flag_values=flags,
    )
    absl_flags.DEFINE_multi_string(
        "vary", None, "field=value1,value2. Repeat it for several fields.", flag_values=flags
    )
    for name, default, least, description in (
        ("seeds", None, 1, "How many seeds for every arm, by default its sweep.seeds."),
        ("shard_index", 0, 0, "Which of --shard_count jobs this is, from 0."),
        ("shard_count", 1, 1, "How many jobs share the sweep."),
    ):
        absl_flags.DEFINE_integer(name, default, description, least, flag_values=flags)
    absl_flags.DEFINE_string(
        "images",
        None,
        "For data of features: the pictures' folder, to show some.",
        flag_values=flags,
    )


def run(flags: absl_flags.FlagValues, inputs: Sequence[str]) -> None:
    options.workdir(flags)
    if flags.images and not os.path.isdir(flags.images):
        raise UserError(f"--images: there is no folder {flags.images}")
    from ssjax._src import files
    from ssjax._src.reports.report import write_report
    from ssjax._src.settings.checks import check_fields
    from ssjax._src.sweeps import execution, folder, grid, jobs
    from ssjax._src.training import runtime

    runtime.set_up()
    workdir, (path, config, overrides) = files.absolute(flags.workdir), flags.config
    name = pathlib.PurePath(path).stem
    check_fields(config)
    grids, varied = {}, dict[str, object]()
    for case, settings in grid.case_configs(config, overrides, flags.cases).items():
        check_fields(settings)
        methods = settings.sweep.methods.split(",") if flags.methods is None else flags.methods
        values = grid.parse_varied(flags.vary or settings.sweep.vary.split())
        grids[case] = (settings, [method.strip() for method in methods], values, flags.seeds)
        varied |= {field: first for field, (first, *_) in values.items()}
    grid.require_within_limit(sum(grid.count_runs(*each) for each in grids.values()))
    if config.sweep.cases:
        folder.check_folder(workdir, config)
    by_case, descriptions = {}, {}
    for case, each in grids.items():
        arms = grid.make_arms(*each)
        folder.check_folder(workdir / case, each[0])
        by_case[case] = jobs.make_jobs(workdir / case, arms)
        descriptions[case] = folder.describe_sweep(f"{name} {case}".strip(), arms, by_case[case])
    everyone = [job for each in by_case.values() for job in each]
    mine = jobs.share(everyone, flags.shard_index, flags.shard_count)
    jobs.warn_of_oversights(everyone, varied, overrides)

    folder.write_cases(workdir, name, config)
    for case, (first, *_) in by_case.items():
        folder.write_plan(first, descriptions[case], flags.images)
    failed = execution.run_jobs(mine, everyone)
    if any(job.result() for job in everyone):
        print(write_report(str(workdir)))
    if failed:
        raise RunError(f"{len(failed)} of {len(everyone)} runs failed; run again to retry them")
