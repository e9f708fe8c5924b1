"""The sentences that must travel with a table for its numbers to be read rightly.

They say what its measures mean, what they were measured on and with, and which runs are missing.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from ssjax._src.measures.matching import USUAL
from ssjax._src.measures.scoring import caveat_lines, gathered
from ssjax._src.reports.differences import Comparison, side_by_side, unshared
from ssjax._src.reports.quantities import SCORES, Quantity, Result, lookup, measured
from ssjax._src.reports.results import ArmResults, Cases, SweepResults
from ssjax._src.reports.schema import printable
from ssjax._src.runs.identity import BASELINE, PRETRAINED
from ssjax._src.settings.fields import DEFAULTS, is_option

GROUPED = "The turns of a conversation are not independent, so an interval takes them as one item."
_COUNTS = {
    "left_out": "the scores leave out {:,} of the split's rows, as too long for the model",
    "seen_in_training": "it was trained on {:,} of these examples, so its scores are too good",
}
_MODELS = {BASELINE: "its baseline", PRETRAINED: "pretrained by the sweep"}
# An arm's description gives the other fields of the standard method.
_UNDESCRIBED = ("method.temperature.", "method.dagger.", "method.gumbel_noise")
# These go without saying while they are at their defaults, with the exceptions below.
_QUIET = ("eval.", "train.", "sweep.", "method.kind", "method.options.", "model.options.")
_ALWAYS = ("eval.beams", "eval.samples", "train.batch_size", "train.steps")


def joined(separator: str, *parts: str | None) -> str:
    """Those that are not empty."""
    return separator.join(filter(None, parts))


def meanings(runs: Sequence[Result], measures: Sequence[Quantity]) -> list[str]:
    """What each measure is, how it was estimated, sacreBLEU's signature, and the audit's judge."""
    estimates, sources = [], []
    for measure in measures:
        if found := [entry for run in runs if (entry := measure.estimate(run))]:
            methods = sorted({entry["method"] for entry in found})
            how = " in some runs, ".join(methods) + " in others" * (len(methods) > 1)
            if errors := [entry["standard_error"] for entry in found if "standard_error" in entry]:
                how += f" (a run's standard error is at most {max(errors):.2g})"
            estimates.append(f"{measure.label} was {how}")
        name, path = f"{measure.label} signature", ("scores", f"{measure.key}_signature")
        if measure.key == "audit_contradictory":
            name, path = "Judge", ("audit", "judge")
        if texts := sorted({text for run in runs if (text := lookup(run, *path))}):
            sources.append(f"{name}: {', '.join(texts)}.")
    said = dict.fromkeys(measure.note for measure in measures if measure.note)
    return [*said, *[f"Estimates: {'; '.join(estimates)}."] * bool(estimates), *sources]


def caveats(runs: Iterable[Result], measures: Sequence[Quantity]) -> list[str]:
    """Why these runs' values of these measures may mislead, a line for each reason."""
    lines = []
    for run in runs:
        scores = run["scores"]
        lines += caveat_lines({x.label: lookup(scores, "caveats", x.path[-1]) for x in measures})
        if any(each.score not in ("", "step") for each in measured(measures, [run])):
            lines += [text.format(scores[key]) for key, text in _COUNTS.items() if scores.get(key)]
    return list(dict.fromkeys(lines))


def concerns(arm: ArmResults, measures: Sequence[Quantity]) -> list[str]:
    """The warnings given before training, outdated results, and the caveats of these measures."""
    outdated = dict.fromkeys(run["identity"].outdated for run in arm.runs.values())
    again = [f"{why}; run the sweep again" for why in outdated if why]
    return [*arm.warnings, *again, *caveats(arm.runs.values(), measures)]


def warnings(arms: Sequence[ArmResults], of: Callable[[ArmResults], list[str]]) -> list[str]:
    """Each warning once, with the names of its arms unless all have it."""
    found = gathered((arm.name, text) for arm in arms for text in dict.fromkeys(of(arm)))
    return [
        f"Warning{(' for ' + ', '.join(dict.fromkeys(names))) * (len(names) < len(arms))}: {text}"
        for text, names in found.items()
    ]


def left_out(opening: str, causes: Mapping[Quantity, str]) -> list[str]:
    found = gathered((measure.label, cause) for measure, cause in causes.items())
    return [f"{opening}, since {cause}: {'; '.join(labels)}." for cause, labels in found.items()]


def unlike(arms: Sequence[ArmResults], measures: Sequence[Quantity]) -> list[str]:
    firsts = [next(iter(arm.runs.values())) for arm in arms if arm.runs]
    return left_out("Not comparable between all arms", unshared([firsts], measures))


def on_means(
    arms: Sequence[ArmResults], measures: Sequence[Quantity], *, across_cases: bool = False
) -> list[str]:
    """What the measures are, where they may mislead, and what a short cell means."""
    notes = meanings([run for arm in arms for run in arm.runs.values()], measures)
    notes += [f"{x}." for x in warnings(arms, lambda arm: caveats(arm.runs.values(), measures))]
    notes += [] if across_cases else unlike(arms, measures)
    cells = [(arm, len(arm.values(m)), arm.lost(m)) for arm in arms for m in measures]
    if any(lost and (count or arm.diverged) for arm, count, lost in cells):
        notes.append(
            "Failed: the seeds that diverged, or whose score is not finite. The mean after it is "
            "of the other seeds, and so flatters the arm."
        )
    if any(0 < count < len(arm.runs) and not lost for arm, count, lost in cells):
        notes.append("(n=k): the mean is over the k seeds in which the measure is defined.")
    if any(len(arm.runs) == 1 for arm in arms):
        notes.append("A row of one seed has no spread: variation between seeds is not covered.")
    return notes


def on_differences(
    sweep: SweepResults, shown: Sequence[Comparison], measures: Sequence[Quantity]
) -> list[str]:
    """How to read the differences, and why some are absent."""
    notes, found = [], [each.difference for each in shown]
    if any(each.seeds > 1 for each in found):
        notes.append(
            "Each difference is over the seeds that both arms have. Covers: the variation that "
            "the interval allows for, from seeds or test items. Detectable: the smallest true "
            "difference that a study of this size would find 80% of the time. Intervals are not "
            "adjusted for the number of comparisons."
        )
    if any(each.seeds == 1 for each in found):
        notes.append("With one seed, variation between seeds is not covered: there is no verdict.")
    if any(each.seeds > 1 and each.margin is None for each in found):
        notes.append("Where every seed gave the same difference, there is no interval to give.")
    if sweep.primary and not any(each.role == "primary" for each in shown):
        notes.append(
            f"The primary comparison ({sweep.primary.method} on {sweep.primary.measure}) was named "
            "after its results, or does not match exactly one arm with a paired result, so all "
            "are exploratory."
        )
    if any("groups" in run for run in sweep.runs) and any(each.items for each in found):
        notes.append(GROUPED)
    for arm, baseline in sweep.pairs:
        pairs = side_by_side(arm, baseline)
        notes += left_out(f"Left out for {arm.name}", unshared(pairs, measures))
        if arm.runs and not pairs:
            notes.append(
                f"Left out: {arm.name}, which shares no finished seed with {baseline.name}."
            )
    return notes


def unfinished(sweep: SweepResults) -> list[str]:
    """A line for each failed run, and for each arm and reason that runs or audits are missing."""
    lines = []
    for arm in sweep.arms:
        lines += [f"Failed: {arm.name}, seed {k}: {cause}" for k, cause in arm.failures.items()]
        absent = {k: arm.stale.get(k, "") for k in arm.seeds if k not in arm.runs | arm.failures}
        for what, reasons in ((arm.name, absent), (f"the audit of {arm.name}", arm.stale_audits)):
            for reason, seeds in gathered(reasons.items()).items():
                which = f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
                why = reason and f" (what is there does not stand: {reason})"
                lines.append(f"Missing: {what}, {which}{why}")
    return lines


def fields_of(arm: ArmResults) -> dict[str, str]:
    fields = {printable(n): printable(x) for n, x in arm.wanted.config.items() if x is not None}
    if fields.get("sweep.pretrain_steps") == "0":
        del fields["sweep.pretrain_steps"]
    if arm.wanted.steps is not None:
        fields["train.steps"] = str(arm.wanted.steps)
    for role in ("start", "teacher", "judge"):
        if model := getattr(arm.wanted, role):
            fields[role] = _MODELS.get(model, model)
    return fields


def take(fields: dict[str, str], prefix: str = "") -> str:
    """Lists the fields whose names begin so, and removes them."""
    return ", ".join(f"{name}={fields.pop(name)}" for name in [*fields] if name.startswith(prefix))


def data_name(arm: ArmResults) -> str | None:
    return arm.data.name or fields_of(arm).get("data.task")


def data_of(arm: ArmResults) -> str:
    sizes = (
        f"{size.items:,} {split} items" + f" with {size.texts:,} texts" * (size.texts != size.items)
        for split, size in arm.data.sizes.items()
    )
    fingerprint = arm.wanted.fingerprint
    return joined(", ", data_name(arm), *sizes, fingerprint and f"fingerprint {fingerprint[:12]}")


def absent(sweep: SweepResults) -> list[Quantity]:
    """No table shows these, so their caveats say why."""
    return [measure for measure in SCORES if not measure.values(sweep.runs)]


def setting(sweep: SweepResults) -> list[str]:
    """Each field's first value, then how each arm departs from those, then the warnings."""
    given = [fields_of(arm) for arm in sweep.arms]
    usual = DEFAULTS | {"eval.tokenize": USUAL}
    quiet = (name for own in given for name in own if name.startswith(_QUIET))
    defaults = {name: printable(usual.get(name, "unset")) for name in quiet if name not in _ALWAYS}
    data, first, departures = next(filter(None, map(data_of, sweep.arms)), ""), dict[str, str](), {}
    for arm, own in zip(sweep.arms, given, strict=True):
        other = {
            name: value
            for name, value in (own | defaults | own).items()
            if name in defaults or name.startswith(_UNDESCRIBED) or not name.startswith("method.")
            if first.setdefault(name, value) != value and (name in own or not is_option(name))
        }
        departures[f"For {arm.name}"] = joined(
            "; ", take(other), data_of(arm) * (data_of(arm) != data)
        )
    first = {name: value for name, value in first.items() if value != defaults.get(name)}
    start = (
        f"each seed first trained {sweep.pretrain_steps:,} teacher-forced steps, and every arm "
        "went on from there; an arm's steps are counted after those"
    )
    parts = {
        "Data": joined("; ", data, take(first, "data.")),
        "Model": take(first, "model."),
        "Start": start * bool(sweep.pretrain_steps),
        "Settings": take(first),
    }
    lines = [f"{label}: {text}" for label, text in (parts | departures).items() if text]
    return lines + warnings(sweep.arms, lambda arm: concerns(arm, absent(sweep)))


def by_case(cases: Cases, of: Callable[[SweepResults], list[str]]) -> list[str]:
    """Each case's lines, after its name. Cases can have been run with different flags."""
    return [joined(". ", case, line) for case, sweep in cases.items() for line in of(sweep)]
