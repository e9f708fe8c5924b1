"""Scores a run's checkpoints, from its folder alone.

Prints one JSON object a checkpoint. Saves it under evaluations/, with the outputs as COCO results
and as plain lines.

Example:
  ssjax evaluate --workdir=runs/coin --step=best --split=test --beams=3
  ssjax evaluate --workdir=runs/coin --top_p=0.9 --measures=repeats.py:REPEATS
"""

import functools
from collections.abc import Sequence

from absl import flags as absl_flags

from ssjax._src.cli import decoding, options, scoring
from ssjax._src.errors import UserError


def define_flags(flags: absl_flags.FlagValues) -> None:
    options.define_checkpoint(flags, "best (on validation), latest, all, or a step")
    options.define_evaluation(flags, "test, or with --follow, val")
    decoding.define_flags(flags)
    scoring.define_matching(flags)
    description = "Further measures, built in or FILE.py:NAME, with commas between them."
    absl_flags.DEFINE_multi_string("measures", [], description, flag_values=flags)
    absl_flags.DEFINE_bool(
        "follow", False, "Score each checkpoint of a live run, until it ends.", flag_values=flags
    )
    absl_flags.DEFINE_float(
        "patience", 1800, "With --follow: seconds to wait for a silent run.", 0, flag_values=flags
    )


def run(flags: absl_flags.FlagValues, inputs: Sequence[str]) -> None:
    workdir, wanted = options.workdir(flags), options.step(flags, "all")
    if flags.follow and flags["step"].present and wanted != "all":
        raise UserError(f"--follow scores every checkpoint, so it cannot take --step={wanted}")
    from ssjax._src import files
    from ssjax._src.evaluation.evaluator import Evaluator, evaluate_each
    from ssjax._src.evaluation.following import follow
    from ssjax._src.inference.decoding import Decoding
    from ssjax._src.runs.folder import RunFolder
    from ssjax._src.training import runtime

    runtime.set_up()
    folder, overrides = RunFolder(workdir, flags.trust_code, flags.base), decoding.given(flags)
    open_evaluator = functools.partial(
        Evaluator.open,
        folder,
        flags.split or ("val" if flags.follow else "test"),
        data=flags.data,
        judge=flags.judge,
        measures=",".join(flags.measures),
        **scoring.matching(flags),
    )
    if flags.follow:
        results = follow(
            folder, open_evaluator, decoding=overrides, patience=flags.patience, progress=True
        )
    else:
        step = folder.find_step("latest" if wanted == "all" else wanted)
        steps = folder.checkpoints.steps() if wanted == "all" and step else [step]
        way = Decoding.of(folder.config.eval, **overrides)
        results = evaluate_each(open_evaluator(), steps, way, progress=True)
    for scores in results:
        print(files.to_json(scores), flush=True)
