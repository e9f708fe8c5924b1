"""Multi30k as it is published, English to French, with an attention LSTM over subwords.

  ssjax prepare --source=train.en.gz --target=train.fr.gz --val_source=val.en.gz \\
      --val_target=val.fr.gz --test_source=test_2016_flickr.en.gz \\
      --test_target=test_2016_flickr.fr.gz --out=data/french
  ssjax train --config=multi30k_bpe --config.data.path=data/french --workdir=runs/french
  ssjax evaluate --workdir=runs/french

studies/recipes has its scores and its time.
"""

from ssjax.config import Config, Data, Eval, Method, Model, Optimizer, Schedule, Sweep, Train


def get_config() -> Config:
    return Config(
        data=Data(tokeniser="bpe", vocabulary_size=4_000, max_length=48),
        model=Model(kind="attention_lstm", width=256, dropout=0.2, tie_embeddings=True),
        method=Method(schedule=Schedule(kind="linear", epsilon=0.75, begin=400, end=1_200)),
        optimizer=Optimizer(
            learning_rate=4e-3, warmup_steps=150, decay_steps=1_500, weight_decay=0.1
        ),
        train=Train(steps=1_500, batch_size=64, eval_every=750),
        eval=Eval(beams=5, length_penalty=1.0),
        sweep=Sweep(seeds=1),
    )
