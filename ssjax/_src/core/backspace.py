"""A model that can take a token back. Its backspace is the start token, which no text holds."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Int

from ssjax._src.core import loops
from ssjax._src.core.decoder import USUAL_RULES, Decoder, Specials
from ssjax._src.errors import UserError, refuse_if

# A token with a wrong one and a backspace before it takes this many steps.
STRETCH = 3


def require_spare_token(specials: Specials) -> None:
    if specials.start == specials.end:
        raise UserError(
            "backspace needs a spare token, and takes the start token, but this tokeniser's start "
            "is also its end; use another method, or a tokeniser such as words, characters or bpe"
        )


def with_backspace(decoder: Decoder) -> Decoder:
    """The same model, free to give its start token. Padding's id now stands for the start."""
    require_spare_token(Specials.of(decoder))
    refuse_if(
        decoder.rules.inner_ends,
        "backspace takes the start token, which a text may hold under data.special_tokens=ids; "
        "use another method, or data.special_tokens=text",
    )

    def embed(tokens: Int[Array, " n"]) -> Array:
        return decoder.embed(jnp.where(tokens == decoder.pad, decoder.start, tokens))

    # It is trained to type any token as a mistake, and one end token.
    return dataclasses.replace(decoder, embed=embed, start=decoder.pad, rules=USUAL_RULES)


def survivors(
    typed: Int[Array, "batch steps"], specials: Specials, length: int
) -> Int[Array, "batch length"]:
    """The first `length` tokens that are left once each backspace has removed the last token.

    A backspace with nothing before it does nothing.
    """
    places = jnp.arange(length)

    def press(carry: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], None]:
        (text, count), erases = carry, key == specials.start
        place = jnp.where(erases, jnp.maximum(count - 1, 0), count)
        text = jnp.where(places == place, jnp.where(erases, specials.pad, key), text)
        return (text, place + ~erases), None

    empty = jnp.full((len(typed), length), specials.pad, jnp.int32)
    return loops.scan(press, (empty, jnp.zeros_like(empty[:, :1])), typed.T[..., None])[0][0]
