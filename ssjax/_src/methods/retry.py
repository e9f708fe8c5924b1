"""Maximum likelihood of the text that survives, for a model that may begin its text again.

It needs no oracle, and its optimum is the data's distribution. docs/recovery.md is the manual.
This file uses only public names, so a copy of it is a method of your own.
"""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Key

import ssjax
from ssjax import lab

_TILT = 0.1  # Nats. The most that the first head adds to a text that is one deviation longer.
_FOR_TRANSFORMERS = '''"""Draws the text that survives.

  python generate.py "The whole prompt" [MOST_TOKENS]
"""

import pathlib
import sys

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, GenerationConfig, PreTrainedTokenizerFast

BLOCK, CAP = {block}, {cap}
AS_IT_IS = dict(do_sample=True, temperature=1.0, top_k=0, top_p=1.0, repetition_penalty=1.0)

folder = pathlib.Path(__file__).resolve().parents[1]
model = AutoModelForCausalLM.from_pretrained(folder).float()
model.generation_config = GenerationConfig.from_pretrained(folder)  # Not an adapter's base's.
head = load_file(folder / "method" / "weights.safetensors")
ends = torch.tensor(model.generation_config.eos_token_id).reshape(-1)


@torch.no_grad()
def chance_of_keeping(ids, start, is_cut):
    """Of the attempt `ids[start:]`."""
    x = model(ids[None], output_hidden_states=True).hidden_states[-1][0, start - 1 :]
    x = torch.nn.functional.layer_norm(x, x.shape[-1:])
    x = (x @ head["method/keep/hidden/kernel"] + head["method/keep/hidden/bias"]).relu()
    k = (x @ head["method/keep/output/kernel"] + head["method/keep/output/bias"]).sigmoid()
    return k[1:-1, 0].prod() * (k[-2, 1] if ids[-1] in ends else 1 if is_cut else k[-1, 0])


def generate(ids, most_tokens):
    first, limit = len(ids), len(ids) + most_tokens
    while len(ids) == first or (len(ids) < limit and ids[-1] not in ends):
        size = min(BLOCK or most_tokens, limit - len(ids))
        for _ in range(CAP):
            given = dict(attention_mask=torch.ones_like(ids[None]), max_new_tokens=size)
            attempt = model.generate(ids[None], **given, **AS_IT_IS)[0]
            if torch.rand(()) < chance_of_keeping(attempt, len(ids), len(attempt) == limit):
                break
        ids = attempt
    return ids[first:]


if __name__ == "__main__":
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    prompt = tokenizer(sys.argv[1]).input_ids or [tokenizer.bos_token_id]
    found = generate(torch.tensor(prompt), int(sys.argv[2]) if sys.argv[2:] else 64)
    print(tokenizer.decode(found, skip_special_tokens=True))
'''


class Head(nnx.Module):
    """One hidden layer. It begins by giving `first`, whatever it reads."""

    def __init__(self, width: int, hidden: int, first: list[float], rngs: nnx.Rngs) -> None:
        zeros, bias = nnx.initializers.zeros, nnx.initializers.constant(np.array(first))
        self.hidden = nnx.Linear(width, hidden, rngs=rngs)
        self.output = nnx.Linear(hidden, len(first), kernel_init=zeros, bias_init=bias, rngs=rngs)

    def __call__(self, features: Float[Array, "n f"]) -> Float[Array, "n outputs"]:
        return self.output(jax.nn.relu(self.hidden(jax.nn.standardize(features.astype(float)))))


def first_losses(context: lab.MethodContext, attempts: float, block: int) -> tuple[float, float]:
    """The -ln k of a word and of the end before training. They spend the budget, with π near q.

    A cost for each word favours short texts, which q would have to make up for with long attempts.
    So the more the lengths differ, the more of the budget goes to the end.
    """
    budget, mean = math.log(attempts), context.mean_length
    if 0 < block < mean:  # On average, the end takes the place of half a block.
        return budget / block, budget / block * (block + 1) / 2
    word = min(budget / mean, _TILT / max(context.length_deviation, 1e-9))
    return word, budget - word * (mean - 1)


class Retry(nnx.Module):
    fields = ()
    traced = ("strictness",)
    retries = True
    why_no_audit = "it keeps no target that a prefix could contradict"

    def __init__(
        self,
        context: lab.MethodContext,
        rngs: nnx.Rngs,
        attempts: float = 4.0,
        block: int = 0,
        samples: int = 1,
        hidden: int = 128,
        strictness: float = 0.25,
    ) -> None:
        for name, holds, allowed in (
            ("attempts", 1 < attempts <= 64, "above 1 and at most 64"),
            ("block", block >= 0, "at least 0"),
            ("samples", 1 <= samples <= 64, "from 1 to 64"),
            ("hidden", 1 <= hidden <= 16_384, "from 1 to 16,384"),
            ("strictness", strictness >= 0, "at least 0"),
        ):
            if not holds:
                raise ValueError(f"method.options.{name} must be {allowed}")
        self.attempts, self.block, self.samples = attempts, block, samples
        self.strictness = strictness
        self.mean, self.deviation = context.mean_length, context.length_deviation
        self.for_transformers = _FOR_TRANSFORMERS.format(block=block, cap=math.ceil(16 * attempts))
        self.label = f"retry, {attempts:g} attempts" + f" a block of {block}" * bool(block)
        first = [-math.log(math.expm1(loss)) for loss in first_losses(context, attempts, block)]
        self.keep = Head(context.feature_width, hidden, first, rngs)
        self.log_z = Head(context.feature_width, hidden, [-math.log(attempts)], rngs)

    def knobs(self, step: int) -> dict[str, float]:
        return {"strictness": self.strictness}

    def wrap_decoder(self, model: ssjax.Decoder) -> ssjax.Decoder:
        budget: dict[str, Any] = {"attempts": self.attempts, "block": self.block}
        return ssjax.retrying(model, self.keep, lambda x: self.log_z(x)[:, 0], **budget)

    def loss(
        self, keys: Key[Array, " batch"], decoders: Any, batch: Any, knobs: Mapping[str, Array]
    ) -> ssjax.Loss:
        usual = math.ceil(len(keys) * self.mean + 2 * math.sqrt(len(keys)) * self.deviation)
        model = self.wrap_decoder(decoders.model)
        return ssjax.retry_loss(
            keys, model, batch.reference, samples=self.samples, usual_tokens=usual, **knobs
        )
