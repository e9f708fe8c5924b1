"""A run's result file, which is all that a report needs of it."""

import zlib
from typing import Any

from ssjax._src import files
from ssjax._src.evaluation.evaluator import Evaluation, Evaluator, evaluate
from ssjax._src.evaluation.replay import examples_of_run
from ssjax._src.evaluation.samples import MOST_CHARACTERS, shown_items
from ssjax._src.methods.building import method_on
from ssjax._src.reports.results import samples_file
from ssjax._src.runs import identity, migrate
from ssjax._src.runs.identity import model_name
from ssjax._src.runs.logs import read_metrics
from ssjax._src.sweeps.jobs import Job, began_with

_CURVE_POINTS, _PLAIN_SAMPLES = 100, 8


def judge_name(evaluator: Evaluator) -> str:
    return model_name(evaluator.judged_by if isinstance(evaluator.judged_by, int) else None)


def summarise(evaluator: Evaluator, job: Job) -> dict[str, Any]:
    """Evaluates a finished run's best checkpoint. The result holds no path of this machine."""
    folder, corpus, split = evaluator.folder, evaluator.corpus, evaluator.runner.split
    config, step = job.config, folder.require_best()
    evaluation = evaluate(evaluator, step)
    last = folder.progress(folder.find_step("latest"))
    knobs = method_on(config, corpus).knobs(max(step - 1, 0))
    lines = read_metrics(folder.path)
    updates = [line for line in lines if "loss" in line]
    valid = evaluation.outputs.valid
    models = began_with(folder) | {"judge": judge_name(evaluator)}
    return {
        "format": migrate.FORMAT,
        "seed": config.seed,
        "run": folder.path.parent.name,
        **identity.of_result(config, folder.config, corpus, **models).record(),
        "implied": folder.manifest["implied"],
        # By split, the comparison that was planned when the run was first scored on it.
        "primary": {evaluator.split: config.sweep.primary}
        | (job.written() or {}).get("primary", {}),
        **({"stopped_at": last.step} if last.step < config.train.steps else {}),
        "train_seconds": last.seconds,
        "timed_with": last.timed_with,
        "model": model_name(folder.model_checksum(step)),
        "dose": {
            **({"epsilon": knobs["epsilon"]} if "epsilon" in knobs else {}),
            **folder.progress(step).dose(),
        },
        "training": updates[:: -(-len(updates) // _CURVE_POINTS) or 1],
        "validation": [line for line in lines if "loss" not in line],
        "scores": evaluation.scores,
        "items": evaluation.items,
        **({} if split.groups is None else {"groups": split.groups}),
        "measures": evaluation.labels,
        "fed": examples_of_run(evaluator, step),
        "samples": [
            {
                "id": split.ids[item],
                "output": evaluation.outputs.texts[item],
                "references": [text[:MOST_CHARACTERS] for text in split.captions[item]],
                "source": split.source_texts[item] if split.source_texts else None,
                "valid": None if valid is None else valid[item],
            }
            for item in shown_items(
                len(split.ids), 1 if corpus.source_kind == "none" else _PLAIN_SAMPLES
            )
        ],
        **save_samples(evaluation, job),
    }


def save_samples(evaluation: Evaluation, job: Job) -> dict[str, int]:
    """Under an arm's first seed, writes its texts token by token, and gives what ties them to the
    result. They have a file of their own, since a sweep reads each result many times."""
    if job.config.seed != job.arm.seeds[0]:
        return {}
    content = files.to_json(evaluation.samples()).encode()
    files.write_bytes(samples_file(job.workdir, job.arm.folder), content)
    return {"samples_checksum": zlib.crc32(content)}
