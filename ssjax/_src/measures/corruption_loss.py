"""What damage to a prefix costs on real text, where no oracle knows what should follow."""

import numpy as np

from ssjax._src.core.randomness import host_random
from ssjax._src.inference import programs
from ssjax._src.measures.corruption import KINDS, at_places, corrupt, with_spare_column
from ssjax._src.measures.distances import ByDistance, by_distance, headline, means, places
from ssjax._src.measures.ensembles import references
from ssjax._src.measures.likelihood import require_text
from ssjax._src.measures.seam import Measure
from ssjax._src.measures.subject import Subject


def _extra_losses(subject: Subject) -> dict[str, ByDistance]:
    """The extra loss on the reference, after words drawn uniformly from the vocabulary.

    The model reads at most `eval.samples` references, once as they are and once for each kind.
    """
    subject.once(require_text)
    runner, tokeniser = subject.runner, subject.tokeniser
    data, pad, words = (
        references(runner, subject.settings.samples),
        tokeniser.pad,
        tokeniser.ordinary,
    )
    clean = with_spare_column(data.tokens, pad)
    numbers = np.full(tokeniser.size, len(words))
    numbers[words] = np.arange(len(words))

    def wrong_word(
        rows: np.ndarray, tokens: np.ndarray, at: np.ndarray, chance: np.ndarray
    ) -> np.ndarray:
        number = (chance * (len(words) - 1)).astype(int)
        return words[number + (number >= numbers[tokens[np.arange(len(rows)), at]])]

    anywhere, damaged = np.full(clean.shape, len(words) > 1), {}
    for number, kind in enumerate(KINDS):
        random = host_random(runner.seed, "eval", number)
        damage = corrupt(random, kind, clean, anywhere, wrong_word, runner.split.specials)
        if len(damage.rows):
            damaged[kind] = damage

    # One call fills its batches, and no row is read past the last token that is scored.
    columns = np.arange(clean.shape[1])
    cut = [np.where(columns <= places(d)[:, -1:], d.tokens, pad) for d in damaged.values()]
    items = np.concatenate([data.items, *(data.items[d.rows] for d in damaged.values())])
    losses = runner.along(programs.losses, [subject.model], items, np.concatenate([clean, *cut]))
    before, *after = np.split(losses, np.cumsum([len(part) for part in (clean, *cut)])[:-1])

    found = {}
    for (kind, damage), own in zip(damaged.items(), after, strict=True):
        at = places(damage)
        extra = at_places(own, at) - at_places(before[damage.rows], at - damage.shift)
        found[kind] = by_distance(extra, damage, pad)
    return found


CORRUPTION_LOSS = Measure(
    "corruption_loss",
    "corruption loss",
    "lower",
    lambda subject: headline(subject.once(_extra_losses)),
    note="the extra nats after a corrupted prefix.",
    applies=lambda on: not on.exact,
    details={"corruption_loss_by_distance": lambda subject: means(subject.once(_extra_losses))},
)
