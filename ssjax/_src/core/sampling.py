"""Draws from a decoder: one sequence a row, or several that share the row's source."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PRNGKeyArray

from ssjax._src.core import loops
from ssjax._src.core.decoder import Decoder, batch_size, takes
from ssjax._src.core.fast import device
from ssjax._src.core.fast.selective import read_open_rows
from ssjax._src.core.randomness import keys_at, position_keys, row_keys
from ssjax._src.core.retry import Pick, Retried, Retrying, draw_as_is, survivors_of
from ssjax._src.core.search import Decoded, read_choice, token_by_token, until_done
from ssjax._src.core.soundness import is_exactly, nan_unless, one_number, require, require_count

ROWS = 256  # The most sequences that are under way at a time, unless the batch has more rows.


def sample_decode(
    key: PRNGKeyArray,
    decoder: Decoder,
    *,
    length: int,
    temperature: ArrayLike = 1.0,
    top_k: int = 0,
    top_p: ArrayLike = 1.0,
    min_p: ArrayLike = 0.0,
    samples: int | None = None,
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
        samples: Draws so many for each row, and gives each result that axis in front. Sample i is
            what `jax.random.fold_in` of the row's key and i would draw alone.
    """
    require_count("length", length, 1)
    require_count("samples", 1 if samples is None else samples, 1)
    pick, sound = token_picker(temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p)

    def one(keys: Array) -> Decoded | Retried:
        if isinstance(decoder, Retrying):
            return survivors_of(keys, decoder, length, pick)
        return _one_each(keys, decoder, length, pick)

    keys = row_keys(key, batch_size(decoder))
    lanes = min(samples or 1, max(ROWS // len(keys), 1))
    if samples is None:
        drawn = one(keys)
    elif takes(decoder, "copies"):
        drawn = _in_lanes(keys, decoder, length, _on_key_data(pick, keys), samples, lanes)
    else:
        drawn = jax.lax.map(
            lambda number: one(jax.vmap(jax.random.fold_in, (0, None))(keys, number)),
            jnp.arange(samples),
            # Under `vmap`, a CPU could not skip the rows that have ended.
            batch_size=None if device.is_cpu() else math.gcd(samples, lanes),
        )
    return dataclasses.replace(drawn, log_prob=nan_unless(sound, drawn.log_prob))


def token_picker(
    *, temperature: ArrayLike, top_k: int, top_p: ArrayLike, min_p: ArrayLike
) -> tuple[Pick, Any]:
    """What draws one token under the options of `sample_decode`, and whether they are in range."""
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
        return draw_as_is(logits, keys)

    return pick, sound


def sample_rows(
    keys: Key[Array, " batch"], decoder: Decoder, length: int, wanted: Bool[Array, " batch"]
) -> Int[Array, "batch time"]:
    """What `sample_decode` draws with no options, for only some rows. The others are padding."""
    return _one_each(keys, decoder, length, draw_as_is, wanted).tokens


def _on_key_data(pick: Pick, keys: Key[Array, " batch"]) -> Callable:
    """The same pick, for keys that come as integers."""
    wrap = functools.partial(jax.random.wrap_key_data, impl=jax.random.key_impl(keys))
    return lambda log_q, key_data: pick(log_q, wrap(key_data))


def _one_each(
    keys: Key[Array, " batch"], decoder: Decoder, length: int, pick: Pick, wanted: ArrayLike = True
) -> Decoded:
    key_data = jax.random.key_data(position_keys(keys, "pick", len(keys), length))
    return token_by_token(decoder, length, _on_key_data(pick, keys), key_data, wanted)


def _in_lanes(
    keys: Key[Array, " batch"],
    decoder: Decoder,
    length: int,
    choose: Callable,
    samples: int,
    lanes: int,
) -> Decoded:
    """Each row has `lanes` samples under way. When one ends, its lane begins the row's next."""
    batch, step, read = len(keys), cast(Any, decoder.step), functools.partial(read_choice, choose)
    rows = jnp.arange(batch).repeat(lanes)

    def advance(carry: Any) -> Any:
        number, position, last, state, result = carry
        real = number < samples
        state, features = step(state, decoder.embed(last), position, real=real, copies=lanes)
        own = keys_at(jax.vmap(jax.random.fold_in)(keys[rows], number), "pick", position)
        token, gain = read_open_rows(read, decoder, features, jax.random.key_data(own), real=real)
        result = Decoded(
            result.tokens.at[number, rows, position].set(token, mode="drop"),
            result.log_prob.at[number, rows].add(gain, mode="drop"),
        )
        is_over = ~real | (token == decoder.end) | (position + 1 == length)
        begun = number.reshape(batch, lanes).max(1, keepdims=True)
        following = (begun + is_over.reshape(batch, lanes).cumsum(1)).reshape(-1)
        number = jnp.where(is_over, jnp.minimum(following, samples), number)
        position, last = (
            jnp.where(is_over, 0, position + 1),
            jnp.where(is_over, decoder.start, token),
        )
        return number, position, last, state, result

    zeros, front = jnp.zeros(len(rows), jnp.int32), (samples, batch)
    state = jax.tree.map(lambda x: jnp.repeat(x, lanes, 0), decoder.state)
    empty = Decoded(jnp.full((*front, length), decoder.pad, jnp.int32), jnp.zeros(front))
    start = (jnp.tile(jnp.arange(lanes), batch), zeros, zeros + decoder.start, state, empty)
    return until_done(lambda carry: (carry[0] < samples).any(), advance, start)[-1]


def _tempered(log_q: Float[Array, "n vocab"], temperature: ArrayLike) -> Float[Array, "n vocab"]:
    gaps = log_q - log_q.max(-1, keepdims=True)
    # Either would become NaN at a temperature that is, or rounds to, zero or infinity.
    return jnp.where((gaps == 0) | jnp.isneginf(gaps), gaps, gaps / temperature)


def _likeliest(
    log_q: Float[Array, "n vocab"], logits: Float[Array, "n vocab"], top_k: int, top_p: Array
) -> Bool[Array, "n vocab"]:
    """The tokens that top-k and then top-p keep, ranked by `log_q` and weighed by `logits`."""
    vocabulary = log_q.shape[-1]
    if not 0 < top_k < vocabulary:
        return _nucleus(log_q, jax.nn.softmax(logits), top_p)
    values, tokens = jax.lax.top_k(log_q, top_k)
    mass = jax.nn.softmax(jnp.take_along_axis(logits, tokens, 1))
    last = ((mass.cumsum(1)[:, :-1] < top_p) | (top_p >= 1)).sum(1, keepdims=True)
    value, token = jnp.take_along_axis(values, last, 1), jnp.take_along_axis(tokens, last, 1)
    return (log_q > value) | ((log_q == value) & (jnp.arange(vocabulary) <= token))


def _nucleus(
    log_q: Float[Array, "n vocab"], mass: Float[Array, "n vocab"], top_p: Array
) -> Bool[Array, "n vocab"]:
    """With no sort: the last token's surprise is found bit by bit, in one sum for each bit."""
    bits = 8 * log_q.dtype.itemsize
    # Floats of one sign are in the order of their bits.
    ranks = jax.lax.bitcast_convert_type(jnp.abs(log_q), jnp.dtype(f"int{bits}"))

    def before(rank: Array) -> Array:
        return jnp.where(ranks < rank, mass, 0).sum(1, keepdims=True)

    def refine(last: Array, bit: Array) -> tuple[Array, None]:
        return jnp.where(before(last | bit) < top_p, last | bit, last), None

    downwards = 1 << jnp.arange(bits - 2, -1, -1, dtype=ranks.dtype)
    last, _ = loops.scan(refine, jnp.zeros_like(ranks[:, :1]), downwards)
    is_tied = ranks == last
    earlier = before(last) + (is_tied.cumsum(1) - 1) * mass
    return (ranks < last) | (is_tied & (earlier < top_p)) | (top_p >= 1)
