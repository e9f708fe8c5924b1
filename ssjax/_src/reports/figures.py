"""What the report's figures show: curves and points, as means over each arm's seeds."""

import dataclasses
import re
from collections.abc import Callable, Container

import numpy as np

from ssjax._src.reports import quantities
from ssjax._src.reports.quantities import DAMAGE, LISTED, Result, lookup
from ssjax._src.reports.results import ArmResults, Cases, SweepResults, arm_names
from ssjax._src.runs.identity import lost_to_vocabularies

Curve = dict[float, float]
# A panel's title and unit, and how to get its curve from a result.
_Plotted = tuple[str, str, Callable[[Result], Curve]]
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


def _curves(sweep: SweepResults, x_label: str, *panels: _Plotted) -> list[Panel]:
    """Those of these panels for which some arm has a curve."""
    found = []
    for title, y_label, read in panels:
        series = {}
        for i, arm in enumerate(sweep.arms):
            curves = [curve for run in arm.runs.values() if (curve := read(run))]
            # Only where all seeds have a value: a mean over a changing set of seeds would jump.
            if curves and (x := sorted(set.intersection(*map(set, curves)))):
                by_seed = np.array([[curve[at] for at in x] for curve in curves], float)
                series[i] = Series(np.array(x), by_seed.mean(axis=0), _sd(by_seed))
        found += [Panel(title, x_label, y_label, series)] if series else []
    return found


def _points(sweep: SweepResults, x_key: str, y_key: str, x_label: str, y_label: str) -> Panel:
    series = {}
    for i, arm in enumerate(sweep.arms):
        pairs = [[LISTED[key].of(run) for key in (x_key, y_key)] for run in arm.runs.values()]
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
    titles = {"epsilon": "Scheduled ε", "reference_share": "Realised share"}
    panels = [(x, "share fed the reference", _logged("training", key)) for key, x in titles.items()]
    caption = "ε is the probability of feeding the reference token; under soft-mix, its weight."
    return Figure("epsilon", "Schedules", caption, _curves(sweep, "step", *panels), shared_y=True)


def _learning(sweep: SweepResults) -> Figure:
    keys = "cider sacrebleu chrf wer cer exact_match bits_per_byte kl recovery_kl nll_bound"
    known = [*(LISTED[key] for key in keys.split()), *quantities.further(sweep.runs)]
    labels = {each.score: each.label for each in known}
    panels = (
        ("Training loss", _NATS, _logged("training", "loss")),
        ("Validation NLL", _NATS, _logged("validation", "nll")),
        *((f"Validation {x}", x, _logged("validation", key)) for key, x in labels.items()),
    )
    caption = (
        "Training loss is on each method's own inputs and targets, so it does not compare methods. "
        "Validation NLL is always teacher-forced."
    )
    return Figure("learning", "Learning curves", caption, _curves(sweep, "step", *panels))


def _loss(sweep: SweepResults) -> Figure:
    key, kinds = "loss_by_position", ("reference", "greedy", "sampled")
    panels = [(f"{x.capitalize()} history", _NATS, _listed("scores", key, x)) for x in kinds]
    caption = (
        "Loss against the reference token, after the reference's prefix and after the model's "
        "own. The difference is the exposure gap, which does not rank methods."
    )
    return Figure(key, "Loss by position", caption, _curves(sweep, "position", *panels), True)


def _regret(sweep: SweepResults) -> Figure:
    key = "regret_by_position"
    panels = (
        ("Regret", "nats", _listed("scores", key, "regret")),
        ("Error on the data's prefixes", _NATS, _listed("scores", key, "data_error")),
        ("Excess error", "ratio", _listed("scores", key, "excess_error")),
    )
    caption = (
        "Regret sums the divergence from the oracle or reference checkpoint along the model's own "
        "prefixes. Excess error is a ratio, and unstable where the error on the data is near zero."
    )
    return Figure(key, "Regret by position", caption, _curves(sweep, "position", *panels))


def _recovery(sweep: SweepResults, key: str, unit: str, said: str = "") -> Figure:
    measure, path = LISTED[key], ("scores", f"{key}_by_distance")
    kinds = [(name.capitalize(), unit, _listed(*path, kind)) for kind, name in DAMAGE.items()]
    title = f"{measure.label[0].upper()}{measure.label[1:]} by kind and distance"
    caption = f"The prefix is corrupted on purpose. {measure.better.capitalize()} is better.{said}"
    return Figure(key, title, caption, _curves(sweep, "distance from the corruption", *kinds), True)


def trade(sweep: SweepResults) -> Figure:
    x_key, x_label = "corruption_loss", "corruption loss, nats (lower is better)"
    if LISTED["recovery"].values(sweep.runs):
        x_key, x_label = "recovery", "recovery (higher is better)"
    if quantities.recovery_headline(sweep.runs) == "recovery_kl":
        x_key, x_label = "recovery_kl", "recovery KL, nats (lower is better)"
    labels = {"kl": "KL, nats a sequence", "invalid_mass": "invalid mass", "nll": f"NLL, {_NATS}"}
    exact = quantities.measured([LISTED["kl"], LISTED["invalid_mass"]], sweep.runs)
    is_alike = not lost_to_vocabularies([run["scores"] for run in sweep.runs])
    panels = [
        _points(sweep, x_key, measure.key, x_label, labels[measure.key])
        for measure in exact or [LISTED["nll"]] * is_alike
    ]
    drawn = [panel for panel in panels if panel.series]
    caption = (
        "One point for each arm. The lower the point, the nearer the model is to the data's "
        "distribution. The horizontal axis says how well it predicts straight after a wrong token."
    )
    return Figure("fidelity_recovery", "Fidelity against recovery", caption, drawn)


def _audit(sweep: SweepResults) -> Figure:
    panel = ("", "contradictory share", _listed("audit", "by_position"))
    caption = "The share of kept targets that contradict the prefix that was presented."
    return Figure("audit", "Audit by position", caption, _curves(sweep, "position", panel))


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
        for panel in figure.panels[:1]:
            series = {names.index(sweep.arms[i].name): each for i, each in panel.series.items()}
            panels.append(dataclasses.replace(panel, title=case, series=series))
    return dataclasses.replace(figure, panels=panels)
