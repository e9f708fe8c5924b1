"""Self-critical training on CIDEr-D, from the best checkpoint of a `flickr8k` run.

  ssjax train --config=flickr8k --config.data.path=data/flickr8k --workdir=runs/forced
  ssjax train --config=flickr8k_self_critical --config.data.path=data/flickr8k \\
      --config.train.init_from=runs/forced --workdir=runs/self_critical

studies/recipes has its scores and its time.
"""

from ssjax.config import Config, Data, Eval, Method, Model, Optimizer, Sweep, Train


def get_config() -> Config:
    return Config(
        data=Data(min_count=5),
        model=Model(kind="lstm", width=256, modulation=768, dropout=0.2),
        method=Method(kind="self_critical", options={"temperature": 0.6}),
        optimizer=Optimizer(learning_rate=3e-4, warmup_steps=20, decay_steps=700, weight_decay=0.1),
        train=Train(steps=700, batch_size=32, eval_every=100, checkpoint_every=100),
        eval=Eval(beams=3, length_penalty=0.7),
        sweep=Sweep(methods="teacher_forcing,self_critical", seeds=1),
    )
