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

from absl import flags as absl_flags

from ssjax._src.cli import options
from ssjax._src.errors import UserError


def define_flags(flags: absl_flags.FlagValues) -> None:
    options.define_checkpoint(flags, "best (on validation), latest, or a step")
    absl_flags.DEFINE_string("out", None, "The folder to write into.", flag_values=flags)
    description = "Replace an export of another model in --out. A run that tunes it then stops."
    absl_flags.DEFINE_bool("overwrite", False, description, flag_values=flags)


def run(flags: absl_flags.FlagValues, inputs: Sequence[str]) -> None:
    workdir, step = options.workdir(flags), options.step(flags)
    if not flags.out:
        raise UserError("--out is required: the folder to write into")
    from ssjax._src.evaluation.loaded import load
    from ssjax._src.training import runtime

    runtime.set_up()
    loaded = load(workdir, step, trust_code=flags.trust_code, base=flags.base)
    print(json.dumps(loaded.export(flags.out, overwrite=flags.overwrite)))
