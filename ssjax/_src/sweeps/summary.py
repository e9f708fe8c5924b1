"""A run's result file, which is all that a report needs of it."""

import base64
import io
import pathlib
from typing import Any

import numpy as np
from PIL import Image

from ssjax._src.data.corpus import Corpus, spread_over
from ssjax._src.evaluation.evaluator import Evaluator, evaluate
from ssjax._src.evaluation.replay import examples_of_run
from ssjax._src.methods.building import method_on
from ssjax._src.prepare.images import load_image
from ssjax._src.runs import identity, migrate
from ssjax._src.runs.identity import model_name
from ssjax._src.runs.logs import read_metrics
from ssjax._src.sweeps.jobs import Job, began_with

_CURVE_POINTS, _SAMPLES, _PICTURE_SIDE = 100, 8, 128
_SHOWN = 10_000  # Characters of a sample's reference, which may be a whole book.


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
                "references": [text[:_SHOWN] for text in split.captions[item]],
                "source": split.source_texts[item] if split.source_texts else None,
                "valid": None if valid is None else valid[item],
            }
            for item in _sample_items(evaluator.corpus, evaluator.split)
        ],
    }


def _sample_items(corpus: Corpus, split: str) -> np.ndarray:
    count = len(corpus.split(split).ids)
    return spread_over(count, 1 if corpus.source_kind == "none" else min(_SAMPLES, count))


def sample_pictures(corpus: Corpus, split: str, images: str | None) -> dict[str, str]:
    """Base64 PNG by id: from the folder `images` where it has them, else the stored pixels."""
    items, pictures = _sample_items(corpus, split), {}
    for item in items:
        name = corpus.split(split).ids[item]
        file = pathlib.Path(images or "") / pathlib.PurePath(name).name
        if images and file.is_file():
            pixels = load_image(file, _PICTURE_SIDE)
        elif corpus.source_kind == "image":
            pixels = corpus.split(split).sources(np.array([item]))[0]
        else:
            continue
        png = io.BytesIO()
        Image.fromarray(pixels).save(png, "PNG")
        pictures[name] = base64.b64encode(png.getvalue()).decode()
    return pictures
