"""The config `gsm8k` under self-distillation.

ssjax prepare --pairs=train.jsonl --test_pairs=test.jsonl --val_share=0.1 --out=data/gsm8k
ssjax train --config=gsm8k_self_distillation --config.data.path=data/gsm8k --workdir=runs/taught
"""

from ssjax.configs import gsm8k

from ssjax.config import Config


def get_config() -> Config:
    return gsm8k.under("self_distillation")
