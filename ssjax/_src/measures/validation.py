"""The scores that are taken during training, and which of them chooses the best checkpoint."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ssjax._src.core.backspace import require_spare_token
from ssjax._src.core.decoder import Specials
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import Undefined, UserError, refuse_if
from ssjax._src.inference.decoding import Decoding
from ssjax._src.inference.runner import Oracle, Runner, Trained
from ssjax._src.inference.wrappers import Wrapper, as_trained, has_backspaces
from ssjax._src.measures import inputs, matching
from ssjax._src.measures.catalogue import BUILT_IN, available, further_measures, require_applicable
from ssjax._src.measures.likelihood import NLL, token_loss
from ssjax._src.measures.scoring import read, warn_of
from ssjax._src.measures.seam import Conditions, Measure
from ssjax._src.measures.subject import Subject
from ssjax._src.measures.wrapped import NLL_BOUND, typing_loss
from ssjax.config import Config

# A checkpoint is a candidate while it has had this share of the present one's `1 - epsilon`.
_ENOUGH = 0.9
# Where one of these chooses the checkpoint, it is always the built-in measure.
_FIXED = inputs.LIKELIHOOD | inputs.OUTPUTS


class Standing(NamedTuple):
    """A validated step: its `merit`, and the mean epsilon of the updates that led up to it."""

    merit: float
    epsilon: float

    def replaces(self, best: "Standing") -> bool:
        """Whether this later step becomes the best.

        Teacher forcing flatters most scores, so a step from before epsilon fell would often win,
        and the run would be scored without its method.
        """
        return self.merit > best.merit or not has_had(best.epsilon, self.epsilon)


def has_had(epsilon: float, later: float) -> bool:
    """Whether a step trained at `epsilon` can stand for a method that goes on to `later`."""
    return 1 - epsilon >= _ENOUGH * (1 - later)


def validate(
    runner: Runner, model: Trained, corpus: Corpus, config: Config, limit: int = 0
) -> dict[str, float]:
    """The first score is the NLL, or its bound. If that is not finite, it is the only one.

    Real text has no judge here. No guard, channel, prefix or `eval.max_length` is used, so they
    change no run's checkpoints. Outputs have `limit` tokens at most, and 0 fits the data.
    """
    lengths: dict[str, Any] = {"max_length": limit, "prefix_tokens": 0}
    subject = Subject(
        runner=runner,
        corpus=corpus,
        model=as_trained(model, config),
        judge=Oracle(corpus.tokeniser.size) if corpus.exact else None,
        decoding=dataclasses.replace(Decoding.of(config.eval), **lengths, wrapper=Wrapper()),
        settings=config.eval,
    )
    first = _likelihood(config)
    # Checkpoints share their tokens, so these rank them even where the text has no likelihood.
    scores = {first.key: float((token_loss if first is NLL else typing_loss)(subject))}
    if math.isfinite(scores[first.key]):
        on, select = _conditions(config, corpus), selected(config, corpus.source_kind)
        for key, measure in _measurable(config, corpus).items():
            try:
                if key != first.key and (key == select or measure.validated(on)):
                    scores[key] = read(measure, subject).value
            except Undefined as reason:
                if key == select:
                    raise UserError(
                        f"train.select={key}: {reason}; select by {first.key}, or by a measure "
                        "of the outputs"
                    ) from None
            if key == select:
                warn_of({key: measure.caveat(subject)})
    return scores


def _likelihood(config: Config) -> Measure:
    return NLL_BOUND if has_backspaces(config) else NLL


def conditions(config: Config, corpus: Corpus, decoding: Decoding, judged: bool) -> Conditions:
    """To its measures, a prefix that is continued is a source."""
    kind, exact = corpus.source_kind, corpus.exact
    refuse_if(
        decoding.prefix_tokens and (exact or kind != "none"),
        "prefix_tokens is for a dataset of plain text; leave it at 0",
    )
    kind = "source" if decoding.prefix_tokens else kind
    return Conditions(
        kind, exact, exact or judged, decoding.wrapper.guard > 0, has_backspaces(config)
    )


def _conditions(config: Config, corpus: Corpus) -> Conditions:
    return conditions(config, corpus, Decoding(), judged=False)


def _known(config: Config) -> dict[str, Measure]:
    return available(further_measures(config.eval.measures))


def _measurable(config: Config, corpus: Corpus) -> dict[str, Measure]:
    on = _conditions(config, corpus)
    return {key: each for key, each in _known(config).items() if each.applies(on)}


def check_measures(config: Config, corpus: Corpus) -> None:
    """Refuses measures, a way of decoding and a choice of checkpoint that do not fit the data."""
    on = _conditions(config, corpus)
    if on.backspaces:
        require_spare_token(Specials.of(corpus.tokeniser))
    try:
        wrapper = Decoding.of(config.eval).wrapper
        wrapper.require_fit(backspaces=on.backspaces)
        matching.check(config.eval, corpus.source_kind)
    except UserError as error:
        raise UserError(f"eval: {error}") from None
    in_evaluation = conditions(config, corpus, Decoding.of(config.eval), bool(config.eval.judge))
    require_applicable(config.eval.measures, in_evaluation)
    select, measures = selected(config, corpus.source_kind), _measurable(config, corpus)
    known = _known(config)
    if config.train.eval_every and select in _FIXED and known[select] is not BUILT_IN[select]:
        raise UserError(
            f"train.select={config.train.select} means the built-in {select}, and a measure of "
            f"yours has taken that key; rename yours, or select by another"
        )
    if select in measures and measures[select].better:
        return
    if select in measures:
        fault = "does not rank models, since neither higher nor lower is better"
    elif select not in known:
        fault = "is not the key of a measure that is built in or in eval.measures"
    elif known[select].applies(on._replace(judged=True)):
        fault = "needs a judge, and validation has none on real text"
    else:
        fault = "is not measured on this data"
    ranking = ", ".join(key for key, measure in measures.items() if measure.better)
    raise UserError(f"train.select={select} {fault}; choose from {ranking}")


def selected(config: Config, source_kind: str) -> str:
    """The key of the score that `train.select` stands for."""
    key = config.train.select
    if key == "auto":
        key = {"none": "nll", "source": "sacrebleu"}.get(source_kind, "cider")
    return _likelihood(config).key if key == NLL.key else key


def merit(scores: Mapping[str, float], config: Config, source_kind: str) -> float:
    """Higher for a better checkpoint."""
    key = selected(config, source_kind)
    if not math.isfinite(scores[key]):
        raise UserError(
            f"train.select={key} is {scores[key]} on validation, so it cannot choose a checkpoint; "
            "select by a measure that is a finite number for every model, however poor"
        )
    # A user's code runs only if the choice may rest on it.
    measure = BUILT_IN[key] if key in _FIXED else _known(config)[key]
    return -scores[key] if measure.better == "lower" else scores[key]


def logged_standings(
    lines: Iterable[Mapping[str, Any]], config: Config, source_kind: str
) -> dict[int, Standing]:
    """By step, from the lines of a run's log. Those of updates have a `loss`."""
    key = selected(config, source_kind)
    scored = [line for line in lines if "loss" not in line and line.get(key) is not None]
    return {
        line["step"]: Standing(merit(line, config, source_kind), line.get("epsilon", 1.0))
        for line in scored
    }
