"""Greedy, sampled and beam decoding. Each stops as soon as every row has ended.

Each also takes a model that retries, and then gives the text that survives.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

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
from ssjax._src.core.fast.selective import read_open_rows, step_and_read
from ssjax._src.core.randomness import draw, position_keys, row_keys
from ssjax._src.core.retry import Retried, Retrying, log_keeps, survivors_of
from ssjax._src.core.soundness import is_exactly, nan_unless, one_number, require, require_count
from ssjax._src.errors import UserError

# A search is widened if its result would be kept less than this share as often as an attempt is.
_DOUBTED = 0.5
_MOST_WIDENING = 16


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
    return _decode(decoder, length, lambda log_q, _: jnp.argmax(log_q, axis=-1))


def sample_decode(
    key: PRNGKeyArray,
    decoder: Decoder,
    *,
    length: int,
    temperature: ArrayLike = 1.0,
    top_k: int = 0,
    top_p: ArrayLike = 1.0,
    min_p: ArrayLike = 0.0,
) -> Decoded | Retried:
    """Draws a sequence for each row. `key` is one key, or one for each row.

    The options apply in the order below. Of equally likely tokens, the lower ids are kept.
    `log_prob` is always the model's own, as `log_probs` gives it, whatever the options.
    For a model that retries, they shape each attempt, and the result also has its cost.

    Args:
        temperature: Divides the logits. 0 takes a likeliest token. It may be traced.
        top_k: Keeps this many of the likeliest tokens. 0 keeps all.
        top_p: Keeps the fewest tokens that hold this share of the mass that is left (Holtzman
            et al. 2020). It may be traced. A traced value out of range makes `log_prob` NaN.
        min_p: Keeps the tokens with at least this share of the likeliest's probability (Nguyen
            et al. 2024). It may be traced.
    """
    require_count("length", length, 1)
    require_count("top_k", top_k, 0)
    heat, share = one_number("temperature", temperature), one_number("top_p", top_p)
    sound = require(
        (heat >= 0) & (heat < math.inf), f"temperature must be finite and at least 0, got {heat}"
    )
    sound &= require((share > 0) & (share <= 1), f"top_p must be in (0, 1], got {share}")
    least = one_number("min_p", min_p)
    sound &= require((least >= 0) & (least <= 1), f"min_p must be in [0, 1], got {least}")

    def pick(log_q: Array, keys: Array) -> Array:
        logits = log_q if is_exactly(temperature, 1) else _tempered(log_q, heat)
        if top_k or not is_exactly(top_p, 1):
            logits = jnp.where(_likeliest(log_q, logits, int(top_k), share), logits, -jnp.inf)
        if not is_exactly(min_p, 0):
            gaps = logits - logits.max(-1, keepdims=True)
            logits = jnp.where(gaps >= jnp.log(least), logits, -jnp.inf)
        return jax.vmap(draw)(keys, logits)

    def choose(log_q: Array, key_data: Array) -> Array:
        return pick(log_q, jax.random.wrap_key_data(key_data, impl=jax.random.key_impl(keys)))

    keys = row_keys(key, batch_size(decoder))
    drawn: Decoded | Retried
    if isinstance(decoder, Retrying):
        drawn = survivors_of(keys, decoder, length, pick)
    else:
        by_position = position_keys(keys, "pick", len(keys), length)
        drawn = _decode(decoder, length, choose, jax.random.key_data(by_position))
    return dataclasses.replace(drawn, log_prob=nan_unless(sound, drawn.log_prob))


def _tempered(log_q: Float[Array, "n vocab"], temperature: ArrayLike) -> Float[Array, "n vocab"]:
    gaps = log_q - log_q.max(-1, keepdims=True)
    # Either would become NaN at a temperature that is, or rounds to, zero or infinity.
    return jnp.where((gaps == 0) | jnp.isneginf(gaps), gaps, gaps / temperature)


def _likeliest(
    log_q: Float[Array, "n vocab"], logits: Float[Array, "n vocab"], top_k: int, top_p: Array
) -> Bool[Array, "n vocab"]:
    """The tokens that top-k and then top-p keep, ranked by `log_q` and weighed by `logits`."""
    vocabulary = log_q.shape[-1]
    values, tokens = jax.lax.top_k(log_q, min(top_k or vocabulary, vocabulary))
    mass = jax.nn.softmax(jnp.take_along_axis(logits, tokens, 1))
    last = ((mass.cumsum(1)[:, :-1] < top_p) | (top_p >= 1)).sum(1, keepdims=True)
    value, token = jnp.take_along_axis(values, last, 1), jnp.take_along_axis(tokens, last, 1)
    return (log_q > value) | ((log_q == value) & (jnp.arange(vocabulary) <= token))


def _decode(
    decoder: Decoder, length: int, choose: Callable, key_data: Array | None = None
) -> Decoded:
    """`choose(log_q, key_data)` gives tokens. `key_data` has a row for each step, if it draws."""

    def read(logits: Array, key_data: Array | None) -> tuple[Array, Array]:
        log_q = jax.nn.log_softmax(logits)
        token = choose(log_q, key_data).astype(jnp.int32)
        return token, jnp.take_along_axis(log_q, token[:, None], 1)[:, 0]

    def advance(carry: Any) -> Any:
        position, ended, state, inputs, result = carry
        now = None if key_data is None else key_data[position]
        state, (token, gain) = step_and_read(
            read, decoder, state, inputs, position, now, real=~ended
        )
        result = Decoded(
            result.tokens.at[:, position].set(jnp.where(ended, decoder.pad, token)),
            result.log_prob + jnp.where(ended, 0, gain),
        )
        return position + 1, ended | (token == decoder.end), state, decoder.embed(token), result

    batch = batch_size(decoder)
    empty = Decoded(jnp.full((batch, length), decoder.pad, jnp.int32), jnp.zeros(batch))
    start = (0, jnp.zeros(batch, bool), decoder.state, first_inputs(decoder), empty)
    return loops.while_loop(lambda c: (c[0] < length) & ~c[1].all(), advance, start)[-1]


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
