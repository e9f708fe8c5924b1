"""Outputs for a split's items. Some ways of decoding draw one several times, and keep one."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ssjax._src.data.rows import Rows
from ssjax._src.inference.decoding import MOST_DRAWS, Decoding, decode
from ssjax._src.inference.prefixes import continued
from ssjax._src.inference.programs import losses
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
        program, own = continued if given else decode, numbers[rows] + round_ * _ROUND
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
            fails = np.isinf(true_losses(runner, oracle, items[left], found.padded(limits.max())))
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


def true_losses(
    runner: Runner, oracle: ModelOrOracle, items: np.ndarray, tokens: np.ndarray
) -> np.ndarray:
    """`-ln P` of each sequence under an exact task, which is infinite unless the task allows it."""
    totals = runner.along(losses, [oracle], items, tokens).sum(1, dtype=np.float64)
    allowed = np.isfinite(totals) & (tokens == runner.split.specials.end).any(1)
    return np.where(allowed, totals, np.inf)
