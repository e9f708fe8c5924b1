"""How much of its baseline's error after damage each arm removes, and whether that meets an aim."""

from collections.abc import Callable, Mapping

import numpy as np

from ssjax._src.errors import refuse_if
from ssjax._src.reports import tables
from ssjax._src.reports.measures import DAMAGE, MEASURES
from ssjax._src.reports.results import ArmResults, Cases, SweepResults
from ssjax._src.reports.statistics import paired_difference

# Each model's own slips are in other prefixes, so no baseline stands for them.
KINDS = tuple(kind for kind in DAMAGE if not kind.startswith("own"))
# In nats. A share of less would be mostly noise.
_LEAST = 0.01
_ONE_TOKEN = ("substitute", "insert", "delete")


def _paired_means(key: str, arm: ArmResults, baseline: ArmResults) -> tuple[float, float] | None:
    """Of the arm and the baseline. A seed with no finite value must not just drop out."""
    seeds = [seed for seed in arm.runs if seed in baseline.runs]
    own, theirs = (MEASURES[key].values(each.runs[s] for s in seeds) for each in (arm, baseline))
    if not len(own) == len(theirs) == len(seeds) > 0:
        return None
    return sum(own) / len(seeds), sum(theirs) / len(seeds)


def _share(kind: str, arm: ArmResults, baseline: ArmResults) -> float | None:
    means = _paired_means(f"recovery_kl_{kind}_1", arm, baseline)
    return 1 - means[0] / means[1] if means and means[1] > _LEAST else None


def _grid(
    cases: Cases, title: str, note: str, cell: Callable[[ArmResults, ArmResults], str]
) -> tables.Table:
    def column(sweep: SweepResults) -> dict[str, str]:
        arms = {arm.name: arm for arm in sweep.arms}
        return {
            arm.name: cell(arm, arms[arm.baseline]) + tables.shortfall(arm)
            for arm in sweep.arms
            if arm.baseline
        }

    columns = {case or sweep.name: column(sweep) for case, sweep in cases.items()}
    return tables.of_columns(title, columns, [note])


def shares_table(cases: Cases, kind: str) -> tables.Table:
    """A row an arm and a column a case."""

    def cell(arm: ArmResults, baseline: ArmResults) -> str:
        share = _share(kind, arm, baseline)
        return tables.UNDEFINED if share is None else f"{share:z.1%}"

    note = (
        "One less the ratio of the arm's mean recovery KL to its baseline's, on the same seeds. "
        f"Below 0, the arm is worse. It is n/a if the baseline's is under {_LEAST:g} nats."
    )
    return _grid(cases, f"Recovery KL removed: {DAMAGE[kind]}", note, cell)


def verdicts_table(cases: Cases, most_kl: float, least: Mapping[str, float]) -> tables.Table:
    """Which parts of an aim each arm misses. `least` has a share for some kinds of damage."""

    def cell(arm: ArmResults, baseline: ArmResults) -> str:
        kl = _paired_means("kl", arm, baseline)
        shares = {kind: _share(kind, arm, baseline) for kind in least}
        if kl is None:
            return tables.UNDEFINED
        missed = ["KL"] * (kl[0] - kl[1] > most_kl)
        missed += [kind for kind, x in shares.items() if x is not None and x < least[kind]]
        unknown = [f"{kind} n/a" for kind, share in shares.items() if share is None]
        return ", ".join([*missed, *unknown]) or "met"

    wanted = "".join(f", {share:.0%} for {kind}" for kind, share in least.items())
    note = (
        f"A cell names what is missed, by the means over seeds: at most {most_kl:g} nats of KL "
        f"over the baseline's; and of its recovery KL, a removed share of at least{wanted[1:]}."
    )
    return _grid(cases, "What each arm misses of the aim", note, cell)


def _extra_losses(arm: ArmResults, seeds: list[int]) -> np.ndarray:
    """Summed over the three tokens after the damage, as `[seeds, kinds]`. NaN where one lacks."""
    keys = [[f"corruption_loss_{kind}_{i}" for i in (1, 2, 3)] for kind in _ONE_TOKEN]
    found = [[[MEASURES[key].of(arm.runs[s]) for key in row] for row in keys] for s in seeds]
    return np.array(found, float).reshape(-1, len(keys), 3).sum(2)


def damage_table(sweep: SweepResults) -> tables.Table:
    """On real text, the cost of one wrong, added or dropped token, and the mean of the three."""
    measure, arms = MEASURES["corruption_loss"], {arm.name: arm for arm in sweep.arms}
    refuse_if(
        not measure.values(sweep.runs),
        "`damage` needs the corruption loss of real text; for an exact task, use `removed KIND`",
    )
    columns = [*_ONE_TOKEN, "mean", "difference", "95% interval", "removed"]
    rows = []
    for arm in sweep.arms:
        baseline = arms[arm.baseline or arm.name]
        seeds = [seed for seed in arm.runs if seed in baseline.runs]
        own, theirs = _extra_losses(arm, seeds), _extra_losses(baseline, seeds)
        cells = []
        if seeds and np.isfinite([own, theirs]).all():
            cells = [f"{mean:z.2f}" for mean in (*own.mean(0), own.mean())]
            if baseline is not arm:
                cells += tables.difference_cells(
                    paired_difference((own - theirs).mean(1)), measure
                )[0]
                cells += (
                    [f"{1 - own.mean() / theirs.mean():z.0%}"] if theirs.mean() > _LEAST else []
                )
        cells += [tables.UNDEFINED] * (len(columns) - len(cells))
        cells[-1] += tables.shortfall(arm)
        rows.append(tables.Row(arm.name, "", cells))
    note = (
        "Extra nats, summed over the three tokens after the damage, as means over seeds. The last "
        "three columns set the mean over the kinds against the baseline's, paired by seed."
    )
    return tables.Table("Extra loss after damage", columns, range(len(columns)), rows, [note])
