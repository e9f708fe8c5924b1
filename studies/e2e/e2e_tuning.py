"""Values of each method's setting, for `e2e_study`, under a seed that it does not use.

  ssjax sweep --config=studies/e2e/e2e_tuning.py \\
      --config.data.path=data/e2e --workdir=runs/e2e_tuning

One rule chooses for every method: the lowest corruption loss among the values that add at most
0.01 nats a token to teacher forcing's NLL, or if there is none, the lowest NLL.
"""

from typing import Any

from ssjax.configs import e2e

from ssjax.config import Config, Method, Sweep, Train


def _variants() -> dict[str, dict[str, Any]]:
    """A number that ends a name is ε, or the guard's threshold."""
    blend = {"method.passes": 1, "method.top_k": 64}
    methods = {"scheduled_sampling": {"method.passes": 1}, "soft_mix": blend, "belief": blend}
    return {
        **{f"guard_{x}": {"like": "teacher_forcing", "eval.guard": x} for x in (0.01, 0.1, 1.0)},
        **{
            f"{name}_{epsilon}": {"like": name, "method.schedule.epsilon": epsilon} | fields
            for name, fields in methods.items()
            for epsilon in (0.95, 0.8)
        },
    }


def get_config() -> Config:
    config, variants = e2e.get_config(), _variants()
    config.data.max_length = 60
    config.seed, config.method = 100, Method()
    config.optimizer.decay_steps = 350
    config.train = Train(steps=150, batch_size=8, log_every=25, eval_every=0)
    config.eval.beams, config.eval.samples, config.eval.references = 1, 128, 128
    config.sweep = Sweep(
        methods=",".join(["teacher_forcing", *variants]),
        seeds=1,
        split="val",
        pretrain_steps=200,
        variants=variants,
    )
    return config
