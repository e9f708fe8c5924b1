"""Trains and evaluates methods x varied fields x seeds, then reports.

Run again, it does what is left. Later wins: the config, its overrides, the method's name, --vary.

Example:
  ssjax sweep --config=scenes --methods=teacher_forcing,scheduled_sampling \\
      --vary=method.schedule.kind=linear,exponential --seeds=3 --workdir=runs/schedules
  ssjax sweep --config=gsm8k --pairs=train.jsonl --test_pairs=test.jsonl --workdir=runs/gsm8k
"""

import pathlib
from collections.abc import Sequence
from typing import Any

from ssjax._src.cli import options
from ssjax._src.errors import refuse_if
from ssjax._src.methods.catalogue import SHORT_NAMES

_FILES = {"train": "pairs", "val": "val_pairs", "test": "test_pairs"}
FLAGS: options.FlagTable = {
    **options.CONFIG,
    "workdir": (str, "The sweep's folder."),
    "pairs": (str, "A file of sources and targets. It is prepared in --workdir, as data.path."),
    "val_pairs": (str, "As --pairs, for the val split. By default a tenth is drawn."),
    "test_pairs": (str, "As --pairs, for the test split."),
    "methods": (
        list,
        f"By default the config's sweep.methods. From: {', '.join(SHORT_NAMES)}, the config's "
        "sweep.variants, and your own as FILE.py:NAME.",
        None,
    ),
    "cases": (list, "Which of the config's sweep.cases to run, by default all.", None),
    "vary": (tuple, "field=value1,value2. Repeat it for several fields."),
    "seeds": (int, "How many seeds for every arm, by default its sweep.seeds.", None, 1),
    "shard_index": (int, "Which of --shard_count jobs this is, from 0.", 0, 0),
    "shard_count": (int, "How many jobs share the sweep.", 1, 1),
    "images": (str, "For data of features: the pictures' folder, to show some."),
}


def run(flags: options.Flags, inputs: Sequence[str]) -> None:
    workdir, (path, config, overrides) = options.required(flags, "workdir"), flags.config
    from ssjax._src.sweeps.grid import parse_varied
    from ssjax._src.sweeps.sweep import SweepFailed, sweep
    from ssjax._src.training import runtime

    named: Any = {split: flags[name].value for split, name in _FILES.items() if flags[name].value}
    if named:
        from ssjax._src.prepare.preparation import prepared_in

        refuse_if(not flags.pairs, "--val_pairs and --test_pairs need --pairs")
        refuse_if("data.path" in overrides, "--pairs and data.path each name the data; give one")
        config.data.path = prepared_in(workdir, named)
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
