"""Plain text, with an LSTM over subwords. Here it is the English side of Multi30k.

ssjax prepare --text=train.en.gz --out=data/english
ssjax sweep --config=text --config.data.path=data/english --workdir=runs/english
ssjax generate --workdir=runs/english/runs/teacher_forcing/seed0 --samples=5

On the tenth that `prepare` draws for testing, one seed of teacher forcing has a perplexity of 25.6
and 1.28 bits per byte. Scheduled sampling has 29.3 and 1.33. These are from version 0.1.0, which
cut training targets at 64 tokens.
"""

from ssjax.config import Config, Data, Eval, Method, Model, Optimizer, Schedule, Sweep, Train


def get_config() -> Config:
    return Config(
        data=Data(tokeniser="bpe", vocabulary_size=2_000),
        model=Model(width=192, dropout=0.1, tie_embeddings=True),
        method=Method(schedule=Schedule(kind="linear", epsilon=0.75, begin=250, end=750)),
        optimizer=Optimizer(
            learning_rate=6e-3, warmup_steps=100, decay_steps=1_000, weight_decay=0.1
        ),
        train=Train(steps=1_000, batch_size=64, eval_every=250),
        # With no source, a search would give one text for every item.
        eval=Eval(temperature=1.0),
        sweep=Sweep(seeds=1),
    )
