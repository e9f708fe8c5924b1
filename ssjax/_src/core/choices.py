"""One choice of input. The plain scan and every faster route choose through here."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ssjax._src.core.blends import blend_of, shortlist
from ssjax._src.core.decoder import Decoder, vocabulary_size
from ssjax._src.core.fast.products import times
from ssjax._src.core.feeds import Feed, is_discrete
from ssjax._src.core.packing import Packing
from ssjax._src.core.randomness import position_keys
from ssjax._src.errors import UserError


class Toss(NamedTuple):
    """What is settled about each choice before the model runs. All fields have one shape."""

    reference: Int[Array, "*choices"]
    keep: Array
    key_data: Array  # The picks' keys, as integers with one more axis, so that they can be packed.


class Choice(NamedTuple):
    """The token with most weight in the next input, and the weight that the reference got."""

    token: Int[Array, "*choices"]
    kept: Array


def toss_coins(
    key: PRNGKeyArray,
    decoder: Decoder,
    reference: Int[Array, "batch time"],
    feed: Feed,
    epsilon: ArrayLike,
    *,
    open_ended: bool,
) -> Toss:
    """Flips every coin. Toss t, of `[time, batch]`, chooses the input of step t + 1.

    A sequence normally ends with its reference, and what is fed after that cannot matter. An
    `open_ended` one goes on until an end token is fed, on picks alone once the reference runs out.
    """
    batch, length = reference.shape
    reference = reference.T.astype(jnp.int32)
    coins = jax.vmap(jax.vmap(jax.random.uniform))(position_keys(key, "coin", batch, length))
    keep = jnp.broadcast_to(feed.keep(coins, _by_position(epsilon, length)), coins.shape)
    if open_ended:
        keep = keep & (reference != decoder.pad)
    else:
        is_last = jnp.append(reference[1:], jnp.full((1, batch), decoder.pad), 0) == decoder.pad
        keep = jnp.where(is_last, True, keep)
    return Toss(reference, keep, jax.random.key_data(position_keys(key, "pick", batch, length)))


def _by_position(epsilon: ArrayLike, length: int) -> Float[Array, "time 1"]:
    epsilon = jnp.asarray(epsilon, float)
    if epsilon.shape == ():
        return jnp.full((length, 1), epsilon)
    if epsilon.shape != (length - 1,):
        raise UserError(
            f"epsilon must be one number, or one for each of the {length - 1} choices in "
            f"{length} positions, got shape {epsilon.shape}"
        )
    return jnp.append(epsilon, 1.0)[:, None]


def pack_tosses(tosses: Toss, packing: Packing) -> Toss:
    """The tosses by slot. An empty slot keeps its reference, so that it asks for no logits."""
    packed = jax.tree.map(packing.pack, tosses)
    return packed._replace(keep=jnp.where(packing.pack(packing.mask), packed.keep, True))


def _offer(
    feed: Feed, toss: Toss, logits: Float[Array, "n vocab"], temperature: ArrayLike
) -> Array:
    assert feed.pick is not None
    keys = jax.random.wrap_key_data(toss.key_data)
    return jax.vmap(feed.pick, (0, 0, None))(keys, logits, temperature)


def choose_token(
    decoder: Decoder,
    feed: Feed,
    toss: Toss,
    logits: Float[Array, "n vocab"],
    temperature: ArrayLike,
) -> Choice:
    """The coin flip: the reference where the coin keeps it, else the model's pick."""
    if feed.pick is None:
        return Choice(toss.reference, toss.keep)
    logits = jax.lax.stop_gradient(logits)
    picked = _offer(feed, toss, logits, temperature).astype(jnp.int32)
    kept = toss.keep
    if feed.gate is not None:
        chance = jnp.take_along_axis(jax.nn.softmax(logits), picked[:, None], 1)[:, 0]
        kept |= (chance >= feed.gate) & (toss.reference != decoder.pad)
    return Choice(jnp.where(kept, toss.reference, picked), kept)


def blend_weights(
    feed: Feed, toss: Toss, logits: Float[Array, "n vocab"], temperature: ArrayLike
) -> Float[Array, "n vocab"]:
    """The soft-mix: `keep` on the reference, and `1 - keep` spread as the model offers."""
    vocabulary = logits.shape[-1]
    weights = _offer(feed, toss, logits, temperature)
    if jnp.issubdtype(weights.dtype, jnp.integer):
        weights = jax.nn.one_hot(weights, vocabulary)
    keep = toss.keep[:, None].astype(weights.dtype)
    return keep * jax.nn.one_hot(toss.reference, vocabulary) + (1 - keep) * weights


def chooser(
    decoder: Decoder, feed: Feed, temperature: ArrayLike
) -> Callable[[Toss, Float[Array, "n vocab"]], tuple[Choice, Float[Array, "n width"]]]:
    """From a toss and logits to the choice and the next input. Make it outside the loop."""

    def of_token(toss: Toss, logits: Array) -> tuple[Choice, Array]:
        choice = choose_token(decoder, feed, toss, logits, temperature)
        return choice, decoder.embed(choice.token)

    if is_discrete(feed):
        return of_token

    def choice(toss: Toss, heaviest: Array) -> Choice:
        token = jnp.where(toss.reference == decoder.pad, decoder.pad, heaviest.astype(jnp.int32))
        return Choice(token, toss.keep)

    def of_likeliest(toss: Toss, logits: Array) -> tuple[Choice, Array]:
        logits, tokens = shortlist(logits, feed.top_k)
        offered, reference = _offer(feed, toss, logits, temperature), toss.reference[:, None]
        keep, is_reference = toss.keep[:, None].astype(offered.dtype), tokens == reference
        unlisted = jnp.where(is_reference.any(1, keepdims=True), 0, keep)
        weights = jnp.append(keep * is_reference + (1 - keep) * offered, unlisted, 1)
        tokens = jnp.append(tokens, reference, 1)
        heaviest = jnp.take_along_axis(tokens, weights.argmax(1, keepdims=True), 1)[:, 0]
        return choice(toss, heaviest), blend_of(decoder, weights, tokens)

    vocabulary = vocabulary_size(decoder)
    if 0 < feed.top_k < vocabulary:
        return of_likeliest
    table = decoder.embed(jnp.arange(vocabulary))
    mix = times(table)

    def of_all(toss: Toss, logits: Array) -> tuple[Choice, Array]:
        weights = blend_weights(feed, toss, logits, temperature)
        return choice(toss, weights.argmax(1)), mix(weights.astype(table.dtype))

    return of_all


def scored_positions(
    decoder: Decoder, tosses: Toss, chosen: Int[Array, "time batch"], *, open_ended: bool
) -> Bool[Array, "time batch"]:
    """The steps that count: up to the reference's end token, or up to the one that was fed."""
    if not open_ended:
        return tosses.reference != decoder.pad
    ends = chosen == decoder.end
    if decoder.rules.inner_ends:
        goes_on = jnp.roll(tosses.reference != decoder.pad, -1, 0).at[-1].set(False)
        ends &= ~(goes_on & (tosses.reference == decoder.end))
    return (jnp.cumsum(ends, axis=0) - ends == 0) & (chosen != decoder.pad)
