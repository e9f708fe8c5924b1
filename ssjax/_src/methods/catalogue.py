"""The names of the built-in methods. It imports nothing heavy, so that `--help` can list them."""

from collections.abc import Set
from typing import Any

from ssjax._src.errors import refuse_if

# Each `method.kind`, as MODULE:NAME in this folder. All but the default are short names too.
KINDS = {
    "standard": "standard:standard",
    "self_critical": "policy_gradient:SelfCritical",
    "grpo": "policy_gradient:GRPO",
    "gkd": "gkd:GKD",
    "self_distillation": "gkd:SelfDistillation",
    "unlikelihood": "unlikelihood:Unlikelihood",
    "mixce": "mixce:MixCE",
    "confidence": "confidence:Confidence",
    "channel_teacher": "channel_teacher:ChannelTeacher",
    "backspace": "backspace:Backspace",
    "multi_token": "multi_token:MultiToken",
    "retry": "retry:Retry",
}

SOFT_PICKS = ("softmax", "gumbel", "straight_through")

_COIN = {"feed": "coin_flip", "sequences": "data"}
_REFERENCE = {"target": "reference", "draw_labels": False}
_FORCED = {"feed": "teacher_forcing", "sequences": "data", **_REFERENCE}
_STANDARD: dict[str, dict[str, Any]] = {
    "teacher_forcing": _FORCED,
    "scheduled_sampling": _COIN,
    "free_running": {**_COIN, "schedule.kind": "constant", "schedule.epsilon": 0.0},
    "soft_mix": {**_FORCED, "feed": "soft_mix", "gate": False, "per_sequence": False},
    "uniform": {**_COIN, "pick": "uniform"},
    "gumbel": {**_COIN, **_REFERENCE, "pick": "gumbel", "gate": False},
    "straight_through": {**_COIN, **_REFERENCE, "pick": "straight_through", "gate": False},
    "belief": {**_COIN, **_REFERENCE, "pick": "belief", "gate": False},
    "gated": {**_COIN, "gate": True},
    "gated_uniform": {**_COIN, "pick": "uniform", "gate": True},
    "oracle": {**_COIN, "target": "oracle"},
    "distillation": {**_COIN, "target": "checkpoint"},
    "optimal_completion": {**_COIN, "target": "optimal_completion"},
    "dagger": {"feed": "teacher_forcing", "sequences": "dagger", "target": "oracle"},
    "whole_samples": {**_FORCED, "sequences": "samples"},
}
# A way to train, and what goes around the model at inference. The studies chose these values.
_WRAPPED = {
    "guard": ("teacher_forcing", {"eval.guard": 0.1}),
    "belief_guard": ("belief", {"eval.guard": 0.1}),
    "channel": ("teacher_forcing", {"eval.noisy_channel": 0.005}),
}
# What each name in `--methods` sets under `method`. Other fields stay as the config has them.
SHORT_NAMES: dict[str, dict[str, Any]] = {
    **{name: {"kind": "standard", **fields} for name, fields in _STANDARD.items()},
    **{kind: {"kind": kind} for kind in KINDS if kind != "standard"},
}
SHORT_NAMES |= {name: SHORT_NAMES[trained] for name, (trained, _) in _WRAPPED.items()}


def fields_of_short_name(name: str, pick: str) -> dict[str, Any]:
    """What a short name sets, under full names, in a config whose `method.pick` is `pick`."""
    fields = SHORT_NAMES[name]
    if name == "soft_mix" and pick not in SOFT_PICKS:
        fields = fields | {"pick": "softmax"}
    around = _WRAPPED[name][1] if name in _WRAPPED else {}
    return {f"method.{field}": value for field, value in fields.items()} | around


def require_one_meaning(fields: Set[str], kinds: Set[str]) -> None:
    """Of fields that are set for all of these methods at once."""
    refuse_if(
        "method.options.beta" in fields
        and "grpo" in kinds
        and kinds & {"gkd", "self_distillation"},
        "method.options.beta is the weight of a penalty in grpo, and chooses the divergence in "
        "distillation; set it for each of them in sweep.variants",
    )
