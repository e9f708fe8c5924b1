"""Paired differences, with 95% intervals, of two runs or of two systems' outputs.

Prints a table of B minus A. The intervals allow for the choice of test items, not of seeds.

Example:
  ssjax compare --split=test runs/forced runs/coin
  ssjax compare --references=captions_val2017.json a.json b.json
  ssjax compare --translation --references=test.de a.de b.de
"""

from collections.abc import Sequence

from ssjax._src.cli import options, scoring
from ssjax._src.errors import UserError, refuse_if

TAKES_INPUTS = True
_FOR_OUTPUTS = ("references", *scoring.READING)


FLAGS: options.FlagTable = {
    **options.EVALUATION,
    **options.TRUST,
    **options.DECODING,
    **options.MEASURES,
    "references": (
        tuple,
        "Makes A and B files of outputs. They and this file are read as `ssjax score` reads them. "
        "With --translation, repeat the flag for further references.",
        [],
    ),
    **scoring.READING,
    **scoring.MATCHING,
}


def run(flags: options.Flags, inputs: Sequence[str]) -> None:
    _check(flags, inputs)
    from ssjax._src.sweeps import compare
    from ssjax.config import Eval

    matching = options.given(flags, scoring.MATCHING)
    if flags.references:
        print(compare.outputs(inputs, scoring.reading(flags), Eval(**matching)))
        return
    from ssjax._src.runs.folder import RunFolder
    from ssjax._src.training import runtime

    runtime.set_up()
    folders = [RunFolder(path, trust_code=flags.trust_code) for path in inputs]
    evaluation = {"data": flags.data, "judge": flags.judge, "measures": ",".join(flags.measures)}
    evaluation |= matching
    print(
        compare.runs(
            folders, flags.split or "test", options.given(flags, options.DECODING), **evaluation
        )
    )


def _check(flags: options.Flags, inputs: Sequence[str]) -> None:
    from ssjax._src import files

    refuse_if(
        len(inputs) != 2 or not all([*inputs, *flags.references]),
        "give two run folders, or two files of outputs and --references=FILE",
    )
    for path in map(files.absolute, inputs):
        if flags.references and path.is_dir():
            raise UserError(f"{path} is a folder; to compare runs, leave out --references")
        if not flags.references and path.exists() and not path.is_dir():
            raise UserError(f"{path} is a file; to compare outputs, give --references=FILE")
    for name in (name for name in flags if flags[name].present and name not in scoring.MATCHING):
        if (name in _FOR_OUTPUTS) != bool(flags.references):
            what = "files of outputs" if flags.references else "run folders"
            raise UserError(f"--{name} has no effect on {what}")
