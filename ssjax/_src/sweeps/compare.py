"""Two runs, or two systems' outputs, set side by side on the same items.

Each side becomes a result like a sweep's, so the interval is a report's for one seed.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.measures.scoring import Scored, score_texts
from ssjax._src.prepare.results import Reading, read_systems
from ssjax._src.reports import formats, notes, quantities, tables
from ssjax._src.reports.differences import UNCLEAR, difference, unshared
from ssjax._src.reports.quantities import Quantity, Result
from ssjax._src.reports.schema import conform_run, printable
from ssjax.config import Eval

if TYPE_CHECKING:
    from ssjax._src.evaluation.evaluator import Evaluation
    from ssjax._src.runs.folder import RunFolder

_COVERS = (
    "Each difference is B's score minus A's; the result gives its direction, not a winner. The "
    "intervals allow for the choice of test items only. Variation between seeds is not covered: "
    "the same method, trained again, may differ by as much. To compare methods, use `ssjax sweep`. "
    "Intervals are not adjusted for the number of measures."
)
_NO_INTERVAL = "No interval: the measure has no value for each item, or all items differ alike."


def outputs(paths: Sequence[str], reading: Reading, settings: Eval) -> str:
    """The table for two files of outputs. An item that a file lacks counts as an empty output."""
    known, found = read_systems(paths, reading)
    texts, pairs = list(known.values()), reading.layout.pairs
    sides = [_result(score_texts([*x.values()], texts, settings, translation=pairs)) for x in found]
    remarks = [
        f"{name} has no output for {side.missing:,} of the references' items."
        for name, side in zip("AB", found, strict=True)
        if side.missing
    ]
    return _table(sides, paths, f"{len(known):,} items", remarks)


def runs(
    folders: Sequence[RunFolder], split: str, decoding: Mapping[str, Any], **evaluation: Any
) -> str:
    """The table for two runs' best checkpoints. Each is evaluated, and saved, as by `evaluate`.

    `decoding` overrides each run's own options. `evaluation` is for `Evaluator.open`.
    """
    # These import JAX, which files of outputs do not need.
    from ssjax._src.evaluation.evaluator import Evaluator, evaluate
    from ssjax._src.inference.decoding import Decoding

    data = [folder.manifest["data"] for folder in folders]
    if data[0]["fingerprint"] != data[1]["fingerprint"]:
        raise UserError(
            f"{folders[0].path} and {folders[1].path} were trained on different data, so their "
            "items cannot be paired; to compare their outputs on one test set, use `ssjax "
            "generate` and --references"
        )
    steps = [folder.find_step("best") for folder in folders]
    ways = [Decoding.of(folder.config.eval, **decoding) for folder in folders]
    evaluators = [Evaluator.open(folder, split, **evaluation) for folder in folders]
    # These only bound the cost, so both runs get the larger. No bound on references is the largest.
    own = [each.settings for each in evaluators]
    common: dict[str, Any] = {
        "samples": max(each.samples for each in own),
        "enumerate_limit": max(each.enumerate_limit for each in own),
        "references": max(each.references for each in own) * all(each.references for each in own),
    }
    evaluators = [replace(each, settings=replace(each.settings, **common)) for each in evaluators]
    sides, names = [], []
    for evaluator, step, way in zip(evaluators, steps, ways, strict=True):
        done = evaluate(evaluator, step, way, progress=True)
        sides.append(_result(done, evaluator.runner.split.groups))
        names.append(f"{evaluator.folder.path}, step {step}, {way.label}")
    counts = dict.fromkeys(f"{len(each.runner.split.ids):,}" for each in evaluators)
    return _table(sides, names, f"{' and '.join(counts)} items of the {split} split")


def _result(scored: Scored | Evaluation, groups: np.ndarray | None = None) -> Result:
    content = {"scores": scored.scores, "items": scored.items, "measures": scored.labels}
    return conform_run(json.loads(files.to_json({**content, "seed": 0, "groups": groups})))


def _row(measure: Quantity, first: Result, second: Result) -> tables.ArmRow:
    a, b = measure.values([first, second])
    paired = difference(measure, [(second, first)], "BA")
    numbers, decimals = tables.difference_cells(paired, measure)
    words = {"": "equal" if a == b else "no interval", UNCLEAR: UNCLEAR}
    result = words.get(paired.direction, f"B is {paired.direction}")
    cells = [f"{a:z.{decimals}f}", f"{b:z.{decimals}f}", *numbers, result]
    return tables.ArmRow(measure.label, "", cells)


def _table(
    sides: Sequence[Result], names: Sequence[str], scope: str, remarks: Sequence[str] = ()
) -> str:
    wanted = quantities.compared(sides)
    absent = {m: "only one side has a finite value" for m in wanted if not m.values(sides)[1:]}
    absent |= unshared([sides], wanted)
    shown = [measure for measure in wanted if measure not in absent]
    rows = [_row(measure, *sides) for measure in shown]
    said = [_COVERS, _NO_INTERVAL * any(row.cells[-1] == "no interval" for row in rows)]
    said += [notes.GROUPED * ("groups" in sides[0]), " ".join(notes.meanings(sides, shown))]
    for name, side in zip("AB", sides, strict=True):
        said += [f"Warning for {name}: {line}." for line in notes.caveats([side], wanted)]
    columns = ["measure", "A", "B", "B minus A", "95% interval", "result"]
    table = tables.ReportTable(f"B minus A, paired over {scope}", columns, rows, [])
    return formats.paragraphs(
        [f"{side}: {printable(name)}" for side, name in zip("AB", names, strict=True)],
        formats.aligned(table) if rows else [f"No measure can be paired over these {scope}."],
        formats.wrapped([*said, *notes.left_out("Left out", absent), *remarks]),
    )
