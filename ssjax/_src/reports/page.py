"""The report as one HTML page that needs no other file, and opens with its findings in words."""

import base64
import importlib.resources
from collections.abc import Sequence
from typing import Any

import jinja2

from ssjax._src.reports import notes, tables
from ssjax._src.reports.comparisons import Comparison
from ssjax._src.reports.figures import Figure
from ssjax._src.reports.quantities import Quantity, compared, lookup
from ssjax._src.reports.results import SweepResults
from ssjax._src.reports.tables import ReportTable

_WORST_AN_ARM = 5
_LEAD = "fidelity_recovery"
# After the lead measure, these say what a method costs and what it buys.
_SIDES = ("kl invalid_mass nll", "recovery_kl recovery corruption_loss")
_IN_WORDS = {
    "no verdict: one seed": "no verdict, for want of more seeds",
    "no verdict: no spread": "no verdict, since every seed gave the same difference",
}


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _question(sweep: SweepResults) -> str:
    """The methods, the data and the seeds."""
    arms = [arm for arm in sweep.arms if arm.runs]
    methods, seeds = list(dict.fromkeys(arm.method for arm in arms)), [len(a.runs) for a in arms]
    data = _listed(list(dict.fromkeys(notes.data_name(arm) or sweep.name for arm in arms)))
    settings = f", in {len(arms)} settings," * (len(arms) > len(methods))
    span = " to ".join(map(str, sorted({min(seeds), max(seeds)})))
    verb, each = ("compares", " each") if arms[1:] else ("describes", "")
    return (
        f"This report {verb} {_listed(methods)}{settings} on the {sweep.split} split of {data}, "
        f"with {span} seed{'s' * (span != '1')}{each}."
    )


def _findings(
    sweep: SweepResults, comparisons: Sequence[Comparison], main: Sequence[Quantity]
) -> list[str]:
    """The main result first: the primary comparison, or else every arm on the lead measure."""
    keys = {measure.key: measure for measure in main}
    sides = [next((keys[key] for key in side.split() if key in keys), None) for side in _SIDES]
    found = [_primary(each) for each in comparisons if each.role == "primary"]
    for measure in dict.fromkeys([*main[:1], *filter(None, sides)]):
        own = [each for each in comparisons if each.measure == measure]
        if any(each.role != "primary" for each in own):
            found.append(_by_arm(measure, own))
    if not found and main:
        cells = zip(sweep.arms, tables.column(sweep, main[0]), strict=True)
        means = _listed([f"{cell} for {arm.name}" for arm, cell in cells if arm.runs])
        found = [
            f"No arm has a baseline to be compared with. On {main[0].label}, the mean is {means}."
        ]
    return found


def _outcome(comparison: Comparison) -> str:
    return comparison.judgement or comparison.verdict


def _primary(comparison: Comparison) -> str:
    arm, measure = comparison.arm, comparison.measure
    (difference, interval), _ = tables.difference_cells(comparison.difference, measure)
    within = f", with a 95% interval of {interval}" * bool(comparison.interval)
    return (
        f"On {measure.label}, the comparison that was named in advance, {arm.name} against "
        f"{arm.baseline} gives {difference}{within}: {_outcome(comparison)}."
    )


def _by_arm(measure: Quantity, comparisons: Sequence[Comparison]) -> str:
    baselines = {each.arm.baseline for each in comparisons}
    against = baselines.pop() if len(baselines) == 1 else "each arm's own baseline"
    groups: dict[str, list[str]] = {}
    for each in comparisons:
        (difference, _), _ = tables.difference_cells(each.difference, measure)
        groups.setdefault(_outcome(each), []).append(f"{each.arm.name} ({difference})")
    parts = []
    for outcome, names in sorted(groups.items(), key=lambda pair: pair[0].startswith("no ")):
        verb = ("has", "have") if outcome.startswith("no ") else ("is", "are")
        parts.append(f"{_listed(names)} {verb[len(names) > 1]} {_IN_WORDS.get(outcome, outcome)}")
    return f"On {measure.label}, against {against}, {'; '.join(parts)}."


def _first_seed(sweep: SweepResults, *path: str) -> list[tuple[str, int, list[dict[str, Any]]]]:
    """Each arm's list at `path`, from one seed that all arms have if there is one."""
    lists = {
        arm.name: {seed: found for seed, run in arm.runs.items() if (found := lookup(run, *path))}
        for arm in sweep.arms
    }
    seeds = [set(by_seed) for by_seed in lists.values() if by_seed]
    shared = set.intersection(*seeds) if seeds else set()
    return [
        (name, seed := min(shared or by_seed), by_seed[seed])
        for name, by_seed in lists.items()
        if by_seed
    ]


def _samples(sweep: SweepResults) -> list[dict[str, Any]]:
    items: dict[str, dict[str, Any]] = {}
    for name, seed, samples in _first_seed(sweep, "samples"):
        for sample in samples:
            item = {**sample, "picture": sweep.pictures.get(str(sample["id"])), "outputs": []}
            items.setdefault(sample["id"], item)["outputs"].append((name, seed, sample))
    return list(items.values())


def _fed(sweep: SweepResults) -> dict[tuple[str, ...], list[tuple[str, int, list]]]:
    """For each reference, every arm's seed, and its inputs with the reference's weight in them."""
    found: dict[tuple[str, ...], list[tuple[str, int, list]]] = {}
    for name, seed, examples in _first_seed(sweep, "fed"):
        for reference, example in {tuple(x["reference"]): x for x in examples}.items():
            inputs = list(zip(example["fed"], example["kept"], strict=False))
            found.setdefault(reference, []).append((name, seed, inputs))
    return found


def render(
    sweep: SweepResults,
    *,
    comparisons: Sequence[Comparison],
    main: Sequence[Quantity],
    means: ReportTable,
    differences: ReportTable,
    others: Sequence[ReportTable],
    figures: Sequence[tuple[Figure, bytes]],
) -> str:
    """`figures` pairs each figure with its SVG, and `main` has the measures of `means`."""
    source = (importlib.resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    drawn = [(figure, base64.b64encode(svg).decode()) for figure, svg in figures]
    worst = _first_seed(sweep, "audit", "worst")
    return environment.from_string(source).render(
        name=sweep.name,
        setting=notes.setting(sweep),
        warnings=notes.warnings(sweep, main),
        unfinished=notes.unfinished(sweep),
        means=means,
        differences=differences,
        all_differences=tables.differences_table(sweep, comparisons, compared(sweep.runs)),
        others=others,
        opening=[_question(sweep), *_findings(sweep, comparisons, main)],
        lead=[pair for pair in drawn if pair[0].name == _LEAD],
        figures=[pair for pair in drawn if pair[0].name != _LEAD],
        fed=_fed(sweep),
        worst=[(name, seed, pairs[:_WORST_AN_ARM]) for name, seed, pairs in worst],
        samples=_samples(sweep),
    )
