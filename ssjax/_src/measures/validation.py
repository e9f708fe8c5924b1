"""The scores that are taken during training, and which of them chooses the best checkpoint."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ssjax._src.data.corpus import Corpus
from ssjax._src.measures.exposure import reference_losses
from ssjax._src.measures.outputs import score_outputs
from ssjax._src.measures.runner import Runner, Trained
from ssjax.config import Eval


def validate(runner: Runner, model: Trained, corpus: Corpus, settings: Eval) -> dict[str, float]:
    """A model whose `nll` is not finite is not decoded."""
    scores = {"nll": reference_losses(runner, model).sum() / runner.split.lengths.sum()}
    if corpus.source_kind != "none" and np.isfinite(scores["nll"]):
        scores |= score_outputs(
            runner, model, corpus, beams=settings.beams, length_penalty=settings.length_penalty
        ).scores
    return {name: float(x) for name, x in scores.items() if not isinstance(x, str)}


def selectable(corpus: Corpus) -> tuple[str, ...]:
    """The scores that can choose a checkpoint, the default first."""
    return _selectable(corpus.source_kind)


def _selectable(source_kind: str) -> tuple[str, ...]:
    by_source = {"none": (), "source": ("sacrebleu",)}
    return (*by_source.get(source_kind, ("cider", "bleu4", "rouge_l")), "nll")


def selected(source_kind: str, select: str) -> str:
    """The score that `train.select` stands for."""
    return _selectable(source_kind)[0] if select == "auto" else select


def merit(scores: Mapping[str, float], name: str) -> float:
    """Higher for a better checkpoint."""
    return -scores[name] if name == "nll" else scores[name]


def logged_merits(lines: Iterable[Mapping[str, Any]], name: str) -> dict[int, float]:
    """By step, from the lines of a run's log."""
    return {line["step"]: merit(line, name) for line in lines if line.get(name) is not None}
