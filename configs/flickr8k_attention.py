"""Flickr8k captions, with attention over a 4 by 4 grid of DINOv2 features.

  ssjax prepare --captions=Flickr8k.token.txt --images=Flicker8k_Dataset \\
      --backbone=facebook/dinov2-small --grid=4 --out=data/flickr8k_grid
  ssjax train --config=flickr8k_attention --config.data.path=data/flickr8k_grid \\
      --workdir=runs/forced

studies/recipes has its scores and its time.
"""

from ssjax.configs import flickr8k

from ssjax.config import Config


def get_config() -> Config:
    config = flickr8k.get_config()
    config.model.kind = "residual_attention_lstm"
    config.train.steps = config.optimizer.decay_steps = 4_000
    return config
