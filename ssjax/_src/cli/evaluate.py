"""Scores a run's checkpoints, or a published model, on its own data or on any file.

Prints one JSON object a checkpoint. A run's is saved under evaluations/, with the outputs as COCO
results and as plain lines. A published model gets its likelihood and the scores of its outputs;
name any others in --measures.

Example:
  ssjax evaluate --workdir=runs/coin --step=best --split=test --beams=3
  ssjax evaluate --workdir=runs/coin --top_p=0.9 --measures=repeats.py:REPEATS
  ssjax evaluate --model=distilbert/distilgpt2 --text=book.txt
  ssjax evaluate --workdir=runs/chat --chats=more.jsonl --only=nll --items=200
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from ssjax._src.cli import options, prepare, published, scoring
from ssjax._src.errors import refuse_if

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
    refuse_if(
        flags.out and (flags.follow or wanted == "all"), "--out holds one checkpoint's scores"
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
    return evaluate_each(open_evaluator(), steps, way, progress=True, out=out or None)
