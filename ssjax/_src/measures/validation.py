"""The scores that are taken during training, and which of them chooses the best checkpoint.

Before training, measures are checked and tried here, so that a mistake in one costs no run.
"""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from ssjax._src.data.corpus import Corpus, spread_over
from ssjax._src.data.rows import Rows
from ssjax._src.errors import Undefined, UserError, refuse_if
from ssjax._src.inference.decoding import Decoding
from ssjax._src.inference.runner import ModelOrOracle, Oracle, Runner, Trained
from ssjax._src.inference.wrappers import Erasing, Wrapper, erasing_of
from ssjax._src.measures import matching, table
from ssjax._src.measures.catalogue import (
    BUILT_IN,
    available,
    evaluated,
    further_measures,
    require_applicable,
)
from ssjax._src.measures.likelihood import token_loss, typing_loss
from ssjax._src.measures.scoring import read, warn_of
from ssjax._src.measures.seam import Conditions, Measure
from ssjax._src.measures.subject import Subject
from ssjax._src.models.architecture import Architecture
from ssjax._src.models.catalogue import abilities_of
from ssjax._src.settings import user_code
from ssjax.config import Config, Eval

# A checkpoint is a candidate while it has had this share of the present one's `1 - epsilon`.
_ENOUGH = 0.9
# Where one of these chooses the checkpoint, it is always the built-in measure.
_FIXED = table.LIKELIHOOD | table.OUTPUTS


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
    """The first score is the NLL, its bound, or with no targets the outputs' length.

    If that is not finite, it is the only one.

    Real text has no judge here. No guard, channel, prefix or `eval.max_length` is used, so they
    change no run's checkpoints. Outputs have `limit` tokens at most, and 0 fits the data.
    """
    lengths: dict[str, Any] = {"max_length": limit, "prefix_tokens": 0}
    subject = Subject(
        runner=runner,
        corpus=corpus,
        model=model,
        judge=Oracle(corpus.tokeniser.size) if corpus.exact else None,
        decoding=dataclasses.replace(Decoding.of(config.eval), **lengths, wrapper=Wrapper()),
        settings=config.eval,
    )
    sampled = erasing_of(model) == "backspaces"
    if corpus.has_targets:
        first = "nll_bound" if sampled else "nll"
        # Checkpoints share their tokens, so these rank them even where the text has no likelihood.
        scores = {first: float((token_loss if first == "nll" else typing_loss)(subject))}
    else:
        scores = {(first := "length"): read(BUILT_IN["length"], subject).value}
    if math.isfinite(scores[first]):
        on = _conditions(config, corpus, erasing_of(model))
        select = selected(config, corpus.source_kind, sampled)

        def is_logged(key: str) -> bool:  # A chat's answers take long to write.
            return not (key in table.OUTPUTS and select == first and "chat" in corpus.reading)

        for key, measure in _measurable(config, on).items():
            try:
                if key != first and (key == select or (measure.validated(on) and is_logged(key))):
                    scores[key] = read(measure, subject).value
            except Undefined as reason:
                if key == select:
                    raise UserError(
                        f"train.select={key}: {reason}; select by {first}, or by a measure "
                        "of the outputs"
                    ) from None
            if key == select:
                warn_of({key: measure.caveat(subject)})
    return scores


def conditions(
    config: Config, corpus: Corpus, decoding: Decoding, judged: bool, erasing: Erasing
) -> Conditions:
    """Those of evaluation. To its measures, a prefix that is continued is a source."""
    kind, exact = corpus.source_kind, corpus.exact
    refuse_if(
        decoding.prefix_tokens and (exact or kind != "none"),
        "prefix_tokens is for a dataset of plain text; leave it at 0",
    )
    kind = "source" if decoding.prefix_tokens else kind
    decoding.require_fit(erasing, exact=exact)
    guarded, redraws = decoding.wrapper.guard > 0, decoding.redraws or erasing == "retries"
    found = Conditions(kind, exact, exact or judged, guarded, erasing == "backspaces", redraws)
    has_base = bool(config.eval.base_text) and abilities_of(config).has_base
    return found._replace(has_targets=corpus.has_targets, has_base=has_base)


def _conditions(config: Config, corpus: Corpus, erasing: Erasing) -> Conditions:
    return conditions(config, corpus, Decoding(), False, erasing)._replace(has_base=False)


def _known(config: Config) -> dict[str, Measure]:
    return available(further_measures(config.eval.measures))


def _measurable(config: Config, on: Conditions) -> dict[str, Measure]:
    return {key: each for key, each in _known(config).items() if each.applies(on)}


def check_measures(config: Config, corpus: Corpus, erasing: Erasing) -> None:
    """Refuses measures, a way of decoding and a choice of checkpoint that do not fit the data."""
    on = _conditions(config, corpus, erasing)
    try:
        Decoding.of(config.eval).require_fit(erasing, exact=corpus.exact)
        matching.check(config.eval, corpus.source_kind)
    except UserError as error:
        raise UserError(f"eval: {error}") from None
    in_evaluation = conditions(
        config, corpus, Decoding.of(config.eval), bool(config.eval.judge), erasing
    )
    require_applicable(config.eval.measures, in_evaluation)
    evaluated({}, in_evaluation, config.eval.only)
    asked = [x for x in user_code.entries(config.eval.only) if not BUILT_IN[x].evaluated]
    require_applicable(",".join(asked), in_evaluation, "eval.only")
    check_settings(config.eval)
    if not (corpus.has_targets or config.train.eval_every):
        return
    refuse_if(
        not corpus.has_targets and config.train.select == "auto",
        "prompts alone give no score to choose a checkpoint by. Name your reward in eval.measures "
        "too, and its function's name in train.select; or set train.eval_every=0",
    )
    select, measures = selected(config, corpus.source_kind, on.backspaces), _measurable(config, on)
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
    elif select == "base_kl":
        fault = "is measured only in evaluation"
    elif known[select].applies(on._replace(judged=True)):
        fault = "needs a judge, and validation has none on real text"
    else:
        fault = "is not measured on this data"
    ranking = ", ".join(key for key, measure in measures.items() if measure.better)
    raise UserError(f"train.select={select} {fault}; choose from {ranking}")


def check_settings(settings: Eval) -> None:
    refuse_if(
        settings.pass_k > settings.pass_samples,
        f"eval.pass_k={settings.pass_k} needs as many draws; raise eval.pass_samples",
    )
    refuse_if(
        settings.base_text and not os.path.isfile(os.path.expanduser(settings.base_text)),
        f"eval.base_text: there is no file {settings.base_text}",
    )


def selected(config: Config, source_kind: str, only_sampled: bool = False) -> str:
    """The key of the score that `train.select` stands for."""
    key = config.train.select
    if key == "auto":
        of_text = "sacrebleu" if config.data.path else "nll"
        key = {"none": "nll", "source": of_text}.get(source_kind, "cider")
    return "nll_bound" if only_sampled and key == "nll" else key


def merit(scores: Mapping[str, float], config: Config, source_kind: str) -> float:
    """Higher for a better checkpoint."""
    key = selected(config, source_kind, "nll" not in scores)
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
    key = functools.partial(selected, config, source_kind)
    scored = [x for x in lines if "loss" not in x and x.get(key("nll" not in x)) is not None]
    return {
        line["step"]: Standing(merit(line, config, source_kind), line.get("epsilon", 1.0))
        for line in scored
    }


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Tracing(Runner):
    """Gives ones, in the shapes of a program's results. Nothing is compiled."""

    def jitted(
        self, program: Callable[..., Any], models: Sequence[ModelOrOracle], **options: Any
    ) -> Any:
        shapes = functools.partial(jax.eval_shape, super().jitted(program, models, **options))
        return lambda *given: jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes(*given))


class _Rehearsal(Subject):
    """The references stand in for the outputs and the samples of a model with no weights yet."""

    @functools.cached_property
    def output_rows(self) -> Rows:
        split = self.runner.split
        return split.rows[np.searchsorted(split.items, np.arange(len(split.ids)))]

    @functools.cached_property
    def outputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(texts[0] for texts in self.runner.split.captions)

    @functools.cached_property
    def samples(self) -> tuple[str, ...]:
        return tuple(self.outputs[i] for i in spread_over(len(self.ids), self.settings.samples))


def try_measures(config: Config, corpus: Corpus, model: Architecture, mesh: Mesh) -> None:
    """Calls each of a user's measures once."""
    further = further_measures(config.eval.measures).values()
    own = [each.measure for each in further if each.measure not in BUILT_IN.values()]
    names = [name for name in (config.sweep.split, "val", "test") if name in corpus.loaders]
    if not (own and names):
        return
    split, untrained = corpus.split(names[0]), Trained(model, model.shapes())
    stand_in = untrained if config.eval.judge else None
    subject = _Rehearsal(
        runner=_Tracing(mesh=mesh, split=split, seed=0, batch_size=config.eval.batch_size),
        corpus=corpus,
        model=untrained,
        judge=Oracle(corpus.tokeniser.size) if corpus.exact else stand_in,
        decoding=Decoding(
            max_length=config.eval.max_length, prefix_tokens=config.eval.prefix_tokens
        ),
        settings=config.eval,
    )
    for measure in own:
        with contextlib.suppress(Undefined), np.errstate(all="ignore"):
            read(measure, subject)
