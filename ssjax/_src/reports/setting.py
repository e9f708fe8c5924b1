"""What a sweep's numbers were measured on and with: its data, model, settings and warnings."""

from collections.abc import Mapping

from ssjax._src.reports.identity import BASELINE
from ssjax._src.reports.results import ArmResults, SweepResults

_MODELS = ("teacher", "judge")
# An arm's description gives the other fields of its method.
_UNDESCRIBED = ("method.temperature.", "method.dagger.", "method.gumbel_noise")


def _fields(arm: ArmResults) -> dict[str, str]:
    fields = dict(arm.wanted.get("config", {}))
    if "steps" in arm.wanted:
        fields["train.steps"] = str(arm.wanted["steps"])
    for role in _MODELS:
        if model := arm.wanted.get(role):
            fields[role] = "its baseline" if model == BASELINE else model
    return fields


def _listing(fields: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in fields.items())


def _data(arm: ArmResults) -> str:
    task = arm.wanted.get("config", {}).get("data.task")
    parts = [arm.data.get("name") or task]
    for split, size in arm.data.get("sizes", {}).items():
        texts = f" with {size['texts']:,} texts" * (size["texts"] != size["items"])
        parts.append(f"{size['items']:,} {split} items{texts}")
    if fingerprint := arm.wanted.get("fingerprint"):
        parts.append(f"fingerprint {fingerprint[:12]}")
    return ", ".join(filter(None, parts))


def columns(arm: ArmResults) -> dict[str, str]:
    """One arm's whole setting, for a spreadsheet."""
    fields = _fields(arm)
    model = {name: value for name, value in fields.items() if name.startswith("model.")}
    return {
        "data": _data(arm),
        "model": _listing(model),
        "settings": _listing({name: fields[name] for name in fields if name not in model}),
        "warnings": "; ".join(arm.warnings),
    }


def lines(sweep: SweepResults) -> list[str]:
    """The setting of the first arm, then how each other arm departs from it, then the warnings."""
    first: dict[str, str] = {}
    data = next(filter(None, map(_data, sweep.arms)), "")
    departures = []
    for arm in sweep.arms:
        own = {
            name: value
            for name, value in _fields(arm).items()
            if name.startswith(_UNDESCRIBED) or not name.startswith("method.")
            if first.setdefault(name, value) != value
        }
        parts = [_listing(own), _data(arm) * (_data(arm) != data)]
        departures.append((f"For {arm.name}", "; ".join(filter(None, parts))))

    def group(prefix: str) -> str:
        return _listing({name: first.pop(name) for name in list(first) if name.startswith(prefix)})

    found = [
        ("Data", "; ".join(filter(None, [data, group("data.")]))),
        ("Model", group("model.")),
        ("Settings", group("")),
        *departures,
    ]
    for warning in dict.fromkeys(text for arm in sweep.arms for text in arm.warnings):
        names = [arm.name for arm in sweep.arms if warning in arm.warnings]
        scope = "" if len(names) == len(sweep.arms) else f" for {', '.join(names)}"
        found.append((f"Warning{scope}", warning))
    return [f"{label}: {text}" for label, text in found if text]
