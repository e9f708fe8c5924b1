"""What the report's figures show: curves and points, as means over each arm's seeds."""

import dataclasses
import re
from collections.abc import Callable, Container

import numpy as np

from ssjax._src.reports.measures import (
    DAMAGE,
    MEASURES,
    Result,
    further,
    lookup,
    measured,
    recovery_headline,
)
from ssjax._src.reports.results import ArmResults, Cases, SweepResults, arm_names
from ssjax._src.runs.identity import lost_to_vocabularies

Curve = dict[float, float]
_NATS = "nats a token"
_NUMBER = re.compile(r"-?[\d.]+(e[-+]?\d+)?")


@dataclasses.dataclass(frozen=True)
class Series:
    """One arm's marks. A curve has the spread of `y`; a point has that of `x` too.

    Points with the same `line` are joined, in the sweep's order.
    """

    x: np.ndarray
    y: np.ndarray
    y_sd: np.ndarray
    x_sd: np.ndarray | None = None
    line: tuple = ()


@dataclasses.dataclass(frozen=True)
class Panel:
    """One pair of axes. `series` is keyed by the arm's place in the sweep."""

    title: str
    x_label: str
    y_label: str
    series: dict[int, Series]


@dataclasses.dataclass(frozen=True)
class Figure:
    """Panels that belong together. `name` is the PDF file's."""

    name: str
    title: str
    caption: str
    panels: list[Panel]
    shared_y: bool = False


def _sd(by_seed: np.ndarray) -> np.ndarray:
    return by_seed.std(axis=0, ddof=1) if len(by_seed) > 1 else np.zeros(by_seed.shape[1:])


def _logged(log: str, key: str) -> Callable[[Result], Curve]:
    return lambda run: {
        line["step"]: line[key]
        for line in run.get(log, [])
        if line.get("step") is not None and line.get(key) is not None
    }


def _listed(*path: str) -> Callable[[Result], Curve]:
    def curve(run: Result) -> Curve:
        counts = lookup(run, *path[:-1], "count") or []
        values = enumerate(lookup(run, *path) or [])
        return {i + 1: y for i, y in values if y is not None and lookup(counts, i) != 0}

    return curve


def _mean_curve(arm: ArmResults, read: Callable[[Result], Curve]) -> Series | None:
    curves = [curve for run in arm.runs.values() if (curve := read(run))]
    # Only where all seeds have a value: a mean over a changing set of seeds would jump.
    x = sorted(set.intersection(*map(set, curves))) if curves else []
    if not x:
        return None
    by_seed = np.array([[curve[at] for at in x] for curve in curves], float)
    return Series(np.array(x), by_seed.mean(axis=0), _sd(by_seed))


def _curves(
    sweep: SweepResults, title: str, x: str, y: str, read: Callable[[Result], Curve]
) -> Panel:
    series = {i: line for i, arm in enumerate(sweep.arms) if (line := _mean_curve(arm, read))}
    return Panel(title, x, y, series)


def _points(sweep: SweepResults, x_key: str, y_key: str, x_label: str, y_label: str) -> Panel:
    series = {}
    for i, arm in enumerate(sweep.arms):
        pairs = [[MEASURES[key].of(run) for key in (x_key, y_key)] for run in arm.runs.values()]
        if defined := [pair for pair in pairs if None not in pair]:
            x, y = np.hsplit(np.array(defined, float), 2)
            series[i] = Series(x.mean(axis=0), y.mean(axis=0), _sd(y), _sd(x), _line(arm))
    return Panel("", x_label, y_label, series)


def _line(arm: ArmResults) -> tuple:
    """What arms share that differ only in a number: their last varied value or name's end."""
    if not arm.varied:
        stem, _, last = arm.method.rpartition("_")
        return (stem,) if _NUMBER.fullmatch(last) else ()
    *others, (field, last) = arm.varied.items()
    return (arm.method, *others, field) if _NUMBER.fullmatch(str(last)) else ()


def _epsilon(sweep: SweepResults) -> Figure:
    panels = [
        _curves(sweep, title, "step", "share fed the reference", _logged("training", key))
        for key, title in (("epsilon", "Scheduled ε"), ("reference_share", "Realised share"))
    ]
    caption = "ε is the probability of feeding the reference token; under soft-mix, its weight."
    return Figure("epsilon", "Schedules", caption, panels, shared_y=True)


def _learning(sweep: SweepResults) -> Figure:
    panels = [
        _curves(sweep, "Training loss", "step", _NATS, _logged("training", "loss")),
        _curves(sweep, "Validation NLL", "step", _NATS, _logged("validation", "nll")),
    ]
    keys = "cider sacrebleu chrf wer cer exact_match bits_per_byte kl recovery_kl"
    known = {key: MEASURES[key] for key in keys.split()} | {m.score: m for m in further(sweep.runs)}
    for measure in known.values():
        read = _logged("validation", str(measure.path[1]))
        panels.append(_curves(sweep, f"Validation {measure.label}", "step", measure.label, read))
    caption = (
        "Training loss is on each method's own inputs and targets, so it does not compare methods. "
        "Validation NLL is always teacher-forced."
    )
    return Figure("learning", "Learning curves", caption, panels)


def _loss(sweep: SweepResults) -> Figure:
    panels = [
        _curves(
            sweep,
            f"{history.capitalize()} history",
            "position",
            _NATS,
            _listed("scores", "loss_by_position", history),
        )
        for history in ("reference", "greedy", "sampled")
    ]
    caption = (
        "Loss against the reference token, after the reference's prefix and after the model's "
        "own. The difference is the exposure gap, which does not rank methods."
    )
    return Figure("loss_by_position", "Loss by position", caption, panels, shared_y=True)


def _regret(sweep: SweepResults) -> Figure:
    panels = [
        _curves(sweep, title, "position", unit, _listed("scores", "regret_by_position", key))
        for key, title, unit in (
            ("regret", "Regret", "nats"),
            ("data_error", "Error on the data's prefixes", _NATS),
            ("excess_error", "Excess error", "ratio"),
        )
    ]
    caption = (
        "Regret sums the divergence from the oracle or reference checkpoint along the model's own "
        "prefixes. Excess error is a ratio, and unstable where the error on the data is near zero."
    )
    return Figure("regret_by_position", "Regret by position", caption, panels)


def _recovery(sweep: SweepResults, key: str, unit: str, said: str) -> Figure:
    panels = [
        _curves(
            sweep,
            name.capitalize(),
            "distance from the corruption",
            unit,
            _listed("scores", f"{key}_by_distance", kind),
        )
        for kind, name in DAMAGE.items()
    ]
    label = MEASURES[key].label
    title = f"{label[0].upper()}{label[1:]} by kind and distance"
    return Figure(key, title, f"The prefix is corrupted on purpose. {said}", panels, shared_y=True)


def trade(sweep: SweepResults) -> Figure:
    x_key, x_label = "corruption_loss", "corruption loss, nats (lower is better)"
    if MEASURES["recovery"].values(sweep.runs):
        x_key, x_label = "recovery", "recovery (higher is better)"
    if recovery_headline(sweep.runs) == "recovery_kl":
        x_key, x_label = "recovery_kl", "recovery KL, nats (lower is better)"
    labels = {"kl": "KL, nats a sequence", "invalid_mass": "invalid mass", "nll": f"NLL, {_NATS}"}
    exact = measured([MEASURES["kl"], MEASURES["invalid_mass"]], sweep.runs)
    is_alike = not lost_to_vocabularies([run["scores"] for run in sweep.runs])
    panels = [
        _points(sweep, x_key, measure.key, x_label, labels[measure.key])
        for measure in exact or [MEASURES["nll"]] * is_alike
    ]
    caption = (
        "One point for each arm. The lower the point, the nearer the model is to the data's "
        "distribution. The horizontal axis says how well it predicts straight after a wrong token."
    )
    return Figure("fidelity_recovery", "Fidelity against recovery", caption, panels)


def _audit(sweep: SweepResults) -> Figure:
    panel = _curves(sweep, "", "position", "contradictory share", _listed("audit", "by_position"))
    caption = "The share of kept targets that contradict the prefix that was presented."
    return Figure("audit", "Audit by position", caption, [panel])


def plan(sweep: SweepResults) -> list[Figure]:
    """Every figure. One that does not apply to this sweep has no panels."""
    figures = [
        _epsilon(sweep),
        _learning(sweep),
        _loss(sweep),
        _regret(sweep),
        _recovery(
            sweep,
            "recovery_kl",
            "KL from the oracle, nats",
            "Lower is better. Own slips are in each model's own samples, so their prefixes differ.",
        ),
        _recovery(sweep, "recovery", "mass on valid tokens", "Higher is better."),
        _recovery(sweep, "corruption_loss", "extra nats", "Lower is better."),
        trade(sweep),
        _audit(sweep),
    ]
    return [
        dataclasses.replace(figure, panels=[panel for panel in figure.panels if panel.series])
        for figure in figures
    ]


def only(figure: Figure, arms: Container[int]) -> Figure:
    """The figure with just these arms, under the same keys."""
    panels = [
        dataclasses.replace(panel, series={i: x for i, x in panel.series.items() if i in arms})
        for panel in figure.panels
    ]
    return dataclasses.replace(figure, panels=panels)


def trade_by_case(cases: Cases) -> Figure:
    """Fidelity against recovery, with a panel a case. Series are keyed as in `arm_names`."""
    names, panels = arm_names(cases), []
    for case, sweep in cases.items():
        figure = trade(sweep)
        panel = figure.panels[0]
        series = {names.index(sweep.arms[i].name): each for i, each in panel.series.items()}
        if series:
            panels.append(dataclasses.replace(panel, title=case, series=series))
    return dataclasses.replace(figure, panels=panels)
