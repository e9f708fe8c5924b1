"""Chooses the settings of `retry_exact` on the validation splits, with one seed.

  ssjax sweep --config=studies/retry/retry_tuning.py \\
      --workdir=runs/retry_tuning

A task's learning rate is the one that gives teacher forcing the lowest KL. Every other arm takes
the setting with the lowest KL, or if it has none or ignores it, with the most valid outputs.
The cases that end in `_changed` and `_long_start` try to mend the criteria that `retry` missed.
"""

import retry_exact

from ssjax.config import Config

_RATES = {"slow": 0.0015, "medium": 0.003, "fast": 0.006}
_BUDGETS = {"star": (4, 3), "maze": (2, 3), "colouring": (2, 1.5)}


def _variants(task: str) -> dict[str, retry_exact.Fields]:
    recipe, (usual, other) = retry_exact.RECIPES[task], _BUDGETS[task]
    tried = {
        "retry": {"retry": {"attempts": usual}},
        "retry-strict": {"retry": {"attempts": usual, "strictness": 1}},
        f"retry-strict-{other}": {"retry": {"attempts": other, "strictness": 1}},
        **{f"multi_token-{x}": {"multi_token": x} for x in (0.25, 1.0)},
        **{f"backspace-{x}": {"backspace": x} for x in (0.03, 0.15)},
        **{f"checker_reward-{x}": {"checker_rate": x} for x in (0.0003, 0.0015)},
        "critic": {},
    }
    return {
        name: recipe._replace(**own).trained()[name.partition("-")[0]]  # type: ignore[arg-type]
        for name, own in tried.items()
    }


def _changed(case: retry_exact.Fields, **changes: float) -> retry_exact.Fields:
    """With each change to `retry` in turn, and teacher forcing at `retry`'s own steps."""
    retry = case["sweep.variants"]["retry"]
    steps = {name: retry[name] for name in ("train.steps", "optimizer.decay_steps")}
    variants = {"retry": retry, "equal_steps": {"like": "teacher_forcing"} | steps} | {
        f"retry-{name}-{x}": retry | {retry_exact.OPTION + name: x} for name, x in changes.items()
    }
    methods = ",".join(["teacher_forcing", *variants])
    return case | {"sweep.methods": methods, "sweep.variants": variants}


def get_config() -> Config:
    config, cases = retry_exact.get_config(), {}
    for task, recipe in retry_exact.RECIPES.items():
        for name, rate in _RATES.items():
            variants = _variants(task)
            tried = variants if name == "medium" else {"retry": variants["retry"]}
            cases[f"{task}_{name}"] = recipe._replace(rate=rate).case(task, tried)
    studied = config.sweep.cases
    cases |= {
        "maze_changed": _changed(studied["maze"], samples=4, hidden=512),
        "leaps_changed": _changed(studied["leaps"], samples=4, attempts=1.2),
        "colouring_long_start": retry_exact.sized("colouring", start=4_500),
        "star_6_arms_long_start": _changed(
            retry_exact.sized("star", attempts=4.5, start=3_000, arms=6), samples=4
        ),
    }
    config.sweep.cases, config.sweep.seeds, config.sweep.split = cases, 1, "val"
    config.sweep.primary = ""
    return config
