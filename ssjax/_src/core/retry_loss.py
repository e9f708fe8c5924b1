"""The loss of a model that retries: the negative log-likelihood of the text that survives.

    -ln π(y) = -ln q(y) - ln w(y) + ln Z        ln Z <= Z·exp(-b) + b - 1, with equality at b = ln Z

b is the head's estimate. Z is the mean of w over the model's own attempts, so one of them gives an
unbiased gradient of the bound.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from ssjax._src.core.arguments import admit_tokens
from ssjax._src.core.decoder import Decoder, Specials
from ssjax._src.core.entropy import token_losses
from ssjax._src.core.fast.closures import with_frozen_closure
from ssjax._src.core.fast.drawn_sequences import is_worth_packing, sum_in_parts
from ssjax._src.core.loss import ForcedPass, Loss
from ssjax._src.core.randomness import position_keys, row_keys
from ssjax._src.core.retry import Attempt, Retrying, advance, log_keeps
from ssjax._src.core.soundness import nan_unless, require_count
from ssjax._src.errors import UserError

# Attempts run longer than references, since a long one has more chances to be thrown away.
_LONGER = 1.35


def retry_loss(
    key: PRNGKeyArray,
    decoder: Decoder,
    reference: Int[Array, "batch time"],
    *,
    samples: int = 1,
    strictness: ArrayLike = 0.25,
    usual_tokens: int | None = None,
) -> Loss:
    """Teacher forcing on the reference, less teacher forcing on the model's own surviving attempts.

    In the mean, `total` bounds `-ln π(reference)` from above, and equals it where `log_z` is right.
    Its gradient is then that of `-ln π`, plus that of `strictness·ln(attempts·Z)²` for each block.
    Scaling w changes Z and not π, so that term costs the optimum nothing where the budget suffices.
    Without it, k drifts to 1, where it has no gradient and stays.

    `extras` has `survival`, the mean w of the own attempts, and `cross_entropy`, that of q alone.

    Args:
        key: One key, or one for each row.
        decoder: A result of `retrying`. `log_z` is trained too, with no gradient into the features.
        reference: As in `sequence_loss`. An own attempt is cut at its number of columns.
        samples: Own attempts for each row. With blocks, each is at one of the reference's blocks,
            after the reference's tokens before it, and stands for them all.
        strictness: How firmly the budget is held.
        usual_tokens: A number of tokens that most batches stay under. It spares work on padding,
            and changes no result.
    """
    if not isinstance(decoder, Retrying):
        raise UserError("retry_loss takes a result of ssjax.retrying(decoder, keep, log_z)")
    require_count("samples", samples, 1)
    (proposal,), reference, sound = admit_tokens([decoder.proposal], reference)
    model = dataclasses.replace(decoder, proposal=proposal, pad=Specials.of(proposal).pad)
    (batch, length), real = reference.shape, reference != proposal.pad
    keys, span, columns = row_keys(key, batch), model.span(length), jnp.arange(length)

    # The samples of a row are spread evenly over its blocks, from a random offset.
    blocks = -(-real.sum(1) // span)
    offset = jax.vmap(jax.random.uniform)(position_keys(keys, "coin", batch, 1)[0])
    turns = (offset + jnp.arange(samples)[:, None]) / samples
    starts = span * jnp.minimum((turns * blocks).astype(int), jnp.maximum(blocks - 1, 0))

    def attempt(number: Array, start: Array) -> Array:
        given = jnp.where(columns < start[:, None], reference, model.pad)
        own_keys, stop = jax.vmap(jax.random.fold_in, (0, None))(keys, number), start + span
        begun = Attempt.begun(0, proposal.state, given, blocks > 0)
        tokens = advance(model, begun, own_keys, start=start, stop=stop, until=stop.max()).tokens
        # One more step judges the block's last token. Its label counts for nothing.
        goes_on = (blocks > 0) & (tokens != model.end).all(1)
        return jnp.where(goes_on[:, None] & (columns == stop[:, None]), model.end, tokens)

    own = with_frozen_closure(
        lambda: jax.lax.map(lambda x: attempt(*x), (jnp.arange(samples), starts))
    )()

    def score(tokens: Array, start: Array, share: Array, *, capacity: int) -> tuple[Array, Any]:
        """Of references, whose `share` is 0, or of own attempts that stand for so many blocks."""
        forced = ForcedPass.of([proposal], tokens, capacity)
        packing, (features,), is_own = forced.packing, forced.features(), share > 0
        counted = (tokens != model.pad) & (columns >= start[:, None])
        counted &= ~is_own[:, None] | (columns < (start + span)[:, None])
        logits = packing.unpack(model.keep(features)).swapaxes(0, 1)
        log_k = jnp.where(counted, log_keeps(model, logits, tokens), 0)
        first = features.at[packing.slots[start, jnp.arange(batch)]].get(mode="clip")
        log_z = model.log_z(jax.lax.stop_gradient(first)).astype(log_k.dtype)
        share = jnp.where(counted.any(1), share, 0)

        log_w, fixed = log_k.sum(1), jax.lax.stop_gradient
        w = jnp.exp(fixed(log_w))
        bound = share * (w * jnp.exp(-log_z) + log_z - 1)
        ratio = w * jnp.exp(-fixed(log_z))
        push = share * (1 + 2 * strictness * (math.log(model.attempts) + fixed(log_z)))
        # Any baseline that is known before a token keeps the mean. This one leaves no noise while
        # all attempts are alike, and none on the tokens of an attempt that is already lost.
        baseline = jnp.exp(jnp.minimum(fixed(log_k.cumsum(1) - log_k - log_z[:, None]), 0))
        on_tokens = jnp.where(is_own[:, None], push[:, None] * (baseline - ratio[:, None]), 1)
        on_tokens = jnp.where(counted, on_tokens, 0)

        def weighted(logits: Array, labels: Array, weights: Array) -> tuple[Array, dict]:
            losses = token_losses(logits, labels)
            return losses * weights[:, 0], {"of_reference": losses * weights[:, 1]}

        weights = jnp.stack([on_tokens, counted & ~is_own[:, None]], -1).swapaxes(0, 1)
        of_q = forced.loss(weighted, [features], forced.labels, packing.pack(weights))
        slope = of_q.total + (jnp.where(is_own, push * ratio, -1) * log_w).sum() + bound.sum()
        cross_entropy = of_q.extras["of_reference"]
        value = cross_entropy - jnp.where(is_own, 0, log_w).sum() + bound.sum()
        sums = {"cross_entropy": cross_entropy, "survival": ((share * w).sum(), share.sum())}
        return fixed(value) + (slope - fixed(slope)), fixed(sums)

    references = (reference[None], jnp.zeros((1, batch), int), jnp.zeros((1, batch)))
    attempts = (own, starts, jnp.broadcast_to(blocks / samples, starts.shape))
    usual = usual_tokens or reference.size
    groups = [(references, usual), (attempts, math.ceil(_LONGER * usual))]
    if not is_worth_packing(usual, reference.size):  # One program then serves both.
        groups = [(jax.tree.map(lambda *x: jnp.concatenate(x), references, attempts), usual)]
    sums = [sum_in_parts(score, *rows, pad=model.pad, usual=tokens) for rows, tokens in groups]
    total, extras = jax.tree.map(lambda *x: sum(x), *sums)
    return Loss(nan_unless(sound, total), real.sum(dtype=jnp.float32), extras=extras)
