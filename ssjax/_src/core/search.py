"""Greedy and beam decoding. Each stops as soon as every row has ended.

Each also takes a model that retries, and then gives the text that survives.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ssjax._src.core import loops
from ssjax._src.core.blends import top_log_probs
from ssjax._src.core.decoder import (
    Decoder,
    batch_size,
    by_row,
    features_along,
    first_inputs,
    vocabulary_size,
)
from ssjax._src.core.fast import device
from ssjax._src.core.fast.selective import read_open_rows, step_and_read
from ssjax._src.core.retry import Retrying, log_keeps
from ssjax._src.core.soundness import require_count
from ssjax._src.errors import UserError

# A search is widened if its result would be kept less than this share as often as an attempt is.
_DOUBTED = 0.5
_MOST_WIDENING = 16
_BETWEEN_CHECKS = 8  # Steps.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Decoded:
    """Tokens, then the end token if it came in time, then padding; and their log-probability."""

    tokens: Int[Array, "batch time"]
    log_prob: Float[Array, " batch"]


def greedy_decode(decoder: Decoder, *, length: int) -> Decoded:
    """Takes the most likely token at each of at most `length` steps."""
    require_count("length", length, 1)
    if isinstance(decoder, Retrying):
        return beam_search(decoder, length=length, beams=1)
    return token_by_token(decoder, length, lambda log_q, _: jnp.argmax(log_q, axis=-1))


def read_choice(choose: Callable, logits: Array, key_data: Array | None) -> tuple[Array, Array]:
    """The tokens that `choose(log_q, key_data)` gives, and their log-probabilities."""
    log_q = jax.nn.log_softmax(logits)
    token = choose(log_q, key_data).astype(jnp.int32)
    return token, jnp.take_along_axis(log_q, token[:, None], 1)[:, 0]


def until_done(goes_on: Callable, advance: Callable, start: Any) -> Any:
    """A loop whose further turns do no harm. A GPU checks seldom, since it waits for the host."""
    if device.is_cpu():
        return loops.while_loop(goes_on, advance, start)

    def several(carry: Any) -> Any:
        return loops.scan(lambda now, _: (advance(now), None), carry, length=_BETWEEN_CHECKS)[0]

    return loops.while_loop(goes_on, several, start)


def token_by_token(
    decoder: Decoder,
    length: int,
    choose: Callable,
    key_data: Array | None = None,
    wanted: Bool[ArrayLike, "#batch"] = True,
) -> Decoded:
    """`choose` is as in `read_choice`. `key_data` has a row for each step, if it draws.

    Rows that are not `wanted` are all padding.
    """
    read = functools.partial(read_choice, choose)

    def advance(carry: Any) -> Any:
        position, ended, state, inputs, result = carry
        now = None if key_data is None else key_data[position]
        state, (token, gain) = step_and_read(
            read, decoder, state, inputs, jnp.minimum(position, length - 1), now, real=~ended
        )
        result = Decoded(
            result.tokens.at[:, position].set(jnp.where(ended, decoder.pad, token)),
            result.log_prob + jnp.where(ended, 0, gain),
        )
        ended |= (token == decoder.end) | (position + 1 >= length)
        return position + 1, ended, state, decoder.embed(token), result

    batch = batch_size(decoder)
    empty = Decoded(jnp.full((batch, length), decoder.pad, jnp.int32), jnp.zeros(batch))
    start = (0, ~jnp.full(batch, wanted), decoder.state, first_inputs(decoder), empty)
    return until_done(lambda carry: ~carry[1].all(), advance, start)[-1]


class _Beams(NamedTuple):
    """The hypotheses of each row, likeliest first."""

    ended: Bool[Array, "batch beams"]
    state: Any
    last: Int[Array, "batch beams"]
    tokens: Int[Array, "batch beams time"]
    scores: Float[Array, "batch beams"]


def beam_search(
    decoder: Decoder, *, length: int, beams: int, length_penalty: float = 0.0
) -> Decoded:
    """The best hypothesis that ever ended in a row's beam, by `log_prob / tokens**length_penalty`.

    An ended hypothesis holds its place in the beam until likelier ones push it out, and competes
    even then. One that reaches `length` with no end token competes as it stands. A row with NaN
    logits, or with no possible hypothesis, has a `log_prob` of NaN. Beams are a mapped axis, so
    what the decoder closes over, such as an encoder's output, is not copied.

    For a model that retries, `log_prob` is ln q·w less the head's estimates of ln Z. Where the head
    would keep a block of the result less than half as often as it keeps an attempt, the search is
    made again, with twice the budget of attempts times the beams, and 16 times at most.
    """
    require_count("length", length, 1)
    require_count("beams", beams, 1)
    if not math.isfinite(length_penalty):
        raise UserError(f"length_penalty must be finite, got {length_penalty}")
    found = _beam_search(decoder, length, beams, length_penalty)
    if not isinstance(decoder, Retrying):
        return found
    doubted = _least_kept(decoder, found.tokens) < math.log(_DOUBTED)
    wider = beams * min(math.ceil(2 * decoder.attempts), _MOST_WIDENING)
    other = jax.lax.cond(
        loops.agreed(doubted.any()),
        lambda: _beam_search(decoder, length, wider, length_penalty),
        lambda: found,
    )
    return jax.tree.map(lambda new, old: by_row(doubted, new, old), other, found)


def _least_kept(model: Retrying, tokens: Int[Array, "batch time"]) -> Float[Array, " batch"]:
    """The lowest ln (w / Z) among each row's blocks, by the head's estimate of Z."""
    ends = tokens == model.end
    real = (ends.cumsum(1) == ends) & (ends | (tokens != model.pad))
    features, span = features_along(model.proposal, tokens), model.span(tokens.shape[1])
    logits = jax.vmap(model.keep)(features)
    log_k = log_keeps(dataclasses.replace(model, pad=-1), logits, jnp.where(real, tokens, -1))
    log_w = jnp.pad(log_k, [(0, 0), (0, -log_k.shape[1] % span)]).reshape(len(tokens), -1, span)
    ratios = log_w.sum(2) - jax.vmap(model.log_z)(features[:, ::span])
    return jnp.where(real[:, ::span], ratios, 0).min(1)


def _gains_of_head(
    model: Retrying, features: Array, candidates: Int[Array, "n k"], position: Array, length: int
) -> Float[Array, "n k"]:
    """What a step adds to ln q: the last token's ln k, an end token's, and a new block's -ln Z."""
    log_k = jax.nn.log_sigmoid(model.keep(features).astype(float))
    log_z = jnp.where(position % model.span(length) == 0, model.log_z(features), 0)
    of_step = jnp.where(position > 0, log_k[:, 0], 0) - log_z
    return of_step[:, None] + jnp.where(candidates == model.end, log_k[:, 1:], 0)


def _beam_search(model: Decoder, length: int, beams: int, length_penalty: float) -> Decoded:
    decoder = model.proposal if isinstance(model, Retrying) else model
    batch = batch_size(decoder)
    rows = jnp.arange(batch)
    step = jax.vmap(decoder.step, in_axes=(1, 1, None), out_axes=1)
    vocabulary = vocabulary_size(decoder)
    # No hypothesis can place more than `beams` continuations, so only those are compared.
    likeliest = functools.partial(top_log_probs, k=min(beams, vocabulary))

    def extend(position: Array, old: _Beams) -> tuple[_Beams, Array, Array]:
        """The next beams, which of them are complete as of this step, and the rows with NaN."""
        inputs = decoder.embed(old.last.reshape(-1))
        state, features = step(old.state, inputs.reshape(batch, beams, *inputs.shape[1:]), position)
        features = features.reshape(batch * beams, -1)
        is_open = (~old.ended & ~jnp.isneginf(old.scores)).reshape(-1)
        gains, candidates = read_open_rows(likeliest, decoder, features, real=is_open)
        if isinstance(model, Retrying):
            gains += _gains_of_head(model, features, candidates, position, length)
        gains = gains.reshape(batch, beams, -1)
        stay = jnp.where(jnp.arange(gains.shape[-1]) == 0, 0, -jnp.inf)
        totals = old.scores[..., None] + jnp.where(old.ended[..., None], stay, gains)
        scores, best = jax.lax.top_k(totals.reshape(batch, -1), beams)
        parents = (rows[:, None], best // gains.shape[-1])
        ended, state, tokens = jax.tree.map(lambda x: x[parents], (old.ended, state, old.tokens))
        ended |= jnp.isneginf(scores)
        token = candidates.reshape(batch, -1)[rows[:, None], best]
        tokens = tokens.at[:, :, position].set(jnp.where(ended, decoder.pad, token))
        complete = ~ended & ((token == decoder.end) | (position == length - 1))
        # Padding may have no embedding, and what an ended hypothesis is fed does not matter.
        new = _Beams(
            ended | complete, state, jnp.where(ended, decoder.start, token), tokens, scores
        )
        return new, complete, jnp.isnan(totals).any((1, 2))

    def advance(carry: Any) -> Any:
        position, old, best, best_length = carry
        new, complete, broken = extend(position, old)
        # Those that end together are of one length, so only the likeliest can win.
        first = (rows, complete.argmax(1))
        score = jnp.where(complete.any(1), new.scores[first], -jnp.inf)
        # The power of a length overflows under a large penalty. That of a ratio is harmless.
        scaled = score * (best_length / (position + 1)) ** float(length_penalty)
        wins = (scaled > best.log_prob) | (jnp.isneginf(best.log_prob) & complete.any(1))
        best = Decoded(
            jnp.where(wins[:, None], new.tokens[first], best.tokens),
            jnp.where(broken, jnp.nan, jnp.where(wins, score, best.log_prob)),
        )
        return position + 1, new, best, jnp.where(wins, position + 1, best_length)

    def unsettled(carry: Any) -> Array:
        position, now, best, _ = carry
        # Scores only fall, so with no length penalty nothing can pass an end that leads.
        can_rise = length_penalty or (isinstance(model, Retrying) and model.block)
        settled = now.ended if can_rise else best.log_prob >= now.scores[:, 0]
        return (position < length) & ~settled.all()

    start = _Beams(
        ended=jnp.zeros((batch, beams), bool),
        state=jax.tree.map(lambda x: jnp.repeat(x[:, None], beams, axis=1), decoder.state),
        last=jnp.full((batch, beams), decoder.start, jnp.int32),
        tokens=jnp.full((batch, beams, length), decoder.pad, jnp.int32),
        scores=jnp.full((batch, beams), -jnp.inf).at[:, 0].set(0),
    )
    none = Decoded(start.tokens[:, 0], jnp.full(batch, -jnp.inf))
    best = loops.while_loop(unsettled, advance, (0, start, none, jnp.ones(batch, int)))[2]
    return Decoded(best.tokens, jnp.where(jnp.isneginf(best.log_prob), jnp.nan, best.log_prob))
