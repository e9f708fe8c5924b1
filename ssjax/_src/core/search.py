"""Greedy, sampled and beam decoding. Each stops as soon as every row has ended."""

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
from ssjax._src.core.decoder import Decoder, batch_size, first_inputs, vocabulary_size
from ssjax._src.core.fast.selective import read_open_rows, step_and_read
from ssjax._src.core.randomness import draw, position_keys
from ssjax._src.core.soundness import is_exactly, nan_unless, one_number, require, require_count
from ssjax._src.errors import UserError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Decoded:
    """Tokens, then the end token if it came in time, then padding; and their log-probability."""

    tokens: Int[Array, "batch time"]
    log_prob: Float[Array, " batch"]


def greedy_decode(decoder: Decoder, *, length: int) -> Decoded:
    """Takes the most likely token at each of at most `length` steps."""
    require_count("length", length, 1)
    return _decode(decoder, length, lambda log_q, _: jnp.argmax(log_q, axis=-1))


def sample_decode(
    key: PRNGKeyArray,
    decoder: Decoder,
    *,
    length: int,
    temperature: ArrayLike = 1.0,
    top_k: int = 0,
    top_p: ArrayLike = 1.0,
) -> Decoded:
    """Draws a sequence for each row. `key` is one key, or one for each row.

    The options apply in the order below. Of equally likely tokens, the lower ids are kept.
    `log_prob` is always the model's own, as `log_probs` gives it, whatever the options.

    Args:
        temperature: Divides the logits. 0 takes a likeliest token. It may be traced.
        top_k: Keeps this many of the likeliest tokens. 0 keeps all.
        top_p: Keeps the fewest tokens that hold this share of the mass that is left (Holtzman
            et al. 2020). It may be traced. A traced value out of range makes `log_prob` NaN.
    """
    require_count("length", length, 1)
    require_count("top_k", top_k, 0)
    heat, share = one_number("temperature", temperature), one_number("top_p", top_p)
    sound = require(
        (heat >= 0) & (heat < math.inf), f"temperature must be finite and at least 0, got {heat}"
    )
    sound &= require((share > 0) & (share <= 1), f"top_p must be in (0, 1], got {share}")
    keys = position_keys(key, "pick", batch_size(decoder), length)

    def choose(log_q: Array, key_data: Array) -> Array:
        logits = log_q if is_exactly(temperature, 1) else _tempered(log_q, heat)
        if top_k or not is_exactly(top_p, 1):
            logits = jnp.where(_likeliest(log_q, logits, int(top_k), share), logits, -jnp.inf)
        return jax.vmap(draw)(
            jax.random.wrap_key_data(key_data, impl=jax.random.key_impl(keys)), logits
        )

    drawn = _decode(decoder, length, choose, jax.random.key_data(keys))
    return Decoded(drawn.tokens, nan_unless(sound, drawn.log_prob))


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
    """
    require_count("length", length, 1)
    require_count("beams", beams, 1)
    if not math.isfinite(length_penalty):
        raise UserError(f"length_penalty must be finite, got {length_penalty}")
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
        settled = now.ended if length_penalty else best.log_prob >= now.scores[:, 0]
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
