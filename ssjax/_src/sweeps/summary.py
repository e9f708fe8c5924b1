"""A run's result file, which is all that a report needs of it."""

import base64
import io
import pathlib
from typing import Any

import numpy as np
from PIL import Image

from ssjax._src.data.corpus import Corpus
from ssjax._src.evaluation.evaluator import Evaluator, evaluate
from ssjax._src.measures.ensembles import spread_over
from ssjax._src.methods.method import epsilon_schedule
from ssjax._src.prepare.images import load_image
from ssjax._src.reports.identity import model_name
from ssjax._src.reports.results import FORMAT
from ssjax._src.runs.effective import effective
from ssjax._src.runs.folder import FREE_FIELDS
from ssjax._src.runs.logs import read_metrics
from ssjax.config import Config

_CURVE_POINTS = 100


def recorded_fields(config: Config) -> dict[str, Any]:
    """The fields that a result depends on. What a path leads to is known by its checksum."""
    return {
        name: value
        for name, value in effective(config).items()
        if name not in (*FREE_FIELDS, "eval.judge") and not str(value).endswith(".py")
    }


def judge_name(evaluator: Evaluator) -> str:
    return model_name(evaluator.judged_by if isinstance(evaluator.judged_by, int) else None)


def summarise(evaluator: Evaluator) -> dict[str, Any]:
    """Evaluates a finished run's best checkpoint. The result holds no path of this machine."""
    folder, config, split = evaluator.folder, evaluator.folder.config, evaluator.runner.split
    step = folder.require_best()
    evaluation = evaluate(evaluator, step)
    last = folder.checkpoints.progress(folder.find_step("latest"))
    epsilon = epsilon_schedule(config, len(evaluator.corpus.split("train").tokens))
    lines = read_metrics(folder.path)
    updates = [line for line in lines if "loss" in line]
    valid = evaluation.outputs.valid
    return {
        "format": FORMAT,
        "seed": config.seed,
        "steps": last.step,
        "train_seconds": last.seconds,
        "config": recorded_fields(config),
        "fingerprint": evaluator.corpus.fingerprint,
        "model": model_name(folder.model_checksum(step)),
        "teacher": model_name(folder.manifest["teacher"]),
        "judge": judge_name(evaluator),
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
            for item in sample_items(evaluator.corpus, evaluator.split)
        ],
    }


_SAMPLES = 8
_PICTURE_SIDE = 128


def sample_items(corpus: Corpus, split: str) -> np.ndarray:
    count = len(corpus.split(split).ids)
    return spread_over(count, 1 if corpus.source_kind == "none" else min(_SAMPLES, count))


def sample_pictures(corpus: Corpus, split: str, images: str | None) -> dict[str, str]:
    """Base64 PNG by id: from the folder `images` where it has them, else the stored pixels."""
    items, pictures = sample_items(corpus, split), {}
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
