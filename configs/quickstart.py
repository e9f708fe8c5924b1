"""`scenes`, with a method that recovers from a wrong word and needs no oracle.

  ssjax sweep --config=quickstart --workdir=runs/quickstart

docs/results.md has the results of the fifteen runs, and their time.
"""

from ssjax.configs import scenes

from ssjax.config import Config


def get_config() -> Config:
    config = scenes.get_config()
    config.sweep.methods += ",belief_guard"
    config.sweep.variants = {
        "belief_guard": {"like": "belief", "method.schedule.epsilon": 0.9, "eval.guard": 0.1}
    }
    config.sweep.primary = "belief_guard:recovery_kl"
    return config
