"""Recovery without an oracle: the belief pick with a guard, and the noisy channel.

  ssjax sweep --config=recovery --workdir=runs/recovery

It trains 18 runs, since both channels use the teacher-forced ones. docs/recovery.md has the
results.
"""

from typing import Any

from ssjax.configs import exact_study

from ssjax.config import Config, Sweep

_CHANNEL = {"like": "teacher_forcing", "eval.noisy_channel": 0.005}
_VARIANTS: dict[str, dict[str, Any]] = {
    "belief_guard": {
        "like": "belief",
        "method.schedule.epsilon": 0.9,
        "method.passes": 1,
        "eval.guard": 0.1,
    },
    "channel": _CHANNEL,
    "channel_all": _CHANNEL | {"eval.channel_insertion": 0.005, "eval.channel_deletion": 0.005},
}


def get_config() -> Config:
    config = exact_study.get_config()
    config.train.steps = config.optimizer.decay_steps = 1_500
    # A channel costs many times the model, too much to spend on all 8,192 walks.
    config.eval.enumerate_limit, config.eval.samples = 0, 512
    config.sweep = Sweep(
        methods=",".join(["teacher_forcing", *_VARIANTS]),
        seeds=3,
        variants=_VARIANTS,
        cases={task: {"data.task": task} for task in ("walk", "brackets", "leaps")},
    )
    return config
