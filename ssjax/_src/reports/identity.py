"""Whether a result still stands. `sweep`, its audits and `report` all ask `standing`.

An arm *wants* results of one identity, which `sweep.json` records. Each result records its own:

  config       The fields that the run read, less those that cannot change it. Decoding is here.
  steps        The updates done.
  fingerprint  The data's.
  teacher      The frozen model that it learnt from.
  judge        The model that stood for the truth in its scores.
  auditor      The same for its audit, which is added later, and can be redone alone.

A model is named by the checksum of its weights, and "" is none. An arm can also want `BASELINE`:
the `model` of its baseline's result under the same seed. What either side leaves unsaid, as the
files of version 0.1.0 do, is not compared.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ssjax._src.reports.measures import Result

BASELINE = "baseline"
NO_AUDIT = "no audit"

# The shape, as in `shapes.conform`, of what a result and an arm both record.
SHAPE = {"config": {str: object}, "steps": float, "fingerprint": str, "teacher": str, "judge": str}
Identity = Mapping[str, Any]


class Standing(NamedTuple):
    """Why a result does not stand, and why its audit does not. An empty text is no objection."""

    stale: str = ""
    stale_audit: str = ""


def model_name(checksum: int | None) -> str:
    return "" if checksum is None else f"{checksum:08x}"


def identity_of(result: Result) -> dict[str, Any]:
    """All that a result must share with the other seeds of its arm."""
    found = {key: result[key] for key in SHAPE if key in result}
    found["config"] = {k: value for k, value in found.get("config", {}).items() if k != "seed"}
    if "beams" in result["scores"]:
        found["config"]["eval.beams"] = str(result["scores"]["beams"])
    return found


def standing(result: Result, wanted: Identity, split: str, baseline: Result | None) -> Standing:
    """`baseline` is the result of the arm's baseline under the same seed, if that one stands."""
    has = identity_of(result)

    def differs(key: str) -> bool:
        return key in has and key in wanted and has[key] != wanted[key]

    reasons = [
        f"it has {name}={value}, not {wanted['config'][name]}"
        for name, value in has["config"].items()
        if wanted.get("config", {}).get(name, value) != value
    ]
    if differs("steps"):
        reasons.append(f"it was trained for {has['steps']} steps, not {wanted['steps']}")
    if differs("fingerprint"):
        reasons.append("it is from other data")
    if result["scores"].get("split", split) != split:
        reasons.append(f"it was scored on {result['scores']['split']}, not {split}")
    if wanted.get("teacher") == BASELINE:
        is_own = result.get("teacher_is_baseline", True)
        reasons.append(_against_baseline("teacher", has.get("teacher"), baseline, is_own=is_own))
    elif differs("teacher"):
        reasons.append("it learnt from another teacher")
    if differs("judge"):
        reasons.append("it was scored with another judge")
    return Standing("; ".join(filter(None, reasons)), _stale_audit(result, wanted, baseline))


def _stale_audit(result: Result, wanted: Identity, baseline: Result | None) -> str:
    if "audit" not in result or "auditor" not in wanted:
        return ""
    auditor = result["audit"].get("auditor")
    if wanted["auditor"] == BASELINE:
        return _against_baseline("judge", auditor, baseline, is_own=True)
    if wanted["auditor"] == NO_AUDIT:
        return "its judge is no longer in the sweep"
    return "" if auditor in (None, wanted["auditor"]) else "it had another judge"


def _against_baseline(
    role: str, model: str | None, baseline: Result | None, *, is_own: bool
) -> str:
    if baseline is None:
        return f"its {role}, the baseline, has no result that stands"
    if "model" in baseline:
        same = model == baseline["model"]
    else:  # Untouched since version 0.1.0, so only its run's folder can show a difference.
        found = baseline.get("model_in_folder")
        same = model == found if model and found else is_own
    return "" if same else f"its {role} is not the baseline's present model"
