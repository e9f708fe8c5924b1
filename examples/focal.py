"""A method with its own loss and option: focal loss (Lin et al. 2017) under teacher forcing.

Each token's loss is weighted by (1 - q)**gamma, so that tokens which the model already predicts
count for less. With gamma = 0 it is plain teacher forcing.

  ssjax sweep --config=walk --methods=teacher_forcing,examples/focal.py:Focal \\
      --vary=method.options.gamma=0.5,2 --workdir=runs/focal
"""

import dataclasses

import jax.numpy as jnp

import ssjax


@dataclasses.dataclass
class Focal:
    # The constructor's parameters are the options: --config.method.options.gamma=2.
    gamma: float = 1.0

    # Optional, and only for speed: nothing past a reference's end is scored.
    follows_reference = True

    def knobs(self, step):
        """The numbers of one update. A schedule would go here."""
        return {"gamma": self.gamma}

    def loss(self, keys, decoders, batch, knobs):
        """Sums over the batch. The trainer descends `total / tokens`."""
        model, reference = decoders.model, batch.reference
        log_q = ssjax.log_probs(model, reference)  # [batch, time], and zero on padding.
        doubt = jnp.maximum(-jnp.expm1(log_q), 1e-6)  # 1 - q. At zero its power has no gradient.
        return ssjax.Loss(
            total=-(doubt ** knobs["gamma"] * log_q).sum(),
            tokens=(reference != model.pad).sum(),
            extras={"cross_entropy": -log_q.sum()},  # Logged for each token, beside the loss.
        )
