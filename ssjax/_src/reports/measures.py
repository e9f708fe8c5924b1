"""The measures that a report knows: their names, and where a run's result file keeps them."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

Result = dict[str, Any]
CORRUPTIONS = ("substitute", "insert", "delete", "burst")


def lookup(record: Any, *path: str | int) -> Any:
    """The value at `path` in nested objects and lists, or None where there is none."""
    for key in path:
        try:
            record = record[key]
        except (KeyError, IndexError):
            return None
    return record


@dataclasses.dataclass(frozen=True)
class Measure:
    """One number a run. `key` names it in CSV files and `label` everywhere else."""

    key: str
    label: str
    path: tuple[str | int, ...]
    decimals: int = 3

    def of(self, run: Result) -> float | None:
        return lookup(run, *self.path)

    def values(self, runs: Iterable[Result]) -> list[float]:
        """Its values in the runs where it is defined."""
        return [value for run in runs if (value := self.of(run)) is not None]


def _score(key: str, label: str, decimals: int = 3) -> Measure:
    return Measure(key, label, ("scores", key), decimals)


OVERLAP = (
    _score("cider", "CIDEr"),
    *(_score(f"bleu{n}", f"BLEU-{n}") for n in (1, 2, 3, 4)),
    _score("rouge_l", "ROUGE-L"),
    _score("sacrebleu", "SacreBLEU", 2),
    _score("sacrebleu_tokenised", "tokenised BLEU", 2),
)
OUTPUTS = (
    _score("valid", "valid"),
    _score("length", "length", 2),
    _score("distinct", "distinct"),
)
FIDELITY = (
    _score("nll", "NLL"),
    _score("kl", "KL"),
    _score("invalid_mass", "invalid mass"),
    _score("token_error", "token error"),
    _score("pair_error", "pair error"),
)
EXPOSURE = (
    _score("recovery", "recovery"),
    _score("corruption_loss", "corruption loss"),
    _score("regret", "regret"),
    _score("excess_error", "excess error"),
    _score("exposure_gap", "exposure gap"),
    _score("exposure_gap_sampled", "exposure gap, sampled"),
)
DOSE = (
    Measure("step", "evaluated step", ("scores", "step"), 0),
    Measure("steps", "trained steps", ("steps",), 0),
    Measure("epsilon", "ε at that step", ("dose", "epsilon")),
    Measure("reference_share", "reference share", ("dose", "reference_share")),
    Measure("replaced_tokens", "replaced tokens", ("dose", "replaced_tokens"), 0),
    Measure("train_seconds", "training seconds", ("train_seconds",), 1),
)
AUDIT = (
    Measure("audit_contradictory", "contradictory targets", ("audit", "contradictory")),
    Measure("audit_base_rate", "base rate", ("audit", "base_rate")),
    Measure("audit_epsilon", "replayed ε", ("audit", "epsilon")),
)
BY_DISTANCE = tuple(
    Measure(
        f"{key}_{kind}_{i + 1}",
        f"{key.replace('_', ' ')}, {kind} + {i + 1}",
        ("scores", f"{key}_by_distance", kind, i),
    )
    for key in ("recovery", "corruption_loss")
    for kind in CORRUPTIONS
    for i in range(3)
)
SCORES = (*OVERLAP, *OUTPUTS, *FIDELITY, *EXPOSURE)
COMPARED = (*SCORES, AUDIT[0])
MEASURES = {measure.key: measure for measure in (*SCORES, *DOSE, *AUDIT, *BY_DISTANCE)}


def measured(measures: Iterable[Measure], runs: Sequence[Result]) -> list[Measure]:
    """Those of `measures` that some run defines."""
    return [measure for measure in measures if measure.values(runs)]


def main_differences(main: Sequence[Measure]) -> list[Measure]:
    """`main` less the exposure gap, unless it leads: beside the others it would read as a rank."""
    return [*main[:1], *(measure for measure in main[1:] if measure.key != "exposure_gap")]


def main_measures(runs: Sequence[Result], *, first: str | None = None) -> list[Measure]:
    """The few measures of the main table, the most needed first."""
    known = {measure.key for measure in measured(COMPARED, runs)}
    if not known & {"kl", "invalid_mass", "recovery"}:
        keys = "sacrebleu sacrebleu_tokenised cider bleu4 rouge_l nll corruption_loss exposure_gap"
    elif "cider" in known:
        keys = "cider valid invalid_mass recovery nll exposure_gap"
    else:
        keys = "kl valid invalid_mass recovery nll exposure_gap"
    return [MEASURES[key] for key in dict.fromkeys([first or "", *keys.split()]) if key in known]
