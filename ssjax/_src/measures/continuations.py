"""Texts of the data, each beside what the model draws in its place."""

from typing import NamedTuple

import numpy as np

from ssjax._src.data.corpus import spread_over
from ssjax._src.data.rows import Rows
from ssjax._src.inference.decoding import Decoding
from ssjax._src.inference.outputs import outputs
from ssjax._src.inference.wrappers import erasing_of
from ssjax._src.measures.subject import Subject

# Tokens of plain text. A draw continues a lead, for the length of a passage.
_LEAD, _PASSAGE = 32, 128


class Continuations(NamedTuple):
    """One row for each of `eval.samples` draws.

    Attributes:
        places: The number of the item or passage that it stands for, in order. Draws may share one.
        contexts: What the model reads before the row, as in `Split.contexts`.
        given: So many tokens of the text begin both rows, and were not drawn.
    """

    items: np.ndarray
    places: np.ndarray
    contexts: np.ndarray
    given: np.ndarray
    data: Rows
    own: Rows


def continuations(subject: Subject) -> Continuations:
    """A long plain text is cut into passages, so that draws stay on its subject."""
    split, prefix = subject.runner.split, subject.decoding.prefix_tokens
    most = split.window or np.iinfo(np.int32).max
    lead = min(prefix, most // 2) or min(_LEAD, most // 5)
    span = min(_PASSAGE, most - lead)
    is_plain = subject.corpus.source_kind == "none" and not subject.corpus.exact
    can_continue = is_plain and erasing_of(subject.model) != "backspaces"
    if can_continue and (prefix or split.encoded.width > span):
        return _of_passages(subject, lead, span)
    items, own = subject.drawn
    # An item's draws take its references in turn, so that both sides weigh the items alike.
    turns = np.arange(len(items)) - np.searchsorted(items, items)
    rows = np.searchsorted(split.items, items) + turns % np.bincount(split.items)[items]
    data = split.rows[rows].cut(subject.limits[items])
    return Continuations(items, items, items, np.zeros_like(items), data, own)


def _of_passages(subject: Subject, lead: int, span: int) -> Continuations:
    whole = subject.runner.split.encoded
    firsts = np.minimum(lead * bool(subject.decoding.prefix_tokens), (whole.lengths - 1) // 2)
    counts = -(-(whole.lengths - firsts) // span)
    places = spread_over(int(counts.sum()), subject.settings.samples)
    items = np.searchsorted(counts.cumsum(), places, side="right")
    starts = firsts[items] + span * (places - (counts.cumsum() - counts)[items])
    given = np.minimum(starts, lead)
    data = whole[items].after(starts - given).cut(given + span)
    contexts = np.where(starts > given, -1 - whole.ids[data.starts - 1].astype(int), items)
    limits = np.full(len(items), lead + span)
    own, _ = outputs(
        subject.runner, subject.model, Decoding(temperature=1.0), contexts, limits, data.cut(given)
    )
    return Continuations(items, places, contexts, given, data, own.cut(given + span))
