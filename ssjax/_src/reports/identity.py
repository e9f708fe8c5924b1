"""Whether a result still stands. `sweep`, its audits and `report` all ask `standing`.

An arm *wants* results of one identity, which `sweep.json` records. Each result records its own:

  config       The fields that the run read, less those that cannot change it. Decoding is here.
  steps        The updates asked for. A run that stopped early has done fewer.
  fingerprint  The data's.
  start        The model whose weights it began from.
  teacher      The frozen model that it learnt from.
  judge        The model that stood for the truth in its scores.
  auditor      The same for its audit, which is added later, and can be redone alone.

A model is named by the checksum of its weights, and "" is none. An arm can also want `BASELINE`:
the `model` of its baseline's result under the same seed. As a start it can want `PRETRAINED`: the
one that the sweep trains for each seed, which the baseline's result must share.

What either side leaves unsaid, as the files of version 0.1.0 do, is not compared. But a run from
before warm starts had no start, and one from before a field existed had that field's default.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ssjax._src.reports.measures import Result
from ssjax._src.reports.schema import conform
from ssjax._src.settings.fields import DEFAULTS

BASELINE = "baseline"
PRETRAINED = "pretrained"
NO_AUDIT = "no audit"

# The shape, as in `conform`, of what a result and an arm both record.
SHAPE = {
    "config": {str: object},
    "steps": float,
    **dict.fromkeys(("fingerprint", "start", "teacher", "judge"), str),
}
Identity = Mapping[str, Any]

# The fields of version 0.1.0, by group. This list never changes: any other field is newer.
_DECAY = "kind unit begin end rate scale every drop"
_FIRST_FIELDS = {
    "data": "path min_count max_length memory_gb task train_size eval_size seed",
    "model": "kind width layers heads dropout tie_embeddings modulation",
    "method": "feed pick gumbel_noise per_sequence gate gate_threshold passes target draw_labels "
    "sequences checkpoint",
    "method.schedule": f"{_DECAY} epsilon position_rate",
    "method.temperature": f"{_DECAY} value initial",
    "method.dagger": "every episodes beta capacity",
    "optimizer": "learning_rate warmup_steps decay_steps final_fraction weight_decay clip_norm "
    "beta1 beta2",
    "train": "steps batch_size log_every checkpoint_every eval_every select precision accumulate "
    "remat",
    "eval": "beams length_penalty batch_size samples enumerate_limit judge",
    "mesh": "fsdp",
    "sweep": "methods vary seeds split primary variants cases",
    "": "seed",
}


def is_newer(field: str) -> bool:
    """Whether version 0.1.0 lacked this field."""
    group, _, name = field.rpartition(".")
    return name not in _FIRST_FIELDS.get(group, "").split()


def default_text(field: str) -> str:
    """A field's default, as a result's config would give it. An option has none."""
    return conform(DEFAULTS.get(field, "unset"), object, "")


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

    reasons = _other_fields(has["config"], wanted["config"]) if "config" in wanted else []
    if differs("steps"):
        reasons.append(f"it was trained for {has['steps']} steps, not {wanted['steps']}")
    if differs("fingerprint"):
        reasons.append("it is from other data")
    if result["scores"].get("split", split) != split:
        reasons.append(f"it was scored on {result['scores']['split']}, not {split}")
    if "start" in wanted:
        reasons.append(_other_start(has.get("start", ""), wanted["start"], baseline))
    if wanted.get("teacher") == BASELINE:
        is_own = result.get("teacher_is_baseline", True)
        reasons.append(_against_baseline("teacher", has.get("teacher"), baseline, is_own=is_own))
    elif differs("teacher"):
        reasons.append("it learnt from another teacher")
    if differs("judge"):
        reasons.append("it was scored with another judge")
    return Standing("; ".join(filter(None, reasons)), _stale_audit(result, wanted, baseline))


def _other_fields(has: Mapping[str, str], wanted: Mapping[str, str]) -> list[str]:
    newer = {name: default_text(name) for name in (*has, *wanted) if is_newer(name)}
    ours, theirs = {**newer, **has}, {**newer, **wanted}
    return [
        f"it has {name}={ours[name]}, not {theirs[name] or 'none'}"
        for name in dict.fromkeys([*has, *newer])
        if theirs.get(name, ours[name]) != ours[name]
    ]


def _other_start(start: str, wanted: str, baseline: Result | None) -> str:
    if wanted and not start:
        return "it began from fresh weights, not from a trained start"
    if wanted != PRETRAINED:
        return "" if start == wanted else "it began from other weights"
    if baseline and start != baseline.get("start"):
        return "it began from other weights than its baseline"
    return ""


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
