"""Five ways to tune SmolLM2-135M-Instruct on two steps of arithmetic, under three paired seeds.

  ssjax sweep --config=studies/post_training/arithmetic_study.py --pairs=data/arithmetic.jsonl \\
      --config.eval.base_text=data/zen.txt --workdir=runs/arithmetic_study

`studies/run.sh post_training` makes those files first. A shared start teaches the form of an
answer, without which no sample would earn a reward. Each arm then takes the same prompts, at the
learning rate that `arithmetic_tuning` chose.
"""

from typing import Any

from ssjax.config import Config, Data, Eval, Model, Optimizer, Sweep, Train

METHODS: dict[str, dict[str, Any]] = {
    "teacher_forcing": {},
    "scheduled_sampling": {"method.passes": 1},
    "self_distillation": {
        "method.options.teacher_prompt": "{prompt}\nRepeat this answer: {target}"
    },
    "grpo": {"method.options.num_generations": 4},
    "retry": {"method.options.attempts": 2.0},
}
_RATES = dict.fromkeys(METHODS, 3e-3) | {"self_distillation": 1e-4, "grpo": 3e-4}


def get_config() -> Config:
    variants = {
        name: own | {"optimizer.learning_rate": _RATES[name]} for name, own in METHODS.items()
    }
    return Config(
        data=Data(as_chat=True, max_length=13),
        model=Model(kind="pretrained", name="HuggingFaceTB/SmolLM2-135M-Instruct"),
        optimizer=Optimizer(learning_rate=1e-3, warmup_steps=3, decay_steps=40, final_fraction=0.2),
        train=Train(steps=30, batch_size=8, log_every=1, eval_every=0),
        eval=Eval(
            only="accuracy,pass_at_k,diversity,base_kl,length,cut_outputs",
            pass_k=4,
            pass_samples=4,
            samples=64,
        ),
        sweep=Sweep(
            methods=",".join(METHODS),
            seeds=3,
            pretrain_steps=10,
            variants=variants,
            primary="grpo:accuracy",
        ),
    )
