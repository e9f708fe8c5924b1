"""The training loss of a decoder under a feed and a target, by the cheapest exact route."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ssjax._src.core.arguments import admit
from ssjax._src.core.choices import Choice, plan_turns, scored_positions
from ssjax._src.core.decoder import Decoder, causal_pass, read_logits, shift_right
from ssjax._src.core.entropy import distribution_losses, token_losses
from ssjax._src.core.fast.choose_first import choose_by_passes, choose_by_scan
from ssjax._src.core.fast.deferral import blended_losses
from ssjax._src.core.fast.packing import Packing
from ssjax._src.core.feeds import Feed, is_discrete, require_discrete
from ssjax._src.core.guards import Sound, nan_unless, require_count
from ssjax._src.core.picks import draw
from ssjax._src.core.randomness import position_keys
from ssjax._src.core.rollout import parallel_passes, scan


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Loss:
    """Sums over a batch, so that the results of several batches add up.

    Attributes:
        total: The summed cross-entropy, in nats.
        tokens: The number of steps scored.
        kept: The number of choices that went to the reference, or its summed weight in blends.
        choices: The number of real choices, which leaves out the start token and padding.
            A loss that makes no choices of input leaves both out.
        extras: Further sums. The lab logs each under its name, divided by `tokens`.
    """

    total: Float[Array, ""]
    tokens: Float[Array, ""]
    kept: Float[Array, ""] | float = 0.0
    choices: Float[Array, ""] | float = 0.0
    extras: dict[str, Float[Array, ""]] = dataclasses.field(default_factory=dict)

    @property
    def mean(self) -> Float[Array, ""]:
        """Nats a token."""
        return self.total / jnp.maximum(self.tokens, 1)

    @property
    def reference_share(self) -> Float[Array, ""]:
        return jnp.where(self.choices > 0, self.kept / jnp.maximum(self.choices, 1), 1.0)


def sequence_loss(
    key: PRNGKeyArray,
    decoder: Decoder,
    reference: Int[Array, "batch time"],
    *,
    feed: Feed,
    epsilon: ArrayLike,
    temperature: ArrayLike = 1.0,
    passes: int = 0,
    target: Decoder | None = None,
    draw_labels: bool = False,
    capacity: int | None = None,
    remat: bool = False,
) -> Loss:
    """The cross-entropy of `rollout` with the same arguments, in value and in gradient.

    Teacher forcing makes no choices. A hard pick chooses first and then takes one teacher-forced
    gradient pass. A soft feed differentiates the scan, with its largest products deferred.
    An argument that makes no sense raises a `ValueError`. If it is traced, the loss is NaN.

    Args:
        key, decoder, reference, feed, epsilon, temperature, passes: As in `rollout`.
        target: None to score against the reference. Otherwise a second decoder, such as an oracle
            or a frozen model, whose distribution on the fed prefix is the label. Rows are then
            open-ended.
        draw_labels: Label with one token drawn from `target`, not with its whole distribution.
        capacity: A bound on the number of scored tokens in the batch. Less work then goes
            to padding. If the bound is too low, the loss is NaN.
        remat: Recompute a soft feed's steps in the backward pass, to save memory.
    """
    open_ended = target is not None
    if open_ended:
        require_discrete(feed, "a target other than the reference")
    if capacity is not None:
        require_count("capacity", capacity, 1)
    decoder, target, reference, sound = admit(
        decoder,
        reference,
        feed=feed,
        epsilon=epsilon,
        temperature=temperature,
        passes=passes,
        target=target,
    )
    turns = plan_turns(key, decoder, reference, feed, epsilon, open_ended=open_ended)
    real = turns.reference != decoder.pad

    if not is_discrete(feed):
        packing = Packing.of(real, capacity)
        if passes or remat:
            logits, _ = (
                parallel_passes(decoder, feed, turns, temperature, passes)
                if passes
                else scan(decoder, feed, turns, temperature, remat=True)
            )
            losses = jnp.where(real, token_losses(logits, turns.reference), 0)
        else:
            losses = blended_losses(decoder, feed, turns, temperature, packing)
        return _summarise(losses, packing, turns.keep, sound)

    choice, states = Choice(turns.reference, turns.keep), None
    reach = Packing.of(jnp.ones_like(real)) if open_ended else Packing.of(real, capacity)
    if feed.pick is not None and passes:
        choice = choose_by_passes(decoder, feed, turns, temperature, passes, reach)
    elif feed.pick is not None:
        choice, states = choose_by_scan(decoder, feed, turns, temperature, reach.mask)

    mask = scored_positions(decoder, turns, choice.token, open_ended=open_ended)
    packing = Packing.of(mask, capacity)
    fed = packing.pack(shift_right(decoder, choice.token))
    logits = read_logits(decoder, causal_pass(decoder, decoder.embed(fed), packing, states))
    if target is None:
        losses = token_losses(logits, packing.pack(turns.reference))
    else:
        wanted = read_logits(target, causal_pass(target, target.embed(fed), packing))
        wanted = jax.lax.stop_gradient(jnp.where(packing.pack(mask)[:, None], wanted, 0))
        if draw_labels:
            keys = jax.random.key_data(position_keys(key, "label", *reference.shape))
            labels = jax.vmap(draw)(jax.random.wrap_key_data(packing.pack(keys)), wanted)
            # A draw from logits that are no distribution would still be a token.
            losses = nan_unless(jnp.isfinite(wanted.max(-1)), token_losses(logits, labels))
        else:
            losses = distribution_losses(logits, wanted)
    return _summarise(jnp.where(packing.pack(mask), losses, 0), packing, choice.kept, sound)


def _summarise(losses: Array, packing: Packing, kept: Array, sound: Sound) -> Loss:
    mask = packing.mask
    return Loss(
        total=nan_unless(sound & ~packing.overflows, losses.sum()),
        tokens=mask.sum(dtype=jnp.float32),
        kept=nan_unless(sound, jnp.where(mask[1:], kept[:-1], 0).sum(dtype=jnp.float32)),
        choices=mask[1:].sum(dtype=jnp.float32),
    )
