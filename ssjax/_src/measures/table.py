"""The one table that describes the built-in measures. It loads no JAX, so a report can read it.

How each is computed is in its family's file, which makes its `Measure` with `measure` or `pooled`.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from ssjax._src.measures.seam import Conditions, Measure, always, never

Totals = Float[np.ndarray, "*sets counts"]
Formula = Callable[[Totals], Float[np.ndarray, "*sets"]]
_Of = Callable[[Any], Any]  # A function of the subject.

# The kinds of damage at one place, and how many steps after it are measured.
CORRUPTIONS, DISTANCES = ("substitute", "insert", "delete", "burst"), 3


def ratio(totals: Totals) -> np.ndarray:
    """A sum over a count: a mean over items, a loss over tokens, or edits over words."""
    return totals[..., 0] / totals[..., 1]


def bleu(totals: Totals, *, order: int) -> np.ndarray:
    """Papineni et al. 2002, from (length, reference length, matches 1, total 1, matches 2, ...)."""
    # The official scorer's smoothing. It shows in one item's score when an order has no match.
    above, below = totals[..., 0::2] + 1e-15, totals[..., 1::2] + 1e-9
    brevity = np.exp(np.minimum(0, 1 - below[..., 0] / above[..., 0]))
    return brevity * np.prod((above / below)[..., 1 : order + 1], axis=-1) ** (1 / order)


def _sacrebleu(totals: Totals) -> np.ndarray:
    """From counts laid out as BLEU's. It smooths an order with no match in its own way."""
    from sacrebleu.metrics import BLEU

    def score(row: np.ndarray) -> float:
        length, wanted, *counts = map(int, row)
        return BLEU.compute_bleu(counts[0::2], counts[1::2], length, wanted, "exp").score

    return np.apply_along_axis(score, -1, totals)


def _chrf(totals: Totals) -> np.ndarray:
    """From the candidate's, the reference's and the matching n-grams of each order."""
    from sacrebleu.metrics import CHRF

    score = CHRF()._compute_score_from_stats
    return np.apply_along_axis(lambda row: score(row.tolist()).score, -1, totals)


class Pooling(NamedTuple):
    """A score that is no mean over items. Its value and its interval both use this `formula`.

    `counts` names one array with `width` columns, or as many arrays with a number an item.
    """

    counts: tuple[str, ...]
    width: int = 2
    formula: Formula = ratio


class Description(NamedTuple):
    """A built-in measure, less its code. The other fields are as in `Measure`.

    `rests_on` has the names, in lower case, of those sets at the end of this file that it is in.
    """

    label: str
    better: Literal["higher", "lower"] | None
    rests_on: str
    applies: Callable[[Conditions], bool] = always
    note: str = ""
    decimals: int = 3
    validated: Callable[[Conditions], bool] = never
    pooling: Pooling | None = None
    evaluated: bool = True


def _prompted(on: Conditions) -> bool:
    return on.exact and on.source_kind == "source"


def _from(*source_kinds: str) -> Callable[[Conditions], bool]:
    """A task's prompt does not count, since its answers are right or wrong, and not near or far."""
    return lambda on: on.source_kind in source_kinds and not _prompted(on)


def _exact(on: Conditions) -> bool:
    return on.exact


def _real(on: Conditions) -> bool:
    return not on.exact


_pictures, _text = _from("image", "features"), _from("source")
_sourced = _from("image", "features", "source")
_NATS = Pooling(("nll_sum", "nll_tokens"))

# By the title of the report's table that shows them. A row gives the label, the better direction,
# what the value rests on, and where it applies; and then its note and its other fields.
# fmt: off
SECTIONS = {
    "Agreement with the references": {
        "cider": Description("CIDEr", "higher", "outputs words", _sourced, validated=_pictures),
        **{f"bleu{n}": Description(
            f"BLEU-{n}", "higher", "outputs words", _pictures, validated=_pictures,
            pooling=Pooling(("bleu_statistics",), 10, functools.partial(bleu, order=n)),
        ) for n in (1, 2, 3, 4)},
        "rouge_l": Description("ROUGE-L", "higher", "outputs words", _sourced, validated=_pictures),
        "sacrebleu": Description(
            "SacreBLEU", "higher", "outputs case words", _text, decimals=2, validated=always,
            pooling=Pooling(("sacrebleu_statistics",), 10, _sacrebleu)),
        "sacrebleu_tokenised": Description(
            "tokenised BLEU", "higher", "outputs case", _text, decimals=2, validated=always,
            pooling=Pooling(("sacrebleu_tokenised_statistics",), 10, _sacrebleu)),
        "chrf": Description(
            "chrF", "higher", "outputs case", _text, decimals=2,
            pooling=Pooling(("chrf_statistics",), 18, _chrf)),
        "wer": Description(
            "WER", "lower", "outputs case words", _text,
            "word edits to the nearest reference, over its words.",
            pooling=Pooling(("wer_statistics",))),
        "cer": Description(
            "CER", "lower", "outputs case", _text,
            "character edits to the nearest reference, over its length.",
            pooling=Pooling(("cer_statistics",))),
        "exact_match": Description("exact match", "higher", "outputs case", _text),
        "accuracy": Description(
            "accuracy", "higher", "outputs", _text,
            "the share of outputs whose final answer is the reference's.", evaluated=False),
        "pass_at_k": Description(
            "pass@k", "higher", "sampled_text", lambda on: on.source_kind == "source",
            "the chance that one of eval.pass_k drawn outputs is right.", evaluated=False),
    },
    "Decoded outputs": {
        "valid": Description(
            "valid", "higher", "outputs", _exact,
            "the share of decoded outputs that the task allows.",
            validated=lambda on: on.source_kind != "none"),
        "narrowing": Description(
            "narrowing", "lower", "outputs samples", _prompted,
            "how much less varied than the truth the valid outputs are, in nats. Outputs that "
            "are searched for are drawn for this."),
        "attempts": Description(
            "attempts", None, "outputs", lambda on: on.redraws,
            "the draws for each output, or for each of its blocks.", decimals=2),
        "length": Description(
            "length", None, "outputs tokens", always,
            "mean words of an output.", decimals=2, validated=_sourced),
        "cut_outputs": Description(
            "cut outputs", None, "outputs", always,
            "the share that reached the length limit before they ended."),
        "distinct": Description(
            "distinct", None, "outputs", _sourced,
            "the share of outputs that are distinct.", validated=_sourced),
        "output_repetition": Description(
            "output repetition", None, "outputs words", _real,
            "the share of an output's word 4-grams that came before in it."),
    },
    # None ranks models: random words never repeat, and are more diverse than any language.
    "Samples": {
        "repetition": Description(
            "repetition", None, "sampled_text samples words", _real,
            "the share of a sample's word 4-grams that came before in it."),
        "diversity": Description(
            "diversity", None, "sampled_text samples words", _real,
            "the share of word pairs that are distinct, over all samples together."),
        "uniqueness": Description(
            "uniqueness", None, "sampled_text samples", _real,
            "the share of samples that are distinct."),
        "novelty": Description(
            "novelty", None, "sampled_text samples",
            lambda on: on.is_trained_on and not on.exact,
            "the share of the distinct samples that are no training target."),
    },
    "Fidelity": {
        "nll": Description(
            "NLL", "lower", "likelihood references tokens", always,
            "the loss on the references, in nats a token.", validated=always, pooling=_NATS),
        "nll_bound": Description(
            "NLL bound", "lower", "likelihood references tokens", lambda on: on.backspaces,
            "an upper bound on the NLL of text that survives backspaces: that of typing it with "
            "none.", validated=always),
        "perplexity": Description(
            "perplexity", "lower", "likelihood references tokens", _real,
            "for each token, so it compares only arms with the same tokeniser.", decimals=2,
            validated=_from("none"), pooling=_NATS._replace(formula=lambda x: np.exp(ratio(x)))),
        "bits_per_byte": Description(
            "bits per byte", "lower", "likelihood references", _real,
            pooling=Pooling(("bits_per_byte_statistics",))),
        "base_kl": Description(
            "base KL", "lower", "references tokens", lambda on: on.has_base,
            "from the pretrained model's predictions to the tuned one's, in nats a token, on text "
            "that it was not tuned on.", decimals=4, evaluated=False),
        "kl": Description(
            "KL", "lower", "samples tokens", _exact,
            "from the true distribution to the model's, in nats a sequence."),
        "valid_kl": Description(
            "KL among valid", "lower", "tokens", _prompted,
            "the same, once the model's invalid texts are left out."),
        "invalid_mass": Description("invalid mass", "lower", "samples tokens", _exact),
        "token_error": Description("token error", "lower", "samples tokens"),
        "pair_error": Description("pair error", "lower", "samples tokens"),
    },
    "Recovery and exposure": {
        "recovery_kl": Description(
            "recovery KL", "lower", "samples tokens", _exact,
            "from the oracle's next token to the model's, in nats, straight after one impossible "
            "word took a true one's place. Lower is better."),
        "recovery": Description(
            "recovery", "higher", "samples tokens", _exact,
            "the mass on valid tokens after a corrupted prefix."),
        "corruption_loss": Description(
            "corruption loss", "lower", "samples tokens", _real,
            "the extra nats after a corrupted prefix."),
        "regret": Description(
            "regret", "lower", "judge sampled_text samples tokens", lambda on: on.judged),
        # A ratio of errors: it also falls when the model gets worse on the data.
        "excess_error": Description(
            "excess error", None, "judge sampled_text samples tokens", lambda on: on.judged),
        "entropy_drift": Description(
            "entropy drift", None, "sampled_text samples tokens", always,
            "loss on the model's own samples minus loss on the data, in nats a token. A perfect "
            "model has 0, and so can others."),
        "exposure_gap": Description(
            "exposure gap", None, "references tokens", always,
            "loss on the model's own history minus loss on the reference's, in nats a token. It "
            "does not rank methods: a model that ignores its prefix has none."),
        "exposure_gap_sampled": Description("exposure gap, sampled", None, "references tokens"),
        "guard_rate": Description(
            "guard rate", None, "references tokens", lambda on: on.guarded,
            "the share of the references' tokens that the guard replaced, though none is damaged.",
            decimals=4),
    },
}
# fmt: on
DESCRIPTIONS = {key: each for section in SECTIONS.values() for key, each in section.items()}
_WITHOUT_TARGETS = {*SECTIONS["Decoded outputs"], *SECTIONS["Samples"], "base_kl"} - {"novelty"}


def measure(
    key: str,
    compute: _Of,
    caveat: _Of = lambda _: "",
    counts: Mapping[str, _Of] = {},
    **details: _Of,
) -> Measure:
    """The built-in measure with this key. The arguments are as in `Measure`."""
    described = DESCRIPTIONS[key]._asdict()
    del described["rests_on"], described["pooling"]
    if key not in _WITHOUT_TARGETS:
        described["applies"] = lambda on: on.has_targets and DESCRIPTIONS[key].applies(on)
    return Measure(key, compute=compute, caveat=caveat, counts=counts, details=details, **described)


def pooled(key: str, count: _Of, caveat: _Of = lambda _: "", **details: _Of) -> Measure:
    """The same for a score with a `pooling`, whose row for each item `count` gives."""
    pooling = DESCRIPTIONS[key].pooling
    assert pooling

    def compute(subject: Any) -> np.ndarray:
        with np.errstate(all="ignore"):  # An error rate is undefined if no reference has text.
            return pooling.formula(subject.once(count).sum(0))

    return measure(key, compute, caveat, {pooling.counts[0]: lambda x: x.once(count)}, **details)


def by_item(key: str, items: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """The score that each item would have alone, from an evaluation's `items`, if they tell."""
    pooling = DESCRIPTIONS[key].pooling if key in DESCRIPTIONS else None
    if key in items or not pooling or not set(pooling.counts) <= set(items):
        return items.get(key)
    with np.errstate(all="ignore"):
        return pooling.formula(np.column_stack([items[name] for name in pooling.counts]))


def _resting_on(name: str) -> frozenset[str]:
    return frozenset(key for key, each in DESCRIPTIONS.items() if name in each.rests_on.split())


LIKELIHOOD = _resting_on("likelihood")  # That of the references, which no decoding changes.
OUTPUTS = _resting_on("outputs")  # One decoded text for each item.
SAMPLED_TEXT = _resting_on("sampled_text")  # Draws from the model, up to the outputs' limit.
REFERENCES = _resting_on("references")  # `eval.references` of them.
SAMPLES = _resting_on("samples")  # `eval.samples` sequences, unless all are enumerated.
TOKENS = _resting_on("tokens")  # They are its unit.
CASE = _resting_on("case")  # `eval.lowercase`.
WORDS = _resting_on("words")  # `eval.tokenize`.
JUDGE = _resting_on("judge")
