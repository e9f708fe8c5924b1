"""Saves a run's weights as safetensors, with its tokeniser and settings.

The files can be read without ssjax. A pretrained model is written with its adapter merged, as a
folder that `transformers` opens. An earlier export of another model in --out is replaced only with
--overwrite, and no other file ever is. Prints one JSON object, with `out`, `step`,
`parameters` and `files`.

Example:
  ssjax export --workdir=runs/mine --out=exports/mine
"""

import json
from collections.abc import Sequence

from ssjax._src.cli import options

FLAGS: options.FlagTable = {
    **options.CHECKPOINT,
    "out": (str, "The folder to write into."),
    "overwrite": (bool, "Replace an export of another model in --out. A run that tunes it stops."),
}


def run(flags: options.Flags, inputs: Sequence[str]) -> None:
    workdir, step = options.required(flags, "workdir"), options.step(flags)
    out = options.required(flags, "out")
    from ssjax._src.evaluation.loaded import load
    from ssjax._src.training import runtime

    runtime.set_up()
    loaded = load(workdir, step, trust_code=flags.trust_code, base=flags.base)
    print(json.dumps(loaded.export(out, overwrite=flags.overwrite)))
