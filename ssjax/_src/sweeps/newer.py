"""Gives a result the measures that were built in after it was written."""

import logging
from collections.abc import Callable

from ssjax._src import files
from ssjax._src.evaluation.evaluator import Evaluator, evaluate
from ssjax._src.measures import catalogue
from ssjax._src.measures.seam import Conditions
from ssjax._src.sweeps.jobs import Job


def add_newer_measures(job: Job, evaluator_of: Callable[[Job], Evaluator]) -> None:
    """What the result holds stays as it is. If its model is gone, nothing is trained for this."""
    if not job.result():
        return
    corpus, result = job.plan.corpus, files.read_json(job.result_file)
    on = Conditions(corpus.source_kind, corpus.exact, corpus.exact or bool(job.wanted["judge"]))
    scores = result["scores"]
    lacking = [
        measure
        for measure in catalogue.newer(job.config.eval.measures, on)
        # A measure that a model cannot have is only a caveat.
        if measure.key not in scores and measure.key not in scores.get("caveats", {})
    ]
    if not (lacking and job.holds_model(with_teacher=False)):
        return
    keys = [measure.key for measure in lacking]
    logging.getLogger("ssjax").info("%s is scored for %s", job.label, ", ".join(keys))
    fresh = evaluate(evaluator_of(job), scores["step"])
    keys += [key for measure in lacking for key in (*measure.details, *measure.counts)]

    def added(old: dict | None, new: dict) -> dict:
        return (old or {}) | {key: new[key] for key in keys if key in new}

    notes = {
        part: both
        for part in ("estimates", "caveats")
        if (both := added(scores.get(part), fresh.scores.get(part, {})))
    }
    changes = {
        "scores": added(scores, fresh.scores) | notes,
        "items": added(result.get("items"), fresh.items),
        "measures": added(result.get("measures"), fresh.labels),
    }
    if files.read_json(job.result_file) == result:  # Else another shard has replaced it meanwhile.
        files.write_json(job.result_file, result | changes, indent=None)
