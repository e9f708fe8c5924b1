"""Captions of generated pictures of two shapes. It needs no download.

  ssjax sweep --config=scenes --workdir=runs/scenes

studies/recipes has the quickstart's results on this task.
"""

from ssjax.config import Config, Data, Eval, Method, Model, Optimizer, Schedule, Sweep, Train


def get_config() -> Config:
    return Config(
        data=Data(task="scenes", train_size=4_000, eval_size=400),
        model=Model(kind="attention_lstm", width=64),
        method=Method(
            schedule=Schedule(
                kind="linear", epsilon=0.5, begin=100, end=900, rate=0.9992, scale=160
            )
        ),
        optimizer=Optimizer(learning_rate=5e-3, warmup_steps=50, decay_steps=1_300),
        train=Train(steps=1_300, batch_size=32, log_every=25, eval_every=250),
        eval=Eval(batch_size=400, samples=1_200),
        sweep=Sweep(methods="teacher_forcing,scheduled_sampling,free_running,soft_mix"),
    )
