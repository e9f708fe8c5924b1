"""Chooses the settings of `retry_real` on the validation splits, with one seed.

  ssjax sweep --config=studies/retry/retry_real_tuning.py \\
      --workdir=runs/retry_real_tuning

A task's learning rate is the one that gives teacher forcing the lowest NLL, and `retry` takes its
setting with the lowest NLL among those of at most the baseline's arithmetic.
"""

import retry_real

from ssjax.config import Config

# Each task's learning rates. `retry` is tried at the first.
_RATES = {
    "qm9": {"medium": 0.01, "slow": 0.005, "fast": 0.02},
    "flickr8k": {"medium": 0.006, "slow": 0.003, "fast": 0.012},
    "star_text": {"slow": 0.0005, "medium": 0.001},
    "e2e": {"medium": 0.002},  # That of the config `e2e`, which was tuned for teacher forcing.
}
_CHANGES: dict[str, dict[str, dict[str, float]]] = {
    "qm9": {
        "retry": {},
        "retry-attempts-4": {"attempts": 4},
        "retry-samples-4": {"samples": 4},
        "retry-hidden-512": {"hidden": 512},
        "retry-block-6": {"block": 6, "attempts": 1.5},
    },
    "flickr8k": {
        "retry": {},
        "retry-samples-3": {"samples": 3},
        "retry-hidden-512": {"hidden": 512},
        "retry-block-4": {"block": 4},
    },
    "star_text": {"retry": {"attempts": 3, "samples": 2}},
    "e2e": {"retry": {}, "retry-samples-3": {"samples": 3}, "retry-block-8": {"block": 8}},
}
# `retry_real` takes the star's long start, and keeps QM9's short one.
_LONG: dict[str, retry_real.Fields] = {"qm9": {"start": 10_000, "steps": 2_000}, "star_text": {}}
_SHORT: dict[str, retry_real.Fields] = {"star_text": {"start": 120, "steps": 150}}


def get_config() -> Config:
    config, cases = retry_real.get_config(), {}
    for task, rates in _RATES.items():
        recipe = retry_real.RECIPES[task]._replace(retry={"attempts": 2}, **_SHORT.get(task, {}))
        variants = {name: recipe.retrying(**own) for name, own in _CHANGES[task].items()}
        if task != "star_text":
            variants["equal_steps"] = {"like": "teacher_forcing"} | recipe.lasting(1)
        for place, (name, rate) in enumerate(rates.items()):
            case = recipe._replace(rate=rate).case({} if place else variants)
            cases[f"{task}_{name}"] = case | {"sweep.seeds": 1}
    for task, changes in _LONG.items():
        late = retry_real.RECIPES[task]._replace(**changes)
        cases[f"{task}_long_start"] = late.case({"retry": late.retrying()}) | {"sweep.seeds": 1}
    config.sweep.cases, config.sweep.split, config.sweep.primary = cases, "val", ""
    return config
