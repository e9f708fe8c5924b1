"""Checks the losses and gradients of GRPO and of each divergence against TRL's, on fixed samples.

Both sides have a small random Llama with an adapter. TRL's trainers work out their own advantages
and earlier log-probabilities. Its functions for self-distillation are given the logits of
`transformers`. It needs the `benchmark` extra, and exits with 1 at a difference over 1e-4.

  python benchmarks/check_trl.py
"""

import contextlib
import dataclasses
import pathlib
import sys
import tempfile
from typing import Any

import internals
import numpy as np
import post_training_torch as theirs
import torch
from trl.experimental.sdft import loss_utils

_TOLERANCE, _PROMPTS, _GROUP, _LENGTH = 1e-4, 3, 4, 7
_GRPO: list[dict[str, Any]] = [
    {},
    {"scale_rewards": "none", "temperature": 0.7},
    {"num_iterations": 2, "epsilon": 0.1, "epsilon_high": 0.28},
    {"num_iterations": 2, "beta": 0.3, "temperature": 1.3},
    {"beta": 0.04},
]
_SELF: list[dict[str, Any]] = [
    {"beta": 1.0},
    *({"estimator": "top_k", "beta": x, "add_tail": y} for x in (0.0, 0.5, 1.0) for y in (0, 1)),
    {"estimator": "sampled"},
]

Found = tuple[float, dict[str, np.ndarray]]


@dataclasses.dataclass
class Sides:
    base: str
    data: str
    stack: contextlib.ExitStack
    random: np.random.Generator

    def run(self, kind: str, options: dict[str, Any], **more: Any) -> internals.Run:
        fields: internals.Fields = {
            "model.kind": "pretrained",
            "model.name": self.base,
            "data.path": self.data,
        }
        fields |= {"method.kind": kind, "train.batch_size": _PROMPTS, "model.lora_rank": 2}
        fields |= {f"method.options.{name}": x for name, x in options.items()}
        return internals.Run(fields | more, self.stack)

    def drawn(self, run: internals.Run) -> dict[str, np.ndarray]:
        like = run.adapter().items()
        return {name: self.random.normal(0, 0.1, x.shape).astype("f4") for name, x in like}

    def samples(self, count: int) -> list[list[int]]:
        """Of every length. The longest have no end token, which is 0."""
        rows = [self.random.integers(1, 64, n % _LENGTH + 1).tolist() for n in range(count)]
        return [row if len(row) == _LENGTH else [*row[:-1], 0] for row in rows]

    def trainer(
        self, model: Any, run: internals.Run, other: Any, rows: list, **options: Any
    ) -> Any:
        """It, and what gives its inputs, as if it drew these rows for the first batch's prompts."""
        prompts = [" ".join(map(str, x)) for x in run.unpadded(run.batch(0).source)]
        options |= {"per_device_train_batch_size": len(rows), "recomputes": False}
        trainer = theirs.trainer_of(self.base, model, prompts, other, **options)
        drawn = rows if isinstance(other, torch.nn.Module) else (rows, None, None)
        vars(trainer).update(_generate_single_turn=lambda *_: drawn)
        trainer.current_gradient_accumulation_steps = 1
        trainer.model.train()
        asked = [{"prompt": x} for x in np.repeat(prompts, len(rows) // _PROMPTS).tolist()]
        return trainer, lambda: trainer._generate_and_score_completions(asked)


def _with_gradient(loss: torch.Tensor, model: Any, names: list[str]) -> Found:
    slopes = torch.autograd.grad(loss, [*theirs.adapter_of(model, names).values()])
    return loss.item(), {name: x.numpy() for name, x in zip(names, slopes, strict=True)}


def grpo(sides: Sides, options: dict[str, Any]) -> tuple[Found, Found]:
    options = options | {"num_generations": _GROUP}
    run, rows = sides.run("grpo", options), sides.samples(_PROMPTS * _GROUP)
    start, then, now = (sides.drawn(run) for _ in range(3))
    then = then if "num_iterations" in options else now
    rewards = [0.1] * _GROUP + sides.random.normal(size=len(rows) - _GROUP).tolist()
    theirs.set_adapter(model := theirs.open_model(sides.base, "float32", 2), start)

    def reward(completions: list[str], **columns: Any) -> list[float]:
        return rewards

    trainer, draw = sides.trainer(model, run, reward, rows, **options)  # It keeps the start.
    theirs.set_adapter(model, then)
    inputs = draw()
    theirs.set_adapter(model, now)
    ours = run.on_samples(rows, now, start=start, drawer=then, rewards=rewards)
    return ours, _with_gradient(trainer.compute_loss(model, inputs), model, [*now])


def distillation(sides: Sides, options: dict[str, Any]) -> tuple[Found, Found]:
    """The teacher is the base."""
    run = sides.run("gkd", options | {"lmbda": 0.0}, **{"method.checkpoint": sides.base})
    now, rows = sides.drawn(run), sides.samples(_PROMPTS)
    theirs.set_adapter(model := theirs.open_model(sides.base, "float32", 2), now)
    teacher = theirs.open_model(sides.base, "float32")
    trainer, draw = sides.trainer(model, run, teacher, rows, **options)
    return run.on_samples(rows, now), _with_gradient(
        trainer.compute_loss(model, draw()), model, [*now]
    )


def self_distillation(sides: Sides, options: dict[str, Any]) -> tuple[Found, Found]:
    own: Any = {"teacher_prompt": "{target} {prompt}", "top_k": 5, "beta": 1.0, **options}
    run = sides.run("self_distillation", own | {"add_tail": bool(own.get("add_tail"))})
    start, now, rows, batch = (
        sides.drawn(run),
        sides.drawn(run),
        sides.samples(_PROMPTS),
        run.batch(0),
    )
    prompts, model = run.unpadded(batch.source), theirs.open_model(sides.base, "float32", 2)
    shown = [x[:-1] + y for x, y in zip(run.unpadded(batch.reference), prompts, strict=True)]

    def logits(weights: dict[str, np.ndarray], prompts: list[list[int]]) -> torch.Tensor:
        theirs.set_adapter(model, weights)
        pairs = zip(prompts, rows, strict=True)
        return torch.cat(
            [model(torch.tensor([x + y])).logits[0, len(x) - 1 : -1] for x, y in pairs]
        )

    wanted: Any = logits(start, shown).detach()
    both, alpha = (logits(now, prompts), wanted), {"distillation_alpha": own["beta"]}
    if own.get("estimator") == "top_k":
        top: Any = {"distillation_topk": 5, "distillation_add_tail": own["add_tail"]}
        losses = loss_utils.compute_topk_self_distillation_loss(both[0], wanted, **top, **alpha)
    elif own.get("estimator") == "sampled":
        tokens = torch.tensor([token for row in rows for token in row])
        losses = loss_utils.compute_sampled_token_self_distillation_loss(*both, tokens, **alpha)
    else:
        losses = loss_utils.compute_full_logit_self_distillation_loss(*both, **alpha)
    return run.on_samples(rows, now, start=start), _with_gradient(losses.mean(), model, [*now])


def main() -> None:
    cases = [(grpo, x) for x in _GRPO] + [(distillation, {"beta": x}) for x in (0.0, 0.3, 1.0)]
    worst = 0.0
    with contextlib.ExitStack() as stack:
        scratch = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))
        base = internals.write_model(scratch / "base", "tiny", weights=True, spread=0.4)
        data = internals.write_pairs(scratch, _LENGTH, prompt=range(2, 7))
        sides = Sides(str(base), str(data), stack, np.random.default_rng(0))
        for check, options in [*cases, *((self_distillation, x) for x in _SELF)]:
            (loss, slopes), (other, others) = check(sides, options)
            ours, wanted = (
                np.concatenate([x[n].ravel() for n in slopes]) for x in (slopes, others)
            )
            gaps = abs(loss - other), np.linalg.norm(ours - wanted) / np.linalg.norm(wanted)
            worst = float(np.max([worst, *gaps]))
            print(
                f"{check.__name__} {options}: a loss of {loss:.5f}, off by {gaps[0]:.1e}; the "
                f"gradient is off by {gaps[1]:.1e} of its norm",
                flush=True,
            )
    print(f"the largest difference is {worst:.1e}")
    sys.exit(0 if worst < _TOLERANCE else 1)


if __name__ == "__main__":
    main()
