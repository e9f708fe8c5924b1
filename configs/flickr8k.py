"""Flickr8k captions, or any small set of pictures, from DINOv2 features.

  ssjax prepare --captions=Flickr8k.token.txt --images=Flicker8k_Dataset \\
      --backbone=facebook/dinov2-small --out=data/flickr8k
  ssjax sweep --config=flickr8k --config.data.path=data/flickr8k --workdir=runs/flickr8k

studies/recipes has teacher forcing's scores and its time.
"""

from ssjax.config import Config, Data, Eval, Method, Model, Optimizer, Schedule, Sweep, Train


def get_config() -> Config:
    return Config(
        data=Data(min_count=5),
        model=Model(kind="lstm", width=256, modulation=768, dropout=0.4),
        method=Method(
            schedule=Schedule(
                kind="inverse_sigmoid", epsilon=0.75, scale=400, begin=500, end=3_000, rate=0.9999
            )
        ),
        optimizer=Optimizer(
            learning_rate=4e-3, warmup_steps=100, decay_steps=5_000, weight_decay=0.1
        ),
        train=Train(steps=5_000, batch_size=64, eval_every=1_000),
        eval=Eval(beams=3, length_penalty=0.7),
        sweep=Sweep(seeds=1),
    )
