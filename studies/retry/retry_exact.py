"""On tasks where mistakes compound, does `retry` raise validity and keep the distribution?

  ssjax sweep --config=studies/retry/retry_exact.py \\
      --workdir=runs/retry_exact

Run it from the clone, which has examples/critic.py. The settings are those that `retry_tuning`
chose. README.md has the criteria and the results.
"""

from typing import Any, NamedTuple

from ssjax.config import Config, Data, Eval, Model, Optimizer, Sweep, Train

Fields = dict[str, Any]
RATE, OPTION = "optimizer.learning_rate", "method.options."
CRITIC = "examples/critic.py:Critic"


class Recipe(NamedTuple):
    """A task's shared start, `retry`'s steps after it, and the settings that were tuned."""

    start: int
    steps: int
    batch_size: int
    rate: float
    retry: Fields
    multi_token: float = 0.25
    backspace: float = 0.03
    checker_rate: float = 0.0015

    def lasting(self, times: float) -> Fields:
        own = round(times * self.steps)
        return {"train.steps": own, "optimizer.decay_steps": self.start + own}

    def trained(self) -> dict[str, Fields]:
        """Each arm but the longer and the larger has about the arithmetic of `retry`, or more."""
        retry = {OPTION + name: value for name, value in self.retry.items()}
        ahead = {OPTION + "heads": 4, OPTION + "weight": self.multi_token}
        reward = {OPTION + "reward": "valid", OPTION + "samples": 4, RATE: self.checker_rate}
        return {
            "retry": {"like": "retry"} | retry | self.lasting(1),
            "critic": {"like": CRITIC} | self.lasting(1),
            "longer": {"like": "teacher_forcing"} | self.lasting(5),
            "larger": {"like": "teacher_forcing", "model.width": 96},
            "multi_token": {"like": "multi_token"} | ahead | self.lasting(1.5),
            "backspace": {"like": "backspace", OPTION + "rate": self.backspace},
            "checker_reward": {"like": "self_critical"} | reward | self.lasting(0.5),
        }

    def case(self, task: str, variants: dict[str, Fields], **sizes: int) -> Fields:
        """Teacher forcing takes twice the steps of `retry`."""
        return {
            **{f"data.options.{name}": size for name, size in sizes.items()},
            "data.task": task,
            "train.batch_size": self.batch_size,
            RATE: self.rate,
            **self.lasting(2),
            "sweep.pretrain_steps": self.start,
            "sweep.methods": ",".join(["teacher_forcing", *variants]),
            "sweep.variants": variants,
        }


RECIPES = {
    "star": Recipe(1_000, 1_000, 32, 0.003, {"attempts": 3, "strictness": 1}),
    "maze": Recipe(1_000, 1_000, 32, 0.006, {"attempts": 3, "strictness": 1}),
    "colouring": Recipe(1_500, 1_000, 64, 0.003, {"attempts": 2}),
}


def draws(only: str, **options: tuple[float, ...]) -> dict[str, Fields]:
    """Ways to decode the teacher-forced model, scored by `only` these built-in measures."""
    return {
        f"{name}_{value}": {"like": "teacher_forcing", f"eval.{name}": value, "eval.only": only}
        for name, values in options.items()
        for value in values
    }


_DRAWS = draws(
    "valid,narrowing,attempts",
    temperature=(0.7, 0.3),
    min_p=(0.1, 0.4),
    best_of=(2, 4),
    restart=(0.02, 0.1),
)
_DRAWS["checked"] = _DRAWS["best_of_2"] | {"eval.best_of": 1, "eval.checked": True}


def sized(task: str, attempts: float = 0, start: int = 0, **sizes: int) -> Fields:
    recipe = RECIPES[task]._replace(start=start or RECIPES[task].start)
    retry = recipe.trained()["retry"] | ({OPTION + "attempts": attempts} if attempts else {})
    return recipe.case(task, {"retry": retry}, **sizes)


def _plain(task: str, steps: int) -> Fields:
    """A task with no prompt, on which there is nothing to foresee."""
    recipe = Recipe(steps, steps, 64, 0.005, {"attempts": 2})
    small = {"model.width": 32, "model.heads": 2, "eval.samples": 16_384}
    return recipe.case(task, {"retry": recipe.trained()["retry"]}) | small


def get_config() -> Config:
    cases = {task: each.case(task, each.trained() | _DRAWS) for task, each in RECIPES.items()}
    cases |= {
        "star_2_arms": sized("star", attempts=1.5, arms=2),
        "star_6_arms": sized("star", attempts=4.5, arms=6),
        "maze_delay_1": sized("maze", delay=1),
        "maze_delay_4": sized("maze", delay=4),
        "colouring_6": sized("colouring", nodes=6, edges=7),
        "colouring_10": sized("colouring", nodes=10, edges=13),
        "copy": _plain("copy", 200),
        "leaps": _plain("leaps", 750),
    }
    only = "nll,kl,valid_kl,invalid_mass,valid,narrowing,attempts"
    return Config(
        data=Data(task="star", train_size=100_000, eval_size=1_000),
        model=Model(kind="transformer", width=64, layers=2, heads=4),
        optimizer=Optimizer(warmup_steps=100),
        train=Train(log_every=250, checkpoint_every=20_000, eval_every=0),
        eval=Eval(temperature=1.0, batch_size=512, samples=4_096, only=only),
        sweep=Sweep(seeds=5, primary="retry:kl", cases=cases),
    )
