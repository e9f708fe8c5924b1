"""Scores a run's checkpoints, or a published model, on its own data or on any file.

Prints one JSON object a checkpoint. A run's is saved under evaluations/, with the outputs as COCO
results and as plain lines. A published model gets its likelihood and the scores of its outputs;
name any others in --measures. --page also says how much exposure bias the model has, and shows its
texts token by token.

Example:
  ssjax evaluate --workdir=runs/coin --step=best --split=test --beams=3
  ssjax evaluate --workdir=runs/coin --top_p=0.9 --measures=repeats.py:REPEATS
  ssjax evaluate --model=distilbert/distilgpt2 --text=book.txt --page=book.html
  ssjax evaluate --workdir=runs/chat --chats=more.jsonl --only=nll --items=200
"""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ssjax._src.cli import options, prepare, published, scoring
from ssjax._src.errors import UserError, refuse_if

if TYPE_CHECKING:
    from ssjax._src.evaluation.evaluator import Evaluator
    from ssjax._src.inference.decoding import Decoding

_FILES = {"text": "plain text", "pairs": "sources and targets", "chats": "conversations"}


FLAGS: options.FlagTable = {
    **options.CHECKPOINT,
    **published.FLAGS,
    "step": (str, "best (on validation), latest, all, or a number. 0 is a model untuned.", "best"),
    **options.EVALUATION,
    "split": (["val", "test"], "By default test, or with --follow, val."),
    "data": (str, "The run's dataset, if it has moved, or any other dataset."),
    **{name: (str, f"A file of {kind}, scored whole.") for name, kind in _FILES.items()},
    **prepare.READING,
    **options.MEASURES,
    "only": (tuple, "Just these measures, by key.", []),
    "items": (int, "Score at most so many items, spread evenly over the data.", None, 1),
    "samples": (int, "The sequences behind each sampled measure.", None, 2),
    "pass_k": (int, "The k of pass_at_k.", None, 1, 1024),
    "pass_samples": (int, "The outputs that pass_at_k draws for each item.", None, 1, 1024),
    **options.DECODING,
    "checked": (bool, "On an exact task: draw each output again until the task allows it."),
    **scoring.MATCHING,
    "prefix_tokens": (int, "On plain text: continue so many of each text's tokens.", None, 0),
    "window": (int, "With --model, on plain text: the tokens in a window.", None, 2, 100_000),
    "out": (str, "An empty folder for the scores and the outputs, in place of the run's."),
    "page": (str, "An HTML file to write, with the entropy drift, the scores and the samples."),
    "follow": (bool, "Score each checkpoint of a live run, until it ends."),
    "patience": (float, "With --follow: seconds to wait for a silent run.", 1800, 0),
}


def run(flags: options.Flags, inputs: Sequence[str]) -> None:
    published.check(flags)
    wanted, given = options.step(flags, "all"), {n: flags[n].value for n in ("data", *_FILES)}
    refuse_if(
        flags.follow and flags["step"].present and wanted != "all",
        f"--follow scores every checkpoint, so it cannot take --step={wanted}",
    )
    for name in ("out", "page"):
        refuse_if(
            flags[name].value and (flags.follow or wanted == "all"),
            f"--{name} holds one checkpoint's scores",
        )
    has_file = any(given[name] for name in _FILES)
    refuse_if(has_file and flags.split, "--split is for a dataset; a file is scored whole")
    refuse_if(flags.window and not (flags.text or flags.data), "--window is for plain text")
    refuse_if(
        flags.model and not (has_file or flags.data),
        "--model needs something to score: --text, --pairs, --chats or --data",
    )
    from ssjax._src import files
    from ssjax._src.evaluation.published import as_dataset
    from ssjax._src.training import runtime

    if flags.page:
        from ssjax._src.reports import model_page

        model_page.require_free(files.absolute(flags.page))
    runtime.set_up()
    split = flags.split or ("val" if flags.follow and not has_file else "test")
    with as_dataset(given, **prepare.reading_options(flags)) as data:
        for scores in _scores(flags, data, split, wanted):
            print(files.to_json(scores), flush=True)


def _scores(
    flags: options.Flags, data: str | None, split: str, wanted: str
) -> Iterator[dict[str, Any]]:
    from ssjax._src import files
    from ssjax._src.evaluation.evaluator import Evaluator, evaluate_each
    from ssjax._src.evaluation.following import follow
    from ssjax._src.inference.decoding import Decoding

    if out := flags.out and files.absolute(flags.out):
        refuse_if(
            out.exists() and (not out.is_dir() or any(out.iterdir())), f"--out: {out} is not empty"
        )
    folder = published.open_folder(flags, data)
    overrides = options.given(flags, [*options.DECODING, "checked", "prefix_tokens"])
    open_evaluator = functools.partial(
        Evaluator.open,
        folder,
        split,
        data=data,
        any_data=True,
        judge=flags.judge,
        measures=",".join(flags.measures),
        only=",".join(flags.only),
        items=flags.items or 0,
        **options.given(flags, [*scoring.MATCHING, "samples", "pass_k", "pass_samples"]),
    )
    if flags.follow:
        return follow(
            folder, open_evaluator, decoding=overrides, patience=flags.patience, progress=True
        )
    step = folder.find_step("latest" if wanted == "all" else wanted)
    steps = folder.checkpoints.steps() if wanted == "all" and step else [step]
    way = Decoding.of(folder.config.eval, **overrides)
    if flags.page:
        return _with_page(flags, open_evaluator(), step, way, out or None)
    return evaluate_each(open_evaluator(), steps, way, progress=True, out=out or None)


def _with_page(
    flags: options.Flags, evaluator: "Evaluator", step: int, way: "Decoding", out: Any
) -> Iterator[dict[str, Any]]:
    """The scores are given before the page is made, so that a fault in that does not lose them."""
    from ssjax._src import files
    from ssjax._src.evaluation.evaluator import evaluate
    from ssjax._src.evaluation.replay import examples_of_run
    from ssjax._src.evaluation.samples import pictures_of, shows_outputs
    from ssjax._src.reports import model_page

    evaluator = dataclasses.replace(evaluator, for_page=True)
    found = evaluate(evaluator, step, way, progress=True, out=out)
    yield found.scores
    name, config = os.path.basename(evaluator.folder.path), evaluator.folder.config
    scored = next((flags[x].value for x in ("data", *_FILES) if flags[x].value), None)
    what = files.absolute(scored or config.data.path or config.data.task).name
    what = what if scored and not flags.data else f"the {evaluator.split} split of {what}"
    has_outputs = shows_outputs(evaluator.corpus.source_kind, way)
    decoded = f", and its outputs come from {way.label}" * has_outputs
    fed, logger = [], logging.getLogger("ssjax")
    try:
        fed = examples_of_run(evaluator, step) if step and evaluator.has_own_data else []
    except UserError as error:  # Its method's file is not trusted, or its teacher is gone.
        logger.warning("the page leaves out what the model was fed, since %s", error)
    model_page.write(
        path := files.absolute(flags.page),
        name=name if flags.model else f"{name}, step {step}",
        setting=f"It was measured on {what}{decoded}.",
        scores=found.scores,
        labels=found.labels,
        texts=found.samples(),
        pictures=pictures_of(evaluator.runner.split, evaluator.corpus.source_kind),
        fed=[(name, config.seed, fed)],
    )
    said = [*model_page.findings(found.scores), f"The page is {path}"]
    logger.info("%s", " ".join(said))
