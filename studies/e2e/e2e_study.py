"""A pretrained model: do the methods that teach or allow recovery help DistilGPT-2 on E2E?

  ssjax sweep --config=studies/e2e/e2e_study.py \\
      --config.data.path=data/e2e --workdir=runs/e2e_study

The settings are those that `e2e_tuning` chose. README.md has the results, and the flag
that adds slot errors and typing errors.
"""

from typing import Any

import e2e_tuning

from ssjax.config import Config, Sweep


def _variants() -> dict[str, dict[str, Any]]:
    blend = {"method.passes": 1, "method.top_k": 64}
    trained = {
        "scheduled_sampling": {"method.passes": 1, "method.schedule.epsilon": 0.95},
        "soft_mix": blend | {"method.schedule.epsilon": 0.95},
        "belief": blend | {"method.schedule.epsilon": 0.95},
    }
    guard = {"eval.guard": 0.01}
    return {
        "guard": {"like": "teacher_forcing"} | guard,
        **trained,
        **{f"{name}_guard": {"like": name} | fields | guard for name, fields in trained.items()},
    }


def get_config() -> Config:
    config, variants = e2e_tuning.get_config(), _variants()
    config.seed = 0
    config.sweep = Sweep(
        methods=",".join(["teacher_forcing", *variants]),
        seeds=3,
        pretrain_steps=config.sweep.pretrain_steps,
        primary="belief_guard:corruption_loss",
        variants=variants,
    )
    return config
