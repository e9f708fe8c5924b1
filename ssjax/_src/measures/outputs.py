"""What a model's outputs and samples are like, whatever their references say."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.sampling import sample_decode
from ssjax._src.data.corpus import spread_over
from ssjax._src.data.rows import Rows
from ssjax._src.data.tokenisers import unit_of
from ssjax._src.errors import Undefined
from ssjax._src.inference.decoding import Decoding
from ssjax._src.inference.outputs import Cost, outputs, true_losses
from ssjax._src.inference.wrappers import erasing_of
from ssjax._src.measures import table
from ssjax._src.measures.matching import all_references, splitter, words_caveat
from ssjax._src.measures.seam import Estimate
from ssjax._src.measures.subject import Subject

_A_PROMPT = 64  # Draws, behind `narrowing`.
_NOTABLY_CAPPED = 0.01


def is_valid(subject: Subject, items: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Whether an exact task allows each of these sequences."""
    assert subject.judge is not None
    return np.isfinite(true_losses(subject.runner, subject.judge, items, tokens))


def validity(subject: Subject) -> np.ndarray:
    return is_valid(subject, np.arange(len(subject.ids)), subject.tokens)


def _length(subject: Subject) -> float:
    """A word is a token of the `words` tokeniser, and otherwise what the scores take for one."""
    if unit_of(subject.tokeniser) == "words":
        words = np.isin(subject.output_rows.tokens(), subject.tokeniser.ordinary)
        return words.sum() / len(subject.ids)
    split = splitter(subject.settings.tokenize)
    return float(np.mean([len(split(text)) for text in subject.outputs]))


def _are_cut(subject: Subject) -> np.ndarray:
    rows = subject.output_rows
    return rows.sums(rows.tokens() == subject.tokeniser.end) == 0


def _ngrams(subject: Subject, texts: Iterable[str], order: int) -> list[list[tuple[str, ...]]]:
    split = map(splitter(subject.settings.tokenize), texts)
    return [list(zip(*(words[i:] for i in range(order)), strict=False)) for words in split]


def _repeated(subject: Subject, texts: Iterable[str]) -> np.ndarray:
    """Each text's share of 4-grams that have come before in it: seq-rep-4 (Welleck et al. 2020)."""
    found = _ngrams(subject, texts, 4)
    return np.array([1 - len(set(ngrams)) / len(ngrams) if ngrams else 0.0 for ngrams in found])


def _diversity(subject: Subject) -> float:
    """Distinct word pairs over all word pairs, in all samples together: distinct-2."""
    pairs = [pair for ngrams in _ngrams(subject, subject.samples, 2) for pair in ngrams]
    return len(set(pairs)) / len(pairs) if pairs else np.nan


def _novelty(subject: Subject) -> float:
    """A text is known by its ids: those that were drawn, or those that the tokeniser gives it."""
    tokeniser, targets = subject.tokeniser, subject.corpus.split("train").encoded
    texts = {}
    for text, ids in zip(subject.samples, subject.drawn[1].lists(), strict=True):
        texts[tuple(ids)] = text
        if ids[-1:] == [tokeniser.end]:
            with contextlib.suppress(Exception):  # What it cannot encode was no training target.
                texts[(*tokeniser.encode(text), tokeniser.end)] = text
    drawn = Rows.of(texts, tokeniser.pad)
    alike = targets[np.isin(_outlines(targets), _outlines(drawn))]
    seen = {texts[ids] for ids in map(tuple, alike.lists()) if ids in texts}
    return 1 - len(seen) / len(set(subject.samples))


def _outlines(rows: Rows) -> np.ndarray:
    """A number that equal rows share, which spares reading most of a large training split."""
    first, middle = (rows.ids[rows.starts + x].astype(np.int64) for x in (0, rows.lengths // 2))
    return rows.lengths ^ (first << 20) ^ (middle << 40)


def drawing(subject: Subject) -> Decoding:
    """The way in which outputs are drawn. If they are searched for, that of the model as it is."""
    return subject.decoding if subject.decoding.draws else Decoding(temperature=1.0)


def _cost_of_retrying(keys: Any, model: Decoder, *, length: int, decoding: Decoding) -> Cost:
    found: Any = sample_decode(keys, model, length=length, **decoding.of_tokens)
    return Cost(found.attempts, found.drawn, found.capped)


def usual_length(subject: Subject, items: np.ndarray) -> int:
    """The limit that most outputs have, as far as the model has room for it after these items."""
    return int(min(np.median(subject.limits), subject.runner.rooms([subject.model], items).min()))


def _cost(subject: Subject) -> Cost:
    if erasing_of(subject.model) != "retries":
        return subject.outputs_and_cost[1]
    runner, models, items = subject.runner, [subject.model], np.arange(len(subject.ids))
    length = usual_length(subject, items)
    return runner(_cost_of_retrying, models, items, length=length, decoding=drawing(subject))


def _capped(subject: Subject) -> str:
    share = subject.once(_cost).capped.mean()
    said = f"{share:.1%} of the outputs reached the cap on attempts, and were kept unjudged"
    return said * bool(share >= _NOTABLY_CAPPED)


def _narrowing(subject: Subject) -> Estimate:
    """`ln E Σ π(y)² / P(y)` among valid texts: a Rényi divergence that draws alone can show.

    Two valid draws for one prompt are the same text y with the chance π(y)², so it needs no
    probability from the model, and serves every way of drawing.
    """
    assert subject.judge is not None
    runner, judge, count = subject.runner, subject.judge, len(subject.ids)
    prompts = spread_over(count, min(max(subject.settings.samples // _A_PROMPT, 2), count))
    items = prompts.repeat(_A_PROMPT)
    rows, _ = outputs(
        runner, subject.model, drawing(subject), items, subject.limits[items], oracle=judge
    )
    tokens = rows.padded(subject.length)
    losses = true_losses(runner, judge, items, tokens)
    valid = np.isfinite(losses)
    texts = np.column_stack([items, tokens])[valid]
    _, firsts, counts = np.unique(texts, axis=0, return_index=True, return_counts=True)
    same = np.bincount(
        texts[firsts, 0], counts * (counts - 1) * np.exp(losses[valid][firsts]), count
    )
    drawn = np.bincount(texts[:, 0], minlength=count)
    if (drawn > 1).sum() < 2 or not same.any():
        raise Undefined("too few valid outputs were drawn twice; raise eval.samples")
    ratio = Estimate.of_sample(same[drawn > 1] / (drawn * (drawn - 1))[drawn > 1])
    return Estimate(np.log(ratio.value), (ratio.standard_error or 0) / ratio.value)


MEASURES = (
    table.measure(
        "attempts",
        lambda subject: subject.once(_cost).attempts,
        _capped,
        drawn_tokens=lambda subject: subject.once(_cost).drawn.mean(),
        capped_outputs=lambda subject: subject.once(_cost).capped.mean(),
    ),
    table.measure("narrowing", _narrowing),
    table.measure("length", _length),
    table.measure("cut_outputs", _are_cut),
    table.measure("valid", lambda subject: subject.once(validity).mean()),
    table.measure("distinct", lambda subject: len(set(subject.outputs)) / len(subject.outputs)),
    table.measure("output_repetition", lambda x: _repeated(x, x.outputs), words_caveat),
    table.measure(
        "repetition",
        lambda subject: Estimate.of_sample(_repeated(subject, subject.samples)),
        words_caveat,
        reference_repetition=lambda x: float(_repeated(x, all_references(x)).mean()),
    ),
    table.measure("diversity", _diversity, words_caveat),
    table.measure("uniqueness", lambda subject: len(set(subject.samples)) / len(subject.samples)),
    table.measure("novelty", _novelty),
)
