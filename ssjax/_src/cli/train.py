"""Trains one run. Run again, it resumes.

Prints `step`, `resumed_from` (0 for a new run) and `best_step`. SIGTERM saves and exits with 143.

Example:
  ssjax train --config=scenes --config.method.feed=coin_flip --workdir=runs/coin
"""

from collections.abc import Sequence

from ssjax._src.cli import options
from ssjax._src.errors import UserError

FLAGS: options.FlagTable = {
    **options.CONFIG,
    "workdir": (str, "The run's folder."),
    "distributed": (bool, "Join the processes of a Slurm, MPI or TPU job."),
    "coordinator": (str, "Or join by hand: process 0's HOST:PORT."),
    "num_processes": (int, "With --coordinator: how many."),
    "process_id": (int, "With --coordinator: which, from 0."),
}


def run(flags: options.Flags, inputs: Sequence[str]) -> None:
    workdir = options.required(flags, "workdir")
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
