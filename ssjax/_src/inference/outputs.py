"""Outputs for a split's items, which under a model with no source may continue given beginnings."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Key

from ssjax._src.core.decoder import Decoder, Specials, TokenRules, read_logits
from ssjax._src.data.rows import Rows
from ssjax._src.inference.decoding import Decoding, decode
from ssjax._src.inference.runner import ModelOrOracle, Runner


def outputs(
    runner: Runner,
    model: ModelOrOracle,
    decoding: Decoding,
    items: np.ndarray,
    limits: np.ndarray,
    prefixes: Rows | None = None,
    numbers: np.ndarray | None = None,
) -> Rows:
    """A row for each of `items`. It begins with its prefix, which counts towards its limit."""
    options: dict[str, Any] = {"numbers": numbers, "searches": decoding.beams > 1}
    if prefixes is None:
        return runner.generate(decode, model, items, limits, decoding=decoding, **options)
    given = prefixes.padded(prefixes.width + 1)
    return runner.generate(_continued, model, items, limits, given, decoding=decoding, **options)


def _continued(
    keys: Key[Array, " batch"],
    model: Decoder,
    prefixes: Int[Array, "batch time"],
    *,
    length: int,
    decoding: Decoding,
) -> Int[Array, "batch time"]:
    """A program for a `Runner`: each row's output, which begins with its prefix."""
    prefixes = jnp.pad(prefixes, [(0, 0), (0, length)], constant_values=model.pad)[:, :length]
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
