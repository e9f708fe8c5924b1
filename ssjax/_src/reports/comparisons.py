"""Pairs each arm with its baseline, seed by seed, and says what the difference shows."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ssjax._src.measures.table import DESCRIPTIONS, Pooling
from ssjax._src.reports import statistics
from ssjax._src.reports.quantities import Quantity, Result, compared, lookup
from ssjax._src.reports.results import ArmResults, SweepResults
from ssjax._src.runs import identity


@dataclasses.dataclass(frozen=True)
class Comparison:
    """An arm minus its baseline. `lost` counts each one's seeds that diverged, or are infinite."""

    arm: ArmResults
    measure: Quantity
    seeds: list[int]
    difference: statistics.PairedDifference
    role: str
    lost: tuple[int, int]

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
        verdict = self._on_finished
        worse = {"higher": "lower", "lower": "higher"}.get(self.measure.better)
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
    pairs: Iterable[tuple[Result, Result]], measures: Sequence[Quantity]
) -> dict[str, list[Quantity]]:
    """By cause, those of these measures that some pair has on both sides, and cannot share."""
    # An audit reads what the exposure gap does.
    keys = {m: "exposure_gap" if m.path[0] == "audit" else m.score for m in measures}
    # A part of a measure can have a value where the measure itself has none.
    asked, causes = dict.fromkeys(filter(None, keys.values())), dict[Quantity, str]()
    for a, b in pairs:
        found = identity.unshared(asked | a["scores"], b["scores"])
        for measure, key in keys.items():
            if key in found and len(measure.values([a, b])) == 2:
                causes.setdefault(measure, found[key])
    return {cause: [m for m in measures if causes.get(m) == cause] for cause in causes.values()}


def pairs_of(arm: ArmResults, baseline: ArmResults) -> list[tuple[Result, Result]]:
    return [(run, baseline.runs[seed]) for seed, run in arm.runs.items() if seed in baseline.runs]


def item_values(run: Result, measure: Quantity, name: str) -> np.ndarray | None:
    """Each item's or group's part in a score, if the run has that. `name` is for warnings."""
    key, items, groups = measure.score, run.get("items", {}), run.get("groups")
    pooling = DESCRIPTIONS[key].pooling if key in DESCRIPTIONS and not measure.replaces else None
    names, width, formula = pooling or Pooling(())
    if not names:
        rows = [(value, 1) for value in items.get(key, [])]
    elif len(names) == 1:
        rows = items.get(names[0], [])
    else:
        rows = list(zip(*(items.get(name, []) for name in names), strict=False))
    units = range(len(rows)) if groups is None else groups
    is_whole = len(units) == len(rows) and all(len(x) == width and None not in x for x in rows)
    if not is_whole or len(set(units)) < 2:
        return None
    counts = np.array(rows, float)
    with np.errstate(all="ignore"):
        score, values = formula(counts.sum(0)), statistics.pseudo_values(counts, formula, groups)
    if not np.isclose(score, measure.values([run])[0], rtol=1e-3, atol=1e-4):
        logging.getLogger("ssjax").warning(
            "%s: the per-item values give %s %.4f, not its score of %.4f; "
            "its interval leaves out test items",
            *(name, measure.key, score, measure.of(run)),
        )
        return None
    return values if np.isfinite(values).all() else None


def difference(
    measure: Quantity, ours: Mapping[str, Result], theirs: Mapping[str, Result]
) -> statistics.PairedDifference:
    """Each side has its runs by name, in the order of their seeds. All must define the measure."""
    runs = [*ours.items(), *theirs.items()]
    by_seed = np.subtract(*np.split(np.array([measure.of(run) for _, run in runs], float), 2))
    rows = [row for name, run in runs if (row := item_values(run, measure, name)) is not None]
    if len(rows) < len(runs) or len(set(map(len, rows))) > 1:
        return statistics.paired_difference(by_seed)
    return statistics.paired_difference(by_seed, np.subtract(*np.split(np.array(rows), 2)))


def _role(sweep: SweepResults, arm: ArmResults, baseline: ArmResults, measure: Quantity) -> str:
    """A comparison is primary if it was planned before any of its pairs had both results."""
    if sweep.primary is None:
        return ""
    method, key = sweep.primary["method"], sweep.primary["measure"]
    # Several arms of one method would be several chances, so none of them is the primary one.
    named = [other.name for other in sweep.arms if other.name == method]
    named = named or [other.name for other in sweep.arms if other.method == method]
    was_planned = all(
        f"{method}:{key}" in (lookup(run, "primary", sweep.split) for run in pair)
        for pair in pairs_of(arm, baseline)
    )
    is_primary = named == [arm.name] and measure.is_named(key) and was_planned
    return "primary" if is_primary else "exploratory"


def compare(sweep: SweepResults) -> list[Comparison]:
    """Every arm against its baseline, on each measure that they share under some seed."""
    measures, found = compared(sweep.runs), []
    for pair in sweep.pairs:
        arm, baseline = pair
        left_out = {m for each in unshared(pairs_of(*pair), measures).values() for m in each}
        for measure in measures:
            seeds = [k for k in arm.runs if measure.values(x.runs.get(k, {}) for x in pair)[1:]]
            if seeds and measure not in left_out:
                sides = [{f"{x.name}, seed {k}": x.runs[k] for k in seeds} for x in pair]
                paired, role = difference(measure, *sides), _role(sweep, *pair, measure)
                lost = len(arm.lost(measure)), len(baseline.lost(measure))
                found.append(Comparison(arm, measure, seeds, paired, role, lost))
    return found
