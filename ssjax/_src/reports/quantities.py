"""The numbers that a report has for each run, and where a result file keeps them.

They are the built-in measures of `measures.table` and their parts, the dose and the audit. Any
other measure is known from the results alone.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from ssjax._src.measures import table
from ssjax._src.measures.table import CORRUPTIONS, DESCRIPTIONS
from ssjax._src.runs.identity import lost_to_vocabularies

Result = dict[str, Any]
# The kinds that `recovery_kl` has, with their names in a figure.
DAMAGE = {kind: kind for kind in (*CORRUPTIONS, "mixed")}
DAMAGE |= {"own": "own slip", "own_hot": "own slip at temperature 2"}


def lookup(record: Any, *path: str | int) -> Any:
    """The value at `path` in nested objects and lists, or None where there is none."""
    for key in path:
        try:
            record = record[key]
        except (KeyError, IndexError):
            return None
    return record


@dataclasses.dataclass(frozen=True)
class Quantity:
    """One number a run. `key` names it in CSV files and `label` everywhere else.

    `note` stands under a table that shows it. `better` is "higher", "lower", or empty.
    `replaces` is true of a user's measure with a built-in one's key. In a result, the user's wins.
    """

    key: str
    label: str
    path: tuple[str | int, ...]
    decimals: int = 3
    note: str = ""
    better: str = ""
    replaces: bool = False

    @property
    def score(self) -> str:
        """The key of the measure in an evaluation that this is, or is a part of."""
        key = str(self.path[1]) if self.path[0] == "scores" else ""
        return key.removesuffix("_by_distance").removesuffix("_counts") if self.path[2:] else key

    def _is_in(self, run: Result) -> bool:
        is_users = self.score in run.get("users", ())
        return self.score not in DESCRIPTIONS or self.replaces == is_users

    def of(self, run: Result) -> float | None:
        return lookup(run, *self.path) if self._is_in(run) else None

    def estimate(self, run: Result) -> dict[str, Any]:
        """Its `method` and any `standard_error`, if the run says how it was obtained."""
        return lookup(run, "scores", "estimates", self.path[-1]) or {}

    def is_broken(self, run: Result) -> bool:
        """Whether it ranks models, and is no finite number for this one."""
        is_score = self.better and self.path == ("scores", self.score) and self._is_in(run)
        return bool(is_score) and self.score in run["not_finite"]

    def is_named(self, name: str) -> bool:
        """Whether `sweep.primary` means this measure. It may give the key in the scores."""
        return name == self.key or self.path == ("scores", name)

    def values(self, runs: Iterable[Result]) -> list[float]:
        """Its values in the runs where it is defined."""
        return [value for run in runs if (value := self.of(run)) is not None]


def _built_in(key: str) -> Quantity:
    each = DESCRIPTIONS[key]
    note = each.note and f"{each.label[0].upper()}{each.label[1:]}: {each.note}"
    return Quantity(key, each.label, ("scores", key), each.decimals, note, each.better or "")


_SO_FAR = "Reference share and replaced tokens count up to the evaluated step."
_DOSE = (
    Quantity("step", "evaluated step", ("scores", "step"), 0),
    Quantity("steps", "trained steps", ("trained_steps",), 0),
    Quantity("epsilon", "ε at that step", ("dose", "epsilon")),
    Quantity("reference_share", "reference share", ("dose", "reference_share"), note=_SO_FAR),
    Quantity("replaced_tokens", "replaced tokens", ("dose", "replaced_tokens"), 0),
    Quantity("train_seconds", "training seconds", ("train_seconds",), 1),
    Quantity("drawn_tokens", "tokens drawn for an output", ("scores", "drawn_tokens"), 1),
)
_AUDIT = (
    Quantity("audit_contradictory", "contradictory targets", ("audit", "contradictory")),
    Quantity("audit_base_rate", "base rate", ("audit", "base_rate")),
    Quantity("audit_epsilon", "replayed ε", ("audit", "epsilon")),
)
_FLOOR = (
    "Insert, delete: the oracle is told where the damage is, and the model is not, so 0 may be "
    "out of reach; compare arms."
)
_OWN = (
    "Own slips: each model is judged on its own samples, so arms are compared on different "
    "prefixes. Slips counts the samples behind the value; with few it is noisy."
)
_MIXED = "Mixed: substitutions, insertions and deletions, judged by the exact posterior."
_ON_DAMAGE = {"insert": _FLOOR, "delete": _FLOOR, "mixed": _MIXED, "own": _OWN, "own_hot": _OWN}
_BY_DISTANCE = tuple(
    Quantity(
        f"{key}_{kind}_{i + 1}",
        f"{DESCRIPTIONS[key].label}, {DAMAGE[kind]} + {i + 1}",
        ("scores", f"{key}_by_distance", kind, i),
        note=_ON_DAMAGE.get(kind, "") if key == "recovery_kl" else "",
        better="" if kind.startswith("own") else _built_in(key).better,
    )
    for key in ("recovery", "corruption_loss", "recovery_kl")
    for kind in (DAMAGE if key == "recovery_kl" else CORRUPTIONS)
    for i in range(table.DISTANCES)
)
_SLIPS = tuple(
    Quantity(f"{kind}_slips", label, ("scores", "recovery_kl_counts", kind, 0), 0)
    for kind, label in (("own", "slips"), ("own_hot", "slips at temperature 2"))
)
SCORES = tuple(map(_built_in, DESCRIPTIONS))
LISTED = {each.key: each for each in (*SCORES, *_DOSE, *_AUDIT, *_BY_DISTANCE, *_SLIPS)}
# Straight after each kind of damage but the headline's.
_AFTER_DAMAGE = tuple(LISTED[f"recovery_kl_{kind}_1"] for kind in DAMAGE if kind != "substitute")
COMPARED = (*SCORES, *_AFTER_DAMAGE, _AUDIT[0])
# The tables after the main one, by title.
SECTIONS = {
    **{title: [LISTED[key] for key in keys] for title, keys in table.SECTIONS.items()},
    "Recovery KL after other damage": [*_AFTER_DAMAGE, *_SLIPS],
    "Dose and cost": _DOSE,
    "Audit": _AUDIT,
}
# The other columns of runs.csv.
_COLUMNS = "arm method split beams decoding seed data model settings warnings"


def further(runs: Sequence[Result]) -> list[Quantity]:
    """The measures that the results describe, and that are not built in."""
    described: dict[str, dict[str, Any]] = {}
    for run in runs:
        for key, entry in run.get("measures", {}).items():
            if key not in DESCRIPTIONS or key in run["users"]:
                described.setdefault(key, entry)
    found = list[Quantity]()
    for key, entry in described.items():
        label = entry.get("label", "").strip() or key
        if any(label == other.label for other in (*LISTED.values(), *found)):
            label += f" ({key})"
        better = entry["better"] if entry.get("better") in ("higher", "lower") else ""
        own = entry.get("note", "").strip().removeprefix(f"{label}: ")
        said = [own, better and f"{better.capitalize()} is better"]
        note = " ".join(text + "." * (text[-1] not in ".!?") for text in said if text)
        is_taken = key in _COLUMNS.split() or (key in LISTED and LISTED[key].values(runs))
        name = f"scores.{key}" if is_taken else key
        decimals = min(max(entry.get("decimals", 3), 0), 12)
        note = note and f"{label}: {note}"
        found.append(
            Quantity(name, label, ("scores", key), decimals, note, better, key in DESCRIPTIONS)
        )
    return found


def compared(runs: Sequence[Result]) -> list[Quantity]:
    """Those that some run defines, and on which a difference can be given."""
    return measured([*COMPARED, *further(runs)], runs)


def every(runs: Sequence[Result]) -> list[Quantity]:
    """All that some run defines."""
    return measured([*LISTED.values(), *further(runs)], runs)


def measured(measures: Iterable[Quantity], runs: Sequence[Result]) -> list[Quantity]:
    """Those of `measures` that some run defines."""
    return [measure for measure in measures if measure.values(runs)]


def recovery_headline(runs: Sequence[Result]) -> str:
    """`recovery_kl`, unless a result lacks it: all arms are set side by side on one measure."""
    exact = [run for run in runs if "recovery" in run["scores"]]
    has_it = ["recovery_kl" in {*run.get("measures", ())} - {*run["users"]} for run in exact]
    return "recovery_kl" if exact and all(has_it) else "recovery"


def chosen(runs: Sequence[Result], keys: Sequence[str]) -> list[Quantity]:
    """The columns that a user has asked for, of which these runs may lack some."""
    known = {measure.key: measure for measure in every(runs)}
    return [known[key] for key in dict.fromkeys(keys) if key in known]


def main_measures(runs: Sequence[Result], first: str, named: Iterable[str]) -> list[Quantity]:
    """The few measures of the main table, the most needed first, and then those asked for.

    Runs with different tokens are not set side by side on a measure for each token.
    """
    known = {measure.key: measure for measure in compared(runs)}
    if known.keys() & {"kl", "invalid_mass", "recovery"}:
        lead = "cider" if "cider" in known else "kl"
        keys = f"{lead} valid invalid_mass {recovery_headline(runs)} nll"
    elif "chrf" in known:
        keys = "sacrebleu sacrebleu_tokenised chrf nll corruption_loss entropy_drift"
    elif known.keys() & {"perplexity", "repetition"} and not known.keys() & {"cider", "bleu4"}:
        keys = "perplexity bits_per_byte repetition diversity corruption_loss entropy_drift"
    else:
        keys = "sacrebleu sacrebleu_tokenised cider bleu4 rouge_l nll corruption_loss entropy_drift"
    if "accuracy" in known:  # Overlap with a worked answer says little.
        keys = "nll diversity"
    usual = ["accuracy", "pass_at_k", "base_kl", *keys.split()]
    if lost := lost_to_vocabularies([run["scores"] for run in runs]):
        usual = [key for key in [*usual, "bits_per_byte"] if key not in lost]
    if table.OUTPUTS & known.keys() & {*usual} and any(LISTED["cut_outputs"].values(runs)):
        usual.append("cut_outputs")
    fields = ("train.select", "eval.measures")
    asked = ",".join(str(run["identity"].config.get(field)) for field in fields for run in runs)
    order = [
        *(key for key, measure in known.items() if measure.is_named(first)),
        *usual,
        *named,
        *map(str.strip, asked.split(",")),
        *("nll_bound", "guard_rate", "attempts"),
        *(key for key, measure in known.items() if measure != LISTED.get(key)),
    ]
    return [known[key] for key in dict.fromkeys(order) if key in known]
