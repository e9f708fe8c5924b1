"""The arithmetic of each arm in the study of `retry`, as multiply-adds counted from the sizes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ssjax._src.data.generated import generated_corpus
from ssjax._src.reports.results import ArmResults


class Sizes(NamedTuple):
    """The work of a forward pass, and what else a count needs.

    Attributes:
        length: The mean tokens in a target, with its end.
        learning: A forward and a backward pass, in forward passes. Frozen weights need no gradient.
    """

    prompt: float
    token: float
    length: float
    width: int
    vocabulary: int
    learning: int = 3


class Work(NamedTuple):
    """Of all training, with the shared start, and of one output. And its tokens over a target's."""

    training: float
    decoding: float
    tokens: float


def _lstm(width: int, vocabulary: int, length: float, prompt: int = 0) -> Sizes:
    return Sizes(prompt, 8 * width**2 + width * vocabulary, length, width, vocabulary)


def _distilgpt2(prompt: float, length: float) -> Sizes:
    """The last of six layers makes only a prompt's keys and values, and step 0 reads its end."""
    square = 768**2
    return Sizes((prompt - 1) * 62 * square, 72 * square + 768 * 50_257, length, 768, 50_257, 2)


# The lengths and the vocabularies are those of the prepared training splits.
_REAL = {
    "qm9": _lstm(96, 17, 16.1),
    "flickr8k": _lstm(128, 2_543, 11.7, prompt=512 * (768 + 3 * 128)),
    "star_text": _distilgpt2(31, 4),
    "e2e": _distilgpt2(32.8, 25.1),
}


def _of_exact_task(fields: Mapping[str, Any]) -> Sizes:
    """A Transformer, which reads its prompt through a bidirectional LSTM."""
    sizes = tuple((n.split(".")[-1], x) for n, x in fields.items() if n.startswith("data.options."))
    corpus = generated_corpus(fields["data.task"], sizes, train_size=1, eval_size=1, seed=0)
    split, width, layers = corpus.split("val"), fields["model.width"], fields["model.layers"]
    places, vocabulary = 0 if split.prompts is None else split.prompts.width, corpus.vocabulary.size
    layer = (14 if places else 12) * width**2 + width * (2 * places + corpus.length)
    prompt = places * (6 + 2 * layers) * width**2
    return Sizes(prompt, layers * layer + width * vocabulary, corpus.length, width, vocabulary)


def work(case: str, arm: ArmResults) -> Work:
    """An own attempt in training counts as long as a target."""
    fields = arm.wanted.config
    prompt, token, length, width, vocabulary, learning = _REAL.get(case) or _of_exact_task(fields)
    option = {name.split(".")[-1]: x for name, x in fields.items() if name.startswith("method.opt")}
    plain, headed = length * token, length * (token + option.get("hidden", 128) * (width + 2))
    typed, own = 1 + 2 * option.get("rate", 0), option.get("samples", 0) * (1 + learning)
    ahead = option.get("heads", 0) * length * width * (2 * width + vocabulary)
    of_text = {
        "standard": learning * plain,
        "retry": (learning + own) * headed,
        "multi_token": learning * (plain + ahead),
        "backspace": learning * typed * plain,
        "self_critical": own * plain,
    }.get(fields["method.kind"], 2 * learning * headed)  # The critic reads a text and its copy.
    start = fields["sweep.pretrain_steps"] * learning * (prompt + plain)
    further = (arm.wanted.steps or 0) * (learning * prompt + of_text)

    def spent(key: str, otherwise: float) -> float:
        return float(np.mean([run["scores"].get(key, otherwise) for run in arm.runs.values()]))

    drawn = spent("drawn_tokens", typed * length)
    decoding = spent("attempts", 1) * prompt + drawn * token
    return Work(fields["train.batch_size"] * (start + further), decoding, drawn / length)
