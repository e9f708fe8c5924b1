"""Plain text, with an adapter on DistilGPT-2. Here it is the English side of Multi30k.

ssjax prepare --text=train.en.gz --out=data/english
ssjax train --config=pretrained_text --config.data.path=data/english --workdir=runs/tuned
ssjax evaluate --workdir=runs/tuned --step=0
ssjax evaluate --workdir=runs/tuned
ssjax generate --workdir=runs/tuned --samples=5 "Two dogs"
"""

from ssjax.config import Config, Eval, Method, Model, Optimizer, Schedule, Sweep, Train


def get_config() -> Config:
    return Config(
        model=Model(kind="pretrained", name="distilbert/distilgpt2"),
        method=Method(schedule=Schedule(kind="linear", epsilon=0.75, begin=75, end=225)),
        optimizer=Optimizer(learning_rate=1e-3, warmup_steps=20, decay_steps=300),
        train=Train(steps=300, batch_size=16, eval_every=100, eval_items=256),
        # With no source, a search would give one text for every item.
        eval=Eval(temperature=1.0, batch_size=64, samples=128, references=512),
        sweep=Sweep(seeds=1),
    )
