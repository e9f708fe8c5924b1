"""A model that can throw its attempt at a text away, and begin again.

After each token, the end included, a head gives the chance k of keeping the attempt. With w the
product of those along a text, and Z the chance that an attempt survives, the text that survives
has the distribution π = q·w / Z. With blocks, that holds for each block, given those before it.
"""

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

from ssjax._src.core import loops
from ssjax._src.core.decoder import Decoder, Specials, first_features, step_real_rows
from ssjax._src.core.fast.selective import read_rows
from ssjax._src.core.randomness import draw, position_keys
from ssjax._src.core.soundness import require_count
from ssjax._src.errors import Undefined, refuse_if

NO_NEXT_TOKEN = "the model retries, so only a whole text has a probability, and not each next token"
MOST_ATTEMPTS = 64
# The cap, in budgets. A model that keeps to its budget reaches it once in e**16 outputs.
_CAP = 16

# From log-probabilities `[n, vocab]` and a key for each row to tokens.
Pick = Callable[[Array, Key[Array, " n"]], Int[Array, " n"]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Retrying(Decoder):
    """Stands for the text that survives. It cannot step. `retrying` describes its members."""

    proposal: Decoder
    keep: Callable[[Array], Array]
    log_z: Callable[[Array], Array]
    attempts: float
    block: int
    of_rows: Callable[[Array], Decoder] | None

    @property
    def cap(self) -> int:
        return math.ceil(_CAP * self.attempts)

    def span(self, length: int) -> int:
        """The tokens in a block, in a text of at most `length`."""
        return min(self.block or length, length)


def retrying(
    decoder: Decoder,
    keep: Callable[[Float[Array, "n f"]], Float[Array, "n 2"]],
    log_z: Callable[[Float[Array, "n f"]], Float[Array, " n"]],
    *,
    attempts: float = 4.0,
    block: int = 0,
    of_rows: Callable[[Int[Array, " batch"]], Decoder] | None = None,
) -> Decoder:
    """The text that survives when a model may begin again, for `retry_loss` and the searches.

    Args:
        decoder: The model, which proposes the tokens.
        keep: From a step's features to two logits of keeping the attempt: after the token that
            the step has just read, and after an end token, if the step gives one.
        log_z: From the features of a block's first step to an estimate of ln Z.
        attempts: The budget: the mean number of attempts at a block that training aims for. The
            sampler keeps attempt number `16 * attempts`, whatever the head says.
        block: Only the present block of so many tokens is begun again. 0 retries the whole text.
        of_rows: The same decoder on other rows of the batch, such as
            `lambda rows: make(source[rows])`. The sampler then gives the places of rows that are
            done to those that are not, and so costs about the mean number of attempts. Without
            it, all wait for the slowest row.
    """
    require_count("block", block, 0)
    refuse_if(
        not (isinstance(attempts, numbers.Real) and 1 < attempts <= MOST_ATTEMPTS),
        f"attempts must be a number above 1 and at most {MOST_ATTEMPTS}, got {attempts!r}",
    )
    refuse_if(
        decoder.rules.inner_ends,
        "a model that retries stops at an end token, which a text may hold under "
        "data.special_tokens=ids; use another method, or data.special_tokens=text",
    )
    features = first_features(decoder)
    rows, shapes = len(features), [jax.eval_shape(f, features).shape for f in (keep, log_z)]
    refuse_if(
        shapes != [(rows, 2), (rows,)],
        f"on {rows} rows, `keep` must give the shape ({rows}, 2) and `log_z` ({rows},), and they "
        f"gave {shapes[0]} and {shapes[1]}",
    )

    def refuse(*arguments: object) -> NoReturn:
        raise Undefined(NO_NEXT_TOKEN)

    parts = {"state": decoder.state, "embed": decoder.embed, "step": refuse, "readout": refuse}
    own = {"keep": keep, "log_z": log_z, "attempts": attempts, "block": int(block)}
    members: dict[str, Any] = parts | own | Specials.of(decoder)._asdict()
    return Retrying(**members, rules=decoder.rules, proposal=decoder, of_rows=of_rows)


def log_keeps(
    model: Retrying, logits: Float[Array, "batch time 2"], tokens: Int[Array, "batch time"]
) -> Float[Array, "batch time"]:
    """ln k of each token, from what `keep` gave along them.

    A step judges the token before it, so the last token of a row that is cut short goes unjudged.
    """
    log_k = jax.nn.log_sigmoid(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)))
    after = jnp.pad(jnp.where(tokens != model.pad, log_k[..., 0], 0)[:, 1:], [(0, 0), (0, 1)])
    return jnp.where(tokens == model.end, log_k[..., 1], after)


def draw_as_is(log_q: Array, keys: Key[Array, " n"]) -> Int[Array, " n"]:
    return jax.vmap(draw)(keys, log_q)


class Attempt(NamedTuple):
    """Each row's, before the step at `position`. All but `tokens` counts from its block's start.

    A row is `going` until it ends, is thrown away, or has had its block's last token judged.
    """

    position: Array
    state: Any
    tokens: Int[Array, "batch time"]
    log_q: Float[Array, " batch"]
    log_w: Float[Array, " batch"]
    drawn: Int[Array, " batch"]
    going: Bool[Array, " batch"]

    @classmethod
    def begun(cls, position: ArrayLike, state: Any, tokens: Array, going: Array) -> "Attempt":
        zeros = jnp.zeros(len(tokens))
        return cls(jnp.int32(position), state, tokens, zeros, zeros, zeros.astype(int), going)


def advance(
    model: Retrying,
    attempt: Attempt,
    keys: Key[Array, " batch"],
    *,
    start: ArrayLike,
    stop: ArrayLike,
    until: ArrayLike,
    floor: ArrayLike = -jnp.inf,
    pick: Pick = draw_as_is,
) -> Attempt:
    """Takes the steps before `until`. A row reads its tokens before `start`, and draws the rest.

    `start`, `stop` and `floor` may differ by row. The step at `stop` only judges the last token. A
    row is thrown away once its ln w is below `floor`.
    """
    proposal, (batch, length) = model.proposal, attempt.tokens.shape
    key_data = jax.random.key_data(position_keys(keys, "pick", batch, length))

    def read(logits: Array, key_data: Array) -> tuple[Array, Array]:
        log_q = jax.nn.log_softmax(logits)
        token = pick(log_q, jax.random.wrap_key_data(key_data, impl=jax.random.key_impl(keys)))
        return token.astype(jnp.int32), jnp.take_along_axis(log_q, token[:, None], 1)[:, 0]

    def one_step(now: Attempt) -> Attempt:
        position, last = now.position, now.tokens[:, now.position - 1]
        fed = proposal.embed(jnp.where((position > 0) & now.going, last, model.start))
        state, features = step_real_rows(proposal, now.state, fed, position, now.going)
        log_k = jax.nn.log_sigmoid(model.keep(features).astype(now.log_w.dtype))
        log_w = now.log_w + jnp.where(now.going & (position > start), log_k[:, 0], 0)
        going = now.going & (position < stop) & ~(log_w < floor)
        draws = going & (position >= start)
        token, gain = read_rows(read, proposal, features, key_data[position], real=draws)
        ends = draws & (token == model.end)
        return Attempt(
            position + 1,
            state,
            now.tokens.at[:, position].set(jnp.where(draws, token, now.tokens[:, position])),
            now.log_q + jnp.where(draws, gain, 0),
            log_w + jnp.where(ends, log_k[:, 1], 0),
            now.drawn + draws,
            going & ~ends,
        )

    limit = jnp.minimum(until, length)
    return loops.while_loop(lambda now: (now.position < limit) & now.going.any(), one_step, attempt)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Retried:
    """The text that survived, laid out as a `Decoded` is, and what it cost.

    Attributes:
        log_prob: ln q·w, which ranks one row's texts.
        attempts: The mean over its blocks.
        drawn: The tokens that were drawn for it, those thrown away included.
        capped: Whether a block reached the cap on attempts, and so was kept unjudged.
    """

    tokens: Int[Array, "batch time"]
    log_prob: Float[Array, " batch"]
    attempts: Float[Array, " batch"]
    drawn: Int[Array, " batch"]
    capped: Bool[Array, " batch"]


def survivors_of(keys: Key[Array, " batch"], model: Retrying, length: int, pick: Pick) -> Retried:
    """A row's attempts are numbered, and keyed by their numbers. It gets the first that survives,
    so its text does not depend on the other rows, or on where its attempts were made."""
    batch, span = len(keys), model.span(length)
    places, has_blocks = jnp.arange(batch), span < length

    def one_round(start: Array, carry: tuple) -> tuple:
        state, done, waiting, tried = carry
        rows, number, own = places, tried, model
        if model.of_rows:
            turn, place = jnp.divmod(places, jnp.maximum(waiting.sum(), 1))
            rows = jnp.nonzero(waiting, size=batch)[0][place]
            number, own = (
                tried[rows] + turn,
                dataclasses.replace(model, proposal=model.of_rows(rows)),
            )
        is_made, is_last = waiting[rows] & (number < model.cap), number == model.cap - 1
        own_keys, floor = _keys_of_attempts(keys[rows], number, start, length)
        floor = jnp.where(is_last, -jnp.inf, floor)
        span_of: dict[str, Any] = {"start": start, "stop": start + span, "floor": floor}
        before = jax.tree.map(lambda x: x[rows], state) if has_blocks else own.proposal.state
        made = Attempt.begun(start, before, done.tokens[rows], is_made)
        judged = made = advance(own, made, own_keys, **span_of, until=start + span, pick=pick)
        if has_blocks:  # The next block takes this step again, so its state is not kept.
            judged = advance(own, made, own_keys, **span_of, until=start + span + 1)

        survives = is_made & ~(judged.log_w < floor)
        first = jnp.full(batch, model.cap).at[rows].min(jnp.where(survives, number, model.cap))
        counts = is_made & (number <= first[rows])
        winner = jnp.where(counts & survives, rows, batch)

        def won(old: Array, new: Array) -> Array:
            return old.at[winner].set(new, mode="drop")

        done = Retried(
            won(done.tokens, made.tokens),
            won(done.log_prob, done.log_prob[rows] + made.log_q + judged.log_w),
            done.attempts.at[rows].add(counts),
            done.drawn.at[rows].add(counts * made.drawn),
            won(done.capped, done.capped[rows] | is_last),
        )
        state = jax.tree.map(won, state, made.state) if has_blocks else state
        return state, done, waiting & (first == model.cap), tried.at[rows].add(counts)

    def open_rows(done: Retried) -> Array:
        return (done.tokens != model.end).all(1)

    def one_block(carry: tuple) -> tuple:
        start, state, done = carry
        state, done, *_ = loops.while_loop(
            lambda now: now[2].any(),
            lambda now: one_round(start, now),
            (state, done, open_rows(done), jnp.zeros(batch, int)),
        )
        return start + span, state, done

    zeros = jnp.zeros(batch)
    empty = jnp.full((batch, length), -1, jnp.int32)  # Padding may be the end token.
    done = Retried(empty, zeros, zeros, zeros.astype(int), zeros.astype(bool))
    *_, done = loops.while_loop(
        lambda now: (now[0] < length) & open_rows(now[2]).any(),
        one_block,
        (jnp.int32(0), model.state if has_blocks else None, done),
    )
    is_said = done.tokens >= 0
    tokens, blocks = jnp.where(is_said, done.tokens, model.pad), -(-is_said.sum(1) // span)
    return dataclasses.replace(done, tokens=tokens, attempts=done.attempts / blocks)


def attempts_at(
    keys: Key[Array, " batch"],
    model: Retrying,
    tokens: Int[Array, "batch time"],
    start: Array,
    pick: Pick,
    *,
    count: int,
) -> tuple[Int[Array, "batch count time"], Bool[Array, "batch count"]]:
    """The first attempts that `survivors_of` makes at the block after `start` of these tokens, and
    whether it throws each away. None is made after the one that survives."""
    (batch, length), every = tokens.shape, jnp.ones(len(keys), bool)
    stop, before = start + model.span(length), jnp.where(jnp.arange(length) < start, tokens, -1)
    begun = Attempt.begun(0, model.proposal.state, before, every)
    if model.block:
        begun = advance(model, begun, keys, start=start, stop=stop, until=start)

    def one(waiting: Array, number: Array) -> tuple[Array, tuple[Array, Array]]:
        own, floor = _keys_of_attempts(keys, jnp.full(batch, number), start, length)
        span: dict[str, Any] = {"start": start, "stop": stop, "until": stop + 1, "floor": floor}
        made = advance(model, begun._replace(going=waiting), own, **span, pick=pick)
        is_thrown = waiting & (made.log_w < floor)
        return is_thrown, (jnp.where(made.tokens < 0, model.pad, made.tokens), is_thrown)

    _, (drawn, is_thrown) = loops.scan(one, every, jnp.arange(count))
    return drawn.swapaxes(0, 1), is_thrown.T


def _keys_of_attempts(
    keys: Key[Array, " n"], numbers: Int[Array, " n"], start: Array, length: int
) -> tuple[Key[Array, " n"], Float[Array, " n"]]:
    """The keys of their tokens, and the ln w below which each is thrown away.

    Attempt 0 draws what the model would with no retrying, so that the two are paired.
    """
    keys = jnp.where(numbers == 0, keys, jax.vmap(jax.random.fold_in)(keys, numbers))
    coins = position_keys(keys, "coin", len(keys), length)[start]
    return keys, -jax.vmap(jax.random.exponential)(coins)
