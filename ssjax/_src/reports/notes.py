"""The sentences that must travel with a table for its numbers to be read rightly."""

from collections.abc import Iterator, Mapping, Sequence

from ssjax._src.reports.comparisons import Comparison
from ssjax._src.reports.measures import Measure, lookup
from ssjax._src.reports.results import SweepResults

_MEANINGS = {
    "valid": "Valid: the share of decoded outputs that the task allows.",
    "length": "Length: mean words of an output.",
    "distinct": "Distinct: the share of outputs that are distinct.",
    "nll": "NLL: teacher-forced, in nats a token.",
    "kl": "KL: from the true distribution to the model's, in nats a sequence.",
    "recovery": "Recovery: the mass on valid tokens after a corrupted prefix.",
    "corruption_loss": "Corruption loss: the extra nats after a corrupted prefix.",
    "exposure_gap": (
        "Exposure gap: loss on the model's own history minus loss on the reference's, in nats a "
        "token. It does not rank methods: a model that ignores its prefix has none."
    ),
    "reference_share": "Reference share and replaced tokens count up to the evaluated step.",
}


def _estimate(sweep: SweepResults, measure: Measure) -> str:
    found = [lookup(run, "scores", "estimates", measure.key) for run in sweep.runs]
    methods = sorted({entry["method"] for entry in found if entry})
    if not methods:
        return ""
    errors = [e for entry in found if entry and (e := entry.get("standard_error")) is not None]
    how = " in some runs, ".join(methods) + (" in others" if len(methods) > 1 else "")
    error = f" (a run's standard error is at most {max(errors):.2g})" if errors else ""
    return f"{measure.label} was {how}{error}"


def on_measures(sweep: SweepResults, measures: Sequence[Measure]) -> list[str]:
    """Units, how exact measures were obtained, and what a short cell means."""
    notes = [_MEANINGS[measure.key] for measure in measures if measure.key in _MEANINGS]
    if estimates := [text for measure in measures if (text := _estimate(sweep, measure))]:
        notes.append(f"Estimates: {'; '.join(estimates)}.")
    for key, name, path in (
        ("sacrebleu", "SacreBLEU signature", ("scores", "sacrebleu_signature")),
        ("audit_contradictory", "Judge", ("audit", "judge")),
    ):
        found = sorted({text for run in sweep.runs if (text := lookup(run, *path))})
        if found and any(measure.key == key for measure in measures):
            notes.append(f"{name}: {', '.join(found)}.")
    if any(
        0 < len(measure.values(arm.runs.values())) < len(arm.runs)
        for arm in sweep.arms
        for measure in measures
    ):
        notes.append("(n=k): the mean is over the k seeds in which the measure is defined.")
    if any(len(arm.runs) == 1 for arm in sweep.arms):
        notes.append("A row of one seed has no spread: variation between seeds is not covered.")
    return notes


def on_differences(sweep: SweepResults, shown: Sequence[Comparison]) -> list[str]:
    """How to read the differences, and why some are absent."""
    notes = []
    if any(len(comparison.seeds) > 1 for comparison in shown):
        notes.append(
            "Each difference is over the seeds that both arms have. Covers: the variation that "
            "the interval allows for, from seeds or test items. Detectable: the smallest true "
            "difference that a study of this size would find 80% of the time. Intervals are not "
            "adjusted for the number of comparisons."
        )
    if any(len(comparison.seeds) == 1 for comparison in shown):
        notes.append(
            "With one seed, variation between seeds is not covered, so there is no verdict."
        )
    if any(len(comparison.seeds) > 1 and comparison.interval is None for comparison in shown):
        notes.append("Where every seed gave the same difference, there is no interval to give.")
    if sweep.primary and not any(comparison.role == "primary" for comparison in shown):
        notes.append(
            f"The primary comparison ({sweep.primary['method']} on {sweep.primary['measure']}) "
            "does not match exactly one arm with a paired result, so all are exploratory."
        )
    notes += [
        f"No difference is given for {arm.name}: it shares no finished seed with {arm.baseline}."
        for arm in sweep.arms
        for baseline in sweep.arms
        if baseline.name == arm.baseline and arm.runs and not arm.runs.keys() & baseline.runs.keys()
    ]
    return notes


def unfinished(sweep: SweepResults) -> list[str]:
    """A line for each failed run, and for each arm and reason that runs or audits are missing."""
    lines = []
    for arm in sweep.arms:
        lines += [f"Failed: {arm.name}, seed {k}: {cause}" for k, cause in arm.failures.items()]
        missing = [k for k in arm.seeds if k not in arm.runs and k not in arm.failures]
        lines += _missing(arm.name, {seed: arm.stale.get(seed, "") for seed in missing})
        lines += _missing(f"the audit of {arm.name}", arm.stale_audits)
    return lines


def _missing(what: str, reasons: Mapping[int, str]) -> Iterator[str]:
    for reason in dict.fromkeys(reasons.values()):
        seeds = [str(seed) for seed in reasons if reasons[seed] == reason]
        why = reason and f" (what is there does not stand: {reason})"
        yield f"Missing: {what}, seed{'s' * (len(seeds) > 1)} {', '.join(seeds)}{why}"
