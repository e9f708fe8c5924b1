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
from ssjax._src.reports import notes, quantities, tables, text
from ssjax._src.reports.comparisons import difference, unshared
from ssjax._src.reports.quantities import Quantity, Result
from ssjax._src.reports.results import conform_run
from ssjax._src.reports.schema import printable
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
    paired = difference(measure, {"B": second}, {"A": first})
    numbers, decimals = tables.difference_cells(paired, measure)
    if paired.interval is None:
        result = "equal" if a == b else "no interval"
    elif paired.interval[0] <= 0 <= paired.interval[1]:
        result = "no clear difference"
    else:
        result = "B is higher" if b > a else "B is lower"
    cells = [f"{a:z.{decimals}f}", f"{b:z.{decimals}f}", *numbers, result]
    return tables.ArmRow(measure.label, "", cells)


def _table(
    sides: Sequence[Result], names: Sequence[str], scope: str, remarks: Sequence[str] = ()
) -> str:
    wanted = quantities.measured(quantities.compared(sides), sides)
    absent = unshared([(sides[0], sides[1])], wanted)
    absent["only one side has a finite value"] = [m for m in wanted if not m.values(sides)[1:]]
    shown = [measure for measure in wanted if all(measure not in x for x in absent.values())]
    rows = [_row(measure, *sides) for measure in shown]
    said = [_COVERS, *[_NO_INTERVAL] * any(row.cells[-1] == "no interval" for row in rows)]
    said += [notes.GROUPED] * ("groups" in sides[0])
    said += [" ".join(x.note for x in shown if x.note), *quantities.signatures(sides, shown)]
    for name, side in zip("AB", sides, strict=True):
        said += [f"Warning for {name}: {line}." for line in quantities.caveats(side, wanted)]
    said += [f"Left out, since {why}: {notes.labels(x)}." for why, x in absent.items() if x]
    columns = ["A", "B", "B minus A", "95% interval", "result"]
    title = f"B minus A, paired over {scope}"
    table = tables.ReportTable(title, columns, range(4), rows, [], corner="measure")
    blocks = [
        [f"{side}: {printable(name)}" for side, name in zip("AB", names, strict=True)],
        text.aligned(table) if rows else [f"No measure can be paired over these {scope}."],
        text.wrapped(filter(None, [*said, *remarks])),
    ]
    return "\n\n".join("\n".join(block) for block in blocks)
