"""Trains one run. Run again, it resumes.

Prints `step`, `resumed_from` (0 for a new run) and `best_step`. SIGTERM saves and exits with 143.

Example:
  ssjax train --config=scenes --config.method.feed=coin_flip --workdir=runs/coin
"""

from collections.abc import Sequence

from absl import flags as absl_flags

from ssjax._src.cli import options
from ssjax._src.errors import UserError


def define_flags(flags: absl_flags.FlagValues) -> None:
    options.define_config(flags)
    options.define_workdir(flags, "The run's folder.")
    description = "Join the processes of a Slurm, MPI or TPU job."
    absl_flags.DEFINE_bool("distributed", False, description, flag_values=flags)
    description = "Or join by hand: process 0's HOST:PORT."
    absl_flags.DEFINE_string("coordinator", None, description, flag_values=flags)
    for name, description in (("num_processes", "how many"), ("process_id", "which, from 0")):
        description = f"With --coordinator: {description}."
        absl_flags.DEFINE_integer(name, None, description, flag_values=flags)


def run(flags: absl_flags.FlagValues, inputs: Sequence[str]) -> None:
    workdir = options.workdir(flags)
    by_hand = flags.coordinator, flags.num_processes, flags.process_id
    if by_hand != (None, None, None):
        if None in by_hand:
            raise UserError("--coordinator, --num_processes and --process_id go together")
        if not 0 <= flags.process_id < flags.num_processes:
            raise UserError(f"--process_id must be from 0 to {flags.num_processes - 1}")
    from ssjax._src import cluster, files
    from ssjax._src.training import loop, runtime

    distributed = bool(flags.distributed or flags.coordinator)
    runtime.set_up(distributed=distributed)
    if distributed:
        cluster.join(*by_hand)
    result = loop.train(flags.config.config, workdir, overrides=flags.config.overrides)
    if cluster.is_primary():
        print(files.to_json(result))
