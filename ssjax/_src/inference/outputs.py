"""Outputs for a split's items, which under a model with no source may continue given beginnings.

Some ways of decoding draw an output several times, and keep one.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ssjax._src.core.decoder import Decoder, Specials, TokenRules, read_logits
from ssjax._src.core.retry import Retrying
from ssjax._src.data.rows import Rows
from ssjax._src.inference.decoding import MOST_DRAWS, Decoding, decode
from ssjax._src.inference.programs import Keys, Tokens, losses
from ssjax._src.inference.runner import ModelOrOracle, Runner

_ROUND = 2**24  # Added to a row's number for each further draw.


class Cost(NamedTuple):
    """Of each output: its attempts, the tokens drawn for it, and whether it reached their cap."""

    attempts: Any
    drawn: Any
    capped: Any


def outputs(
    runner: Runner,
    model: ModelOrOracle,
    decoding: Decoding,
    items: np.ndarray,
    limits: np.ndarray,
    prefixes: Rows | None = None,
    numbers: np.ndarray | None = None,
    oracle: ModelOrOracle | None = None,
) -> tuple[Rows, Cost]:
    """A row for each of `items`. It begins with its prefix, which counts towards its limit.

    The cost is that of `best_of`, `restart` and `checked`, which asks the `oracle`.
    """
    numbers = np.arange(len(items)) if numbers is None else numbers
    plain = dataclasses.replace(decoding, best_of=1, restart=0.0, checked=False)

    def made(rows: np.ndarray, round_: int) -> Rows:
        options: dict[str, Any] = {"decoding": plain, "searches": decoding.beams > 1}
        given = [] if prefixes is None else [prefixes[rows].padded(prefixes.width + 1)]
        program, own = _continued if given else decode, numbers[rows] + round_ * _ROUND
        return runner.generate(
            program, model, items[rows], limits[rows], *given, numbers=own, **options
        )

    left, (attempts, drawn) = np.arange(len(items)), np.zeros((2, len(items)), int)
    begun = drawn.copy() if prefixes is None else prefixes.lengths
    if not decoding.redraws:
        found = made(left, 0)
        return found, Cost(attempts + 1, found.lengths - begun, attempts > 0)
    kept, least = dict[int, list[int]](), np.full(len(items), np.inf)
    for round_ in range(decoding.best_of if decoding.best_of > 1 else MOST_DRAWS):
        found = made(left, round_)
        lengths, wins, fails = found.lengths, np.ones(len(left), bool), np.ones(len(left), bool)
        if decoding.checked:
            assert oracle
            fails = ~is_allowed(runner, oracle, items[left], found.padded(limits.max()))
        else:
            by_token = runner.along(losses, [model], items[left], found)
        if decoding.restart:
            surprises = by_token > -np.log(decoding.restart)
            surprises &= found.places() >= np.repeat(begun[left], lengths)
            fails = found.sums(surprises) > 0
            if round_ < MOST_DRAWS - 1:  # An attempt stops at its first surprise.
                firsts = np.where(surprises, found.places() + 1, np.repeat(lengths, lengths))
                lengths = np.minimum.reduceat(firsts, lengths.cumsum() - lengths)
        elif decoding.best_of > 1:
            wins = ~(found.sums(by_token) >= least)
            least = np.where(wins, found.sums(by_token), least)
        kept |= zip(left[wins].tolist(), found[wins].lists(), strict=True)
        attempts[left] += 1
        drawn[left] += lengths - begun[left]
        if not len(left := left[fails]):
            break
    capped = np.isin(np.arange(len(items)), left) & (decoding.best_of == 1)
    rows = Rows.of((kept[row] for row in range(len(items))), runner.split.specials.pad)
    return rows, Cost(attempts, drawn, capped)


def is_allowed(
    runner: Runner, oracle: ModelOrOracle, items: np.ndarray, tokens: np.ndarray
) -> np.ndarray:
    """Whether an exact task allows each of these sequences."""
    possible = np.isfinite(runner.along(losses, [oracle], items, tokens)).all(1)
    return possible & (tokens == runner.split.specials.end).any(1)


def _continued(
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
