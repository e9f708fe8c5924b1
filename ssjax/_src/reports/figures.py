"""What the report's figures show: curves and points, as means over each arm's seeds."""

import re
from collections.abc import Container, Iterable
from typing import NamedTuple

import numpy as np

from ssjax._src.reports import quantities
from ssjax._src.reports.quantities import DAMAGE, LISTED, Result, lookup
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


class Panel(NamedTuple):
    """One pair of axes. `series` is keyed by the arm's name, in the sweep's order."""

    title: str
    x_label: str
    y_label: str
    series: dict[str, Series]


class Figure(NamedTuple):
    """Panels that belong together. `name` is the PDF file's."""

    name: str
    title: str
    caption: str
    panels: list[Panel]
    shared_y: bool = False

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
        points = [(i + 1, y) for i, y in enumerate(values) if lookup(counts, i) != 0]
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


def plan(sweep: SweepResults) -> list[Figure]:
    """Every figure. One that does not apply to this sweep has no panels."""
    on_slips = " Own slips are in each model's own samples, so their prefixes differ."
    return [
        *(make(sweep) for make in (_epsilon, _learning, _loss, _regret)),
        _recovery(sweep, "recovery_kl", "KL from the oracle, nats", on_slips),
        _recovery(sweep, "recovery", "mass on valid tokens"),
        _recovery(sweep, "corruption_loss", "extra nats"),
        trade(sweep),
        _audit(sweep),
    ]


def trade_by_case(cases: Cases) -> Figure:
    """Fidelity against recovery, with a panel a case."""
    found = {case: trade(sweep) for case, sweep in cases.items()}
    panels = [x._replace(title=case) for case, each in found.items() for x in each.panels[:1]]
    return next(iter(found.values()))._replace(panels=panels)
