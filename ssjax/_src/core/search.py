"""Greedy, sampled and beam decoding. Each stops as soon as every row has ended."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ssjax._src.core.decoder import Decoder, batch_size, first_inputs, read_logits
from ssjax._src.core.keys import position_keys
from ssjax._src.core.picks import draw
from ssjax._src.errors import UserError

_BLOCK = 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Decoded:
    """Tokens, then the end token if it came in time, then padding; and their log-probability."""

    tokens: Int[Array, "batch time"]
    log_prob: Float[Array, " batch"]


def greedy_decode(decoder: Decoder, *, length: int) -> Decoded:
    """Takes the most likely token at each of at most `length` steps."""
    return _decode(decoder, length, lambda position, log_q: jnp.argmax(log_q, axis=-1))


def sample_decode(key: PRNGKeyArray, decoder: Decoder, *, length: int) -> Decoded:
    """Draws a sequence for each row. `key` is one key, or one for each row."""
    keys = position_keys(key, "pick", batch_size(decoder), length)
    return _decode(decoder, length, lambda position, log_q: jax.vmap(draw)(keys[position], log_q))


def _decode(decoder: Decoder, length: int, choose: Callable[[Array, Array], Array]) -> Decoded:
    def advance(carry: Any) -> Any:
        position, ended, state, inputs, result = carry
        state, features = decoder.step(state, inputs, position)
        log_q = jax.nn.log_softmax(read_logits(decoder, features))
        token = choose(position, log_q).astype(jnp.int32)
        gain = jnp.take_along_axis(log_q, token[:, None], 1)[:, 0]
        result = Decoded(
            result.tokens.at[:, position].set(jnp.where(ended, decoder.pad, token)),
            result.log_prob + jnp.where(ended, 0, gain),
        )
        return position + 1, ended | (token == decoder.end), state, decoder.embed(token), result

    batch = batch_size(decoder)
    empty = Decoded(jnp.full((batch, length), decoder.pad, jnp.int32), jnp.zeros(batch))
    start = (0, jnp.zeros(batch, bool), decoder.state, first_inputs(decoder), empty)
    return jax.lax.while_loop(lambda c: (c[0] < length) & ~c[1].all(), advance, start)[-1]


def beam_search(
    decoder: Decoder, *, length: int, beams: int, length_penalty: float = 0.0
) -> Decoded:
    """The best of `beams` hypotheses for each row, by `log_prob / tokens**length_penalty`.

    An ended hypothesis keeps its place in the beam and its score. One that reaches `length` with
    no end token competes as it stands. Beams are a mapped axis, so what the decoder closes over,
    such as an encoder's output, is not copied.
    """
    if beams < 1:
        raise UserError(f"beams must be at least 1, got {beams}")
    batch = batch_size(decoder)
    rows = jnp.arange(batch)[:, None]
    step = jax.vmap(decoder.step, in_axes=(1, 1, None), out_axes=1)

    def advance(carry: Any) -> Any:
        position, ended, state, last, tokens, scores = carry
        inputs = decoder.embed(last.reshape(-1))
        state, features = step(state, inputs.reshape(batch, beams, *inputs.shape[1:]), position)
        logits = read_logits(decoder, features.reshape(batch * beams, -1))
        # No hypothesis can place more than `beams` continuations, so only those are compared.
        gains, candidates = _top_k(logits, min(beams, logits.shape[-1]))
        gains = gains.reshape(batch, beams, -1)
        stay = jnp.where(jnp.arange(gains.shape[-1]) == 0, 0, -jnp.inf)
        totals = scores[..., None] + jnp.where(ended[..., None], stay, gains)
        scores, best = jax.lax.top_k(totals.reshape(batch, -1), beams)
        parent = best // gains.shape[-1]
        ended, state, tokens = jax.tree.map(lambda x: x[rows, parent], (ended, state, tokens))
        last = jnp.where(ended, decoder.pad, candidates.reshape(batch, -1)[rows, best])
        ended |= (last == decoder.end) | jnp.isneginf(scores)
        return position + 1, ended, state, last, tokens.at[:, :, position].set(last), scores

    def unsettled(carry: Any) -> Array:
        position, ended = carry[:2]
        # Scores only fall, so with no length penalty nothing can pass a leader that has ended.
        return (position < length) & ~(ended if length_penalty else ended[:, 0]).all()

    start = (
        0,
        jnp.zeros((batch, beams), bool),
        jax.tree.map(lambda x: jnp.repeat(x[:, None], beams, axis=1), decoder.state),
        jnp.full((batch, beams), decoder.start, jnp.int32),
        jnp.full((batch, beams, length), decoder.pad, jnp.int32),
        jnp.full((batch, beams), -jnp.inf).at[:, 0].set(0),
    )
    tokens, scores = jax.lax.while_loop(unsettled, advance, start)[-2:]
    lengths = jnp.maximum((tokens != decoder.pad).sum(-1), 1)
    winner = jnp.argmax(scores / lengths**length_penalty, axis=1)
    return Decoded(tokens[rows[:, 0], winner], scores[rows[:, 0], winner])


def _top_k(logits: Float[Array, "n vocab"], k: int) -> tuple[Array, Array]:
    """The top k of `log_softmax(logits)`, from the k blocks with the highest peaks."""
    rows, vocabulary = logits.shape
    if vocabulary < 8 * k * _BLOCK:
        return jax.lax.top_k(jax.nn.log_softmax(logits), k)
    # All else reads `padded` in this shape, or XLA makes a copy of the logits for each use.
    padded = jnp.pad(logits, [(0, 0), (0, -vocabulary % _BLOCK)], constant_values=-jnp.inf)
    best = jnp.sort(jax.lax.top_k(padded.reshape(rows, -1, _BLOCK).max(-1), k)[1])
    tokens = (best[..., None] * _BLOCK + jnp.arange(_BLOCK)).reshape(rows, -1)
    top, places = jax.lax.top_k(jnp.take_along_axis(padded, tokens, 1), k)
    total = jax.nn.logsumexp(padded, -1, keepdims=True)
    return top - total, jnp.take_along_axis(tokens, places, 1)
