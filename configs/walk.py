"""A walk on a ring, where a method trades fidelity against recovery.

  ssjax sweep --config=walk --workdir=runs/walk

A run takes a few seconds on two cores, after compilation. studies/recipes has the results.
"""

from ssjax.config import Config, Data, Eval, Method, Model, Optimizer, Schedule, Sweep, Train


def get_config() -> Config:
    return Config(
        data=Data(task="walk", train_size=20_000),
        model=Model(width=32),
        method=Method(feed="coin_flip", schedule=Schedule(epsilon=0.75)),
        optimizer=Optimizer(learning_rate=2e-2, warmup_steps=50, decay_steps=1_000),
        train=Train(steps=1_000, batch_size=64, eval_every=0),
        eval=Eval(batch_size=1_024),
        sweep=Sweep(
            methods="teacher_forcing,scheduled_sampling,uniform,gated,gated_uniform,oracle,dagger"
        ),
    )
