"""A measure of your own: how much an output repeats itself.

  ssjax evaluate --workdir=runs/coin --measures=examples/repeats.py:REPEATS
  ssjax sweep --config=scenes --workdir=runs/repeats \\
      --config.eval.measures=examples/repeats.py:REPEATS

Add --config.train.select=repeats, and it also chooses the best checkpoint.
"""

import itertools

from ssjax import lab


def repeated_share(text: str) -> float:
    """The share of a text's adjacent word pairs that have come before in it."""
    pairs = list(itertools.pairwise(text.split()))
    return 1 - len(set(pairs)) / len(pairs) if pairs else 0.0


def repeats(subject: lab.Subject) -> list[float]:
    # `outputs` has one text an item. It is decoded once, however many measures read it.
    # With a number for each item, the score is their mean, and intervals allow for the items.
    return [repeated_share(text) for text in subject.outputs]


REPEATS = lab.Measure(
    key="repeats",  # Its name in results, and in train.select.
    label="repeated pairs",  # Its name in a report's tables.
    better="lower",
    compute=repeats,
    note="the share of an output's word pairs that repeat an earlier one.",
)
