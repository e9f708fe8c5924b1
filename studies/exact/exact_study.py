"""Matched Transformers on exact tasks: can recovery be had without an oracle?

  ssjax sweep --config=studies/exact/exact_study.py \\
      --workdir=runs/exact_study

The 430 runs take about 90 minutes on one core. The arms are coins, gates and oracle targets;
`exact_recovery` has those of README.md.
"""

from typing import Any

from ssjax.config import Config, Data, Eval, Method, Model, Optimizer, Schedule, Sweep, Train

_VARIANTS: dict[str, dict[str, Any]] = {
    "scheduled_sampling_0.9": {"like": "scheduled_sampling", "method.schedule.epsilon": 0.9},
    "oracle_0.9": {"like": "oracle", "method.schedule.epsilon": 0.9},
    "oracle_uniform": {"like": "oracle", "method.pick": "uniform"},
    "strict_uniform": {"like": "gated_uniform", "method.gate_threshold": 0.002},
}
_CORE = (
    "teacher_forcing,teacher_forcing_long,scheduled_sampling,oracle,oracle_uniform,dagger,"
    "distillation,optimal_completion,gated,gated_uniform,strict_uniform"
)
_ALL = f"{_CORE},scheduled_sampling_0.9,oracle_0.9,soft_mix,straight_through,whole_samples"


def _case(
    task: str, steps: int, fields: dict[str, Any] | None = None, *, dearest: int = 3
) -> dict[str, Any]:
    """`dearest` is about how many of teacher forcing's steps the dearest arm's step costs."""

    def lasting(steps: int) -> dict[str, int]:
        return {"train.steps": steps, "optimizer.decay_steps": steps}

    long = {"teacher_forcing_long": {"like": "teacher_forcing", **lasting(dearest * steps)}}
    own = {"data.task": task, **lasting(steps), "sweep.variants": _VARIANTS | long}
    return own | (fields or {})


def get_config() -> Config:
    too_small = {"model.width": 8, "model.layers": 1, "sweep.methods": _CORE}
    cases = {
        "walk": _case("walk", 1_500),
        "recall": _case("recall", 600, dearest=5),
        "brackets": _case("brackets", 1_000),
        "scenes": _case("scenes", 1_200, {"data.train_size": 4_000}),
        "leaps": _case("leaps", 1_500, {"sweep.methods": _CORE}, dearest=5),
        "small_brackets": _case("brackets", 1_000, too_small, dearest=7),
    }
    return Config(
        data=Data(task="walk", train_size=20_000, eval_size=256),
        model=Model(kind="transformer", width=32, layers=2, heads=2),
        method=Method(schedule=Schedule(epsilon=0.75)),
        optimizer=Optimizer(learning_rate=1e-2, warmup_steps=50, decay_steps=1_000),
        train=Train(batch_size=32, log_every=100, checkpoint_every=5_000, eval_every=0),
        eval=Eval(batch_size=512, samples=1_024),
        sweep=Sweep(methods=_ALL, seeds=5, cases=cases),
    )
