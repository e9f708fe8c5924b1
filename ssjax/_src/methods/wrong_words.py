"""Words drawn at random, for methods that damage a reference on purpose."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ssjax._src.core.channel import is_word
from ssjax._src.core.decoder import Decoder, Specials, vocabulary_size
from ssjax._src.core.randomness import position_keys
from ssjax._src.methods.seam import Keys


def uniforms(keys: Keys, stream: str, length: int) -> Float[Array, "batch time"]:
    """A number in [0, 1) for each position. A longer batch changes no earlier one."""
    return jax.vmap(jax.vmap(jax.random.uniform))(position_keys(keys, stream, len(keys), length)).T


def other_words(
    keys: Keys, decoder: Decoder, tokens: Int[Array, "batch time"]
) -> Int[Array, "batch time"]:
    """For each token, one of the words that it is not, drawn uniformly."""
    specials = Specials.of(decoder)
    words = jnp.asarray(np.flatnonzero(is_word(np.arange(vocabulary_size(decoder)), specials)))
    skips = is_word(tokens, specials)
    count = len(words) - skips
    place = jnp.minimum((uniforms(keys, "pick", tokens.shape[1]) * count).astype(int), count - 1)
    return words[place + (skips & (words[place] >= tokens))]
