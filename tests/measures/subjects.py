"""Scores hand-made models, which need no run folder."""

from ssjax._src.inference.decoding import Decoding
from ssjax._src.inference.runner import Oracle
from ssjax._src.measures.catalogue import BUILT_IN
from ssjax._src.measures.scoring import score, score_texts
from ssjax._src.measures.subject import Subject
from ssjax.config import Eval

OF_THE_DISTRIBUTION = ("kl", "invalid_mass", "token_error", "pair_error", "regret", "excess_error")


def subject_of(corpus, runner, model, **fields):
    settings, oracle = Eval(**fields), Oracle(corpus.tokeniser.size)
    return Subject(
        runner=runner,
        corpus=corpus,
        model=model,
        judge=oracle,
        decoding=Decoding.of(settings),
        settings=settings,
    )


def translation_scores(candidates, references, **fields):
    return score_texts(candidates, references, Eval(**fields), translation=True).scores


def scores_of(subject, *keys):
    return score([BUILT_IN[key] for key in keys], subject).scores
