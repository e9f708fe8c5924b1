"""Three values of each method's setting, for `exact_recovery`, under a seed that it does not use.

  ssjax sweep --config=studies/exact/exact_tuning.py \\
      --workdir=runs/exact_tuning

README.md has the rule that chooses among them.
"""

from typing import Any

import exact_recovery
from exact_recovery import EPSILON, channel, lasting

from ssjax.config import Config, Sweep


def _variants() -> dict[str, dict[str, Any]]:
    variants: dict[str, dict[str, Any]] = {}
    belief = {"like": "belief", "method.passes": 1}
    for epsilon in (0.75, 0.9, 0.98):
        for name in ("scheduled_sampling", "gated_uniform"):
            variants[f"{name}_{epsilon}"] = {"like": name, EPSILON: epsilon}
        variants[f"belief_{epsilon}_guard_0.1"] = belief | {EPSILON: epsilon, "eval.guard": 0.1}
    for threshold in (0.01, 0.1, 0.3):
        guard = {"eval.guard": threshold}
        variants[f"guard_{threshold}"] = {"like": "teacher_forcing"} | guard
        variants[f"belief_0.9_guard_{threshold}"] = belief | {EPSILON: 0.9} | guard
        coin = {"like": "scheduled_sampling", EPSILON: 0.98}
        variants[f"scheduled_sampling_0.98_guard_{threshold}"] = coin | guard
    for chance in (0.001, 0.005, 0.02):
        variants[f"channel_{chance}"] = channel(chance)
        variants[f"channel_all_{chance}"] = channel(chance, all_kinds=True)
        taught = {"like": "channel_teacher", "method.options.substitution": chance}
        variants[f"channel_teacher_{chance}"] = taught
    return variants


def get_config() -> Config:
    config, variants = exact_recovery.get_config(), _variants()
    config.seed = 100
    config.sweep = Sweep(
        methods=",".join(["teacher_forcing", *variants]),
        seeds=1,
        split="val",
        variants=variants,
        cases={task: {"data.task": task} | lasting(1_000) for task in ("leaps", "brackets")},
    )
    return config
