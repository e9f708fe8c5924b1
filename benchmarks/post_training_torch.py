"""The TRL side of `post_training.py` and `check_trl.py`. It imports no JAX.

Run alone, it is a `timing.Side`.
"""

import json
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import datasets
import numpy as np
import peft
import timing
import torch
import transformers
import trl

transformers.logging.disable_progress_bar()
ON_GPU = torch.cuda.is_available()


def open_model(name: str, precision: str, rank: int = 0) -> Any:
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, precision))
    lora = peft.LoraConfig(
        r=rank, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    return peft.get_peft_model(base, lora) if rank else base


def adapter_of(model: Any, names: Sequence[str]) -> dict[str, torch.nn.Parameter]:
    """By names such as model.layers.0.mlp.up_proj.lora_a."""
    places = {name: f"{name[:-1]}{name[-1].upper()}.default.weight" for name in names}
    return {name: model.get_base_model().get_parameter(x) for name, x in places.items()}


def set_adapter(model: Any, weights: dict[str, np.ndarray]) -> None:
    for name, weight in adapter_of(model, [*weights]).items():
        weight.data.copy_(torch.tensor(weights[name]))


def trainer_of(
    name: str, model: Any, prompts: list[str], other: Any, *, recomputes: bool, **options: Any
) -> Any:
    """`other` is a teacher for `DistillationTrainer`, or a reward for `GRPOTrainer`."""
    options |= {"output_dir": tempfile.mkdtemp(), "shuffle_dataset": False, "use_cpu": not ON_GPU}
    options |= {"bf16": model.dtype == torch.bfloat16, "gradient_checkpointing": recomputes}
    options |= {"save_strategy": "no", "logging_strategy": "no", "report_to": "none"}
    tokeniser = transformers.PreTrainedTokenizerFast.from_pretrained(name)
    if tokeniser.eos_token is None:
        tokeniser.eos_token = tokeniser.convert_ids_to_tokens(model.config.eos_token_id)
    shared: dict[str, Any] = {"train_dataset": datasets.Dataset.from_dict({"prompt": prompts})}
    shared |= {"model": model, "processing_class": tokeniser}
    options["disable_tqdm"] = True
    if isinstance(other, transformers.PreTrainedModel):
        return trl.DistillationTrainer(
            teacher_model=other, args=trl.DistillationConfig(**options), **shared
        )
    return trl.GRPOTrainer(reward_funcs=other, args=trl.GRPOConfig(**options), **shared)


def train_on_request(trainer: Any) -> None:
    """TRL's own loop, which waits after each step."""
    now, compute_loss = {"began": time.perf_counter()}, trainer.compute_loss

    def counting(model: Any, inputs: Any, **options: Any) -> Any:
        now["tokens"] = inputs["completion_mask"].sum()
        return compute_loss(model, inputs, **options)

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *arguments: Any, **options: Any) -> None:
            if ON_GPU:
                torch.cuda.synchronize()
            seconds = time.perf_counter() - now["began"]
            peak = torch.cuda.max_memory_allocated() if ON_GPU else timing.own_peak_bytes()
            timing.reply(seconds=seconds, tokens=int(now["tokens"]), bytes=peak)
            now["began"] = time.perf_counter()

    vars(trainer).update(compute_loss=counting)
    trainer.add_callback(Clock())
    trainer.train()


def _varied(completions: list[str], **columns: Any) -> list[int]:
    return [sum(text.encode()) % 7 for text in completions]


if __name__ == "__main__":
    job = json.loads(input())
    name, precision = job.pop("name"), job.pop("precision")
    other: Callable = _varied if "num_generations" in job else open_model(name, precision)
    train_on_request(trainer_of(name, open_model(name, precision, 8), other=other, **job))
