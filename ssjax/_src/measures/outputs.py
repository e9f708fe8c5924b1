"""What the decoded outputs are like, whatever their references say."""

import numpy as np

from ssjax._src.data.tokenisers import unit_of
from ssjax._src.inference import programs
from ssjax._src.measures import matching
from ssjax._src.measures.seam import Measure, with_source
from ssjax._src.measures.subject import Subject


def validity(subject: Subject) -> np.ndarray:
    """Whether an exact task allows each output."""
    assert subject.judge is not None
    items = np.arange(len(subject.ids))
    losses = subject.runner(programs.losses, [subject.judge], items, subject.tokens)
    return np.isfinite(losses).all(1) & (subject.tokens == subject.tokeniser.end).any(1)


def _length(subject: Subject) -> float:
    """A word is a token of the `words` tokeniser, and otherwise what the scores take for one."""
    if unit_of(subject.tokeniser) == "words":
        return np.isin(subject.output_rows.tokens(), subject.tokeniser.ordinary).sum() / len(
            subject.ids
        )
    split = matching.splitter(subject.settings.tokenize)
    return float(np.mean([len(split(text)) for text in subject.outputs]))


def _are_cut(subject: Subject) -> np.ndarray:
    rows = subject.output_rows
    return rows.sums(rows.tokens() == subject.tokeniser.end) == 0


LENGTH = Measure(
    "length",
    "length",
    None,
    _length,
    note="mean words of an output.",
    decimals=2,
    validated=with_source,
)
CUT_OUTPUTS = Measure(
    "cut_outputs",
    "cut outputs",
    None,
    _are_cut,
    note="the share of outputs that reached eval.max_length before they ended.",
)
VALID = Measure(
    "valid",
    "valid",
    "higher",
    lambda subject: subject.once(validity).mean(),
    note="the share of decoded outputs that the task allows.",
    applies=lambda on: on.exact,
    validated=with_source,
)
DISTINCT = Measure(
    "distinct",
    "distinct",
    None,
    lambda subject: len(set(subject.outputs)) / len(subject.outputs),
    note="the share of outputs that are distinct.",
    applies=with_source,
    validated=with_source,
)
