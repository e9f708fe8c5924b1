"""Audits a run: replays its method on one of its checkpoints."""

import dataclasses
from typing import Any

import numpy as np

from ssjax._src.errors import UserError
from ssjax._src.evaluation.evaluator import Evaluator
from ssjax._src.measures import ensembles, programs
from ssjax._src.measures.audit import Replay, audit
from ssjax._src.methods import method as methods
from ssjax._src.methods.dagger import roll_in
from ssjax.config import Method


def is_auditable(method: Method) -> bool:
    return method.feed != "soft_mix"


def is_teacher_forced(method: Method) -> bool:
    return (method.feed, method.target, method.sequences) == (
        "teacher_forcing",
        "reference",
        "data",
    )


def audit_run(evaluator: Evaluator, step: int, epsilon: float | None = None) -> dict[str, Any]:
    """Uses the epsilon of the checkpoint's last update, unless one is given."""
    config, corpus, runner = evaluator.folder.config, evaluator.corpus, evaluator.runner
    method = config.method
    if not is_auditable(method):
        raise UserError(
            "method.feed=soft_mix presents blends, not a prefix that a judge could read, so it has "
            "no audit; see the invalid mass and the likelihood from `ssjax evaluate`"
        )
    if evaluator.judge is None and not is_teacher_forced(method):
        raise UserError("real text has no oracle; name a teacher-forced run's folder in --judge")
    model = evaluator.folder.model(step, runner.mesh)
    judge = evaluator.judge or model
    teacher = evaluator.folder.teacher(runner.mesh)

    clean = ensembles.references(runner, len(runner.split.tokens))
    presented = clean = dataclasses.replace(clean, tokens=clean.tokens[:, : corpus.length])
    if method.sequences != "data":
        if teacher and method.sequences == "samples":
            tokens = runner(programs.sample, [teacher], clean.items, length=corpus.length)
        else:
            beta = method.dagger.beta ** ((step - 1) // method.dagger.every)
            betas, parties = np.full(len(clean.items), beta, np.float32), [teacher or judge, model]
            tokens = runner(roll_in, parties, clean.items, betas, length=corpus.length)
        presented = dataclasses.replace(clean, tokens=tokens)

    captions = len(corpus.split("train").tokens)
    if epsilon is None:
        epsilon = methods.epsilon_schedule(config, captions)(step - 1)
    replay = Replay(
        feed=methods.feed_of(method),
        passes=method.passes,
        target=method.target,
        teacher=teacher if method.target == "checkpoint" else None,
        epsilon=epsilon,
        position_rate=method.schedule.position_rate,
        temperature=methods.temperature_schedule(config, captions)(step - 1),
    )
    found = audit(runner, model, judge, corpus.vocabulary, replay, presented=presented, clean=clean)
    return {"step": step, "split": evaluator.split, **found}
