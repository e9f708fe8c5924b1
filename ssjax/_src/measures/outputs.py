"""Decodes a split, and scores the text against its references."""

import dataclasses
from typing import Any

import numpy as np

from ssjax._src.data.corpus import Corpus
from ssjax._src.measures import programs
from ssjax._src.measures.captions import caption_scores
from ssjax._src.measures.runner import ModelOrOracle, Oracle, Runner


@dataclasses.dataclass(frozen=True)
class Outputs:
    """One output an item, the split's scores, and the values by item that intervals need."""

    texts: list[str]
    valid: np.ndarray | None
    scores: dict[str, Any]
    items: dict[str, np.ndarray]


def score_outputs(
    runner: Runner, model: ModelOrOracle, corpus: Corpus, *, beams: int, length_penalty: float
) -> Outputs:
    split = runner.split
    items = np.arange(len(split.ids))
    search: dict[str, Any] = {
        "length": corpus.length,
        "beams": beams,
        "length_penalty": length_penalty,
    }
    tokens = runner(programs.decode, [model], items, **search)
    words = [corpus.vocabulary.decode(row) for row in tokens]
    texts = [corpus.join(sentence) for sentence in words]
    scores: dict[str, Any] = {"length": np.mean([len(sentence) for sentence in words])}
    by_item, valid = {}, None
    if corpus.exact:
        losses = runner(programs.losses, [Oracle(corpus.vocabulary.size)], items, tokens)
        valid = np.isfinite(losses).all(1) & (tokens == corpus.vocabulary.end).any(1)
        scores["valid"] = valid.mean()
    if corpus.source_kind != "none":
        scores["distinct"] = len(set(texts)) / len(texts)
    if corpus.source_kind == "source":
        from ssjax._src.measures.translation import translation_scores

        scores |= translation_scores(texts, split.captions)
    elif corpus.source_kind != "none":
        captions = caption_scores(texts, split.captions)
        scores |= captions.corpus
        by_item = {name: captions.items[name] for name in ("cider", "rouge_l")}
        by_item["bleu_statistics"] = captions.bleu_statistics
    return Outputs(texts, valid, scores, by_item)
