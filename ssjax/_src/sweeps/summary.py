"""A run's result file, which is all that a report needs of it."""

from typing import Any

from ssjax._src.evaluation.evaluator import Bench, evaluate
from ssjax._src.methods.method import epsilon_schedule
from ssjax._src.reports.identity import model_name
from ssjax._src.reports.results import FORMAT
from ssjax._src.runs.effective import effective
from ssjax._src.runs.folder import FREE_FIELDS
from ssjax._src.runs.logs import read_metrics
from ssjax._src.sweeps.samples import sample_items
from ssjax.config import Config

_CURVE_POINTS = 100


def recorded_fields(config: Config) -> dict[str, Any]:
    """The fields that a result depends on. What a path leads to is known by its checksum."""
    return {
        name: value
        for name, value in effective(config).items()
        if name not in (*FREE_FIELDS, "eval.judge") and not str(value).endswith(".py")
    }


def judge_name(bench: Bench) -> str:
    return model_name(bench.judged_by if isinstance(bench.judged_by, int) else None)


def summarise(bench: Bench) -> dict[str, Any]:
    """Evaluates a finished run's best checkpoint. The result holds no path of this machine."""
    folder, config, split = bench.folder, bench.folder.config, bench.runner.split
    step = folder.require_best()
    evaluation = evaluate(bench, step)
    last = folder.checkpoints.progress(folder.find_step("latest"))
    epsilon = epsilon_schedule(config, len(bench.corpus.split("train").tokens))
    lines = read_metrics(folder.path)
    updates = [line for line in lines if "loss" in line]
    valid = evaluation.outputs.valid
    return {
        "format": FORMAT,
        "seed": config.seed,
        "steps": last.step,
        "train_seconds": last.seconds,
        "config": recorded_fields(config),
        "fingerprint": bench.corpus.fingerprint,
        "model": model_name(folder.model_checksum(step)),
        "teacher": model_name(folder.manifest["teacher"]),
        "judge": judge_name(bench),
        "dose": {"epsilon": epsilon(step - 1), **folder.checkpoints.progress(step).dose()},
        "training": updates[:: -(-len(updates) // _CURVE_POINTS) or 1],
        "validation": [line for line in lines if "loss" not in line],
        "scores": evaluation.scores,
        "items": evaluation.items,
        "samples": [
            {
                "id": split.ids[item],
                "output": evaluation.outputs.texts[item],
                "references": split.captions[item],
                "source": split.source_texts[item] if split.source_texts else None,
                "valid": None if valid is None else valid[item],
            }
            for item in sample_items(bench.corpus, bench.split)
        ],
    }
