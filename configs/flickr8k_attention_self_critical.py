"""Self-critical training on CIDEr-D, from the best checkpoint of a `flickr8k_attention` run.

  ssjax train --config=flickr8k_attention_self_critical --config.data.path=data/flickr8k_grid \\
      --config.train.init_from=runs/forced --workdir=runs/self_critical

studies/recipes has its scores and its time.
"""

from ssjax.configs import flickr8k_self_critical

from ssjax.config import Config


def get_config() -> Config:
    config = flickr8k_self_critical.get_config()
    config.model.kind, config.model.dropout = "residual_attention_lstm", 0.3
    config.method.options["temperature"] = 0.7
    config.train.steps = config.optimizer.decay_steps = 2_400
    config.train.eval_every = config.train.checkpoint_every = 400
    return config
