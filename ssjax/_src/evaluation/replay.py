"""Audits a run: replays its method on one of its checkpoints."""

import dataclasses
from typing import Any

from ssjax._src.errors import refuse_if
from ssjax._src.evaluation.evaluator import Evaluator
from ssjax._src.measures import ensembles
from ssjax._src.measures.audit import Replay, audit
from ssjax._src.methods.opening import method_on
from ssjax._src.methods.seam import Sampler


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
    knobs = method.knobs(max(step - 1, 0))
    if epsilon is not None:
        refuse_if(
            not any(name.endswith(".epsilon") for name in method.read) or "epsilon" not in knobs,
            "--epsilon needs a run with a coin, and this one has none",
        )
        knobs["epsilon"] = epsilon
    model = folder.model(step, runner.mesh)
    others = method.others(folder.teacher(runner.mesh), corpus)

    clean = ensembles.references(runner, evaluator.settings.references or len(runner.split.tokens))
    presented = clean = dataclasses.replace(clean, tokens=clean.tokens[:, : corpus.length])
    if method.has("sequences"):
        sampler = Sampler(runner, lambda: model, others, corpus.length)
        tokens = method.given.sequences(sampler, clean.items, max(step - 1, 0))
        presented = dataclasses.replace(clean, tokens=tokens)
    replay, judge = Replay(method, others, knobs), evaluator.judge or model
    found = audit(runner, model, judge, corpus.vocabulary, replay, presented=presented, clean=clean)
    return {"step": step, "split": evaluator.split, **found}
