"""What the built-in measures read, besides the model: the settings that their values rest on."""

_BLEU = ("bleu1", "bleu2", "bleu3", "bleu4")
_ERRORS = ("wer", "cer", "exact_match")
_GAPS = ("exposure_gap", "exposure_gap_sampled")
_JUDGED = ("regret", "excess_error")
_OF_TRUTH = ("kl", "invalid_mass", "token_error", "pair_error", "recovery", "recovery_kl")

# The likelihood of the references, which no way of decoding changes.
LIKELIHOOD = frozenset({"nll", "nll_bound", "perplexity", "bits_per_byte"})
# One decoded text for each item.
OUTPUTS = frozenset(
    {*_BLEU, *_ERRORS, "cider", "rouge_l", "sacrebleu", "sacrebleu_tokenised", "chrf"}
    | {"valid", "length", "distinct", "output_repetition", "cut_outputs"}
)
# Texts that are drawn from the model, up to the outputs' limit.
SAMPLED_TEXT = frozenset({"repetition", "diversity", *_JUDGED})
# `eval.references` of the references.
REFERENCES = LIKELIHOOD | {*_GAPS, "guard_rate"}
# `eval.samples` sequences, unless all are enumerated.
SAMPLES = SAMPLED_TEXT | {*_OF_TRUTH, "corruption_loss"}
# Tokens, which are their unit.
TOKENS = (REFERENCES - {"bits_per_byte"}) | {*_JUDGED, *_OF_TRUTH, "corruption_loss", "length"}
# `eval.lowercase`.
CASE = frozenset({"sacrebleu", "sacrebleu_tokenised", "chrf", *_ERRORS})
# `eval.tokenize`.
WORDS = frozenset(
    {*_BLEU, "sacrebleu", "wer", "rouge_l", "cider", "output_repetition", "repetition", "diversity"}
)
JUDGE = frozenset(_JUDGED)
