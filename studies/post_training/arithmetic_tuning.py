"""Chooses each learning rate of `arithmetic_study` by accuracy on the validation split.

ssjax sweep --config=studies/post_training/arithmetic_tuning.py \\
      --pairs=arithmetic.jsonl --workdir=runs/arithmetic_tuning
"""

import arithmetic_study

from ssjax.config import Config


def get_config() -> Config:
    config = arithmetic_study.get_config()
    config.eval.only = "accuracy"
    sweep = config.sweep
    sweep.vary, sweep.split, sweep.seeds, sweep.primary = (
        "optimizer.learning_rate=0.0001,0.0003,0.001,0.003,0.01",
        "val",
        1,
        "",
    )
    return config
