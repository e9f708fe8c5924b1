"""The PyTorch side of `tuning.py`: `transformers` and `peft`, used with care.

Rows are padded only to their batch's longest, and only scored tokens are read out. It imports no
JAX. Run alone on a file of batches, it trains on them and prints its peak memory.
"""

import copy
import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import peft
import timing
import torch
import transformers
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

transformers.logging.disable_progress_bar()

# Each row's prompt, and its completion with the end token.
Rows = list[tuple[list[int], list[int]]]


def open_model(name: str, rank: int, alpha: int, adapter: dict[str, np.ndarray]) -> Any:
    """A GPT-2 with no dropout, and with PyTorch's fused kernel for its activation.

    The `adapter`'s weights are named as in transformer.h.0.mlp.c_fc.lora_a.
    """
    options = {"activation_function": "gelu_pytorch_tanh", "dtype": torch.float32}
    options |= dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)
    base = transformers.AutoModelForCausalLM.from_pretrained(name, **options)
    targets = ["c_attn", "c_proj", "c_fc"]
    lora = peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets, fan_in_fan_out=True)
    model = peft.get_peft_model(base, lora)
    for key, value in adapter.items():
        place = f"{key[:-1]}{key[-1].upper()}.default.weight"
        model.get_base_model().get_parameter(place).data.copy_(torch.tensor(value))
    return model


def _padded(rows: list[list[int]], side: str = "right", value: int = 0) -> torch.Tensor:
    tensors = [torch.tensor(row) for row in rows]
    return pad_sequence(tensors, batch_first=True, padding_value=value, padding_side=side)


def teacher_forcing(model: Any, rows: Rows, fed: list[list[int]] | None = None) -> torch.Tensor:
    """With padding on the right, causal attention needs no mask."""
    fed = fed or [completion for _, completion in rows]
    inputs = _padded([prompt + own[:-1] for (prompt, _), own in zip(rows, fed, strict=True)])
    labels = _padded([[-1] * (len(prompt) - 1) + target for prompt, target in rows], value=-1)
    features = model.transformer(inputs, use_cache=False).last_hidden_state
    return functional.cross_entropy(model.lm_head(features[labels >= 0]), labels[labels >= 0])


def coin_flip(model: Any, rows: Rows, epsilon: float) -> torch.Tensor:
    """A cached loop with no gradient reads out where a coin asks. One gradient pass follows."""
    inputs = _padded([prompt for prompt, _ in rows], "left")
    mask = _padded([[1] * len(prompt) for prompt, _ in rows], "left")
    tokens, lengths = _padded([own for _, own in rows]), [len(own) for _, own in rows]
    asks = torch.rand(tokens.shape) >= epsilon
    asks &= torch.arange(tokens.shape[1]) < torch.tensor(lengths)[:, None] - 1
    positions, cache = (mask.cumsum(1) - 1).clamp(0), None
    with torch.no_grad():
        for place in range(tokens.shape[1] - 1):
            out = model.transformer(
                inputs, attention_mask=mask, position_ids=positions, past_key_values=cache
            )
            if (asking := asks[:, place]).any():
                logits = model.lm_head(out.last_hidden_state[asking, -1])
                tokens[asking, place] = torch.multinomial(logits.softmax(-1), 1)[:, 0]
            inputs, cache = tokens[:, place, None], out.past_key_values
            mask, positions = functional.pad(mask, (0, 1), value=1), positions[:, -1:] + 1
    fed = [row[:length] for row, length in zip(tokens.tolist(), lengths, strict=True)]
    return teacher_forcing(model, rows, fed)


def stepper(model: Any, loss: Callable[[Any, Rows], torch.Tensor]) -> Callable[[Rows], None]:
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(trained, lr=2e-3, fused=True)

    def step(rows: Rows) -> None:
        optimiser.zero_grad()
        loss(model, rows).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()

    return step


def generator(model: Any, size: int, length: int) -> Callable[..., list[list[int]]]:
    """`generate`, with the adapter merged, on batches of prompts sorted by length."""
    merged = copy.deepcopy(model).merge_and_unload().eval()
    end = merged.config.eos_token_id

    def generate(prompts: list[list[int]], **options: Any) -> list[list[int]]:
        order, found = sorted(range(len(prompts)), key=lambda i: len(prompts[i])), dict[int, Any]()
        for first in range(0, len(order), size):
            part = [prompts[index] for index in order[first : first + size]]
            inputs, mask = _padded(part, "left"), _padded([[1] * len(x) for x in part], "left")
            tokens = merged.generate(
                inputs, attention_mask=mask, max_new_tokens=length, pad_token_id=end, **options
            )
            by_prompt = tokens[:, len(mask[0]) :].unflatten(0, (len(part), -1)).tolist()
            found |= zip(order[first:], by_prompt, strict=False)
        rows = (row for index in range(len(prompts)) for row in found[index])
        return [row[: [*row, end].index(end) + 1] for row in rows]

    return generate


if __name__ == "__main__":
    job = json.load(sys.stdin)
    update = stepper(open_model(adapter={}, **job["model"]), teacher_forcing)
    for batch in job["batches"]:
        update(batch)
    print(timing.own_peak_bytes())
