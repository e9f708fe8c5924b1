"""The report as one HTML page that needs no other file, and opens with its findings in words."""

import base64
import importlib.resources
from collections.abc import Sequence
from typing import Any

import jinja2

from ssjax._src.measures.scoring import gathered
from ssjax._src.reports import notes, tables
from ssjax._src.reports.differences import Comparison
from ssjax._src.reports.figures import Figure
from ssjax._src.reports.quantities import Quantity, compared, lookup
from ssjax._src.reports.results import SweepResults

# After the lead measure, these say what a method costs and what it buys.
_SIDES = ("kl invalid_mass nll", "recovery_kl recovery corruption_loss")


def _listed(words: Sequence[str]) -> str:
    return notes.joined(" and ", ", ".join(words[:-1]), words[-1])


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
        arms = [arm for arm in sweep.arms if arm.runs]
        means = _listed([f"{tables.mean_cell(sweep, arm, main[0])} for {arm.name}" for arm in arms])
        return [f"No arm has a baseline to compare with. On {main[0].label}, the mean is {means}."]
    return found


def _primary(each: Comparison) -> str:
    (difference, interval), _ = tables.difference_cells(each.difference, each.measure)
    within = f", with a 95% interval of {interval}" * bool(each.covers)
    return (
        f"On {each.measure.label}, the comparison that was named in advance, {each.arm.name} "
        f"against {each.arm.baseline} gives {difference}{within}: {each.judgement or each.verdict}."
    )


def _by_arm(measure: Quantity, comparisons: Sequence[Comparison]) -> str:
    baselines = {each.arm.baseline for each in comparisons}
    against = baselines.pop() if len(baselines) == 1 else "each arm's own baseline"
    outcomes, parts = gathered((each, each.judgement or each.verdict) for each in comparisons), []
    for outcome in sorted(outcomes, key=lambda outcome: outcome.startswith("no ")):
        cells = [
            (x.arm, tables.difference_cells(x.difference, measure)[0]) for x in outcomes[outcome]
        ]
        names = _listed([f"{arm.name} ({difference})" for arm, (difference, _) in cells])
        verb = ("has", "have") if outcome.startswith("no ") else ("is", "are")
        parts.append(f"{names} {verb[len(cells) > 1]} {outcome}")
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
            item = {**sample, "picture": sweep.pngs.get(str(sample["id"])), "outputs": []}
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
    comparisons: Sequence[Comparison],
    main: Sequence[Quantity],
    parts: Sequence[tables.ReportTable],
    figures: Sequence[tuple[Figure, bytes]],
) -> str:
    """`parts` begins with the means of `main` and their differences. Each figure has its SVG."""
    source = (importlib.resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    warnings = notes.warnings(sweep.arms, lambda arm: notes.concerns(arm, main))
    return environment.from_string(source).render(
        name=sweep.name,
        opening=[_question(sweep), *_findings(sweep, comparisons, main)],
        alerts=notes.unfinished(sweep) + warnings,
        tables=parts,
        all_differences=tables.differences_table(sweep, comparisons, compared(sweep.runs)),
        figures=[(figure, base64.b64encode(svg).decode()) for figure, svg in figures],
        fed=_fed(sweep),
        worst=_first_seed(sweep, "audit", "worst"),
        samples=_samples(sweep),
        setting=notes.setting(sweep),
    )
