"""Captions new pictures, translates new sentences, or draws samples, with a trained run.

An INPUT is a picture or a folder of pictures. For a run on text, it is a sentence, or a file with
one on each line. A run on plain text needs none, and continues any that it is given. An exact task
with no source takes none. Prints one JSON object an output, with `input` and `caption`, and with
--samples also `sample`. A blank sentence to translate gets an empty `caption`.

Example:
  ssjax generate --workdir=runs/mine holiday.jpg more_pictures/
  ssjax generate --workdir=runs/mine --samples=5 --top_p=0.9 holiday.jpg
  ssjax generate --workdir=runs/text --samples=5 "Two dogs"
"""

import itertools
import json
from collections.abc import Sequence

from absl import flags as absl_flags

from ssjax._src.cli import decoding, options

TAKES_INPUTS = True


def define_flags(flags: absl_flags.FlagValues) -> None:
    options.define_checkpoint(flags, "best (on validation), latest, or a step")
    decoding.define_flags(flags)
    description = "Draw this many outputs for each input, in place of a search."
    absl_flags.DEFINE_integer("samples", None, description, 1, 10**7, flag_values=flags)
    description = "The seed of the draws, by default the run's."
    absl_flags.DEFINE_integer("seed", None, description, flag_values=flags)
    description = (
        "The model that made the run's features, if they came from a file or it has moved."
    )
    absl_flags.DEFINE_string("backbone", None, description, flag_values=flags)


def run(flags: absl_flags.FlagValues, inputs: Sequence[str]) -> None:
    workdir, step = options.workdir(flags), options.step(flags)
    from ssjax._src.evaluation.inputs import expand
    from ssjax._src.evaluation.loaded import load
    from ssjax._src.training import runtime

    runtime.set_up()
    loaded = load(workdir, step, trust_code=flags.trust_code, base=flags.base)
    names = expand(inputs, loaded.source_kind)
    texts = loaded.generate(
        names or None,
        samples=flags.samples,
        seed=flags.seed,
        backbone=flags.backbone,
        **decoding.given(flags),
    )
    shown: list[str | None] = [*names] or [None]
    places = itertools.product(shown, range(flags.samples or 1))
    for (name, sample), text in zip(places, texts, strict=True):
        number = {"sample": sample} if flags.samples else {}
        print(json.dumps({"input": name, **number, "caption": text}))
