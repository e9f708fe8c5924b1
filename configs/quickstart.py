"""`scenes`, with a method that recovers from a wrong word and needs no oracle.

  ssjax sweep --config=quickstart --workdir=runs/quickstart

Each seed's five arms go on from one teacher-forced start. studies/recipes has the results.
"""

from ssjax.configs import scenes

from ssjax.config import Config


def get_config() -> Config:
    config = scenes.get_config()
    config.sweep.methods += ",belief_guard"
    config.sweep.variants = {
        "belief_guard": {"like": "belief", "method.schedule.epsilon": 0.9, "eval.guard": 0.1}
    }
    config.sweep.pretrain_steps, config.train.steps, config.train.eval_every = 700, 600, 300
    config.method.schedule.begin, config.method.schedule.end = 0, 400
    config.sweep.primary = "belief_guard:recovery_kl"
    return config
