"""The training loss of a decoder under a feed and a target, by the cheapest exact route."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ssjax._src.core.arguments import admit
from ssjax._src.core.blends import left_out_mass
from ssjax._src.core.choices import Choice, plan_turns, scored_positions
from ssjax._src.core.decoder import Decoder, causal_pass, shift_right, vocabulary_size
from ssjax._src.core.entropy import distribution_losses, smoothed, token_losses
from ssjax._src.core.fast.believing import believing_features
from ssjax._src.core.fast.choose_first import choose_by_passes, choose_by_scan
from ssjax._src.core.fast.chunks import map_logits, sum_logits
from ssjax._src.core.fast.deferral import blended_losses
from ssjax._src.core.fast.packing import Packing
from ssjax._src.core.fast.rereading import blended_features, keeps_logits
from ssjax._src.core.feeds import Feed, is_belief, is_discrete, require_discrete, teacher_forcing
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
        extras: Further sums. The lab logs each under its name, divided by `tokens`, or if it is a
            pair `(sum, count)`, by its count. A feed with `top_k` gives `left_out_mass`: the mass
            of q outside that many likeliest tokens, at each step scored.
    """

    total: Float[Array, ""]
    tokens: Float[Array, ""]
    kept: Float[Array, ""] | float = 0.0
    choices: Float[Array, ""] | float = 0.0
    extras: dict[str, Any] = dataclasses.field(default_factory=dict)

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

    Teacher forcing makes no choices. A hard pick or a belief chooses first and then takes one
    gradient pass. A soft feed differentiates the scan, with its largest products deferred. Logits
    that would fill much memory are worked out a chunk at a time.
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
    real, kept = turns.reference != decoder.pad, turns.keep
    packing = Packing.of(real, capacity)

    if is_discrete(feed):
        choice, states = Choice(turns.reference, turns.keep), None
        reach = Packing.of(jnp.ones_like(real)) if open_ended else packing
        if feed.pick is not None and passes:
            choice = choose_by_passes(decoder, feed, turns, temperature, passes, reach)
        elif feed.pick is not None:
            choice, states = choose_by_scan(
                decoder, feed, turns, temperature, reach.mask, open_ended
            )
        mask = scored_positions(decoder, turns, choice.token, open_ended=open_ended)
        kept, packing = choice.kept, Packing.of(mask, capacity)
        fed = packing.pack(shift_right(decoder, choice.token))
        features = [causal_pass(decoder, decoder.embed(fed), packing, states)]
        if target is not None:
            features.append(jax.lax.stop_gradient(causal_pass(target, target.embed(fed), packing)))
    elif is_belief(feed):
        features = [believing_features(decoder, feed, turns, passes, packing)]
    elif feed.top_k or not keeps_logits(real.size, vocabulary_size(decoder)):
        features = [blended_features(decoder, feed, turns, temperature, passes, packing, remat)]
    else:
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
        return _summarise(losses.sum(), {}, packing, kept, sound)

    steps = _Steps(
        scored=packing.mask,
        reference=turns.reference,
        factor=None if factors is None else jnp.where(packing.mask, factors, 0),
        key_data=jax.random.key_data(position_keys(key, "label", *reference.shape))
        if open_ended and draw_labels
        else None,
    )
    steps = jax.tree.map(packing.pack, steps)
    total, extras = sum_logits(
        functools.partial(_score, smoothing=label_smoothing, top_k=feed.top_k),
        [decoder] if target is None else [decoder, target],
        features,
        steps,
        real=steps.scored,
        has_aux=True,
    )
    return _summarise(total, extras, packing, kept, sound)


class _Steps(NamedTuple):
    """What scoring needs besides logits. There are keys if labels are to be drawn."""

    scored: Array
    reference: Array
    factor: Array | None
    key_data: Array | None


def _score(*arguments: Any, smoothing: ArrayLike, top_k: int) -> tuple[Array, dict[str, Array]]:
    """Each step's loss and extras, from its logits, the target's if there is one, and `_Steps`."""
    logits, *of_target, steps = arguments
    if not of_target:
        losses = token_losses(logits, steps.reference)
    else:
        wanted = jax.lax.stop_gradient(jnp.where(steps.scored[:, None], of_target[0], 0))
        if steps.key_data is None:
            losses = distribution_losses(logits, wanted)
        else:
            labels = jax.vmap(draw)(jax.random.wrap_key_data(steps.key_data), wanted)
            # A draw from logits that are no distribution would still be a token.
            losses = nan_unless(jnp.isfinite(wanted.max(-1)), token_losses(logits, labels))
    losses = jnp.where(steps.scored, smoothed(losses, logits, smoothing), 0)
    extras = {"left_out_mass": left_out_mass(logits, top_k)} if top_k else {}
    return losses if steps.factor is None else losses * steps.factor, extras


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
    features, real = causal_pass(decoder, inputs, packing), packing.pack(packing.mask)
    losses = map_logits(token_losses, [decoder], [features], packing.pack(tokens.T), real=real)
    return nan_unless(sound, jnp.where(packing.mask, -packing.unpack(losses), 0).T)


def _by_step(weights: ArrayLike, batch: int, length: int) -> Float[Array, "time batch"]:
    weights = jnp.asarray(weights)
    if weights.shape not in ((batch,), (batch, length)):
        raise UserError(
            f"weights must have the shape ({batch},), one for each row, or ({batch}, {length}), "
            f"one for each step, got {weights.shape}"
        )
    return jnp.broadcast_to(weights.T, (length, batch))


def _summarise(total: Array, extras: dict, packing: Packing, kept: Array, sound: Sound) -> Loss:
    mask = packing.mask
    return Loss(
        total=nan_unless(sound & ~packing.overflows, total),
        tokens=mask.sum(dtype=jnp.float32),
        kept=nan_unless(sound, jnp.where(mask[1:], kept[:-1], 0).sum(dtype=jnp.float32)),
        choices=mask[1:].sum(dtype=jnp.float32),
        extras={name: nan_unless(sound & ~packing.overflows, x) for name, x in extras.items()},
    )
