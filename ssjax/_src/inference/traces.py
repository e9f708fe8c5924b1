"""What a model made of each token of a text, and the attempts that it threw away on the way."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ssjax._src.core.decoder import Decoder, features_along
from ssjax._src.core.fast.chunks import map_logits
from ssjax._src.core.retry import Retrying, attempts_at, log_keeps
from ssjax._src.core.sampling import token_picker
from ssjax._src.data.rows import Rows
from ssjax._src.inference import programs
from ssjax._src.inference.decoding import Decoding
from ssjax._src.inference.programs import Keys, Tokens
from ssjax._src.inference.runner import ModelOrOracle, Runner

RIVALS = 3
MOST_THROWN = 6  # For each block.


class Trace(NamedTuple):
    """For each token: its ln q, and the likeliest tokens with theirs, which may include itself.

    For a model that retries, these are of one attempt, and `log_keep` is its head's ln k.
    """

    log_q: Any
    likeliest: Any
    their_log_q: Any
    log_keep: Any


def trace(keys: Keys, model: Decoder, tokens: Tokens) -> Trace:
    """A program for a `Runner`."""
    plain = model.proposal if isinstance(model, Retrying) else model

    def read(logits: Array, said: Array) -> tuple[Array, ...]:
        log_q = jax.nn.log_softmax(logits)
        values, ids = jax.lax.top_k(log_q, min(RIVALS + 1, log_q.shape[-1]))
        return programs.at_tokens(log_q, said, model.pad), ids, values

    features, log_keep = features_along(plain, tokens), None
    if isinstance(model, Retrying):
        log_keep = log_keeps(model, jax.vmap(model.keep)(features), tokens)
    log_q, ids, values = map_logits(read, [plain], [features], tokens, real=tokens != model.pad)
    return Trace(log_q, ids, values, log_keep)


class Thrown(NamedTuple):
    """An attempt at the block of `row` that begins at `start`. `tokens` begin as the row does."""

    row: int
    start: int
    tokens: list[int]


def _replayed(
    keys: Keys, model: Retrying, tokens: Tokens, starts: Int[Array, " batch"], *, decoding: Decoding
) -> tuple[Array, ...]:
    pick, _ = token_picker(**decoding.of_tokens)
    found = attempts_at(keys, model, tokens, starts[0], pick, count=MOST_THROWN)
    return *found, jnp.full(len(keys), model.span(tokens.shape[1]))


def thrown_attempts(
    runner: Runner,
    model: ModelOrOracle,
    decoding: Decoding,
    items: np.ndarray,
    numbers: np.ndarray,
    rows: Rows,
    length: int,
) -> list[Thrown]:
    """Draws again what a model that retries drew for these `rows`, under their `numbers`.

    If rounding has made a replay end in another text than the row's, that block is left out.
    """
    found, start = [], 0
    while len(left := np.flatnonzero((start < rows.lengths) & (rows.lengths <= length))):
        given = rows[left].padded(length), np.full(len(left), start)
        drawn, is_thrown, spans = runner(
            _replayed, [model], items[left], *given, numbers=numbers[left], decoding=decoding
        )
        stop = start + int(spans[0])
        for row, attempts, count in zip(left.tolist(), drawn, is_thrown.sum(1), strict=True):
            texts = list(Rows.unpadded(attempts, rows.pad).lists())
            if count == MOST_THROWN or texts[count] == rows.row(row)[:stop]:
                found += [Thrown(row, start, text) for text in texts[:count]]
        start = stop
    return found
