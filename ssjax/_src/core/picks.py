"""What the model offers in place of the reference, for one row.

A hard pick returns a token and passes no gradient. A soft pick returns weights over the
vocabulary (Goyal, Dyer and Berg-Kirkpatrick 2017). The belief is q itself, as weights that pass no
gradient. Banned tokens have a logit of minus infinity.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ssjax._src.core.randomness import gumbel_noise

Logits = Float[Array, " vocab"]
Pick = Callable[[PRNGKeyArray, Logits, ArrayLike], Array]

_BLOCK = 128


def draw(key: PRNGKeyArray, logits: Logits) -> Int[Array, ""]:
    """An exact draw from softmax(logits).

    A large vocabulary is cut into blocks. One Gumbel-max draws the block and a second the token
    in it, which takes about 2·√vocab random numbers where a single one would take vocab.
    """
    if len(logits) <= 2 * _BLOCK:
        return jnp.argmax(logits + gumbel_noise(key, len(logits)))
    blocks = jnp.pad(logits, (0, -len(logits) % _BLOCK), constant_values=-jnp.inf)
    blocks = blocks.reshape(-1, _BLOCK)
    noise = gumbel_noise(key, len(blocks) + _BLOCK)
    block = jnp.argmax(jax.nn.logsumexp(blocks, axis=1) + noise[_BLOCK:])
    return block * _BLOCK + jnp.argmax(blocks[block] + noise[:_BLOCK])


def argmax(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Int[Array, ""]:
    return jnp.argmax(logits)


def sample(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Int[Array, ""]:
    return draw(key, logits)


def uniform(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Int[Array, ""]:
    return draw(key, jnp.where(jnp.isneginf(logits), -jnp.inf, 0.0))


def softmax(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Logits:
    # Half precision overflows when a large logit meets a small temperature.
    return jax.nn.softmax(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)) / temperature)


def gumbel(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Logits:
    return softmax(key, logits + gumbel_noise(key, len(logits)), temperature)


def belief(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Logits:
    return softmax(key, jax.lax.stop_gradient(logits), 1.0)


def _harden(weights: Logits) -> Logits:
    """One-hot forwards, `weights` backwards."""
    hard = jax.nn.one_hot(jnp.argmax(weights), len(weights), dtype=weights.dtype)
    return hard + (weights - jax.lax.stop_gradient(weights))


def straight_through(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Logits:
    return _harden(softmax(key, logits, temperature))


def straight_through_gumbel(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Logits:
    return _harden(gumbel(key, logits, temperature))


PICKS: dict[str, Pick] = {
    "argmax": argmax,
    "sample": sample,
    "uniform": uniform,
    "softmax": softmax,
    "gumbel": gumbel,
    "straight_through": straight_through,
    "straight_through_gumbel": straight_through_gumbel,
    "belief": belief,
}
