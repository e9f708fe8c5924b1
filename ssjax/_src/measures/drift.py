"""Entropy drift: the model's loss a token on its own samples, less its loss on the data.

It is 0 for a perfect model, and needs no judge (Braverman et al. 2020). On a model's own sample,
the mean loss of a token is the entropy that it was drawn from, which has less noise and so stands
for it. The entropy after the data's prefixes splits the drift in two:

    own - data = (own - expected) + (expected - data)

The first part comes from the model's own history, and the second is there without it.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from ssjax._src.core.decoder import Decoder
from ssjax._src.data.rows import Rows
from ssjax._src.errors import Undefined
from ssjax._src.inference import programs
from ssjax._src.inference.wrappers import NO_PROBABILITIES, erasing_of
from ssjax._src.measures import ensembles, table
from ssjax._src.measures.continuations import continuations
from ssjax._src.measures.likelihood import require_text
from ssjax._src.measures.seam import Estimate
from ssjax._src.measures.subject import Subject

_BLOCKS = 32  # Of neighbouring rows, which the jackknife leaves out in turn.
_POSITIONS, _BANDS = 32, 16  # More positions than the first are pooled into about the second.


class _Side(NamedTuple):
    """The data's rows or the model's. `places` is None if they are all that there can be."""

    contexts: np.ndarray
    rows: Rows
    given: np.ndarray
    weights: np.ndarray
    places: np.ndarray | None

    @property
    def width(self) -> int:
        return int((self.rows.lengths - self.given).max())


def _sides(subject: Subject) -> list[_Side]:
    if not subject.corpus.exact:
        both = subject.once(continuations)
        weights = np.ones(len(both.items))
        return [
            _Side(both.contexts, x, both.given, weights, both.places) for x in (both.data, both.own)
        ]
    return [
        _Side(
            each.items,
            Rows.unpadded(each.tokens, subject.tokeniser.pad),
            np.zeros_like(each.items),
            each.weights,
            None if each.exact else np.arange(len(each.items)),
        )
        for each in map(subject.once, (ensembles.of_truth, ensembles.of_model))
    ]


def _loss_and_entropy(keys: programs.Keys, model: Decoder, tokens: programs.Tokens) -> Any:
    def both(log_q: Array, said: Array) -> tuple[Array, Array]:
        terms = jnp.where(jnp.isneginf(log_q), 0, jnp.exp(log_q) * log_q)
        return -programs.at_tokens(log_q, said, model.pad), -terms.sum(-1)

    return programs.along(both, [model], tokens, tokens, real=tokens != model.pad)


class _Means(NamedTuple):
    """Row 0 is of all blocks, and row 1 + b of all but block b. The last column is of all bands."""

    loss: Float[np.ndarray, "rows columns"]
    entropy: Float[np.ndarray, "rows columns"]
    blocks: Float[np.ndarray, " columns"]  # Those with a token in it. Infinite with no sampling.


def _means(subject: Subject, side: _Side, blocks: int, band: int, bands: int) -> _Means:
    rows = side.rows
    values = subject.runner.along(_loss_and_entropy, [subject.model], side.contexts, rows)
    owners = np.repeat(np.arange(len(rows)), rows.lengths)
    positions = rows.places() - side.given[owners]
    block = np.zeros(len(rows), int)
    if side.places is not None:
        distinct, ranks = np.unique(side.places, return_inverse=True)
        block = ranks * blocks // len(distinct)
    counted = positions >= 0
    cells = (block[owners] * bands + positions // band)[counted]

    def sums(by_token: Any) -> np.ndarray:
        found = np.bincount(cells, (side.weights[owners] * by_token)[counted], blocks * bands)
        found = found.reshape(blocks, bands)
        return np.column_stack([found, found.sum(1)])

    def left_out(found: np.ndarray) -> np.ndarray:
        is_other = np.ones((1 + blocks, blocks))
        if side.places is not None:
            is_other[1:] -= np.eye(blocks)
        return is_other @ found

    counts = sums(1)
    loss, entropy = (left_out(sums(x)) / left_out(counts) for x in values)
    reached = (counts > 0).sum(0) if side.places is not None else np.full(bands + 1, np.inf)
    return _Means(loss, entropy, reached)


class _Drift(NamedTuple):
    total: Estimate
    parts: dict[str, float]
    by_position: dict[str, np.ndarray]


def _drift(subject: Subject) -> _Drift:
    if erasing := erasing_of(subject.model):
        raise Undefined(NO_PROBABILITIES[erasing])
    subject.once(require_text)
    sides = _sides(subject)
    width = max(side.width for side in sides)
    band = 1 if width <= _POSITIONS else -(-width // _BANDS)
    bands = -(-width // band)
    sampled = [len(np.unique(side.places)) for side in sides if side.places is not None]
    blocks = min(_BLOCKS, *sampled) if sampled else 1
    with np.errstate(all="ignore"):  # A band that one side never reaches has no value.
        data, own = (_means(subject, side, blocks, band, bands) for side in sides)
        curves = {
            "drift": own.entropy - data.loss,
            "own": own.entropy,
            "data": data.loss,
            "expected": data.entropy,
            "history": own.entropy - data.entropy,
            "calibration": data.entropy - data.loss,
        }
        errors = {name: x[1:].std(0) * np.sqrt(blocks - 1) for name, x in curves.items()}
    quantile = special.stdtrit(np.minimum(np.minimum(data.blocks, own.blocks), 1e9) - 1, 0.975)
    # The model's own arithmetic has about six digits.
    found = {name: x[0].round(6) for name, x in curves.items()}
    found |= {f"{name}_margin": quantile * x for name, x in errors.items()}
    return _Drift(
        Estimate(found["drift"][-1], errors["drift"][-1] if sampled else None),
        {name: x[-1] for name, x in found.items()} | {"texts": min(sampled, default=0)},
        {"position": np.minimum(band * np.arange(1, bands + 1), width)}
        | {name: x[:-1] for name, x in found.items() if not name.startswith("calibration")},
    )


MEASURES = (
    table.measure(
        "entropy_drift",
        lambda subject: subject.once(_drift).total,
        entropy_drift_parts=lambda subject: subject.once(_drift).parts,
        entropy_drift_by_position=lambda subject: subject.once(_drift).by_position,
    ),
)
