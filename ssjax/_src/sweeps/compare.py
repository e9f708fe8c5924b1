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
from ssjax._src.measures.given import score_given
from ssjax._src.prepare.results import Reading, read_systems
from ssjax._src.reports import measures, tables, text
from ssjax._src.reports.comparisons import item_values, unshared
from ssjax._src.reports.measures import Measure, Result
from ssjax._src.reports.results import conform_run
from ssjax._src.reports.schema import printable
from ssjax._src.reports.statistics import paired_difference
from ssjax.config import Eval

if TYPE_CHECKING:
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
    sides, texts = [], list(known.values())
    for side in found:
        candidates = list(side.values())
        scored = score_given(candidates, texts, settings, translation=reading.layout.pairs)
        sides.append(_result(scored.scores, scored.items, scored.labels))
    remarks = [
        f"{name} has no output for {side.missing:,} of the references' items."
        for name, side in zip("AB", found, strict=True)
        if side.missing
    ]
    return _table(sides, paths, f"{len(known):,} items", measures.compared(sides), remarks)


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
        sides.append(_result(done.scores, done.items, done.labels))
        names.append(f"{evaluator.folder.path}, step {step}, {way.label}")
    shown, remarks = measures.compared(sides), []
    for cause, gone in unshared([(sides[0], sides[1])], shown).items():
        shown = [measure for measure in shown if measure not in gone]
        remarks.append(f"Left out, since {cause}: {_labels(gone)}.")
    scope = f"{len(evaluators[0].runner.split.ids):,} items of the {split} split"
    return _table(sides, names, scope, shown, remarks)


def _result(scores: Mapping[str, Any], items: Mapping[str, Any], labels: Any) -> Result:
    content = {"seed": 0, "scores": scores, "items": items, "measures": labels}
    return conform_run(json.loads(files.to_json(content)))


def _labels(listed: Sequence[Measure]) -> str:
    return "; ".join(measure.label for measure in listed)


def _row(measure: Measure, sides: Sequence[Result]) -> tables.Row:
    a, b = measure.values(sides)
    first, second = (item_values(s, measure, name) for s, name in zip(sides, "AB", strict=True))
    by_item = None if first is None or second is None else (second - first)[None]
    difference = paired_difference(np.array([b - a]), by_item)
    numbers, decimals = tables.difference_cells(difference, measure)
    if difference.interval is None:
        result = "equal" if a == b else "no interval"
    elif difference.interval[0] <= 0 <= difference.interval[1]:
        result = "no clear difference"
    else:
        result = "B is higher" if b > a else "B is lower"
    cells = [measure.label, f"{a:z.{decimals}f}", f"{b:z.{decimals}f}", *numbers, result]
    return tables.Row(measure.label, "", cells)


def _table(
    sides: Sequence[Result],
    names: Sequence[str],
    scope: str,
    wanted: Sequence[Measure],
    remarks: Sequence[str],
) -> str:
    shown = [measure for measure in wanted if len(measure.values(sides)) == 2]
    rows = [_row(measure, sides) for measure in shown]
    notes = [_COVERS, *[_NO_INTERVAL] * any(row.cells[-1] == "no interval" for row in rows)]
    notes.append(" ".join(measure.note for measure in shown if measure.note))
    notes += measures.signatures(sides, shown)
    for name, side in zip("AB", sides, strict=True):
        notes += [f"Warning for {name}: {line}." for line in measures.caveats(side, shown)]
    if lone := [measure for measure in wanted if len(measure.values(sides)) == 1]:
        notes.append(f"Left out, since only one side has a finite value: {_labels(lone)}.")
    columns = ["measure", "A", "B", "B minus A", "95% interval", "result"]
    table = tables.Table(f"B minus A, paired over {scope}", columns, range(1, 5), rows, notes)
    blocks = [
        [f"{side}: {printable(name)}" for side, name in zip("AB", names, strict=True)],
        [table.title, *text.aligned(table)],
        text.wrapped(filter(None, [*notes, *remarks])),
    ]
    return "\n\n".join("\n".join(block) for block in blocks)
