"""Held-out likelihood."""

import numpy as np

from ssjax._src.measures import programs
from ssjax._src.measures.seam import Measure, Subject, always


def reference_losses(subject: Subject) -> np.ndarray:
    """The teacher-forced loss of each token of each reference, whatever the training method."""
    split = subject.runner.split
    losses = subject.runner.along(programs.losses, [subject.model], split.items, split.tokens)
    return losses.astype(np.float64)


def _nll(subject: Subject) -> float:
    return subject.once(reference_losses).sum() / subject.runner.split.lengths.sum()


def _by_item(subject: Subject, by_reference: np.ndarray) -> np.ndarray:
    return np.bincount(subject.runner.split.items, by_reference)


NLL = Measure(
    "nll",
    "NLL",
    "lower",
    _nll,
    note="teacher-forced, in nats a token.",
    validated=always,
    counts={
        "nll_sum": lambda subject: _by_item(subject, subject.once(reference_losses).sum(1)),
        "nll_tokens": lambda subject: _by_item(subject, subject.runner.split.lengths),
    },
)
