"""A small path-star task, on which a model learns to take back its own wrong turn.

  ssjax sweep --config=quickstart_retry --workdir=runs/quickstart_retry

Teacher forcing has twice the steps of `retry`, after one shared start. studies/recipes has the
results.
"""

from ssjax.config import Config, Data, Eval, Model, Optimizer, Sweep, Train


def get_config() -> Config:
    retry = {"method.options.attempts": 3.0, "train.steps": 400, "optimizer.decay_steps": 1_000}
    return Config(
        data=Data(task="star", options={"arms": 3, "depth": 3}, train_size=20_000, eval_size=400),
        model=Model(kind="transformer", width=48),
        optimizer=Optimizer(learning_rate=4e-3, warmup_steps=30, decay_steps=1_400),
        train=Train(steps=800, batch_size=32, log_every=50, eval_every=0),
        eval=Eval(temperature=1.0, batch_size=400, samples=400, only="valid,nll,attempts"),
        sweep=Sweep(
            methods="teacher_forcing,retry",
            pretrain_steps=600,
            variants={"retry": retry},
            primary="retry:valid",
        ),
    )
