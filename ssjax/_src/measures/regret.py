"""Regret (Arora et al. 2022): whether a model errs more on its own prefixes than on the data's.

With `d = KL(judge ‖ q)` at a prefix, `R_l` sums d over l steps on the model's prefixes and `e_l`
is its mean on the data's. A sequence that has ended adds nothing.
"""

import numpy as np

from ssjax._src.measures.ensembles import Ensemble, Estimate, estimate, mean
from ssjax._src.measures.programs import Judged

# Below this error on the data, the excess is rounding noise over rounding noise.
_NEGLIGIBLE = 1e-6


def regret(
    data: Ensemble, on_data: Judged, own: Ensemble, on_own: Judged
) -> tuple[dict[str, Estimate], dict[str, np.ndarray]]:
    """The totals over the model's longest length, and `R_l`, `e_l` and the excess for each l."""
    length = own.tokens.shape[1]
    own_sums = on_own.divergence.cumsum(1, dtype=np.float64)
    data_sums = np.pad(on_data.divergence, [(0, 0), (0, length)])[:, :length]
    data_sums = data_sums.cumsum(1, dtype=np.float64)

    def excess(data_weights: np.ndarray, own_weights: np.ndarray) -> np.ndarray:
        expected = data_weights @ data_sums
        return own_weights @ own_sums / np.where(expected > _NEGLIGIBLE, expected, np.nan) - 1

    totals = {
        "regret": mean(own_sums[:, -1], own),
        "excess_error": estimate(lambda *weights: excess(*weights)[-1], data, own),
    }
    return totals, {
        "regret": own.weights @ own_sums,
        "data_error": data.weights @ data_sums / np.arange(1, length + 1),
        "excess_error": excess(data.weights, own.weights),
    }
