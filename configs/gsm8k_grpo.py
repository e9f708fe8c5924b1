"""The config `gsm8k` under GRPO, with the final answer's accuracy as the reward.

ssjax prepare --pairs=train.jsonl --test_pairs=test.jsonl --val_share=0.1 --out=data/gsm8k
ssjax train --config=gsm8k_grpo --config.data.path=data/gsm8k --workdir=runs/grpo
"""

from ssjax.configs import gsm8k

from ssjax.config import Config


def get_config() -> Config:
    return gsm8k.under("grpo")
