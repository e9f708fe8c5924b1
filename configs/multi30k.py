"""Multi30k, English to German, with an attention LSTM.

  ssjax prepare --source=train.en --target=train.de --val_source=val.en --val_target=val.de \\
      --test_source=test.en --test_target=test.de --out=data/multi30k
  ssjax train --config=multi30k --config.data.path=data/multi30k --workdir=runs/multi30k
  ssjax evaluate --workdir=runs/multi30k

studies/recipes has its scores and its time.
"""

from ssjax.config import Config, Data, Eval, Method, Model, Optimizer, Schedule, Sweep, Train


def get_config() -> Config:
    return Config(
        data=Data(min_count=2, max_length=40),
        model=Model(kind="attention_lstm", width=256, dropout=0.2, tie_embeddings=True),
        method=Method(
            schedule=Schedule(
                kind="linear", epsilon=0.75, begin=500, end=1_500, rate=0.9999, scale=250
            )
        ),
        optimizer=Optimizer(
            learning_rate=3e-3, warmup_steps=200, decay_steps=2_000, weight_decay=0.1
        ),
        train=Train(steps=2_000, batch_size=64, eval_every=1_000),
        eval=Eval(beams=5, length_penalty=1.0),
        sweep=Sweep(seeds=1),
    )
