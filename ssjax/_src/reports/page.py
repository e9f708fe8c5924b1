"""The report as one HTML page that needs no other file, and opens with its findings in words."""

from collections.abc import Sequence

from ssjax._src.measures.scoring import gathered
from ssjax._src.reports import html, notes, samples, tables
from ssjax._src.reports.differences import Comparison
from ssjax._src.reports.figures import Figure
from ssjax._src.reports.quantities import Quantity, compared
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
    found = [_primary(sweep, each) for each in comparisons if each.role == "primary"]
    for measure in dict.fromkeys([*main[:1], *filter(None, sides)]):
        own = [each for each in comparisons if each.measure == measure]
        if any(each.role != "primary" for each in own):
            found.append(_by_arm(measure, own))
    if not found and main:
        arms = [arm for arm in sweep.arms if arm.runs]
        means = _listed([f"{tables.mean_cell(sweep, arm, main[0])} for {arm.name}" for arm in arms])
        return [f"No arm has a baseline to compare with. On {main[0].label}, the mean is {means}."]
    return found


def _primary(sweep: SweepResults, each: Comparison) -> str:
    (difference, interval), _ = tables.difference_cells(each.difference, each.measure)
    within = f", with a 95% interval of {interval}" * bool(each.covers)
    return (
        f"On {each.measure.label}, the comparison that was named in advance, {each.arm.name} "
        f"against {each.arm.baseline} gives {difference}{within}: {each.judgement or each.verdict}."
    ) + (f" It takes {spent}." if (spent := tables.cost(sweep, each.arm)) else "")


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


def render(
    sweep: SweepResults,
    comparisons: Sequence[Comparison],
    main: Sequence[Quantity],
    parts: Sequence[tables.ReportTable],
    figures: Sequence[tuple[Figure, bytes]],
    columns: Sequence[samples.Column],
) -> str:
    """`parts` begins with the means of `main` and their differences. Each figure has its SVG."""
    warnings = notes.warnings(sweep.arms, lambda arm: notes.concerns(arm, main))
    return html.render(
        "report.html",
        name=sweep.name,
        opening=[_question(sweep), *_findings(sweep, comparisons, main)],
        alerts=notes.unfinished(sweep) + warnings,
        tables=parts,
        all_differences=tables.differences_table(sweep, comparisons, compared(sweep.runs)),
        figures=figures,
        fed=html.fed_by_reference(samples.first_seed(sweep, "fed")),
        worst=samples.first_seed(sweep, "audit", "worst"),
        samples=samples.packed(columns, sweep.pictures_by_id, [x.score for x in main]),
        setting=notes.setting(sweep),
    )
