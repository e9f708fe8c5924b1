"""What the sweeps of version 0.1.0 leave unsaid, worked out from what they do hold."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from ssjax._src.reports.identity import BASELINE, Identity, identity_of, model_name
from ssjax._src.reports.measures import Result, lookup
from ssjax._src.reports.schema import conform

KEYS = ("model_in_folder", "teacher", "teacher_is_baseline", "judge")
# An arm of any other name is a variant, which may well have steps of its own.
_METHODS = (
    *("scheduled_sampling", "free_running", "soft_mix", "uniform", "gumbel", "straight_through"),
    *("gated", "gated_uniform", "oracle", "distillation", "optimal_completion", "dagger"),
    "whole_samples",
)
_MANIFEST = {
    "teacher": int,
    "config!": dict.fromkeys(("seed!", "method.checkpoint!", "eval.judge!", "data.path!"), object),
}


def _read(path: epath.Path, shape: dict[str, Any]) -> dict[str, Any]:
    try:
        return conform(json.loads(path.read_bytes()), shape, "")
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}


def from_run_folder(
    result: Result, run_folder: epath.Path, baseline_folder: str | None
) -> dict[str, Any]:
    """The `KEYS` that a result lacks, as far as its run's folder still tells."""
    if "teacher" in result or not (manifest := _read(run_folder / "run.json", _MANIFEST)):
        return {}
    checkpoint = run_folder / "checkpoints" / str(result["scores"].get("step"))
    record = _read(checkpoint / "progress" / "metadata", {"checksums!": {"parameters!": int}})
    config = manifest["config"]
    own = f"/runs/{baseline_folder}/seed{config['seed']}"
    return {
        "model_in_folder": model_name(lookup(record, "checksums", "parameters")),
        "teacher": model_name(manifest.get("teacher")),
        "teacher_is_baseline": "teacher" in manifest and config["method.checkpoint"].endswith(own),
        "judge": "unrecorded" if config["eval.judge"] and config["data.path"] else "",
    }


def wanted_by(results: Sequence[Result]) -> Identity:
    """Steps only grow, so the most are the latest. Among those, the commonest identity."""
    found = [
        identity_of(result) | ({"teacher": BASELINE} if result.get("teacher_is_baseline") else {})
        for result in results
    ]
    return max(found, key=lambda one: (one.get("steps", 0), found.count(one)), default={})


def mismatch(method: str, own: Identity, other: Identity) -> str:
    """Why an arm cannot be paired with another, as far as their results show."""

    def agree(*groups: str) -> bool:
        ours, theirs = own.get("config", {}), other.get("config", {})
        return all(
            theirs.get(n, value) == value for n, value in ours.items() if n.startswith(groups)
        )

    if _differ(own, other, "fingerprint") and agree("data."):
        return "their data differ"
    is_plain = method in _METHODS and agree("data.", "model.", "optimizer.", "train.")
    if _differ(own, other, "steps") and is_plain:
        return f"they have {own['steps']} and {other['steps']} steps"
    return ""


def _differ(own: Mapping[str, Any], other: Mapping[str, Any], key: str) -> bool:
    return key in own and key in other and own[key] != other[key]
