"""How far tuning has moved a pretrained model on text that it was not tuned on."""

import numpy as np

from ssjax._src.data.corpus import spread_over
from ssjax._src.inference import programs
from ssjax._src.measures import table
from ssjax._src.measures.subject import Subject


def _base_kl(subject: Subject) -> float:
    """KL(base ‖ tuned) over the whole vocabulary, averaged over the tokens of that text."""
    assert subject.beside_base
    runner, tuned, base = subject.beside_base()
    split, count = runner.split, len(runner.split.rows)
    rows = spread_over(count, min(subject.settings.references or count, count))
    found = runner.along(programs.compare, [tuned, base], split.contexts[rows], split.rows[rows])
    return max(found.divergence.mean(dtype=np.float64), 0.0)


MEASURES = (table.measure("base_kl", _base_kl),)
