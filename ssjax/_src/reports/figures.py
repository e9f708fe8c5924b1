"""What the report's figures show: curves and points, as means over each arm's seeds."""

import re
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ssjax._src.reports import quantities
from ssjax._src.reports.differences import compare
from ssjax._src.reports.quantities import DAMAGE, LISTED, Quantity, Result, lookup
from ssjax._src.reports.results import ArmResults, Cases, SweepResults
from ssjax._src.runs.identity import lost_to_vocabularies

_NATS = "nats a token"
_NUMBER = re.compile(r"-?[\d.]+(e[-+]?\d+)?")
_LEARNT = "cider sacrebleu chrf wer cer exact_match bits_per_byte kl recovery_kl nll_bound"


class Series(NamedTuple):
    """One arm's marks. A curve has the spread of `y`; a point has that of `x` too.

    Points with the same `line` are joined, in the sweep's order.
    """

    x: np.ndarray
    y: np.ndarray
    y_sd: np.ndarray
    x_sd: np.ndarray | None = None
    line: tuple = ()


class Strip(NamedTuple):
    """One arm's line in a plot of one measure: each seed's value, and the baseline's mean with the
    ends of the 95% interval of the difference added to it."""

    values: list[float]
    baseline: float | None = None
    interval: tuple[float, float] | None = None


class Panel(NamedTuple):
    """One pair of axes. `series` is keyed by the arm's name, in the sweep's order."""

    title: str
    x_label: str
    y_label: str
    series: dict[str, Any]  # All are of `Series`, or all of `Strip`.
    has_zero: bool = False

    @property
    def has_strips(self) -> bool:
        return any(isinstance(each, Strip) for each in self.series.values())


class Figure(NamedTuple):
    """Panels that belong together. `name` is the PDF file's."""

    name: str
    title: str
    caption: str
    panels: list[Panel]
    shared_y: bool = False

    @property
    def columns(self) -> int:
        if any(panel.has_strips for panel in self.panels):
            return 1
        return 2 if len(self.panels) == 4 else min(3, len(self.panels))

    def only(self, arms: Container[str]) -> "Figure":
        kept = [
            {name: x for name, x in each.series.items() if name in arms} for each in self.panels
        ]
        panels = [each._replace(series=x) for each, x in zip(self.panels, kept, strict=True)]
        return self._replace(panels=panels)


def _sd(by_seed: np.ndarray) -> np.ndarray:
    return by_seed.std(axis=0, ddof=1) if len(by_seed) > 1 else np.zeros(by_seed.shape[1:])


def _curve(run: Result, path: list[str]) -> dict[float, float]:
    """The values under a key of a log, by step, or those of a list, by their place from 1."""
    if path[0] in ("training", "validation"):
        points = [(line.get("step"), line.get(path[1])) for line in run.get(path[0], [])]
    else:
        counts, values = lookup(run, *path[:-1], "count") or [], lookup(run, *path) or []
        places = lookup(run, *path[:-1], "position") or range(1, len(values) + 1)
        points = [(lookup(places, i), y) for i, y in enumerate(values) if lookup(counts, i) != 0]
    return dict(point for point in points if None not in point)


def _curves(
    sweep: SweepResults, x_label: str, place: str, panels: Iterable[tuple[str, str, str]]
) -> list[Panel]:
    """Of these titles, units and keys under a `place` in a result, those that some arm has."""
    found = []
    for title, unit, key in panels:
        series, path = {}, [*place.split(), key]
        for arm in sweep.arms:
            curves = [curve for run in arm.runs.values() if (curve := _curve(run, path))]
            # Only where all seeds have a value: a mean over a changing set of seeds would jump.
            if curves and (x := sorted(set.intersection(*map(set, curves)))):
                by_seed = np.array([[curve[at] for at in x] for curve in curves], float)
                series[arm.name] = Series(np.array(x), by_seed.mean(axis=0), _sd(by_seed))
        found += [Panel(title, x_label, unit, series)] if series else []
    return found


def _line(arm: ArmResults) -> tuple:
    """What arms share that differ only in a number: their last varied value or name's end."""
    if not arm.varied:
        stem, _, last = arm.method.rpartition("_")
        return (stem,) if _NUMBER.fullmatch(last) else ()
    *others, (field, last) = arm.varied.items()
    return (arm.method, *others, field) if _NUMBER.fullmatch(str(last)) else ()


def trade(sweep: SweepResults) -> Figure:
    """Fidelity against recovery: a point for each arm."""
    x_key, x_label = "corruption_loss", "corruption loss, nats (lower is better)"
    if LISTED["recovery"].values(sweep.runs):
        x_key, x_label = "recovery", "recovery (higher is better)"
    if quantities.recovery_headline(sweep.runs) == "recovery_kl":
        x_key, x_label = "recovery_kl", "recovery KL, nats (lower is better)"
    labels = {"kl": "KL, nats a sequence", "invalid_mass": "invalid mass", "nll": f"NLL, {_NATS}"}
    exact = quantities.measured([LISTED["kl"], LISTED["invalid_mass"]], sweep.runs)
    is_alike = not lost_to_vocabularies([run["scores"] for run in sweep.runs])
    panels = []
    for measure in exact or [LISTED["nll"]] * is_alike:
        series = {}
        for arm in sweep.arms:
            pairs = [[LISTED[x_key].of(run), measure.of(run)] for run in arm.runs.values()]
            if defined := [pair for pair in pairs if None not in pair]:
                x, y = np.hsplit(np.array(defined, float), 2)
                series[arm.name] = Series(x.mean(0), y.mean(0), _sd(y), _sd(x), _line(arm))
        panels += [Panel("", x_label, labels[measure.key], series)] if series else []
    caption = (
        "One point for each arm. The lower the point, the nearer the model is to the data's "
        "distribution. The horizontal axis says how well it predicts straight after a wrong token."
    )
    return Figure("fidelity_recovery", "Fidelity against recovery", caption, panels)


def _by_arm(sweep: SweepResults, name: str, title: str, measures: Sequence[Quantity]) -> Figure:
    panels = []
    for measure in measures:
        strips = {arm.name: Strip(x) for arm in sweep.arms if (x := arm.values(measure))}
        for each in compare(sweep, [measure]):
            baseline = float(np.mean(sweep.baseline_of(each.arm).values(measure)))
            ends = each.difference.interval if each.difference.seeds > 1 else None
            interval = ends and (baseline + ends[0], baseline + ends[1])
            strips[each.arm.name] = Strip(strips[each.arm.name].values, baseline, interval)
        label = measure.label + f" ({measure.better} is better)" * bool(measure.better)
        panels += [Panel("", label, "", strips)] if strips else []
    caption = (
        "A small ring is one seed, and the large mark their mean. The bar is the 95% interval of "
        "the paired difference, set off from the baseline's mean, which is dashed: a difference "
        "is clear if its bar does not reach that line."
    )
    return Figure(name, title, caption, panels)


def _drift(sweep: SweepResults) -> Figure:
    kinds = [("Entropy drift", _NATS, "drift"), ("The part from its own tokens", _NATS, "history")]
    panels = _curves(sweep, "position", "scores entropy_drift_by_position", kinds)
    caption = (
        "Loss on the model's own samples, less its loss on the data, and the part of that which "
        "comes from reading its own tokens. A perfect model has 0."
    )
    panels = [panel._replace(has_zero=True) for panel in panels]
    return Figure("entropy_drift", "Entropy drift by position", caption, panels, shared_y=True)


def _epsilon(sweep: SweepResults) -> Figure:
    unit = "share fed the reference"
    shares = [("Scheduled ε", unit, "epsilon"), ("Realised share", unit, "reference_share")]
    caption = "ε is the probability of feeding the reference token; under soft-mix, its weight."
    return Figure("epsilon", "Schedules", caption, _curves(sweep, "step", "training", shares), True)


def _learning(sweep: SweepResults) -> Figure:
    known = [*(LISTED[key] for key in _LEARNT.split()), *quantities.further(sweep.runs)]
    scores = {each.score: (f"Validation {each.label}", each.label, each.score) for each in known}
    panels = _curves(sweep, "step", "training", [("Training loss", _NATS, "loss")])
    panels += _curves(
        sweep, "step", "validation", [("Validation NLL", _NATS, "nll"), *scores.values()]
    )
    caption = (
        "Training loss is on each method's own inputs and targets, so it does not compare methods. "
        "Validation NLL is always teacher-forced."
    )
    return Figure("learning", "Learning curves", caption, panels)


def _loss(sweep: SweepResults) -> Figure:
    kinds = [(f"{x.capitalize()} history", _NATS, x) for x in ("reference", "greedy", "sampled")]
    panels = _curves(sweep, "position", "scores loss_by_position", kinds)
    caption = (
        "Loss against the reference token, after the reference's prefix and after the model's "
        "own. The difference is the exposure gap, which does not rank methods."
    )
    return Figure("loss_by_position", "Loss by position", caption, panels, shared_y=True)


def _regret(sweep: SweepResults) -> Figure:
    data = "Error on the data's prefixes", _NATS, "data_error"
    parts = [("Regret", "nats", "regret"), data, ("Excess error", "ratio", "excess_error")]
    panels = _curves(sweep, "position", "scores regret_by_position", parts)
    caption = (
        "Regret sums the divergence from the oracle or reference checkpoint along the model's own "
        "prefixes. Excess error is a ratio, and unstable where the error on the data is near zero."
    )
    return Figure("regret_by_position", "Regret by position", caption, panels)


def _recovery(sweep: SweepResults, key: str, unit: str, said: str = "") -> Figure:
    measure, kinds = LISTED[key], [(name.capitalize(), unit, x) for x, name in DAMAGE.items()]
    panels = _curves(sweep, "distance from the corruption", f"scores {key}_by_distance", kinds)
    title = f"{measure.label[0].upper()}{measure.label[1:]} by kind and distance"
    caption = f"The prefix is corrupted on purpose. {measure.better.capitalize()} is better.{said}"
    return Figure(key, title, caption, panels, shared_y=True)


def _audit(sweep: SweepResults) -> Figure:
    panels = _curves(sweep, "position", "audit", [("", "contradictory share", "by_position")])
    caption = "The share of kept targets that contradict the prefix that was presented."
    return Figure("audit", "Audit by position", caption, panels)


def plan(sweep: SweepResults, main: Sequence[Quantity] = ()) -> list[Figure]:
    """Every figure, the most needed first. One that does not apply to this sweep has no panels."""
    main = main or sweep.main_measures
    own = [x for x in quantities.further(sweep.runs) if x not in main[:1]]
    on_slips = " Own slips are in each model's own samples, so their prefixes differ."
    return [
        _by_arm(sweep, "primary", main[0].label if main else "", main[:1]),
        _by_arm(sweep, "own_measures", "Your own measures", own),
        *(make(sweep) for make in (trade, _drift, _epsilon, _learning, _loss, _regret)),
        _recovery(sweep, "recovery_kl", "KL from the oracle, nats", on_slips),
        _recovery(sweep, "recovery", "mass on valid tokens"),
        _recovery(sweep, "corruption_loss", "extra nats"),
        _audit(sweep),
    ]


def trade_by_case(cases: Cases) -> Figure:
    """Fidelity against recovery, with a panel a case."""
    found = {case: trade(sweep) for case, sweep in cases.items()}
    panels = [x._replace(title=case) for case, each in found.items() for x in each.panels[:1]]
    return next(iter(found.values()))._replace(panels=panels)
