"""Continues given beginnings of texts, under a model that has no source."""

import logging
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Key

from ssjax._src.core.decoder import Decoder, Specials, TokenRules, read_logits
from ssjax._src.data.tokenisers import CheckedTokeniser, unit_of, unknown_warning
from ssjax._src.errors import UserError
from ssjax._src.inference.decoding import Decoding, decode


class Prefixes:
    """`rows` has each prefix's ids and then padding, in `length` columns."""

    def __init__(self, tokeniser: CheckedTokeniser, texts: Sequence[str], length: int) -> None:
        unit = unit_of(tokeniser)
        # Elsewhere a space belongs to the token after it, and no model has seen one on its own.
        self._texts = [text if unit == "characters" else text.rstrip(" ") for text in texts]
        self._tokeniser, self.rows = tokeniser, np.full((len(texts), length), tokeniser.pad, "i")
        for number, ids in enumerate(map(tokeniser.encode, self._texts)):
            if len(ids) >= length:
                raise UserError(
                    f"prefix {number + 1} has {len(ids):,} {unit}, and outputs stop at "
                    f"{length:,}; shorten it, or raise max_length"
                )
            self.rows[number, : len(ids)] = ids
        if warning := unknown_warning(tokeniser, self._texts, "prefix"):
            logging.getLogger("ssjax").warning(warning)

    def text(self, number: int, output: np.ndarray) -> str:
        """The prefix as it was written, even where it has no tokens, and then what follows it."""
        tokeniser, row = self._tokeniser, self.rows[number]
        begun = tokeniser.decode([*row[row != tokeniser.pad], tokeniser.end])
        whole = tokeniser.decode(output)
        return self._texts[number] + whole[len(begun) :] if whole.startswith(begun) else whole


def continue_prefixes(
    keys: Key[Array, " batch"],
    model: Decoder,
    prefixes: Int[Array, "batch time"],
    *,
    length: int,
    decoding: Decoding,
) -> Int[Array, "batch time"]:
    """A program for a `Runner`: each row's output, which begins with its prefix."""

    # A search would stop at an end token within a prefix, so it is shown another in its place.
    is_end = prefixes == model.end
    other = next(token for token in range(3) if token not in (model.end, model.pad))
    shown = jnp.where(is_end, other, prefixes)

    def step(state: Any, tokens: Array, position: Array) -> tuple[Any, Array]:
        tokens = jnp.where(is_end[:, position - 1] & (position > 0), model.end, tokens)
        state, features = model.step(state, model.embed(tokens), position)
        logits, given = read_logits(model, features), shown[:, position, None]
        certain = jnp.where(jnp.arange(logits.shape[-1]) == given, 0, -jnp.inf)
        return state, jnp.where(given == model.pad, logits, certain)

    forced = Decoder(
        state=model.state,
        embed=jnp.asarray,
        step=step,
        readout=lambda logits: logits,
        # The logits follow the model's rules already.
        rules=TokenRules(says_start=True),
        **Specials.of(model)._asdict(),
    )
    return jnp.where(is_end, model.end, decode(keys, forced, length=length, decoding=decoding))
