"""Pairs each arm with its baseline, seed by seed, and says what the difference shows."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence

import numpy as np

from ssjax._src.measures.pooled import POOLED, ratio
from ssjax._src.reports import statistics
from ssjax._src.reports.measures import Measure, Result, compared
from ssjax._src.reports.results import ArmResults, SweepResults
from ssjax._src.runs import identity


@dataclasses.dataclass(frozen=True)
class Comparison:
    """An arm minus its baseline. `lost` counts each one's seeds that diverged, or are infinite."""

    arm: ArmResults
    measure: Measure
    seeds: list[int]
    difference: statistics.Difference
    role: str
    lost: tuple[int, int] = (0, 0)

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.difference.interval

    @property
    def covers(self) -> str:
        if self.interval is None:
            return ""
        if len(self.seeds) == 1:
            return "items only"
        return "seeds and items" if self.difference.items else "seeds only"

    @property
    def verdict(self) -> str:
        """The direction of a clear difference, or why there is none.

        The seeds that are left flatter a side that has lost some, so only its defeat can be clear.
        """
        verdict, worse = (
            self._on_finished,
            {"higher": "lower", "lower": "higher"}.get(self.measure.better),
        )
        if self.lost[0] and verdict != worse:
            return f"no verdict: it failed in {_seeds(self.lost[0])}"
        if self.lost[1] and verdict != self.measure.better:
            return f"no verdict: the baseline failed in {_seeds(self.lost[1])}"
        return verdict

    @property
    def _on_finished(self) -> str:
        if len(self.seeds) == 1:
            return "no verdict: one seed"
        if self.interval is None and abs(self.difference.mean) > 1e-12:
            return "no verdict: no spread"
        if self.interval is None or self.interval[0] <= 0 <= self.interval[1]:
            return "no clear difference"
        return "higher" if self.difference.mean > 0 else "lower"

    @property
    def judgement(self) -> str:
        """Empty unless the measure ranks models: a lower exposure gap is not a better one."""
        if not self.measure.better or self.verdict not in ("higher", "lower"):
            return ""
        return "better" if self.verdict == self.measure.better else "worse"


def _seeds(count: int) -> str:
    return f"{count} seed{'s' * (count > 1)}"


def unshared(
    pairs: Iterable[tuple[Result, Result]], measures: Sequence[Measure]
) -> dict[str, list[Measure]]:
    """By cause, those of these measures that some pair has on both sides, and cannot share."""
    causes: dict[Measure, str] = {}
    for pair in pairs:
        if found := identity.unshared(pair[0]["scores"], pair[1]["scores"]):
            for measure in measures:
                # An audit reads what the exposure gap does.
                key = "exposure_gap" if measure.path[0] == "audit" else measure.score
                if key in found and len(measure.values(pair)) == 2:
                    causes.setdefault(measure, found[key])
    return {cause: [m for m in measures if causes.get(m) == cause] for cause in causes.values()}


def pairs_of(arm: ArmResults, baseline: ArmResults) -> list[tuple[Result, Result]]:
    return [(run, baseline.runs[seed]) for seed, run in arm.runs.items() if seed in baseline.runs]


def _item_counts(run: Result, key: str) -> tuple[np.ndarray, statistics.Statistic] | None:
    """What each item adds to a corpus score, and the score as a function of the totals."""
    items = run.get("items", {})
    pooled = None if key in run.get("users", ()) else POOLED.get(key)
    names, width, statistic = pooled or ((), 2, ratio)
    if not names:
        rows = [(value, 1) for value in items.get(key, [])]
    elif len(names) == 1:
        rows = items.get(names[0], [])
    else:
        rows = list(zip(*(items.get(name, []) for name in names), strict=False))
    if len(rows) < 2 or any(len(row) != width or None in row for row in rows):
        return None
    return np.array(rows, float), statistic


def item_values(run: Result, measure: Measure, name: str) -> np.ndarray | None:
    """Each item's part in a run's score, if the run has that. `name` is the run's, for warnings."""
    if measure.path[0] != "scores" or not (found := _item_counts(run, str(measure.path[1]))):
        return None
    counts, statistic = found
    with np.errstate(all="ignore"):
        score, values = statistic(counts.sum(axis=0)), statistics.pseudo_values(counts, statistic)
    if not np.isclose(score, measure.values([run])[0], rtol=1e-3, atol=1e-4):
        logging.getLogger("ssjax").warning(
            "%s: the per-item values give %s %.4f, not its score of %.4f; "
            "its interval leaves out test items",
            *(name, measure.key, score, measure.of(run)),
        )
        return None
    return values if np.isfinite(values).all() else None


def _compare(
    arm: ArmResults, baseline: ArmResults, measure: Measure, role: str
) -> Comparison | None:
    pairs = {
        seed: values
        for seed, run in arm.runs.items()
        if len(values := measure.values([run, baseline.runs.get(seed, {})])) == 2
    }
    if not pairs:
        return None
    by_seed = np.array([ours - theirs for ours, theirs in pairs.values()], float)
    sides = [
        item_values(side.runs[seed], measure, f"{side.name}, seed {seed}")
        for side in (arm, baseline)
        for seed in pairs
    ]
    rows = [row for row in sides if row is not None]
    by_item = None
    if len(rows) == len(sides) and len({len(row) for row in rows}) == 1:
        by_item = np.array(rows[: len(pairs)]) - np.array(rows[len(pairs) :])
    difference = statistics.paired_difference(by_seed, by_item)
    lost = len(arm.lost(measure)), len(baseline.lost(measure))
    return Comparison(arm, measure, list(pairs), difference, role, lost)


def _was_named_in_advance(sweep: SweepResults, arm: ArmResults, baseline: ArmResults) -> bool:
    """Whether the primary comparison was planned before any of its pairs had both results."""
    planned = "{method}:{measure}".format(**sweep.primary) if sweep.primary else None
    return all(
        any(run.get("primary", {}).get(sweep.split) == planned for run in pair)
        for pair in pairs_of(arm, baseline)
    )


def _role(sweep: SweepResults, arm: ArmResults, baseline: ArmResults, measure: Measure) -> str:
    if sweep.primary is None:
        return ""
    # Several arms of one method would be several chances, so none of them is the primary one.
    method = sweep.primary["method"]
    named = [other.name for other in sweep.arms if other.name == method] or [
        other.name for other in sweep.arms if other.method == method
    ]
    is_primary = named == [arm.name] and measure.is_named(sweep.primary["measure"])
    return (
        "primary" if is_primary and _was_named_in_advance(sweep, arm, baseline) else "exploratory"
    )


def compare(sweep: SweepResults) -> list[Comparison]:
    """Every arm against its baseline, on each measure that they share under some seed."""
    arms, measures, found = {arm.name: arm for arm in sweep.arms}, compared(sweep.runs), []
    for arm in sweep.arms:
        if arm.baseline is None or arm.baseline == arm.name:
            continue
        baseline = arms[arm.baseline]
        left_out = [
            m for each in unshared(pairs_of(arm, baseline), measures).values() for m in each
        ]
        found += [
            _compare(arm, baseline, measure, _role(sweep, arm, baseline, measure))
            for measure in measures
            if measure not in left_out
        ]
    return [comparison for comparison in found if comparison is not None]
