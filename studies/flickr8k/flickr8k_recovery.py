"""Real captions: what does recovery from a wrong word cost in likelihood, method by method?

  ssjax sweep --config=studies/flickr8k/flickr8k_recovery.py \\
      --config.data.path=data/flickr8k \\
      --workdir=runs/flickr8k_recovery

It takes about two hours on one core. README.md has the results.
"""

from typing import Any

import flickr8k_study

from ssjax.config import Config, Schedule, Sweep, Train


def _variants() -> dict[str, dict[str, Any]]:
    """A number that ends a name is ε, or else the guard's threshold or the channel's chance."""
    coins: dict[str, dict[str, Any]] = {
        "scheduled_sampling": {"like": "scheduled_sampling"},
        "scheduled_sampling_guard": {"like": "scheduled_sampling", "eval.guard": 0.01},
        "belief": {"like": "belief"},
        "belief_guard": {"like": "belief", "eval.guard": 0.01},
    }
    forced = {"like": "teacher_forcing"}
    return {
        **{
            f"{name}_{epsilon}": fields | {"method.schedule.epsilon": epsilon}
            for name, fields in coins.items()
            for epsilon in (0.97, 0.9, 0.75)
        },
        **{f"guard_{x}": forced | {"eval.guard": x} for x in (0.001, 0.01, 0.1)},
        **{f"channel_{x}": forced | {"eval.noisy_channel": x} for x in (0.005, 0.025, 0.1)},
        "uniform": {},
        "gated": {"method.schedule.epsilon": 0.75},
        "soft_mix": {},
        "channel_teacher": {"method.options.substitution": 0.025},
        "backspace": {"method.options.rate": 0.1},
        "self_critical": {
            "method.options.temperature": 0.6,
            "optimizer.learning_rate": 1e-3,
            "train.steps": 300,
        },
    }


def get_config() -> Config:
    config, variants = flickr8k_study.get_config(), _variants()
    config.method.schedule = Schedule(epsilon=0.9)
    config.train = Train(steps=1_000, batch_size=64, log_every=100, eval_every=0)
    config.eval.samples, config.eval.references = 1_024, 2_000
    config.sweep = Sweep(
        methods=",".join(["teacher_forcing", *variants]),
        seeds=3,
        pretrain_steps=1_000,
        primary="belief_guard_0.9:corruption_loss",
        variants=variants,
    )
    return config
