"""The scores that are taken during training, and which of them chooses the best checkpoint."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import UserError
from ssjax._src.measures.exposure import reference_losses
from ssjax._src.measures.outputs import score_outputs
from ssjax._src.measures.runner import Runner, Trained
from ssjax.config import Config


def validate(runner: Runner, model: Trained, corpus: Corpus, config: Config) -> dict[str, float]:
    """A model whose `nll` is not finite is not decoded."""
    settings = config.eval
    scores = {"nll": reference_losses(runner, model).sum() / runner.split.lengths.sum()}
    if corpus.source_kind != "none" and np.isfinite(scores["nll"]):
        scores |= score_outputs(
            runner, model, corpus, beams=settings.beams, length_penalty=settings.length_penalty
        ).scores
    return {name: float(x) for name, x in scores.items() if not isinstance(x, str)}


def check_measures(config: Config, corpus: Corpus) -> None:
    """Refuses measures, and a choice of checkpoint, that do not fit the data."""
    known = _selectable(corpus.source_kind)
    if config.train.select not in ("auto", *known):
        raise UserError(
            f"train.select={config.train.select} is not measured on this data; choose from "
            + ", ".join(known)
        )


def _selectable(source_kind: str) -> tuple[str, ...]:
    """The scores that can choose a checkpoint, the default first."""
    by_source = {"none": (), "source": ("sacrebleu",)}
    return (*by_source.get(source_kind, ("cider", "bleu4", "rouge_l")), "nll")


def selected(config: Config, source_kind: str) -> str:
    """The key of the score that `train.select` stands for."""
    select = config.train.select
    return _selectable(source_kind)[0] if select == "auto" else select


def merit(scores: Mapping[str, float], config: Config, source_kind: str) -> float:
    """Higher for a better checkpoint."""
    name = selected(config, source_kind)
    return -scores[name] if name == "nll" else scores[name]


def logged_merits(
    lines: Iterable[Mapping[str, Any]], config: Config, source_kind: str
) -> dict[int, float]:
    """By step, from the lines of a run's log."""
    scored = [line for line in lines if line.get(selected(config, source_kind)) is not None]
    return {line["step"]: merit(line, config, source_kind) for line in scored}
