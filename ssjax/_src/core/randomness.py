"""Where randomness comes from: a seed, a named stream, a step, a row and a position.

Nothing is stored and no device index enters, so a resumed run, a run on another mesh and a run
of another method all see the same draws.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Key, PRNGKeyArray, UInt32

from ssjax._src.errors import UserError

# A stream's number is its place here, so new names go at the end.
_STREAMS = ("init", "data", "feed", "dropout", "eval", "coin", "pick", "label", "collect")
GOLDEN = np.uint32(0x9E3779B9)
_BLOCK = 128


def stream_keys(
    seed: ArrayLike, stream: str, step: ArrayLike, rows: Int[Array, " batch"]
) -> Key[Array, " batch"]:
    """One key for each row, from the row's number in the global batch or in its split."""
    key = jax.random.fold_in(jax.random.key(seed), _STREAMS.index(stream))
    return jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, step), rows)


def host_random(seed: int, stream: str, *place: int) -> np.random.RandomState:
    """A generator for draws on the host. NumPy keeps `RandomState` the same in every version."""
    return np.random.RandomState([seed, _STREAMS.index(stream), *place])


def row_keys(key: PRNGKeyArray, batch: int) -> Key[Array, " batch"]:
    """From one key, or one for each row."""
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    if key.shape == ():
        key = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(batch))
    if key.shape != (batch,):
        raise UserError(f"expected one key, or one for each of {batch} rows, got {key.shape}")
    return key


def position_keys(
    key: PRNGKeyArray, stream: str, batch: int, length: int
) -> Key[Array, "time batch"]:
    """Spreads one key, or one for each row, over positions. Padding changes no earlier key."""
    keys = row_keys(key, batch)
    return jax.vmap(lambda at: keys_at(keys, stream, jnp.full(batch, at)))(jnp.arange(length))


def keys_at(keys: Key[Array, " n"], stream: str, positions: Int[Array, " n"]) -> Key[Array, " n"]:
    return jax.vmap(jax.random.fold_in)(keys, (_STREAMS.index(stream) << 24) + positions)


# Bulk noise is an integer hash, which fuses into the arithmetic around it. On a CPU, a keyed draw
# is a loop of its own, which inside a scan can cost as much as a small model's step.
def mix(x: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """MurmurHash3's finaliser: each input bit flips each output bit about half the time."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def gumbel_noise(key: PRNGKeyArray, count: int) -> Float[Array, " count"]:
    words = jax.random.key_data(key)
    bits = mix(mix(words[0] + jnp.arange(count, dtype=jnp.uint32) * GOLDEN) ^ mix(words[1]))
    uniform = ((bits >> 9).astype(jnp.float32) + 0.5) * 2.0**-23
    return -jnp.log(-jnp.log(uniform))


def draw(key: PRNGKeyArray, logits: Float[Array, " vocab"]) -> Int[Array, ""]:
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
