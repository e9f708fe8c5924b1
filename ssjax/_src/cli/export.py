"""Saves a run's weights as safetensors, with its tokeniser and settings.

The files can be read without ssjax. A pretrained model is written with its adapter merged, as a
folder that `transformers` opens, or with --adapter as a folder that `peft` opens. An earlier export
of another model in --out is replaced only with --overwrite, and no other file ever is. Prints one
JSON object, with `out`, `step`, `parameters` and `files`.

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
    "adapter": (bool, "Write only a pretrained model's LoRA adapter, for peft or vLLM."),
    "precision": (
        ["float32", "base"],
        "Of a merged pretrained model. base is the type of the weights that it began from, and "
        "half precision rounds away part of the tuning.",
        "float32",
    ),
}


def run(flags: options.Flags, inputs: Sequence[str]) -> None:
    workdir, step = options.required(flags, "workdir"), options.step(flags)
    out = options.required(flags, "out")
    from ssjax._src.evaluation.loaded import load
    from ssjax._src.training import runtime

    runtime.set_up()
    loaded = load(workdir, step, trust_code=flags.trust_code, base=flags.base)
    form = {"adapter": flags.adapter, "precision": flags.precision}
    print(json.dumps(loaded.export(out, overwrite=flags.overwrite, **form)))
