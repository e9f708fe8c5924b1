"""Scores a run's checkpoints, from its folder alone."""

import dataclasses
import json
import logging
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from ssjax._src import files, sharding
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import UserError
from ssjax._src.measures.distribution import measure_distribution
from ssjax._src.measures.exposure import exposure_gap, reference_losses
from ssjax._src.measures.outputs import Outputs, score_outputs
from ssjax._src.measures.runner import ModelOrOracle, Oracle, Runner
from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.folder import EVALUATIONS, RunFolder
from ssjax.config import Eval

_SCORES, _CAPTIONS = "scores.json", "captions.json"


@dataclasses.dataclass(frozen=True)
class Evaluator:
    """A run set up for measuring on one split. `judge` knows, or estimates, the truth.

    `judged_by` is "oracle", the checksum of the judge's parameters, or None. `has_own_judge` is
    false for a judge other than the one in the run's settings.
    """

    folder: RunFolder
    corpus: Corpus
    split: str
    runner: Runner
    judge: ModelOrOracle | None
    settings: Eval
    judged_by: int | str | None = None
    has_own_judge: bool = True

    @classmethod
    def open(
        cls,
        folder: RunFolder,
        split: str,
        *,
        data: str | None = None,
        judge: str | None = None,
        settings: Eval | None = None,
    ) -> "Evaluator":
        """`data` is where the run's dataset is now, and `judge` a teacher-forced run's folder.

        `settings` take the place of the run's own fields under `eval`.
        """
        config, corpus = folder.config, folder.corpus(data)
        config = dataclasses.replace(config, eval=settings or config.eval)
        runner = Runner(
            mesh=sharding.make_mesh(math.gcd(config.mesh.fsdp, jax.device_count())),
            split=corpus.split(split),
            seed=config.seed,
            batch_size=config.eval.batch_size,
        )
        truth: ModelOrOracle | None = None
        judged_by: int | str | None = None
        if corpus.exact:
            if judge:
                raise UserError("--judge is for real text; an exact task is judged by its oracle")
            truth, judged_by = Oracle(len(corpus.vocabulary)), "oracle"
        elif judge or config.eval.judge:
            other = RunFolder(judge or config.eval.judge)
            other.require_peer(corpus, "the judge")
            step = other.find_step("best")
            truth, judged_by = other.model(step, runner.mesh), other.model_checksum(step)
        is_own = not judge or str(files.absolute(judge)) == config.eval.judge
        return cls(folder, corpus, split, runner, truth, config.eval, judged_by, is_own)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Any]
    items: dict[str, np.ndarray]
    outputs: Outputs
    labels: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)


def evaluate(evaluator: Evaluator, step: int, beams: int | None = None) -> Evaluation:
    """Measures one checkpoint afresh, and saves the scores and outputs in the run's folder."""
    runner, corpus, settings = evaluator.runner, evaluator.corpus, evaluator.settings
    split, beams = runner.split, beams or settings.beams
    checkpoint, model = (
        evaluator.folder.model_checksum(step),
        evaluator.folder.model(step, runner.mesh),
    )
    losses = reference_losses(runner, model)
    outputs = score_outputs(
        runner, model, corpus, beams=beams, length_penalty=settings.length_penalty
    )
    scores = {
        "step": step,
        "split": evaluator.split,
        "beams": beams,
        "nll": losses.sum() / split.lengths.sum(),
        **outputs.scores,
        **exposure_gap(runner, model, losses),
        **measure_distribution(
            runner,
            model,
            evaluator.judge,
            corpus,
            samples=settings.samples,
            limit=settings.enumerate_limit,
        ),
        "depends_on": {
            "checkpoint": checkpoint,
            "data": corpus.fingerprint,
            "judge": evaluator.judged_by,
            "beams": beams,
            "length_penalty": settings.length_penalty if beams > 1 else 0.0,
            "samples": settings.samples,
            "enumerate_limit": settings.enumerate_limit if corpus.exact else None,
        },
    }
    folder = _place_for(scores, evaluator)
    pairs = zip(split.result_ids, outputs.texts, strict=True)
    # The scores go first, because they say whose the folder is.
    files.write_json(folder / _SCORES, scores)
    files.write_json(folder / _CAPTIONS, [{"image_id": i, "caption": c} for i, c in pairs])
    by_item = {
        "nll_sum": np.bincount(split.items, losses.sum(1)),
        "nll_tokens": np.bincount(split.items, split.lengths),
    }
    return Evaluation(scores, outputs.items | by_item, outputs)


def evaluate_each(
    evaluator: Evaluator, steps: Sequence[int], beams: int | None
) -> Iterator[dict[str, Any]]:
    """The scores of each whole step. A damaged one hides no other, and is raised at the end."""
    faults = []
    for step in steps:
        try:
            yield evaluate(evaluator, step, beams).scores
        except Damaged as error:
            faults.append(str(error))
    if faults:
        raise Damaged("\n".join(faults))


def _place_for(scores: dict[str, Any], evaluator: Evaluator) -> epath.Path:
    """A folder in which these scores overwrite none that depended on anything else.

    The run's own settings always get the plain name. What was there is copied to a tagged one.
    """
    plain = evaluator.folder.path / EVALUATIONS / "{split}-step{step}-beams{beams}".format(**scores)
    held = {n: (plain / n).read_bytes() for n in (_SCORES, _CAPTIONS) if files.size(plain / n)}
    ours = plain.with_name(f"{plain.name}-{_tag(scores['depends_on'])}")
    if not held:
        return plain
    try:
        tag = _tag(json.loads(held[_SCORES])["depends_on"])
    except (ValueError, KeyError, TypeError):  # The first release did not record it.
        tag = f"{zlib.crc32(b''.join(held.values())):08x}"
    theirs, logger = plain.with_name(f"{plain.name}-{tag}"), logging.getLogger("ssjax")
    if theirs == ours:
        return plain
    if not evaluator.has_own_judge:
        logger.info("%s holds another evaluation, so this one is saved in %s", plain, ours)
        return ours
    for name, content in held.items():
        files.write_bytes(theirs / name, content)
    logger.info("the earlier evaluation in %s is kept in %s", plain, theirs)
    return plain


def _tag(depends_on: Any) -> str:
    return f"{zlib.crc32(json.dumps(depends_on, sort_keys=True).encode()):08x}"
