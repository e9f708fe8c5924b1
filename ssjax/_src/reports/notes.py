"""The sentences that must travel with a table for its numbers to be read rightly.

They say what its measures mean, what they were measured on and with, and which runs are missing.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from ssjax._src.measures.matching import USUAL
from ssjax._src.reports.comparisons import Comparison, pairs_of, unshared
from ssjax._src.reports.quantities import SCORES, Quantity, caveats, compared, lookup, signatures
from ssjax._src.reports.results import ArmResults, Cases, SweepResults
from ssjax._src.reports.schema import printable
from ssjax._src.runs.identity import BASELINE, PRETRAINED
from ssjax._src.settings.fields import DEFAULTS, is_option

GROUPED = "The turns of a conversation are not independent, so an interval takes them as one item."
_MODELS = {BASELINE: "its baseline", PRETRAINED: "pretrained by the sweep"}
# An arm's description gives the other fields of the standard method.
_UNDESCRIBED = ("method.temperature.", "method.dagger.", "method.gumbel_noise")
# These go without saying while they are at their defaults, with the exceptions below.
_QUIET = ("eval.", "train.", "sweep.", "method.kind", "method.options.", "model.options.")
_ALWAYS = ("eval.beams", "eval.samples", "train.batch_size", "train.steps")


def _estimate(sweep: SweepResults, measure: Quantity) -> str:
    found = [lookup(run, "scores", "estimates", measure.path[-1]) for run in sweep.runs]
    methods = sorted({entry["method"] for entry in found if entry})
    if not methods:
        return ""
    errors = [e for entry in found if entry and (e := entry.get("standard_error")) is not None]
    how = " in some runs, ".join(methods) + (" in others" if len(methods) > 1 else "")
    error = f" (a run's standard error is at most {max(errors):.2g})" if errors else ""
    return f"{measure.label} was {how}{error}"


def _caveats(arm: ArmResults, measures: Sequence[Quantity]) -> list[str]:
    return list(dict.fromkeys(line for run in arm.runs.values() for line in caveats(run, measures)))


def _of_setting(arm: ArmResults) -> list[str]:
    outdated = dict.fromkeys(run["identity"].outdated for run in arm.runs.values())
    return [*arm.warnings, *(f"{why}; run the sweep again" for why in outdated if why)]


def _warnings(sweep: SweepResults, of: Callable[[ArmResults], list[str]]) -> list[tuple[str, str]]:
    """Each warning once, after a label that names its arms unless all have it."""
    found = []
    for warning in dict.fromkeys(text for arm in sweep.arms for text in of(arm)):
        names = [arm.name for arm in sweep.arms if warning in of(arm)]
        scope = "" if len(names) == len(sweep.arms) else f" for {', '.join(dict.fromkeys(names))}"
        found.append((f"Warning{scope}", warning))
    return found


def warnings(sweep: SweepResults, measures: Sequence[Quantity]) -> list[str]:
    """Those given before training, and the caveats of these measures."""
    found = _warnings(sweep, lambda arm: [*_of_setting(arm), *_caveats(arm, measures)])
    return [f"{label}: {text}" for label, text in found]


def labels(measures: Sequence[Quantity]) -> str:
    return "; ".join(measure.label for measure in measures)


def on_measures(
    sweep: SweepResults, measures: Sequence[Quantity], *, across_cases: bool = False
) -> list[str]:
    """Units, how exact measures were obtained, and what a short cell means."""
    notes = list(dict.fromkeys(measure.note for measure in measures if measure.note))
    if estimates := [text for measure in measures if (text := _estimate(sweep, measure))]:
        notes.append(f"Estimates: {'; '.join(estimates)}.")
    notes += signatures(sweep.runs, measures)
    judges = sorted({text for run in sweep.runs if (text := lookup(run, "audit", "judge"))})
    if judges and any(measure.key == "audit_contradictory" for measure in measures):
        notes.append(f"Judge: {', '.join(judges)}.")
    warnings = _warnings(sweep, lambda arm: _caveats(arm, measures))
    notes += [f"{label}: {text}." for label, text in warnings]
    firsts = [next(iter(arm.runs.values())) for arm in sweep.arms if arm.runs and not across_cases]
    for cause, found in unshared(((firsts[0], run) for run in firsts), measures).items():
        notes.append(f"Not comparable between all arms, since {cause}: {labels(found)}.")
    cells = [(arm, m, len(m.values(arm.runs.values()))) for arm in sweep.arms for m in measures]
    if any(arm.lost(measure) and (count or arm.diverged) for arm, measure, count in cells):
        notes.append(
            "Failed: the seeds that diverged, or whose score is not finite. The mean after it is "
            "of the other seeds, and so flatters the arm."
        )
    if any(0 < count < len(arm.runs) and not arm.lost(measure) for arm, measure, count in cells):
        notes.append("(n=k): the mean is over the k seeds in which the measure is defined.")
    if any(len(arm.runs) == 1 for arm in sweep.arms):
        notes.append("A row of one seed has no spread: variation between seeds is not covered.")
    return notes


def on_differences(
    sweep: SweepResults, shown: Sequence[Comparison], measures: Sequence[Quantity]
) -> list[str]:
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
            "was named after its results, or does not match exactly one arm with a paired result, "
            "so all are exploratory."
        )
    if any("groups" in run for run in sweep.runs) and any(x.difference.items for x in shown):
        notes.append(GROUPED)
    for arm, baseline in sweep.pairs:
        for cause, found in unshared(pairs_of(arm, baseline), measures).items():
            notes.append(f"Left out for {arm.name}, since {cause}: {labels(found)}.")
        if arm.runs and not pairs_of(arm, baseline):
            cause = f"it shares no finished seed with {baseline.name}"
            notes.append(f"No difference is given for {arm.name}: {cause}.")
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


def _fields(arm: ArmResults) -> dict[str, str]:
    fields = {printable(n): printable(x) for n, x in arm.wanted.config.items() if x is not None}
    if fields.get("sweep.pretrain_steps") == "0":
        del fields["sweep.pretrain_steps"]
    if arm.wanted.steps is not None:
        fields["train.steps"] = str(arm.wanted.steps)
    for role in ("start", "teacher", "judge"):
        if model := getattr(arm.wanted, role):
            fields[role] = _MODELS.get(model, model)
    return fields


def _listing(fields: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in fields.items())


def data_name(arm: ArmResults) -> str | None:
    return arm.data.get("name") or _fields(arm).get("data.task")


def _data(arm: ArmResults) -> str:
    parts = [data_name(arm)]
    for split, size in arm.data.get("sizes", {}).items():
        texts = f" with {size['texts']:,} texts" * (size["texts"] != size["items"])
        parts.append(f"{size['items']:,} {split} items{texts}")
    if fingerprint := arm.wanted.fingerprint:
        parts.append(f"fingerprint {fingerprint[:12]}")
    return ", ".join(filter(None, parts))


def setting_columns(sweep: SweepResults, arm: ArmResults) -> dict[str, str]:
    """One arm's whole setting, for a spreadsheet."""
    fields = _fields(arm)
    if sweep.pretrain_steps:
        fields["sweep.pretrain_steps"] = str(sweep.pretrain_steps)
    model = {name: value for name, value in fields.items() if name.startswith("model.")}
    return {
        "data": _data(arm),
        "model": _listing(model),
        "settings": _listing({name: fields[name] for name in fields if name not in model}),
        "warnings": "; ".join([*_of_setting(arm), *_caveats(arm, compared(sweep.runs))]),
    }


def setting(sweep: SweepResults) -> list[str]:
    """The setting of the first arm, then how each other arm departs from it, then the warnings."""
    fields = [_fields(arm) for arm in sweep.arms]
    quiet = (name for own in fields for name in own if name.startswith(_QUIET))
    usual = DEFAULTS | {"eval.tokenize": USUAL}
    defaults = {n: printable(usual.get(n, "unset")) for n in quiet if n not in _ALWAYS}
    first: dict[str, str] = {}
    data = next(filter(None, map(_data, sweep.arms)), "")
    departures = []
    for arm, given in zip(sweep.arms, fields, strict=True):
        own = {
            name: value
            for name, value in (given | defaults | given).items()
            if name in defaults or name.startswith(_UNDESCRIBED) or not name.startswith("method.")
            if first.setdefault(name, value) != value and (name in given or not is_option(name))
        }
        parts = [_listing(own), _data(arm) * (_data(arm) != data)]
        departures.append((f"For {arm.name}", "; ".join(filter(None, parts))))
    first = {name: value for name, value in first.items() if value != defaults.get(name)}
    start = (
        f"each seed first trained {sweep.pretrain_steps:,} teacher-forced steps, and every arm "
        "went on from there; an arm's steps are counted after those"
    )

    absent = [measure for measure in SCORES if not measure.values(sweep.runs)]

    def group(prefix: str) -> str:
        return _listing({name: first.pop(name) for name in list(first) if name.startswith(prefix)})

    found = [
        ("Data", "; ".join(filter(None, [data, group("data.")]))),
        ("Model", group("model.")),
        ("Start", start * bool(sweep.pretrain_steps)),
        ("Settings", group("")),
        *departures,
        *_warnings(sweep, lambda arm: [*_of_setting(arm), *_caveats(arm, absent)]),
    ]
    return [f"{label}: {text}" for label, text in found if text]


def settings(cases: Cases) -> list[str]:
    """Each case's setting, since cases can have been run with different flags."""
    return [
        f"{case}. {line}" if case else line
        for case, sweep in cases.items()
        for line in setting(sweep)
    ]
