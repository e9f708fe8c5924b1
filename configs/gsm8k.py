"""GSM8K's word problems, with an adapter on Qwen3-0.6B. It is sized for one GPU.

  ssjax sweep --config=gsm8k --pairs=train.jsonl --test_pairs=test.jsonl --workdir=runs/gsm8k

The sweep compares fine-tuning, self-distillation and GRPO, and `train` fine-tunes. The learning
rates are usual ones for an adapter, and have not been tuned. docs/post_training.md has its memory.
"""

from typing import Any

from ssjax.config import Config, Data, Eval, Model, Optimizer, Sweep, Train

# Without its last word, Qwen 3 thinks for longer than a sample may be.
_PROMPT = "{source}\nWork it out, and end with #### and the number. /no_think"
_SHOWN = "{prompt}\n\nHere is a correct solution:\n{target}\n\nNow solve it yourself. /no_think"
_RATES = {"teacher_forcing": 2e-4, "self_distillation": 5e-5, "grpo": 2e-5}


def under(method: str) -> Config:
    options: dict[str, Any] = {"teacher_prompt": _SHOWN, "reward": "accuracy", "num_generations": 8}
    config = Config(
        data=Data(as_chat=True, prompt=_PROMPT, max_length=383),
        model=Model(kind="pretrained", name="Qwen/Qwen3-0.6B", lora_rank=16, lora_alpha=32.0),
        optimizer=Optimizer(learning_rate=_RATES[method], warmup_steps=20, decay_steps=400),
        train=Train(
            steps=400,
            batch_size=16,
            precision="bfloat16",
            log_every=10,
            checkpoint_every=50,
            eval_every=100,
            eval_items=256,
            select="accuracy",
        ),
        eval=Eval(max_length=384, batch_size=768, only="accuracy,pass_at_k,nll,length,cut_outputs"),
        sweep=Sweep(
            methods=",".join(_RATES),
            variants={name: {"optimizer.learning_rate": rate} for name, rate in _RATES.items()},
        ),
    )
    config.method.options = options
    if method != "teacher_forcing":
        config.method.kind = method
    return config


def get_config() -> Config:
    return under("teacher_forcing")
