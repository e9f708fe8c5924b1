"""Outputs that continue given beginnings, under a model with no source."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from ssjax._src.core.decoder import Decoder, Specials, TokenRules, read_logits
from ssjax._src.core.retry import Retrying
from ssjax._src.inference.decoding import Decoding, decode
from ssjax._src.inference.programs import Keys, Tokens


def continued(
    keys: Keys, model: Decoder, prefixes: Tokens, *, length: int, decoding: Decoding
) -> Tokens:
    """A program for a `Runner`: each row's output, which begins with its prefix."""
    prefixes = jnp.pad(prefixes, [(0, 0), (0, length)], constant_values=model.pad)[:, :length]
    if isinstance(model, Retrying):
        forced: Decoder = _retrying_after(model, prefixes)
    else:
        forced = _forced(model, prefixes)
    tokens = decode(keys, forced, length=length, decoding=decoding)
    return jnp.where(prefixes == model.end, model.end, tokens)


def _forced(model: Decoder, prefixes: Tokens, further: Any = None) -> Decoder:
    """The model, made to give the prefixes. Its features are its logits.

    `further(features, is_after)` puts 3 more before them. `is_after` says that the token just read
    was the model's own.
    """
    # A search would stop at an end token within a prefix, so it is shown another in its place.
    is_end = prefixes == model.end
    other = next(token for token in range(3) if token not in (model.end, model.pad))
    shown = jnp.where(is_end, other, prefixes)

    def step(state: Any, tokens: Array, position: Array) -> tuple[Any, Array]:
        tokens = jnp.where(is_end[:, position - 1] & (position > 0), model.end, tokens)
        state, features = model.step(state, model.embed(tokens), position)
        logits, given = read_logits(model, features), shown[:, position, None]
        certain = jnp.where(jnp.arange(logits.shape[-1]) == given, 0, -jnp.inf)
        logits = jnp.where(given == model.pad, logits, certain)
        if further:
            logits = jnp.append(further(features, shown[:, position - 1] == model.pad), logits, 1)
        return state, logits

    return Decoder(
        state=model.state,
        embed=jnp.asarray,
        step=step,
        readout=lambda logits: logits[:, 3:] if further else logits,
        # The logits follow the model's rules already.
        rules=TokenRules(says_start=True),
        **Specials.of(model)._asdict(),
    )


def _retrying_after(model: Retrying, prefixes: Tokens) -> Retrying:
    """No token of a prefix is held against an attempt."""

    def of_head(features: Array, is_after: Array) -> Array:
        keep = model.keep(features)
        after_token = jnp.where(is_after, keep[:, 0], jnp.inf)
        return jnp.stack([after_token, keep[:, 1], model.log_z(features)], 1)

    of_rows = model.of_rows
    return dataclasses.replace(
        model,
        proposal=_forced(model.proposal, prefixes, of_head),
        keep=lambda features: features[:, :2],
        log_z=lambda features: features[:, 2],
        of_rows=of_rows and (lambda rows: _forced(of_rows(rows), prefixes[rows], of_head)),
    )
