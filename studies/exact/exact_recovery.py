"""On exact tasks, can a small Transformer recover with no oracle, and keep the distribution?

  ssjax sweep --config=studies/exact/exact_recovery.py \\
      --workdir=runs/exact_recovery

The methods' settings come from `exact_tuning`. README.md has the results.
"""

from typing import Any

from ssjax.config import Config, Data, Eval, Method, Model, Optimizer, Schedule, Sweep, Train

EPSILON = "method.schedule.epsilon"
_GUARD = {"eval.guard": 0.1}
_BELIEF = {"method.passes": 1, EPSILON: 0.9}
_TUNED_COIN = {"like": "scheduled_sampling", EPSILON: 0.98}


def channel(chance: float, *, all_kinds: bool = False) -> dict[str, Any]:
    others = {"eval.channel_insertion": chance, "eval.channel_deletion": chance}
    return {"like": "teacher_forcing", "eval.noisy_channel": chance} | (others if all_kinds else {})


_VARIANTS: dict[str, dict[str, Any]] = {
    "scheduled_sampling_tuned": _TUNED_COIN,
    "gated_uniform": {EPSILON: 0.98},
    "belief": _BELIEF,
    "channel_teacher": {"method.options.substitution": 0.005},
    "backspace": {"method.options.rate": 0.1},
    "oracle_uniform": {"like": "oracle", "method.pick": "uniform", EPSILON: 0.9},
    "guard": {"like": "teacher_forcing"} | _GUARD,
    "argmax_guard": {"like": "teacher_forcing", "eval.guard_top_k": 1} | _GUARD,
    "truncated": {"like": "teacher_forcing", "eval.top_p": 0.95},
    "channel": channel(0.005),
    "channel_all": channel(0.001, all_kinds=True),
    "scheduled_sampling_guard": _TUNED_COIN | _GUARD,
    "belief_guard": {"like": "belief"} | _BELIEF | _GUARD,
}


def lasting(steps: int) -> dict[str, int]:
    """A shared start of this many steps, and as many of each arm's own."""
    return {"sweep.pretrain_steps": steps, "train.steps": steps, "optimizer.decay_steps": 2 * steps}


def _case(task: str, steps: int, fields: dict[str, Any] | None = None) -> dict[str, Any]:
    # Five times the steps take about as long as `channel_teacher`, the most expensive arm.
    longer = {"train.steps": 5 * steps, "optimizer.decay_steps": 6 * steps}
    long = {"teacher_forcing_long": {"like": "teacher_forcing"} | longer}
    return {"data.task": task, "sweep.variants": long | _VARIANTS} | lasting(steps) | (fields or {})


def get_config() -> Config:
    return Config(
        data=Data(task="walk", train_size=20_000, eval_size=512),
        model=Model(kind="transformer", width=32, layers=2, heads=2),
        method=Method(schedule=Schedule(epsilon=0.75)),
        optimizer=Optimizer(learning_rate=1e-2, warmup_steps=50),
        train=Train(batch_size=32, log_every=250, checkpoint_every=20_000, eval_every=0),
        # A channel costs many times the model, too much to spend on all 8,192 walks.
        eval=Eval(temperature=1.0, batch_size=512, samples=512, enumerate_limit=0),
        sweep=Sweep(
            methods=",".join(
                ["teacher_forcing", "teacher_forcing_long", "scheduled_sampling", *_VARIANTS]
            ),
            seeds=5,
            primary="belief_guard:recovery_kl",
            cases={
                "walk": _case("walk", 1_000),
                "leaps": _case("leaps", 1_000),
                "recall": _case("recall", 500),
                "brackets": _case("brackets", 1_000),
                "scenes": _case("scenes", 2_000),
                "small_brackets": _case("brackets", 1_000, {"model.width": 8, "model.layers": 1}),
            },
        ),
    )
