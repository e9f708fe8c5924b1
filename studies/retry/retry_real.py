"""`retry` on real strings, and on a pretrained model.

  ssjax sweep --config=studies/retry/retry_real.py \\
      --workdir=runs/retry_real

Run it from the clone, with RDKit installed. The settings are those that `retry_real_tuning` chose.
README.md has the commands that prepare the data, and the results.
"""

from typing import NamedTuple

from retry_exact import OPTION, RATE, Fields, draws

from ssjax.config import Config, Eval, Optimizer, Sweep, Train


class Recipe(NamedTuple):
    """A shared start, and then `retry`'s steps. The baseline takes `times` as many."""

    fields: Fields
    start: int
    steps: int
    times: float
    rate: float
    retry: Fields

    def lasting(self, times: float) -> Fields:
        own = round(times * self.steps)
        return {"train.steps": own, "optimizer.decay_steps": self.start + own}

    def retrying(self, **options: float) -> Fields:
        own = {OPTION + name: value for name, value in (self.retry | options).items()}
        return {"like": "retry"} | own | self.lasting(1)

    def case(self, variants: dict[str, Fields]) -> Fields:
        return {
            **self.fields,
            RATE: self.rate,
            **self.lasting(self.times),
            "sweep.pretrain_steps": self.start,
            "sweep.methods": ",".join(["teacher_forcing", *variants]),
            "sweep.variants": variants,
        }


_QM9 = {
    "data.path": "data/qm9",
    "data.tokeniser": "characters",
    "model.width": 96,
    "eval.samples": 32_768,
    "eval.batch_size": 512,
    "eval.measures": "examples/molecules.py:VALID,examples/molecules.py:DISTINCT",
}
_FLICKR8K = {
    "data.path": "data/flickr8k",
    "data.max_length": 20,
    "model.width": 128,
    "model.modulation": 512,
    "model.dropout": 0.2,
    "optimizer.weight_decay": 0.1,
}
_LORA = {
    "model.kind": "pretrained",
    "model.name": "distilbert/distilgpt2",
    "train.batch_size": 8,
    "train.log_every": 10,
    "eval.batch_size": 32,
    "eval.samples": 128,
    "eval.references": 128,
    "sweep.seeds": 3,
}
_STAR_TEXT = _LORA | {
    "data.path": "data/star_text",
    "data.prompt": "{source}: ",
    "eval.measures": "examples/star_as_text.py:RIGHT",
}
_E2E = _LORA | {
    "data.path": "data/e2e",
    "data.max_length": 60,
    "eval.max_length": 61,
    "eval.measures": "examples/slots.py:OUTPUTS_BY_SLOT",
}
RECIPES = {
    "qm9": Recipe(_QM9, 1_500, 1_000, 3, 0.01, {"attempts": 2}),
    "flickr8k": Recipe(_FLICKR8K, 1_000, 500, 2.5, 0.006, {"attempts": 2}),
    "star_text": Recipe(
        _STAR_TEXT, 300, 200, 1.75, 0.0005, {"attempts": 3, "samples": 2, "strictness": 1}
    ),
    "e2e": Recipe(_E2E, 150, 80, 2, 0.002, {"attempts": 2}),
}
_DRAWS = {
    "qm9": draws("attempts", temperature=(0.9, 0.7), min_p=(0.05, 0.2), best_of=(2,)),
    "star_text": draws("attempts", best_of=(3,)),
    "e2e": draws("attempts", temperature=(0.5,), best_of=(2,)),
}


def get_config() -> Config:
    cases = {
        name: each.case({"retry": each.retrying()} | _DRAWS.get(name, {}))
        for name, each in RECIPES.items()
    }
    return Config(
        optimizer=Optimizer(warmup_steps=20),
        train=Train(log_every=50, checkpoint_every=20_000, eval_every=0),
        eval=Eval(temperature=1.0, only="nll,attempts"),
        sweep=Sweep(seeds=5, primary="retry:nll", cases=cases),
    )
