"""Captions new pictures, or translates new sentences, with a trained run.

An INPUT is a picture or a folder of pictures. For a run on text, it is a sentence, or a file with
one on each line. Prints one JSON object an input, with `input` and `caption`. A blank
line gets an empty `caption`.

Example:
  ssjax generate --workdir=runs/mine holiday.jpg more_pictures/
"""

import json
from collections.abc import Sequence

from absl import flags as absl_flags

from ssjax._src.cli import options
from ssjax._src.errors import UserError

TAKES_INPUTS = True


def define_flags(flags: absl_flags.FlagValues) -> None:
    options.define_checkpoint(flags, "best (on validation), latest, or a step")
    options.define_beams(flags)
    description = (
        "The model that made the run's features, if they came from a file or it has moved."
    )
    absl_flags.DEFINE_string("backbone", None, description, flag_values=flags)


def run(flags: absl_flags.FlagValues, inputs: Sequence[str]) -> None:
    workdir, wanted = options.workdir(flags), options.step(flags)
    if not inputs:
        raise UserError("there is no input; name pictures or sentences after the flags")
    from ssjax._src.evaluation.generation import generate
    from ssjax._src.runs.folder import RunFolder
    from ssjax._src.training import runtime

    runtime.set_up()
    folder = RunFolder(workdir)
    step = folder.find_step(wanted)
    for name, text in generate(
        folder, inputs, step=step, beams=flags.beams, backbone=flags.backbone
    ):
        print(json.dumps({"input": name, "caption": text}))
