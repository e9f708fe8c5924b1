"""Tries a user's measures before anything is trained, so that a mistake in one costs no run."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ssjax._src.data.corpus import Corpus, spread_over
from ssjax._src.errors import Undefined
from ssjax._src.inference.decoding import Decoding
from ssjax._src.inference.runner import ModelOrOracle, Oracle, Runner, Trained
from ssjax._src.measures import catalogue
from ssjax._src.measures.scoring import read
from ssjax._src.measures.subject import Subject
from ssjax._src.models.architecture import Architecture
from ssjax.config import Config


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Tracing(Runner):
    """Gives ones, in the shapes of a program's results. Nothing is compiled."""

    def jitted(
        self, program: Callable[..., Any], models: Sequence[ModelOrOracle], **options: Any
    ) -> Any:
        shapes = functools.partial(jax.eval_shape, super().jitted(program, models, **options))
        return lambda *given: jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes(*given))


def try_measures(config: Config, corpus: Corpus, model: Architecture, mesh: Mesh) -> None:
    """The references stand in for the outputs and the samples of a model with no weights yet."""
    further = catalogue.further_measures(config.eval.measures).values()
    own = [each.measure for each in further if each.measure not in catalogue.BUILT_IN.values()]
    names = [name for name in (config.sweep.split, "val", "test") if name in corpus.loaders]
    if not (own and names):
        return
    split, untrained = corpus.split(names[0]), Trained(model, model.shapes())
    stand_in = untrained if config.eval.judge else None
    subject = Subject(
        runner=_Tracing(mesh=mesh, split=split, seed=0, batch_size=config.eval.batch_size),
        corpus=corpus,
        model=untrained,
        judge=Oracle(corpus.tokeniser.size) if corpus.exact else stand_in,
        decoding=Decoding(
            max_length=config.eval.max_length, prefix_tokens=config.eval.prefix_tokens
        ),
        settings=config.eval,
    )
    rows = split.rows[np.searchsorted(split.items, np.arange(len(split.ids)))]
    outputs = tuple(texts[0] for texts in split.captions)
    samples = tuple(outputs[item] for item in spread_over(len(outputs), config.eval.samples))
    vars(subject).update(output_rows=rows, outputs=outputs, samples=samples)
    for measure in own:
        try:
            with np.errstate(all="ignore"):
                read(measure, subject)
        except Undefined:
            continue
