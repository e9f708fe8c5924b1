"""Tables of what each arm gains after damage to a prefix, and what that costs, over a baseline."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ssjax._src.errors import refuse_if
from ssjax._src.measures.table import CORRUPTIONS
from ssjax._src.reports import tables
from ssjax._src.reports.comparisons import unshared
from ssjax._src.reports.quantities import DAMAGE, LISTED
from ssjax._src.reports.results import ArmResults, Cases, SweepResults
from ssjax._src.reports.statistics import paired_difference
from ssjax._src.reports.tables import UNDEFINED, ArmRow, ReportTable

# Each model's own slips are in other prefixes, so no baseline stands for them.
KINDS = tuple(kind for kind in DAMAGE if not kind.startswith("own"))
_LEAST = 0.01  # A share of less would be mostly noise.
_ONE_TOKEN = ("substitute", "insert", "delete")


def _paired(key: str, *arms: ArmResults) -> np.ndarray:
    """As `[arms, seeds]`, on the seeds that all have. NaN where it is undefined, or not shared."""
    quantity = LISTED[key]
    seeds = [seed for seed in arms[0].runs if all(seed in arm.runs for arm in arms)]
    values = np.array([[quantity.of(arm.runs[seed]) for seed in seeds] for arm in arms], float)
    pairs = [(arms[0].runs[seed], arm.runs[seed]) for arm in arms[1:] for seed in seeds]
    return values * np.nan if unshared(pairs, [quantity]) else values


def _gains(key: str, baseline: ArmResults, *arms: ArmResults) -> np.ndarray:
    """Each arm less the baseline, on the seeds where all are defined."""
    values = _paired(key, baseline, *arms)
    return (values[1:] - values[0])[:, np.isfinite(values).all(0)]


def _means(key: str, arm: ArmResults, baseline: ArmResults) -> np.ndarray:
    """NaN unless every seed has a value: one with an infinite divergence must not just drop out."""
    values = _paired(key, arm, baseline)
    return values.mean(1) if values.size else np.full(2, np.nan)


def _oracle_share(kind: str, *arms: ArmResults) -> float | None:
    own, oracles = _gains(f"recovery_{kind}_1", *arms)
    if not len(own) or oracles.mean() <= max(paired_difference(oracles).margin or 0, _LEAST):
        return None
    return float(own.mean() / oracles.mean())


def oracle_share_table(sweep: SweepResults, mark: Mapping[str, float] | None = None) -> ReportTable:
    """How much of the oracle's recovery an arm has without an oracle, and at what cost in KL.

    It has a row for each arm whose sweep also has its coin with oracle targets. A pass `mark` has
    the most extra `kl`, and the least `share`.
    """
    rows = []
    for arm, baseline in sweep.pairs:
        trio = baseline, arm, sweep.arm(arm.oracle or arm.name)
        if not (arm.oracle and len(extra := _gains("kl", *trio)[0])):
            continue
        kl, shares = paired_difference(extra), [_oracle_share(kind, *trio) for kind in CORRUPTIONS]
        cells = [
            str(len(extra)) + f"; {len(arm.diverged)} diverged" * bool(arm.diverged),
            f"{kl.mean:+z.3f}" + (f" ± {kl.margin:.3f}" if kl.margin else ""),
            *(UNDEFINED if share is None else f"{share:z.2f}" for share in shares),
        ]
        if mark:
            missed = ["KL"] * (kl.mean > mark["kl"])
            missed += ["recovery"] * (shares[0] is not None and shares[0] < mark["share"])
            met = "no gain to match" if shares[0] is None else "met"
            cells.append(f"misses {' and '.join(missed)}" if missed else met)
        rows.append(ArmRow(arm.name, f"against {arm.oracle}", cells))
    columns = ["seeds", "extra KL", *(f"share, {kind}" for kind in CORRUPTIONS)]
    numeric = range(len(columns))
    said = [
        "Extra KL: over the baseline's, in nats a sequence, with the half-width of its 95% "
        "interval. Share: the arm's gain in recovery over the baseline, straight after that "
        "damage, divided by the gain of oracle targets under the same pick and ε. It is n/a unless "
        f"the oracle's gain is above {_LEAST:g} and its interval above zero."
    ]
    if mark:
        columns.append("aim")
        said.append(
            f"Aim: a mean extra KL of at most {mark['kl']:g}, with a share of at least "
            f"{mark['share']:g} after a substitution."
        )
    return ReportTable("Recovery without an oracle", columns, numeric, rows, said)


def _removed(kind: str, arm: ArmResults, baseline: ArmResults) -> float:
    own, theirs = _means(f"recovery_kl_{kind}_1", arm, baseline)
    return 1 - own / theirs if theirs > _LEAST else np.nan


def _by_case(
    cases: Cases, title: str, note: str, cell: Callable[[ArmResults, ArmResults], str]
) -> ReportTable:
    columns = {
        case or sweep.name: {a.name: cell(a, b) + tables.shortfall(a) for a, b in sweep.pairs}
        for case, sweep in cases.items()
    }
    return tables.of_columns(title, columns, [note])


def removed_table(cases: Cases, kind: str) -> ReportTable:
    """How much of its baseline's error after this kind of damage each arm removes."""

    def cell(arm: ArmResults, baseline: ArmResults) -> str:
        return UNDEFINED if np.isnan(share := _removed(kind, arm, baseline)) else f"{share:z.1%}"

    note = (
        "One less the ratio of the arm's mean recovery KL to its baseline's, on the same seeds. "
        f"Below 0, the arm is worse. It is n/a if the baseline's is under {_LEAST:g} nats."
    )
    return _by_case(cases, f"Recovery KL removed: {DAMAGE[kind]}", note, cell)


def verdicts_table(cases: Cases, most_kl: float, least: Mapping[str, float]) -> ReportTable:
    """Which parts of an aim each arm misses. `least` has a share for some kinds of damage."""

    def cell(arm: ArmResults, baseline: ArmResults) -> str:
        if np.isnan(extra := np.subtract(*_means("kl", arm, baseline))):
            return UNDEFINED
        shares = {kind: _removed(kind, arm, baseline) for kind in least}
        missed = ["KL"] * bool(extra > most_kl) + [x for x in least if shares[x] < least[x]]
        return ", ".join(missed + [f"{x} n/a" for x in least if np.isnan(shares[x])]) or "met"

    wanted = ", ".join(f"{share:.0%} for {kind}" for kind, share in least.items())
    note = (
        f"A cell names what is missed, by the means over seeds: at most {most_kl:g} nats of KL "
        f"over the baseline's; and of its recovery KL, a removed share of at least {wanted}."
    )
    return _by_case(cases, "What each arm misses of the aim", note, cell)


def _damage_cells(arm: ArmResults, baseline: ArmResults) -> Sequence[str]:
    keys = [[f"corruption_loss_{kind}_{i}" for kind in _ONE_TOKEN] for i in (1, 2, 3)]
    losses = np.sum([[_paired(key, arm, baseline) for key in row] for row in keys], 0)
    if not (losses.size and np.isfinite(losses).all()):
        return []
    own, theirs = losses.swapaxes(0, 1)  # Each is [kinds, seeds].
    cells = [f"{mean:z.2f}" for mean in (*own.mean(1), own.mean())]
    if baseline is arm:
        return cells
    difference = paired_difference((own - theirs).mean(0))
    cells += tables.difference_cells(difference, LISTED["corruption_loss"])[0]
    return cells + ([f"{1 - own.mean() / theirs.mean():z.0%}"] if theirs.mean() > _LEAST else [])


def damage_table(sweep: SweepResults) -> ReportTable:
    """On real text, the cost of one wrong, added or dropped token, and the mean of the three."""
    refuse_if(
        not LISTED["corruption_loss"].values(sweep.runs),
        "`damage` needs the corruption loss of real text; for an exact task, use `removed KIND`",
    )
    columns, rows = [*_ONE_TOKEN, "mean", "difference", "95% interval", "removed"], []
    for arm in sweep.arms:
        cells = [*_damage_cells(arm, sweep.arm(arm.baseline or arm.name))]
        cells += [UNDEFINED] * (len(columns) - len(cells))
        cells[-1] += tables.shortfall(arm)
        rows.append(ArmRow(arm.name, "", cells))
    note = (
        "Extra nats, summed over the three tokens after the damage, as means over seeds. The last "
        "three columns set the mean over the kinds against the baseline's, paired by seed. A "
        "row is n/a if a value is not finite, or the arm and its baseline do not share the measure."
    )
    return ReportTable("Extra loss after damage", columns, range(len(columns)), rows, [note])
