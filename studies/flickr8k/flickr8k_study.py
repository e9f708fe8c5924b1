"""Does scheduled sampling help on real captions? A small `flickr8k` model under eight methods.

  ssjax sweep --config=studies/flickr8k/flickr8k_study.py \\
      --config.data.path=data/flickr8k --workdir=runs/flickr8k_study

The 28 runs take 83 minutes on one core. `flickr8k_recovery` has the same model, with more methods.
"""

from ssjax.configs import flickr8k

from ssjax.config import Config, Optimizer, Schedule, Sweep, Train


def get_config() -> Config:
    config = flickr8k.get_config()
    config.data.max_length = 20
    config.model.width, config.model.modulation, config.model.dropout = 128, 512, 0.2
    config.optimizer = Optimizer(learning_rate=6e-3, decay_steps=2_000, weight_decay=0.1)
    config.train = Train(steps=2_000, batch_size=64, log_every=100, eval_every=500)
    # Each kind of schedule reaches the floor at about step 1,200.
    config.method.schedule = Schedule(
        kind="inverse_sigmoid", epsilon=0.75, scale=270, begin=0, end=1_200, rate=0.99976
    )
    config.sweep = Sweep(
        methods="teacher_forcing,scheduled_sampling,linear,exponential,uniform,free_running,"
        "soft_mix,gated",
        seeds=3,
        primary="scheduled_sampling:cider",
        variants={
            "teacher_forcing": {"sweep.seeds": 5},
            "scheduled_sampling": {"sweep.seeds": 5},
            "linear": {"like": "scheduled_sampling", "method.schedule.kind": "linear"},
            "exponential": {"like": "scheduled_sampling", "method.schedule.kind": "exponential"},
        },
    )
    return config
