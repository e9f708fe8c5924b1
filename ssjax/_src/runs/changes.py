"""Which settings may change when a run goes on, and the refusal of the others."""

from collections.abc import Mapping
from typing import Any

from etils import epath

from ssjax._src.data.catalogue import is_sourceless
from ssjax._src.errors import UserError
from ssjax._src.measures import wrapping
from ssjax._src.runs.checkpoints import Checkpoints, Damaged
from ssjax._src.runs.effective import STARTS

# These change where and how a run is computed or watched, not what it learns.
FREE_FIELDS = (
    "train.steps",
    "train.log_every",
    "train.checkpoint_every",
    "train.accumulate",
    "train.remat",
    "mesh.fsdp",
    "data.memory_gb",
    "eval.batch_size",
    # Checked by what they hold, so that they can move.
    "data.path",
    "model.name",
    "method.checkpoint",
    *STARTS,
)
_DECODING = (
    *("eval.beams", "eval.length_penalty", "eval.temperature", "eval.top_k", "eval.top_p"),
    *("eval.lowercase", "eval.tokenize"),
)
_OF_OUTPUTS = (
    "auto",
    "cider",
    "bleu4",
    "rouge_l",
    "sacrebleu",
    "chrf",
    "wer",
    "cer",
    "exact_match",
)

Fields = Mapping[str, Any]


def refuse_changes(before: Fields, now: Fields, where: epath.Path) -> None:
    """Both are results of `effective`. `where` is a run's folder, or a finished run's result.

    Fields under `eval` may change, unless they have chosen a checkpoint.
    """
    if names := differences(before, now, where):
        listing = ", ".join(_in_words(name, before[name], now[name]) for name in names)
        raise UserError(
            f"{where} holds a different run: {listing}; undo that, or use a new --workdir"
        )


def differences(before: Fields, now: Fields, where: epath.Path) -> list[str]:
    names = [n for n in before if n in now and n not in FREE_FIELDS and before[n] != now[n]]
    choosing = choosing_differences(before, now)
    chose = choosing if choosing and _has_chosen(where) else []
    return [name for name in names if not name.startswith("eval.") or name in chose]


def choosing_differences(before: Fields, now: Fields) -> list[str]:
    """The fields under `eval` that differ, and that validation reads to choose a checkpoint."""
    select = before.get("train.select", "nll")
    if select == "nll" or (select == "auto" and is_sourceless(before, now.get("data.path"))):
        return []
    names = {n for n in before if n.startswith("eval.") and before[n] != now.get(n, before[n])}
    names.discard("eval.references")  # In validation, `train.eval_items` takes its place.
    if (before.get("eval.beams"), now.get("eval.beams")) == (1, 1):
        names.discard("eval.length_penalty")
    names -= {f"eval.{name}" for name in wrapping.OPTIONS}  # Validation uses no wrapper.
    earlier, later = (set(each.get("eval.measures", "").split(",")) for each in (before, now))
    if earlier - {""} <= later:
        names.discard("eval.measures")
    return sorted(names & {*_DECODING} if select in _OF_OUTPUTS else names - {*FREE_FIELDS})


def _has_chosen(where: epath.Path) -> bool:
    if not where.is_dir():
        return True
    checkpoints = Checkpoints(where / "checkpoints")
    try:
        return any(checkpoints.progress(step).best_step for step in checkpoints.steps())
    except Damaged:
        return True


def _in_words(name: str, before: Any, now: Any) -> str:
    if name == "model.revision":
        return f"its pretrained model has the revision {before}, and model.name now gives {now}"
    (thing, _, digest), (other, _, _) = str(before).partition("@"), str(now).partition("@")
    if digest and thing == other and name not in ("eval.measures", "eval.judge", "data.prompt"):
        return f"the file of {name}={thing} has changed (the run has its copy in code/{digest})"
    return f"{name} was {before!r} and is now {now!r}"
