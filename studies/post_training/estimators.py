"""The bias and the variance of each on-policy gradient, and where self-distillation converges.

Models are tables of logits, with a row for each prefix. Every sequence is enumerated, so no figure
has a sampling error. It prints the tables of README.md.

  python studies/post_training/estimators.py [--model=HuggingFaceTB/SmolLM2-135M-Instruct]
"""

import argparse
import inspect
import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import ssjax
from ssjax._src.core.decoder import END, PAD, next_token_log_probs
from ssjax._src.data.generated import generated_corpus
from ssjax._src.methods.gkd import GKD, SelfDistillation
from ssjax._src.methods.policy_gradient import GRPO, SelfCritical
from ssjax._src.methods.seam import Decoders
from ssjax._src.tasks.oracle import oracle

_HORIZONS = {"copy": 3, "brackets": 4, "walk": 3}  # Tokens, after which a text is cut.
_SMOOTHING, _TOP, _GROUP = 0.02, 3, 4
_CHANCES = (0.05, 0.2, 0.5, 0.8, 0.95)


def as_decoder(table: Array, rows: int, first: Any = 0) -> ssjax.Decoder:
    """A prefix's row of the table is its tokens as a number, in the base of the vocabulary."""

    def step(number: Array, token: Array, position: Array) -> tuple[Array, Array]:
        number = jnp.where(position > 0, number * table.shape[1] + token[:, 0].astype(int), 0)
        return number, table[first + number]

    return ssjax.Decoder(
        state=jnp.zeros(rows, int), embed=lambda x: x[:, None] * 1.0, step=step, readout=lambda x: x
    )


class Enumerated:
    """A task's texts, and as `teacher` its oracle, with a little mass on every token."""

    def __init__(self, task: str) -> None:
        corpus, length = generated_corpus(task, train_size=8, eval_size=8, seed=0), _HORIZONS[task]
        size, truth = corpus.vocabulary.size, corpus.split("train").truth
        assert truth
        self.words = words = corpus.tokeniser.ordinary.tolist()
        self.texts: Any = np.array(
            [
                [*text, END, *[PAD] * length][:length]
                for count in range(length + 1)
                for text in itertools.product(words, repeat=count)
            ]
        )
        true = oracle(truth.arcs_of(np.zeros(len(self.texts), int)), size)
        chances, real = (
            np.exp(next_token_log_probs(true, jnp.asarray(self.texts))),
            self.texts != PAD,
        )
        numbers = np.zeros_like(self.texts)
        for place in range(1, length):
            numbers[:, place] = numbers[:, place - 1] * size + self.texts[:, place - 1]
        self.teacher = np.full((size ** (length - 1), size), -1e9, np.float32)
        smoothed = (1 - _SMOOTHING) * chances[real] + _SMOOTHING / (len(words) + 1)
        self.teacher[np.ix_(numbers[real], [END, *words])] = np.log(smoothed[:, [END, *words]])

    def log_probs(self, table: Array) -> Array:
        return ssjax.log_probs(as_decoder(table, len(self.texts)), self.texts).sum(1)


def total_of(method: GKD, model: ssjax.Decoder, teacher: ssjax.Decoder, text: Array) -> Array:
    """The method's own loss, on one text."""
    vars(method)["_lengths"] = np.array([len(text)])
    decoders = Decoders(model=model, teacher=teacher)
    return method.along(decoders, text[None], jnp.ones(1, bool), jnp.float32(method.beta)).total


def distillation(task: str) -> Iterator[list[Any]]:
    """For a student that is half trained: the teacher's logits halved, with noise."""
    texts = Enumerated(task)
    noise = np.random.default_rng(0).normal(size=texts.teacher.shape)
    student, teacher = jnp.asarray(texts.teacher / 2 + noise), jnp.asarray(texts.teacher)

    def whole_kl(table: Array) -> Array:
        log_q = texts.log_probs(table)
        return jnp.exp(log_q) @ (log_q - texts.log_probs(teacher))

    chances = np.exp(np.asarray(texts.log_probs(student), float))
    of_texts, by_step = np.ravel(jax.grad(whole_kl)(student)), None
    assert abs(chances.sum() - 1) < 1e-4
    ways: dict[str, dict[str, Any]] = {
        "`full`": {},
        "`sampled`": {"estimator": "sampled"},
        "`top_k`": {"estimator": "top_k"},
        "`top_k`, no tail": {"estimator": "top_k", "add_tail": False},
    }
    for name, options in ways.items():
        method = GKD(lmbda=1.0, beta=1.0, top_k=min(_TOP, len(texts.words)), **options)

        def total(table: Array, text: Array, method: GKD = method) -> Array:
            return total_of(method, as_decoder(table, 1), as_decoder(teacher, 1), text)

        each = jax.jit(jax.vmap(jax.grad(total), (None, 0)))(student, texts.texts)
        slopes = np.asarray(each).reshape(len(chances), -1)
        mean = chances @ slopes
        by_step = mean if by_step is None else by_step
        variance = chances @ np.square(slopes).sum(1) - mean @ mean
        biases = (np.linalg.norm(mean - x) / np.linalg.norm(x) for x in (by_step, of_texts))
        yield [f"`{task}`", name, *biases, variance / (by_step @ by_step)]


def policy_gradients() -> Iterator[list[Any]]:
    """A prompt's weight: the mean gradient of a group's loss, over that of its expected reward.

    A sample is right with some chance p, whose logit is the one parameter.
    """
    right = np.array([*itertools.product((0.0, 1.0), repeat=_GROUP)]).T
    for name, method in {
        "`self_critical`": SelfCritical(samples=_GROUP),
        "`grpo`, `scale_rewards=none`": GRPO(num_generations=_GROUP, scale_rewards="none"),
        "`grpo`": GRPO(num_generations=_GROUP),
    }.items():
        advantages, weights, noises = np.asarray(method.advantages(jnp.asarray(right))), [], []
        for p in _CHANCES:
            chances = np.where(right, p, 1 - p).prod(0)
            slopes = (advantages * (right - p)).mean(0)
            weights.append(chances @ slopes / (p * (1 - p)))
            noises.append(chances @ slopes**2 / (chances @ slopes) ** 2 - 1)
        yield [name, *weights, noises[0], noises[2]]


def self_distillation(follows: float) -> list[Any]:
    """The invalid mass on `copy` of a student that is trained until it converges.

    The teacher is shown `0 0` or `1 1`, and says that. After the other first word, it still
    `follows` its answer with some chance, and otherwise goes on as the task would.
    """
    texts, found = Enumerated("copy"), []
    size, (a, b) = texts.teacher.shape[1], texts.words
    teachers = []
    for shown, other in ((a, b), (b, a)):
        said = np.zeros(texts.teacher.shape)
        said[[0, shown], shown], said[size:, END] = 1, 1
        said[other, [shown, other]] = follows, 1 - follows
        teachers.append(jnp.log(said + 1e-4))
    valid = (texts.texts[:, 0] == texts.texts[:, 1]) & (texts.texts[:, 2] == END)
    adam = optax.adam(optax.cosine_decay_schedule(0.2, 2000))
    even = jnp.where(texts.teacher > -1e8, 0.0, -1e9)
    for beta in (0.0, 1.0):
        method = SelfDistillation(beta=beta)

        def expected(table: Array, method: GKD = method) -> Array:
            def total(text: Array) -> Any:
                return sum(
                    total_of(method, as_decoder(table, 1), as_decoder(x, 1), text) for x in teachers
                )

            chances = jnp.exp(jax.lax.stop_gradient(texts.log_probs(table)))
            return chances @ jax.vmap(total)(texts.texts)

        def update(carry: Any, _: None) -> tuple[Any, None]:
            change, moments = adam.update(jax.grad(expected)(carry[0]), carry[1])
            return (carry[0] + change, moments), None

        (table, _), _ = jax.lax.scan(update, (even, adam.init(even)), length=2000)
        found.append(1 - float(jnp.exp(texts.log_probs(table))[valid].sum()))
    return [follows, follows / 2, *found]


def real_teacher(name: str) -> list[Any]:
    """How often a pretrained model follows the answer that it was shown, after the other word."""
    from ssjax import pretrained

    chat = "<|im_start|>user\n{source}<|im_end|>\n<|im_start|>assistant\n"
    model, chances = pretrained.load(name, prompt=chat), []
    template = inspect.signature(SelfDistillation).parameters["teacher_prompt"].default
    for words in (("red", "blue"), ("cat", "dog"), ("one", "two"), ("yes", "no")):
        for shown, other in (words, words[::-1]):
            asked = 'Say either "{0} {0}" or "{1} {1}".'.format(*words)
            prompt = template.format(prompt=asked, target=f"{shown} {shown}")
            tokens: Any = model.completions([f"{other} {shown}", f"{other} {other}"])
            decoder = model.decoder(model.trained, model.frozen, [prompt] * 2, length=3)
            chances.append(float(jax.nn.softmax(ssjax.log_probs(decoder, tokens)[:, 1])[0]))
    return [name, math.fsum(chances) / len(chances), min(chances), max(chances)]


def show(heads: str, rows: Any) -> None:
    print(f"\n| {heads} |\n|" + " --- |" * (heads.count("|") + 1))
    for row in rows:
        print("| " + " | ".join(x if isinstance(x, str) else f"{x:.2f}" for x in row) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a model with ChatML's markers, to try as the teacher")
    name = parser.parse_args().model
    show(
        "Task | Estimator | Bias, each step's KL | Bias, the whole text's KL | Variance",
        (row for task in _HORIZONS for row in distillation(task)),
    )
    weights = " | ".join(f"p = {p}" for p in _CHANCES)
    show(f"Method | {weights} | Variance at 0.05 | At 0.5", policy_gradients())
    show(
        "The teacher follows its answer | Predicted for β = 0 | β = 0 | β = 1",
        map(self_distillation, (0.0, 0.25, 0.5, 0.75, 1.0)),
    )
    if name:
        show("Teacher | Follows its answer | Least | Most", [real_teacher(name)])


if __name__ == "__main__":
    main()
