"""Replays a run's method on one of its checkpoints: to audit it, or to show what it feeds."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ssjax._src import sharding
from ssjax._src.errors import refuse_if
from ssjax._src.evaluation.evaluator import Evaluator
from ssjax._src.inference.runner import Trained
from ssjax._src.measures import ensembles
from ssjax._src.measures.audit import EXAMPLES, Replay, audit, fed_examples
from ssjax._src.methods.building import method_on
from ssjax._src.methods.seam import Sampler
from ssjax._src.runs.lineage import teacher_of


def audit_run(evaluator: Evaluator, step: int, epsilon: float | None = None) -> dict[str, Any]:
    """Uses the knobs of the checkpoint's last update, but for an `epsilon` that is given."""
    folder, corpus, runner = evaluator.folder, evaluator.corpus, evaluator.runner
    method = method_on(folder.config, corpus)
    refuse_if(
        method.why_no_audit,
        f"this run has no audit: {method.why_no_audit}. See the invalid mass and the likelihood "
        "from `ssjax evaluate`",
    )
    refuse_if(
        evaluator.judge is None and not method.is_teacher_forced,
        "real text has no oracle; name a teacher-forced run's folder in --judge",
    )
    knobs = dict(method.knobs(max(step - 1, 0)))
    if epsilon is not None:
        refuse_if(
            not any(name.endswith(".epsilon") for name in method.read) or "epsilon" not in knobs,
            "--epsilon needs a run with a coin, and this one has none",
        )
        knobs["epsilon"] = epsilon
    model, replay, rows = _staged(evaluator, step, knobs, evaluator.settings.references)
    found = audit(runner, model, evaluator.judge or model, corpus.vocabulary, replay, **rows)
    return {"step": step, "split": evaluator.split, **found}


def examples_of_run(evaluator: Evaluator, step: int) -> list[dict[str, list]]:
    """What the checkpoint's last update would feed it on training rows, if its method can say."""
    method = method_on(evaluator.folder.config, evaluator.corpus)
    if not method.present:
        return []
    runner = dataclasses.replace(evaluator.runner, split=evaluator.corpus.split("train"))
    evaluator = dataclasses.replace(evaluator, runner=runner)
    model, replay, rows = _staged(evaluator, step, method.knobs(max(step - 1, 0)), EXAMPLES)
    return fed_examples(evaluator.runner, model, evaluator.corpus.vocabulary, replay, **rows)


def _staged(
    evaluator: Evaluator, step: int, knobs: Mapping[str, float], count: int
) -> tuple[Trained, Replay, dict[str, ensembles.Ensemble]]:
    """The model and its method; and `count` references, or all, `clean` and as `presented`."""
    folder, corpus, runner = evaluator.folder, evaluator.corpus, evaluator.runner
    model = Trained(folder.architecture, folder.parameters(step, runner.mesh))
    method = method_on(folder.config, corpus)
    if own := sharding.to_host({name: model.parameters[name] for name in method.shapes()}):
        held = (*method.held, folder.model_checksum(step))
        method = dataclasses.replace(method, given=method.bound(own), held=held)
    others = method.others(teacher_of(folder, runner.mesh), corpus)
    presented = clean = ensembles.references(runner, count or len(runner.split.rows), corpus.length)
    if method.sequences:
        sampler = Sampler(runner, lambda: model, others, corpus.length)
        items = clean.items.clip(min=0)  # Its sequences follow no window of plain text.
        tokens = method.sequences(sampler, items, max(step - 1, 0))
        presented = dataclasses.replace(clean, items=items, tokens=tokens)
    return model, Replay(method, others, knobs), {"presented": presented, "clean": clean}
