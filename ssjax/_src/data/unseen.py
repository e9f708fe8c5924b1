"""Warnings of what in a dataset's text a model never sees."""

import numpy as np

from ssjax._src.data.corpus import Corpus, Split
from ssjax._src.data.hugging_face import HuggingFace
from ssjax._src.data.pretrained import BaseTokeniser
from ssjax._src.data.tokenisers import CheckedTokeniser, is_notable, unit_of
from ssjax._src.data.vocabulary import UNKNOWN
from ssjax._src.data.words import Words

_TEXTS_TO_TRY, _CHARACTERS_TO_TRY = 1000, 10_000


def encoding_warnings(corpus: Corpus) -> list[str]:
    found = [left_out(corpus, corpus.split(name), name) for name in corpus.loaders]
    found += [_cut(corpus), _altered(corpus), _unknown(corpus, corpus.tokeniser, "target")]
    if source := corpus.source_tokeniser:
        found.append(_unknown(corpus, source, "source"))
    return [warning for warning in found if warning]


def left_out(corpus: Corpus, split: Split, name: str) -> str:
    return bool(split.left_out) * (
        f"{split.left_out:,} of {split.left_out + len(split.encoded):,} {name} targets are left "
        "out, since with their prompts they pass the model's "
        f"{corpus.tokeniser.positions:,} positions"
    )


def _cut(corpus: Corpus) -> str:
    train, limit, target = corpus.split("train"), corpus.length - 1, corpus.tokeniser
    if train.window:
        return ""
    targets = [text for texts in train.captions for text in texts]
    full = [len(target.encode(targets[row])) for row in np.flatnonzero(train.rows.lengths > limit)]
    if not (cut := sum(tokens > limit for tokens in full)):
        return ""
    has_end = corpus.cuts_texts and target.kind is Words
    effect = "learns to end there" if has_end else "never sees their ends"
    return (
        f"{cut:,} of {len(targets):,} training targets ({_percent(cut / len(targets))}) are cut at "
        f"data.max_length={limit}, and the model {effect}; "
        f"the longest has {max(full):,} {unit_of(target)}"
    )


def _altered(corpus: Corpus) -> str:
    """Some published tokenisers fold case, accents or white space."""
    target = corpus.tokeniser
    if target.kind not in (HuggingFace, BaseTokeniser):
        return ""
    captions = corpus.split("train").thinned(_TEXTS_TO_TRY).captions
    tried = [texts[0][:_CHARACTERS_TO_TRY] for texts in captions]
    back = (target.decode(target.encode(text)) for text in tried)
    if not (altered := [pair for pair in zip(tried, back, strict=True) if pair[0] != pair[1]]):
        return ""
    is_own = target.kind is BaseTokeniser
    name = "the model's tokeniser" if is_own else "data.tokeniser"
    return (
        f"{name} does not give back {len(altered):,} of the {len(tried):,} training "
        f"targets that were tried, so outputs cannot match such references: {altered[0][0]!r:.80} "
        f"becomes {altered[0][1]!r:.80}{'. bpe gives back any text' * (not is_own)}"
    )


def _unknown(corpus: Corpus, tokeniser: CheckedTokeniser, side: str) -> str:
    if tokeniser.unknown is None:
        return ""
    shares = {}
    for name in corpus.loaders:
        split = corpus.split(name)
        rows = split.prompts if side == "source" and split.prompts is not None else split.encoded
        shares[name] = tokeniser.unknown_share(rows.ids)
    if not is_notable(tokeniser, max(shares.values())):
        return ""
    listed = ", ".join(f"{_percent(share)} in {name}" for name, share in shares.items())
    which = f"{unit_of(tokeniser)} that data.tokeniser does not know"
    if tokeniser.kind is Words:
        which = "words that training has fewer than data.min_count times"
    return f"{side} {which} become {UNKNOWN}: {listed}"


def _percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"
