"""Scores checkpoints as a live run writes them."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ssjax._src import files
from ssjax._src.errors import RunError
from ssjax._src.evaluation.evaluator import Evaluator, evaluate
from ssjax._src.inference.decoding import Decoding
from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.logs import METRICS

_POLL_SECONDS = 0.5


def follow(
    folder: RunFolder,
    open_evaluator: Callable[[], Evaluator],
    *,
    decoding: Mapping[str, Any],
    patience: float,
    progress: bool = False,
) -> Iterator[dict[str, Any]]:
    """Ends with the run, or when the run has shown no sign of life for `patience` seconds.

    A run that was preempted or killed has not ended: it may be started again. `decoding`
    overrides options of the run's own.
    """
    if not folder.exists():
        logging.getLogger("ssjax").info("waiting for a run to begin in %s", folder.path)
    evaluator, done = None, set[int]()
    signs, since = None, time.monotonic()
    while True:
        # The status is read first, so that a step saved just before the end is not missed.
        status = folder.status
        steps = [step for step in folder.checkpoints.steps() if step not in done]
        if steps:
            evaluator = evaluator or open_evaluator()
            done.add(steps[0])
            try:
                way = Decoding.of(evaluator.settings, **decoding)
                yield evaluate(evaluator, steps[0], way, progress=progress).scores
            except Damaged as error:
                time.sleep(_POLL_SECONDS)  # A deletion that is under way then finishes.
                gone = steps[0] not in folder.checkpoints.steps()
                cause = "the trainer deleted it first" if gone else error
                logging.getLogger("ssjax").warning("step %d is not scored: %s", steps[0], cause)
            continue
        if status == "finished":
            return
        if status == "failed":
            raise RunError(f"the run in {folder.path} failed")
        now = (len(done), files.size(folder.path / METRICS))
        if now != signs:
            signs, since = now, time.monotonic()
        elif time.monotonic() - since > patience:
            raise RunError(f"{folder.path} has had no training for --patience={patience:g} seconds")
        time.sleep(_POLL_SECONDS)
