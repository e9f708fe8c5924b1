"""The scores that are taken during training, and which of them chooses the best checkpoint."""

import numpy as np

from ssjax._src.data.corpus import Corpus
from ssjax._src.metrics.exposure import reference_losses
from ssjax._src.metrics.outputs import score_outputs
from ssjax._src.metrics.runner import Runner, Trained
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
    by_source = {"none": (), "source": ("sacrebleu",)}
    return (*by_source.get(corpus.source_kind, ("cider", "bleu4", "rouge_l")), "nll")


def merit(scores: dict[str, float], corpus: Corpus, select: str) -> float:
    """Higher for a better checkpoint."""
    select = selectable(corpus)[0] if select == "auto" else select
    return -scores[select] if select == "nll" else scores[select]
