"""The E2E challenge, restaurant records to descriptions, with an adapter on DistilGPT-2.

  ssjax prepare --pairs=trainset.csv --val_pairs=devset.csv --test_pairs=testset_w_refs.csv \\
      --out=data/e2e
  ssjax train --config=e2e --config.data.path=data/e2e --workdir=runs/e2e
  ssjax evaluate --workdir=runs/e2e

studies/recipes has its scores and its time.
"""

from ssjax.config import Config, Eval, Method, Model, Optimizer, Schedule, Sweep, Train


def get_config() -> Config:
    return Config(
        model=Model(kind="pretrained", name="distilbert/distilgpt2", lora_rank=8, lora_alpha=16.0),
        method=Method(schedule=Schedule(kind="linear", epsilon=0.75, begin=125, end=375)),
        optimizer=Optimizer(learning_rate=2e-3, warmup_steps=20, decay_steps=500),
        train=Train(steps=500, batch_size=8, eval_every=500, eval_items=64, checkpoint_every=100),
        eval=Eval(
            beams=3, length_penalty=1.0, lowercase=True, batch_size=32, samples=64, references=128
        ),
        sweep=Sweep(seeds=1),
    )
