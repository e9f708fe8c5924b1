"""COCO captions in the setting of Bengio et al. (2015): an LSTM of 512, an inverse sigmoid.

  ssjax prepare --tfds=coco_captions --data_dir=~/tensorflow_datasets \\
      --backbone=facebook/dinov2-small --out=data/coco
  ssjax sweep --config=coco --config.data.path=data/coco --workdir=runs/coco

It has not been run on COCO, only on 50 of its pictures, so it has no measured time or score, and
is not tuned. The paper gave BLEU-4 of 0.288 for teacher forcing and 0.306 for scheduled sampling,
with other picture features. 45,000 steps are about ten epochs.
"""

from ssjax.config import Config, Data, Eval, Method, Model, Optimizer, Schedule, Train


def get_config() -> Config:
    return Config(
        data=Data(min_count=5),
        model=Model(kind="lstm", width=512, dropout=0.3),
        method=Method(schedule=Schedule(kind="inverse_sigmoid", epsilon=0.5, scale=4_000)),
        optimizer=Optimizer(
            learning_rate=1e-3, warmup_steps=1_000, decay_steps=45_000, weight_decay=0.1
        ),
        train=Train(steps=45_000, batch_size=128, checkpoint_every=2_500, eval_every=2_500),
        eval=Eval(beams=3),
    )
