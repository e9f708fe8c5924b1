"""Path-star: teacher forcing stays at chance, and a model that may begin again finds the path.

ssjax sweep --config=star --workdir=runs/star

Both arms begin from nothing. On one core, `retry` trains for about four minutes, and then over 99%
of its samples are right. studies/retry has a comparison at equal arithmetic.
"""

from ssjax.config import Config, Data, Eval, Model, Optimizer, Sweep, Train


def get_config() -> Config:
    return Config(
        data=Data(task="star", train_size=100_000, eval_size=1_000),
        model=Model(kind="transformer", width=64, layers=2, heads=4),
        optimizer=Optimizer(learning_rate=3e-3, warmup_steps=100, decay_steps=3_000),
        train=Train(steps=3_000, batch_size=64, log_every=250, eval_every=0),
        eval=Eval(temperature=1.0, batch_size=256),
        sweep=Sweep(methods="teacher_forcing,retry", seeds=1),
    )
