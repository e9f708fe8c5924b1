"""Trains and evaluates methods x varied fields x seeds, then reports.

Run again, it does what is left. Later wins: the config, its overrides, the method's name, --vary.

Example:
  ssjax sweep --config=scenes --methods=teacher_forcing,scheduled_sampling \\
      --vary=method.schedule.kind=linear,exponential --seeds=3 --workdir=runs/schedules
"""

import pathlib
from collections.abc import Sequence
from typing import Any

from absl import flags as absl_flags

from ssjax._src.cli import options
from ssjax._src.methods.catalogue import SHORT_NAMES


def define_flags(flags: absl_flags.FlagValues) -> None:
    options.define_config(flags)
    options.define_workdir(flags, "The sweep's folder.")
    description = (
        f"By default the config's sweep.methods. From: {', '.join(SHORT_NAMES)}, the config's "
        "sweep.variants, and your own as FILE.py:NAME."
    )
    absl_flags.DEFINE_list("methods", None, description, flag_values=flags)
    description = "Which of the config's sweep.cases to run, by default all."
    absl_flags.DEFINE_list("cases", None, description, flag_values=flags)
    description = "field=value1,value2. Repeat it for several fields."
    absl_flags.DEFINE_multi_string("vary", None, description, flag_values=flags)
    for name, default, least, description in (
        ("seeds", None, 1, "How many seeds for every arm, by default its sweep.seeds."),
        ("shard_index", 0, 0, "Which of --shard_count jobs this is, from 0."),
        ("shard_count", 1, 1, "How many jobs share the sweep."),
    ):
        absl_flags.DEFINE_integer(name, default, description, least, flag_values=flags)
    description = "For data of features: the pictures' folder, to show some."
    absl_flags.DEFINE_string("images", None, description, flag_values=flags)


def run(flags: absl_flags.FlagValues, inputs: Sequence[str]) -> None:
    workdir, (path, config, overrides) = options.workdir(flags), flags.config
    from ssjax._src.sweeps.grid import parse_varied
    from ssjax._src.sweeps.sweep import SweepFailed, sweep
    from ssjax._src.training import runtime

    runtime.set_up()
    same = ("methods", "seeds", "cases", "shard_index", "shard_count", "images")
    given: dict[str, Any] = {name: flags[name].value for name in same}
    given |= {"vary": parse_varied(flags.vary or ()), "name": pathlib.PurePath(path).stem}
    tables = ""
    try:
        tables = sweep(config, workdir, overrides=overrides, **given)
    except SweepFailed as error:
        tables = error.tables
        raise
    finally:
        if tables:
            print(tables)
