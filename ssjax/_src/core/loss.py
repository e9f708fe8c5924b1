"""The training loss of a decoder under a feed and a target, by the cheapest exact route."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ssjax._src.core.arguments import admit
from ssjax._src.core.choices import Choice, plan_turns, scored_positions
from ssjax._src.core.decoder import Decoder, causal_pass, read_logits, shift_right
from ssjax._src.core.entropy import distribution_losses, smoothed, token_losses
from ssjax._src.core.fast.choose_first import choose_by_passes, choose_by_scan
from ssjax._src.core.fast.deferral import blended_losses
from ssjax._src.core.fast.packing import Packing
from ssjax._src.core.feeds import Feed, is_discrete, require_discrete, teacher_forcing
from ssjax._src.core.picks import draw
from ssjax._src.core.randomness import position_keys
from ssjax._src.core.rollout import parallel_passes, scan
from ssjax._src.core.soundness import (
    Sound,
    is_exactly,
    nan_unless,
    one_number,
    require_count,
    require_probability,
)
from ssjax._src.errors import UserError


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
    weights: Float[ArrayLike, "batch *time"] | None = None,
    label_smoothing: ArrayLike = 0.0,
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
        weights: A factor for each row, `[batch]`, or for each step, `[batch, time]`, of any sign.
            They scale `total` and leave `tokens` alone. Those of unscored steps are ignored.
        label_smoothing: The share of each label that is spread evenly over the tokens that the
            model can give: not padding, the start token, or one whose logit is minus infinity.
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
    if not is_exactly(label_smoothing, 0):
        label_smoothing = one_number("label_smoothing", label_smoothing)
        sound &= require_probability("label_smoothing", label_smoothing)
    factors = None if weights is None else _by_step(weights, *reference.shape)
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
            losses = smoothed(token_losses(logits, turns.reference), logits, label_smoothing)
            losses = jnp.where(real, losses, 0)
        else:
            losses = blended_losses(decoder, feed, turns, temperature, packing, label_smoothing)
        if factors is not None:
            losses *= jnp.where(real, factors, 0)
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
    losses = jnp.where(packing.pack(mask), smoothed(losses, logits, label_smoothing), 0)
    if factors is not None:
        losses *= packing.pack(jnp.where(mask, factors, 0))
    return _summarise(losses, packing, choice.kept, sound)


def log_probs(decoder: Decoder, tokens: Int[Array, "batch time"]) -> Float[Array, "batch time"]:
    """`ln q(token)` at each position, given the tokens before it, and zero on padding.

    `tokens` are laid out as a reference is, and as the searches return them. The result has a
    gradient. Tokens that make no sense raise a `ValueError`. If they are traced, it is NaN.
    """
    decoder, _, tokens, sound = admit(
        decoder, tokens, feed=teacher_forcing(), epsilon=1.0, temperature=1.0, passes=0
    )
    packing = Packing.of(jnp.not_equal(tokens.T, decoder.pad))
    inputs = decoder.embed(packing.pack(shift_right(decoder, tokens.T)))
    logits = read_logits(decoder, causal_pass(decoder, inputs, packing))
    losses = packing.unpack(token_losses(logits, packing.pack(tokens.T)))
    return nan_unless(sound, jnp.where(packing.mask, -losses, 0).T)


def _by_step(weights: ArrayLike, batch: int, length: int) -> Float[Array, "time batch"]:
    weights = jnp.asarray(weights)
    if weights.shape not in ((batch,), (batch, length)):
        raise UserError(
            f"weights must have the shape ({batch},), one for each row, or ({batch}, {length}), "
            f"one for each step, got {weights.shape}"
        )
    return jnp.broadcast_to(weights.T, (length, batch))


def _summarise(losses: Array, packing: Packing, kept: Array, sound: Sound) -> Loss:
    mask = packing.mask
    return Loss(
        total=nan_unless(sound & ~packing.overflows, losses.sum()),
        tokens=mask.sum(dtype=jnp.float32),
        kept=nan_unless(sound, jnp.where(mask[1:], kept[:-1], 0).sum(dtype=jnp.float32)),
        choices=mask[1:].sum(dtype=jnp.float32),
    )
