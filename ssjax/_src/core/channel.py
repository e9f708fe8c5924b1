"""The noisy channel: a decoder that allows for damage to the tokens that it is fed.

A true text is drawn from the model and shown one token a turn. A *word* is any token but padding,
the start and the end. Each turn is, independently, one of:

  substitution  The next true word is shown as another word, drawn uniformly.
  insertion     A word drawn uniformly is shown, and the true text waits.
  deletion      The next true word is left out, and the true token after it is shown.
  none          The next true token is shown.

The end token is never hidden or left out: a substitution or a deletion that meets it shows it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ssjax._src.core import loops
from ssjax._src.core.decoder import (
    Decoder,
    Specials,
    batch_size,
    by_row,
    first_features,
    read_logits,
    vocabulary_size,
    wrapper_of,
)
from ssjax._src.core.soundness import is_exactly, nan_unless, one_number, require, require_count
from ssjax._src.errors import UserError


class _Hypotheses(NamedTuple):
    """True prefixes, as the model stands after them. An empty place weighs minus infinity."""

    state: Any
    features: Float[Array, "batch k f"]
    steps: Int[Array, "batch k"]
    log_weight: Float[Array, "batch k"]


def noisy_channel(
    decoder: Decoder,
    *,
    substitution: ArrayLike = 0.01,
    insertion: ArrayLike = 0.0,
    deletion: ArrayLike = 0.0,
    hypotheses: int = 8,
    length: int | None = None,
) -> Decoder:
    """Predicts the next true token, given fed tokens that may have been damaged.

    It keeps the heaviest hypotheses about the true prefix, and predicts their mixture. With enough
    of them, that is the exact posterior. A token that none of them can explain is passed over.
    The result is fed whole tokens, so it refuses a soft feed. It has no reverse-mode gradient.

    Args:
        decoder: The model of undamaged text.
        substitution, insertion, deletion: The chance of each kind of damage at each fed token.
            Their sum must be below 1. They may be traced.
        hypotheses: How many are kept. Each costs a step of the model, and holds a state.
        length: The steps that `decoder` can take, such as the size of its cache. Deletions need
            it, because they let a hypothesis run ahead of the fed tokens. None runs further.
    """
    require_count("hypotheses", hypotheses, 1)
    given = {"substitution": substitution, "insertion": insertion, "deletion": deletion}
    hide, insert, delete = (one_number(name, chance) for name, chance in given.items())
    sound = require(
        (hide >= 0) & (insert >= 0) & (delete >= 0) & (hide + insert + delete < 1),
        "substitution, insertion and deletion are chances, so each must be at least 0 and their "
        f"sum below 1; got {hide}, {insert} and {delete}",
    )
    if all(is_exactly(chance, 0) for chance in given.values()):
        return decoder
    inserts, deletes = not is_exactly(insertion, 0), not is_exactly(deletion, 0)
    if length is not None:
        require_count("length", length, 1)
    elif deletes:
        raise UserError(
            "with deletions a hypothesis runs ahead of the fed tokens, so give `length`, the "
            "number of steps that the decoder can take"
        )
    batch, vocabulary, k = batch_size(decoder), vocabulary_size(decoder), int(hypotheses)
    specials = Specials.of(decoder)
    word = is_word(jnp.arange(vocabulary), specials)
    words = word.sum()
    log_keep = jnp.log1p(-jnp.asarray(hide + insert + delete))
    log_hide = jnp.log(hide / jnp.maximum(words - 1, 1))
    like = first_features(decoder)

    def joint(these: _Hypotheses) -> Float[Array, "batch k vocab"]:
        """The weight of each hypothesis with each true token after it."""
        log_q = _log_q(decoder, these.features.reshape(batch * k, -1)).reshape(batch, k, -1)
        goes_on = ~jnp.isneginf(these.log_weight)
        if length is not None:
            goes_on &= these.steps < length
        return jnp.where(goes_on[..., None], these.log_weight[..., None] + log_q, -jnp.inf)

    def step(state: Any, fed: Int[Array, " batch"], position: Array) -> tuple[Any, Array]:
        old, ended = state
        # What follows the end is padding, which would only scatter the hypotheses' positions.
        ended |= (position > 0) & _stops(fed, decoder)
        idle = (ended | (position == 0))[:, None]
        onward, is_fed = joint(old), jnp.arange(vocabulary) == fed[:, None, None]
        shown = jnp.where(is_fed, log_keep, jnp.where(word, log_hide, -jnp.inf))
        weight, parent, token = _heaviest(onward + shown, k)
        pool, own, same = old, jnp.tile(jnp.arange(k), (batch, 1)), jnp.tile(fed[:, None], k)
        offers = [(weight, parent, token, jnp.ones((batch, k), bool))]
        if inserts:
            weight = old.log_weight + jnp.log(insert / words)
            offers.append((weight, own, same, jnp.zeros((batch, k), bool)))
        if deletes:
            weight, parent, lost = _heaviest(jnp.where(word, onward, -jnp.inf), k)
            ahead = _take(old, parent)._replace(log_weight=weight)
            ahead = _feed(decoder, ahead, lost, ~jnp.isneginf(weight) & ~idle)
            weight = jnp.where(is_fed, joint(ahead), -jnp.inf).max(-1) + jnp.log(delete)
            offers.append((weight, k + own, same, jnp.ones((batch, k), bool)))
            pool = jax.tree.map(lambda *x: jnp.concatenate(x, 1), old, ahead)
        weight, *rest = (jnp.concatenate(each, 1) for each in zip(*offers, strict=True))
        weight, best = jax.lax.top_k(weight, k)
        parent, token, moves = _take(rest, best)

        total = jax.nn.logsumexp(weight, 1, keepdims=True)
        stays = idle | jnp.isneginf(total)
        weight = jnp.where(stays, old.log_weight, weight - total).astype(old.log_weight.dtype)
        moves = jnp.where(stays, position == 0, moves) & ~jnp.isneginf(weight)
        new = _take(pool, jnp.where(stays, own, parent))._replace(log_weight=weight)
        new = _feed(decoder, new, jnp.where(stays, same, token), moves)
        features = jnp.concatenate([new.features.astype(weight.dtype), weight[..., None]], -1)
        return (new, ended), nan_unless(sound, features.reshape(batch, -1))

    def readout(features: Array) -> Float[Array, "n vocab"]:
        features = features.reshape(len(features), k, -1)

        def mixture(some: Array) -> Array:
            log_q = _log_q(decoder, some[..., :-1].astype(like.dtype).reshape(-1, like.shape[-1]))
            weight = some[..., -1:]
            terms = weight + log_q.reshape(*some.shape[:2], -1)
            return jax.nn.logsumexp(jnp.where(jnp.isneginf(weight), -jnp.inf, terms), 1)

        if len(features) <= batch:
            return mixture(features)
        # A causal pass has many rows, whose logits are not held for all hypotheses at once.
        return jax.lax.map(lambda row: mixture(row[None])[0], features, batch_size=batch)

    wide = jnp.promote_types(like.dtype, jnp.float32)
    first = _Hypotheses(
        state=jax.tree.map(lambda x: jnp.repeat(x[:, None], k, 1), decoder.state),
        features=jnp.zeros((batch, k, like.shape[-1]), like.dtype),
        steps=jnp.zeros((batch, k), jnp.int32),
        log_weight=jnp.full((batch, k), -jnp.inf, wide).at[:, 0].set(0),
    )
    return wrapper_of(decoder, (first, jnp.zeros(batch, bool)), step, readout)


def is_word(tokens: Any, specials: Specials) -> Bool[Array, "*n"]:
    return (tokens != specials.pad) & (tokens != specials.start) & (tokens != specials.end)


def _stops(tokens: Int[Array, " batch"], decoder: Decoder) -> Bool[Array, " batch"]:
    rules, ends = decoder.rules, tokens == decoder.end
    is_banned = (tokens == decoder.start) & ~ends & (not rules.says_start)
    return (tokens == decoder.pad) | is_banned | (ends & (not rules.inner_ends))


def _log_q(decoder: Decoder, features: Float[Array, "n f"]) -> Float[Array, "n vocab"]:
    return jax.nn.log_softmax(read_logits(decoder, features))


def _heaviest(weights: Float[Array, "batch k vocab"], k: int) -> tuple[Array, Array, Array]:
    """The k greatest weights of each row, with the hypothesis and the token of each."""
    top, places = jax.lax.top_k(weights.reshape(len(weights), -1), k)
    return top, *jnp.divmod(places, weights.shape[-1])


def _take(tree: Any, places: Int[Array, "batch k"]) -> Any:
    return jax.tree.map(lambda x: x[jnp.arange(len(places))[:, None], places], tree)


def _feed(
    decoder: Decoder,
    these: _Hypotheses,
    tokens: Int[Array, "batch k"],
    moves: Bool[Array, "batch k"],
) -> _Hypotheses:
    """Feeds its token to each hypothesis that `moves`.

    `step` takes one position for all rows. So each round serves, in each of the k places, the rows
    that are furthest behind. With substitutions alone, that is all of them.
    """
    inputs = decoder.embed(jnp.where(moves, tokens, decoder.start).reshape(-1))
    inputs = inputs.reshape(*tokens.shape, *inputs.shape[1:])

    def serve(carry: tuple[_Hypotheses, Array]) -> tuple[_Hypotheses, Array]:
        old, waiting = carry
        position = jnp.where(waiting, old.steps, old.steps.max()).min(0)
        state, features = jax.vmap(decoder.step, (1, 1, 0), 1)(old.state, inputs, position)
        served = waiting & (old.steps == position)
        new = _Hypotheses(state, features, old.steps + 1, old.log_weight)
        return jax.tree.map(lambda a, b: by_row(served, a, b), new, old), waiting & ~served

    return loops.while_loop(lambda carry: carry[1].any(), serve, (these, moves))[0]
