"""Regret (Arora et al. 2022): whether a model errs more on its own prefixes than on the data's.

With `d = KL(judge ‖ q)` at a prefix, `R_l` sums d over l steps on the model's prefixes and `e_l`
is its mean on the data's. A sequence that has ended adds nothing.
"""

from typing import NamedTuple

import numpy as np

from ssjax._src.measures.ensembles import estimate, judged_model, judged_truth, mean
from ssjax._src.measures.seam import Estimate, Measure
from ssjax._src.measures.subject import Subject

# Below this error on the data, the excess is rounding noise over rounding noise.
_NEGLIGIBLE = 1e-6


class _Regret(NamedTuple):
    """The totals over the model's longest length, and `R_l`, `e_l` and the excess for each l."""

    total: Estimate
    excess: Estimate
    by_position: dict[str, np.ndarray]


def _regret(subject: Subject) -> _Regret:
    (data, on_data), (own, on_own) = subject.once(judged_truth), subject.once(judged_model)
    length = own.tokens.shape[1]
    own_sums = on_own.divergence.cumsum(1, dtype=np.float64)
    data_sums = np.pad(on_data.divergence, [(0, 0), (0, length)])[:, :length]
    data_sums = data_sums.cumsum(1, dtype=np.float64)

    def excess(data_weights: np.ndarray, own_weights: np.ndarray) -> np.ndarray:
        expected = data_weights @ data_sums
        return own_weights @ own_sums / np.where(expected > _NEGLIGIBLE, expected, np.nan) - 1

    return _Regret(
        total=mean(own_sums[:, -1], own),
        excess=estimate(lambda *weights: excess(*weights)[-1], data, own),
        by_position={
            "regret": own.weights @ own_sums,
            "data_error": data.weights @ data_sums / np.arange(1, length + 1),
            "excess_error": excess(data.weights, own.weights),
        },
    )


REGRET = Measure(
    "regret",
    "regret",
    "lower",
    lambda subject: subject.once(_regret).total,
    applies=lambda on: on.judged,
    details={"regret_by_position": lambda subject: subject.once(_regret).by_position},
)
# A ratio of errors: it also falls when the model gets worse on the data.
EXCESS_ERROR = Measure(
    "excess_error",
    "excess error",
    None,
    lambda subject: subject.once(_regret).excess,
    applies=lambda on: on.judged,
)
