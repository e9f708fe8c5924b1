"""A report's measures: their names, and where a run's result file keeps them.

Those listed here have a fixed place in the tables. Any other is known from the results alone.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from ssjax._src.measures import inputs
from ssjax._src.measures.scoring import caveat_lines
from ssjax._src.runs.identity import lost_to_vocabularies

Result = dict[str, Any]
CORRUPTIONS = ("substitute", "insert", "delete", "burst")
# The kinds that `recovery_kl` has, with their names in a figure.
DAMAGE = {
    **{kind: kind for kind in CORRUPTIONS},
    "mixed": "mixed",
    "own": "own slip",
    "own_hot": "own slip at temperature 2",
}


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
    """One number a run. `key` names it in CSV files and `label` everywhere else.

    `note` stands under a table that shows it. `better` is "higher", "lower", or empty.
    `replaces` is true of a user's measure that has the key of one of `SCORES`.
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
        return self.score not in _LISTED or self.replaces == (self.score in run.get("users", ()))

    def of(self, run: Result) -> float | None:
        return lookup(run, *self.path) if self._is_in(run) else None

    def is_broken(self, run: Result) -> bool:
        """Whether it ranks models, and is no finite number for this one."""
        is_score = self.better and self.path == ("scores", self.score) and self._is_in(run)
        return bool(is_score) and self.score in run["not_finite"]

    def is_named(self, name: str | None) -> bool:
        """Whether `sweep.primary` means this measure. It may give the key in the scores."""
        return name == self.key or self.path == ("scores", name)

    def values(self, runs: Iterable[Result]) -> list[float]:
        """Its values in the runs where it is defined."""
        return [value for run in runs if (value := self.of(run)) is not None]


_HIGHER = "cider bleu1 bleu2 bleu3 bleu4 rouge_l sacrebleu sacrebleu_tokenised chrf exact_match "
_HIGHER += "valid recovery"
_LOWER = "wer cer nll perplexity bits_per_byte kl invalid_mass token_error pair_error recovery_kl "
_LOWER += "corruption_loss regret"
_DIRECTIONS = dict.fromkeys(_HIGHER.split(), "higher") | dict.fromkeys(_LOWER.split(), "lower")


def _score(key: str, label: str, decimals: int = 3, *, note: str = "") -> Measure:
    return Measure(key, label, ("scores", key), decimals, note, _DIRECTIONS.get(key, ""))


OVERLAP = (
    _score("cider", "CIDEr"),
    *(_score(f"bleu{n}", f"BLEU-{n}") for n in (1, 2, 3, 4)),
    _score("rouge_l", "ROUGE-L"),
    _score("sacrebleu", "SacreBLEU", 2),
    _score("sacrebleu_tokenised", "tokenised BLEU", 2),
    _score("chrf", "chrF", 2),
    _score("wer", "WER", note="WER: word edits to the nearest reference, over its words."),
    _score("cer", "CER", note="CER: character edits to the nearest reference, over its length."),
    _score("exact_match", "exact match"),
)
OUTPUTS = (
    _score("valid", "valid", note="Valid: the share of decoded outputs that the task allows."),
    _score("length", "length", 2, note="Length: mean words of an output."),
    _score(
        "cut_outputs",
        "cut outputs",
        note="Cut outputs: the share that reached the length limit before they ended.",
    ),
    _score("distinct", "distinct", note="Distinct: the share of outputs that are distinct."),
    _score(
        "output_repetition",
        "output repetition",
        note="Output repetition: the share of an output's word 4-grams that came before in it.",
    ),
)
SAMPLES = (
    _score(
        "repetition",
        "repetition",
        note="Repetition: the share of a sample's word 4-grams that came before in it.",
    ),
    _score(
        "diversity",
        "diversity",
        note="Diversity: the share of word pairs that are distinct, over all samples together.",
    ),
)
FIDELITY = (
    _score("nll", "NLL", note="NLL: teacher-forced, in nats a token."),
    _score(
        "perplexity",
        "perplexity",
        2,
        note="Perplexity: for each token, so it compares only arms with the same tokeniser.",
    ),
    _score("bits_per_byte", "bits per byte"),
    _score("kl", "KL", note="KL: from the true distribution to the model's, in nats a sequence."),
    _score("invalid_mass", "invalid mass"),
    _score("token_error", "token error"),
    _score("pair_error", "pair error"),
)
EXPOSURE = (
    _score(
        "recovery_kl",
        "recovery KL",
        note="Recovery KL: from the oracle's next token to the model's, in nats, straight after "
        "one impossible word took a true one's place. Lower is better.",
    ),
    _score(
        "recovery", "recovery", note="Recovery: the mass on valid tokens after a corrupted prefix."
    ),
    _score(
        "corruption_loss",
        "corruption loss",
        note="Corruption loss: the extra nats after a corrupted prefix.",
    ),
    _score("regret", "regret"),
    _score("excess_error", "excess error"),
    _score(
        "exposure_gap",
        "exposure gap",
        note="Exposure gap: loss on the model's own history minus loss on the reference's, in nats "
        "a token. It does not rank methods: a model that ignores its prefix has none.",
    ),
    _score("exposure_gap_sampled", "exposure gap, sampled"),
)
DOSE = (
    Measure("step", "evaluated step", ("scores", "step"), 0),
    Measure("steps", "trained steps", ("trained_steps",), 0),
    Measure("epsilon", "ε at that step", ("dose", "epsilon")),
    Measure(
        "reference_share",
        "reference share",
        ("dose", "reference_share"),
        note="Reference share and replaced tokens count up to the evaluated step.",
    ),
    Measure("replaced_tokens", "replaced tokens", ("dose", "replaced_tokens"), 0),
    Measure("train_seconds", "training seconds", ("train_seconds",), 1),
)
AUDIT = (
    Measure("audit_contradictory", "contradictory targets", ("audit", "contradictory")),
    Measure("audit_base_rate", "base rate", ("audit", "base_rate")),
    Measure("audit_epsilon", "replayed ε", ("audit", "epsilon")),
)
_FLOOR = (
    "Insert, delete: the oracle is told where the damage is, and the model is not, so 0 may be "
    "out of reach; compare arms."
)
_OWN = (
    "Own slips: each model is judged on its own samples, so arms are compared on different "
    "prefixes. Slips counts the samples behind the value; with few it is noisy."
)
_ON_DAMAGE = {
    "insert": _FLOOR,
    "delete": _FLOOR,
    "mixed": "Mixed: substitutions, insertions and deletions, judged by the exact posterior.",
    "own": _OWN,
    "own_hot": _OWN,
}
BY_DISTANCE = tuple(
    Measure(
        f"{key}_{kind}_{i + 1}",
        f"{label}, {DAMAGE[kind]} + {i + 1}",
        ("scores", f"{key}_by_distance", kind, i),
        note=_ON_DAMAGE.get(kind, "") if key == "recovery_kl" else "",
        better="" if kind.startswith("own") else _DIRECTIONS[key],
    )
    for key, label, kinds in (
        ("recovery", "recovery", CORRUPTIONS),
        ("corruption_loss", "corruption loss", CORRUPTIONS),
        ("recovery_kl", "recovery KL", DAMAGE),
    )
    for kind in kinds
    for i in range(3)
)
SLIPS = tuple(
    Measure(f"{kind}_slips", label, ("scores", "recovery_kl_counts", kind, 0), 0)
    for kind, label in (("own", "slips"), ("own_hot", "slips at temperature 2"))
)
SCORES = (*OVERLAP, *OUTPUTS, *SAMPLES, *FIDELITY, *EXPOSURE)
MEASURES = {measure.key: measure for measure in (*SCORES, *DOSE, *AUDIT, *BY_DISTANCE, *SLIPS)}
# Straight after each kind of damage but the headline's.
AFTER_DAMAGE = tuple(MEASURES[f"recovery_kl_{kind}_1"] for kind in DAMAGE if kind != "substitute")
COMPARED = (*SCORES, *AFTER_DAMAGE, AUDIT[0])
_LISTED = {measure.key for measure in SCORES}
_BETTER = {"higher": "Higher is better", "lower": "Lower is better"}
# The other columns of runs.csv.
_COLUMNS = "arm method split beams decoding seed data model settings warnings"


def further(runs: Sequence[Result]) -> list[Measure]:
    """The measures that the results describe, and that this file does not list."""
    described: dict[str, dict[str, Any]] = {}
    for run in runs:
        for key, entry in run.get("measures", {}).items():
            if key not in _LISTED or key in run["users"]:
                described.setdefault(key, entry)
    found = list[Measure]()
    for key, entry in described.items():
        label = entry.get("label", "").strip() or key
        if any(label == other.label for other in (*MEASURES.values(), *found)):
            label += f" ({key})"
        better = entry["better"] if entry.get("better") in _BETTER else ""
        said = [entry.get("note", "").strip().removeprefix(f"{label}: "), _BETTER.get(better)]
        note = " ".join(text + "." * (text[-1] not in ".!?") for text in said if text)
        is_taken = key in _COLUMNS.split() or (key in MEASURES and MEASURES[key].values(runs))
        name = f"scores.{key}" if is_taken else key
        decimals = min(max(entry.get("decimals", 3), 0), 12)
        note = note and f"{label}: {note}"
        found.append(Measure(name, label, ("scores", key), decimals, note, better, key in _LISTED))
    return found


def compared(runs: Sequence[Result]) -> list[Measure]:
    """The measures on which a difference can be given."""
    return [*COMPARED, *further(runs)]


def every(runs: Sequence[Result]) -> list[Measure]:
    """All that some run defines."""
    return measured([*MEASURES.values(), *further(runs)], runs)


def measured(measures: Iterable[Measure], runs: Sequence[Result]) -> list[Measure]:
    """Those of `measures` that some run defines."""
    return [measure for measure in measures if measure.values(runs)]


def main_differences(main: Sequence[Measure]) -> list[Measure]:
    """`main` less the exposure gap, unless it leads: beside the others it would read as a rank."""
    return [*main[:1], *(measure for measure in main[1:] if measure.key != "exposure_gap")]


def _named_in_settings(runs: Sequence[Result]) -> list[str]:
    fields = ("train.select", "eval.measures")
    values = (lookup(run, "config", field) or "" for field in fields for run in runs)
    return [name.strip() for value in values for name in value.split(",")]


def recovery_headline(runs: Sequence[Result]) -> str:
    """`recovery_kl`, unless a result lacks it: all arms are set side by side on one measure."""
    exact = [run for run in runs if "recovery" in run["scores"]]
    has_it = exact and all(
        "recovery_kl" in {*run.get("measures", {})} - {*run["users"]} for run in exact
    )
    return "recovery_kl" if has_it else "recovery"


def main_measures(
    runs: Sequence[Result], *, first: str | None = None, named: Iterable[str] = ()
) -> list[Measure]:
    """The few measures of the main table, the most needed first, and then those asked for.

    Runs with different tokens are not set side by side on a measure for each token.
    """
    known = {measure.key: measure for measure in measured(compared(runs), runs)}
    if known.keys() & {"kl", "invalid_mass", "recovery"}:
        lead = "cider" if "cider" in known else "kl"
        keys = f"{lead} valid invalid_mass {recovery_headline(runs)} nll exposure_gap"
    elif "chrf" in known:
        keys = "sacrebleu sacrebleu_tokenised chrf nll corruption_loss exposure_gap"
    elif known.keys() & {"perplexity", "repetition"} and not known.keys() & {"cider", "bleu4"}:
        keys = "perplexity bits_per_byte repetition diversity corruption_loss exposure_gap"
    else:
        keys = "sacrebleu sacrebleu_tokenised cider bleu4 rouge_l nll corruption_loss exposure_gap"
    usual = keys.split()
    if lost := lost_to_vocabularies([run["scores"] for run in runs]):
        usual = [key for key in [*usual, "bits_per_byte"] if key not in lost]
    if inputs.OUTPUTS & known.keys() & {*usual} and any(MEASURES["cut_outputs"].values(runs)):
        usual.append("cut_outputs")
    order = [
        *(key for key, measure in known.items() if measure.is_named(first)),
        *usual,
        *named,
        *_named_in_settings(runs),
        *(key for key, measure in known.items() if measure != MEASURES.get(key)),
    ]
    return [known[key] for key in dict.fromkeys(order) if key in known]


def caveats(run: Result, shown: Iterable[Measure]) -> list[str]:
    """Why a run's values of these measures may mislead, a line for each reason."""
    found = {measure.label: lookup(run, "scores", "caveats", measure.path[-1]) for measure in shown}
    return caveat_lines(found)


def signatures(runs: Sequence[Result], shown: Iterable[Measure]) -> list[str]:
    """sacreBLEU's record of its settings, for each of these measures that has one."""
    lines = []
    for measure in shown:
        found = {lookup(run, "scores", f"{measure.key}_signature") for run in runs} - {None}
        lines += [f"{measure.label} signature: {', '.join(sorted(found))}."] if found else []
    return lines
