"""Two runs, or two systems' outputs, set side by side on the same items.

Each side becomes a result like a sweep's, so the interval is a report's for one seed.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ssjax._src import files
from ssjax._src.data.vocabulary import UNKNOWN
from ssjax._src.errors import UserError
from ssjax._src.measures.captions import caption_scores
from ssjax._src.measures.translation import _absent_word, translation_scores
from ssjax._src.prepare.captions import read_reference_lines, read_references
from ssjax._src.prepare.readers.columns import Layout
from ssjax._src.prepare.results import read_results
from ssjax._src.reports import measures, tables, text
from ssjax._src.reports.comparisons import item_values
from ssjax._src.reports.measures import Measure, Result, lookup
from ssjax._src.reports.results import conform_run
from ssjax._src.reports.schema import printable
from ssjax._src.reports.statistics import paired_difference

if TYPE_CHECKING:
    from ssjax._src.runs.folder import RunFolder

_COVERS = (
    "Each difference is B's score minus A's; the result gives its direction, not a winner. The "
    "intervals allow for the choice of test items only. Variation between seeds is not covered: "
    "the same method, trained again, may differ by as much. To compare methods, use `ssjax sweep`. "
    "Intervals are not adjusted for the number of measures."
)
_NO_INTERVAL = "No interval: the measure has no value for each item, or all items differ alike."


def outputs(
    paths: Sequence[str], references: Sequence[str], layout: Layout, *, translation: bool
) -> str:
    """The table for two files of outputs, on the items that both have."""
    if translation:
        known = read_reference_lines(references, layout.encoding)
    else:
        known = read_references(references[0], layout)
    found = [read_results(p, known, encoding=layout.encoding, lines=translation) for p in paths]
    keys = [key for key in known if all(key in side for side in found)]
    if not keys:
        raise UserError(f"{paths[0]} and {paths[1]} have no item in common, so nothing is paired")
    sides, texts = [], [known[key] for key in keys]
    for side in found:
        candidates = [side[key] for key in keys]
        if translation:
            scores = translation_scores(candidates, texts)
            items = _sacrebleu_statistics(candidates, texts)
        else:
            scored = caption_scores(candidates, texts)
            scores = scored.corpus
            items = scored.items | {"bleu_statistics": scored.bleu_statistics}
        sides.append(_result(scores, items, {}))
    alone = len(found[0].keys() ^ found[1].keys())
    remarks = [f"Items left out, which only one of the files has: {alone:,}."] * bool(alone)
    return _table(sides, paths, f"{len(keys):,} items", measures.compared(sides), remarks)


def runs(
    folders: Sequence[RunFolder], split: str, decoding: Mapping[str, Any], **evaluation: Any
) -> str:
    """The table for two runs' best checkpoints. Each is evaluated, and saved, as by `evaluate`.

    `decoding` overrides each run's own options. `evaluation` is for `Evaluator.open`.
    """
    # These import JAX, which files of outputs do not need.
    from ssjax._src.data.corpus import other_tokens
    from ssjax._src.evaluation.evaluator import Evaluator, evaluate
    from ssjax._src.measures.decoding import Decoding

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
    sides, names, depends_on = [], [], []
    for evaluator, step, way in zip(evaluators, steps, ways, strict=True):
        done = evaluate(evaluator, step, way, progress=True)
        items = done.items
        if "sacrebleu" in done.scores:
            references = evaluator.runner.split.captions
            items = items | _sacrebleu_statistics(done.outputs.texts, references)
        sides.append(_result(done.scores, items, done.labels))
        names.append(f"{evaluator.folder.path}, step {step}, {way.label}")
        depends_on.append(done.scores["depends_on"])
    shown, remarks = measures.compared(sides), []
    for cause, keys in _unlike(*depends_on, same_tokens=other_tokens(*data) != "vocabulary"):
        gone = [m for m in measures.measured(shown, sides) if m.path[1] in keys]
        shown = [measure for measure in shown if measure not in gone]
        remarks += [f"Left out, since {cause}: {_labels(gone)}."] * bool(gone)
    scope = f"{len(evaluators[0].runner.split.ids):,} items of the {split} split"
    return _table(sides, names, scope, shown, remarks)


def _unlike(
    a: Mapping[str, Any], b: Mapping[str, Any], *, same_tokens: bool
) -> Iterator[tuple[str, list[str]]]:
    """The keys that do not mean the same on both sides, by cause. Each side is a `depends_on`."""
    if not same_tokens:
        by_token = [measure.key for measure in (*measures.FIDELITY, *measures.EXPOSURE)]
        yield "the runs have different vocabularies", ["length", *by_token]
    if a["judge"] != b["judge"]:
        yield "the runs have different judges (--judge gives both one)", ["regret", "excess_error"]
    ours, theirs = a.get("measures", {}), b.get("measures", {})
    changed = [key for key in ours if theirs.get(key, ours[key]) != ours[key]]
    yield "the runs compute it with different code (--measures gives both the same)", changed


def _sacrebleu_statistics(
    candidates: Sequence[str], references: Sequence[Sequence[str]]
) -> dict[str, np.ndarray]:
    """What each item adds to the scores of `translation_scores`, laid out as BLEU's counts are."""
    from sacrebleu.metrics import BLEU

    absent = _absent_word([*candidates, *(each for texts in references for each in texts)])
    found = {}
    for key, tokenize in (("sacrebleu", None), ("sacrebleu_tokenised", "none")):
        scorer, rows = BLEU(force=True, effective_order=True, tokenize=tokenize), []
        for candidate, texts in zip(candidates, references, strict=True):
            one = scorer.sentence_score(
                candidate.replace(UNKNOWN, f"{absent}a"),
                [each.replace(UNKNOWN, f"{absent}b") for each in texts],
            )
            rows.append([one.sys_len, one.ref_len, *np.ravel([one.counts, one.totals], "F")])
        found[f"{key}_statistics"] = np.array(rows)
    return found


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
    if signature := lookup(sides[0], "scores", "sacrebleu_signature"):
        notes.append(f"SacreBLEU signature: {signature}")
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
