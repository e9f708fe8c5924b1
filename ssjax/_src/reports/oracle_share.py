"""How much of the oracle's recovery an arm has without an oracle, and at what cost in KL."""

import numpy as np

from ssjax._src.reports.measures import CORRUPTIONS, MEASURES, Measure
from ssjax._src.reports.results import ArmResults, SweepResults
from ssjax._src.reports.statistics import paired_difference
from ssjax._src.reports.tables import UNDEFINED, Row, Table

MOST_KL = 0.05
LEAST_SHARE = 0.9

_COLUMNS = ["seeds", "extra KL", *(f"share, {kind}" for kind in CORRUPTIONS), "aim"]
_NOTES = [
    "Extra KL: over the baseline's, in nats a sequence, with the half-width of its 95% interval.",
    "Share: the arm's gain in recovery over the baseline, straight after that damage, divided by "
    "the gain of oracle targets under the same pick and ε. It is n/a unless the oracle's gain is "
    "above 0.01 and its interval above zero.",
    f"Aim: a mean extra KL of at most {MOST_KL:g}, with a share of at least {LEAST_SHARE:g} after "
    "a substitution.",
]


def _gains(measure: Measure, baseline: ArmResults, *arms: ArmResults) -> np.ndarray:
    """Each arm less the baseline, as `[arms, seeds]`, on the seeds that all of them have."""
    by_seed = [
        measure.values(arm.runs.get(seed, {}) for arm in (baseline, *arms))
        for seed in baseline.runs
    ]
    whole = np.reshape([row for row in by_seed if len(row) > len(arms)], (-1, 1 + len(arms)))
    return (whole[:, 1:] - whole[:, :1]).T


def _share(kind: str, arm: ArmResults, baseline: ArmResults, oracle: ArmResults) -> float | None:
    own, oracles = _gains(MEASURES[f"recovery_{kind}_1"], baseline, arm, oracle)
    if not len(own) or oracles.mean() <= max(paired_difference(oracles).margin or 0, 0.01):
        return None
    return own.mean() / oracles.mean()


def _verdict(extra_kl: float, share: float | None) -> str:
    missed = ["KL"] * (extra_kl > MOST_KL)
    missed += ["recovery"] * (share is not None and bool(share < LEAST_SHARE))
    if missed:
        return f"misses {' and '.join(missed)}"
    return "no gain to match" if share is None else "met"


def oracle_share_table(sweep: SweepResults) -> Table:
    """A row for each arm whose sweep also has its coin with oracle targets."""
    arms, rows = {arm.name: arm for arm in sweep.arms}, []
    for arm in sweep.arms:
        if arm.baseline is None or arm.oracle is None:
            continue
        baseline, oracle = arms[arm.baseline], arms[arm.oracle]
        extra = _gains(MEASURES["kl"], baseline, arm, oracle)[0]
        if not len(extra):
            continue
        kl = paired_difference(extra)
        shares = [_share(kind, arm, baseline, oracle) for kind in CORRUPTIONS]
        cells = [
            str(len(extra)),
            f"{kl.mean:+z.3f}" + (f" ± {kl.margin:.3f}" if kl.margin else ""),
            *(UNDEFINED if share is None else f"{share:z.2f}" for share in shares),
            _verdict(kl.mean, shares[0]),
        ]
        rows.append(Row(arm.name, f"against {oracle.name}", cells))
    return Table("Recovery without an oracle", _COLUMNS, range(len(_COLUMNS) - 1), rows, _NOTES)
