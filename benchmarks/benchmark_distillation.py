"""Times an on-policy distillation step beside TRL's GKD trainer, in turn, in one run.

The student is distilgpt2 with a LoRA of rank 8, and the teacher is the same after a little tuning.
Each step samples a completion for 8 prompts of E2E. The student has not learnt to stop, so nearly
every sample has the full length on both sides. They must first agree on the loss of a fixed batch.
It needs the `benchmark` extra.

  python benchmarks/benchmark_distillation.py --data=PREPARED_E2E --workdir=runs/benchmark
"""

import argparse
import contextlib
import pathlib
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import benchmark_pretrained_torch as theirs
import datasets
import numpy as np
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence
from trl.experimental.gkd import GKDConfig, GKDTrainer

from ssjax import lab
from ssjax._src.models.pretrained.tensors import stored_name
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings.fields import build
from ssjax._src.training import loop, runtime
from ssjax._src.training.plan import Plan
from ssjax._src.training.trainer import Trainer

NAME, RANK, ALPHA, BETA, RATE = "distilbert/distilgpt2", 8, 16, 0.5, 1e-4
LENGTH = 32  # A little more than E2E's references have on average.
_COMMON = {
    "model.kind": "pretrained",
    "model.name": NAME,
    "model.lora_rank": RANK,
    "model.lora_alpha": float(ALPHA),
    "data.max_length": LENGTH - 1,
    "optimizer.warmup_steps": 0,
    "train.batch_size": 8,
    "train.eval_every": 0,
    "train.log_every": 1,
}
_TEACHER = {"train.steps": 2, "optimizer.learning_rate": 2e-3}
_STUDENT = {
    "method.kind": "gkd",
    "method.options.lmbda": 1.0,
    "method.options.beta": BETA,
    "optimizer.learning_rate": RATE,
    "train.steps": 10**6,
    "train.checkpoint_every": 10**6,
}


def our_step(run: Trainer) -> tuple[float, float, float]:
    """Its seconds less compilation, the tokens that it scored, and its loss."""
    (losses,), seconds, _ = loop.stretch([run], lambda step: False)
    run.end_stretch(losses, seconds, must_save=False)
    return seconds, float(losses.tokens[0]), float(losses.total[0] / losses.tokens[0])


def their_model(run: Trainer, parameters: dict[str, Any]) -> Any:
    model, architecture = theirs.open_model(NAME, RANK, ALPHA), run.plan.architecture
    layout, names = architecture.model.layout, filter(architecture.trains, parameters)
    theirs.set_adapter(model, {stored_name(layout, n): np.array(parameters[n]) for n in names})
    return model


def their_batch(run: Trainer, step: int) -> dict[str, torch.Tensor]:
    """One of our batches, padded only to its longest row."""
    batch, _ = run.plan.batches(run.plan.corpus.split("train"))[step]
    prompts, targets = (
        [torch.tensor(row[row != run.plan.architecture.pad]).long() for row in rows]
        for rows in (batch.source, batch.reference)
    )
    left = pad_sequence(prompts, True, -1, "left")
    whole = pad_sequence([torch.cat(pair) for pair in zip(prompts, targets, strict=True)], True, -1)
    is_target = torch.arange(whole.shape[1]) >= (left >= 0).sum(1, keepdim=True)
    return {
        "prompts": left.clamp(0),
        "prompt_attention_mask": (left >= 0).long(),
        "input_ids": whole.clamp(0),
        "attention_mask": (whole >= 0).long(),
        "labels": whole.masked_fill((whole < 0) | ~is_target, -100),
    }


def their_trainer(run: Trainer, steps: int, folder: str) -> GKDTrainer:
    """Recomputation and dropout are off, and the teacher's adapter is merged: all in its favour."""
    assert run.teacher
    settings = GKDConfig(
        output_dir=folder,
        lmbda=1.0,
        beta=BETA,
        temperature=1.0,
        max_new_tokens=LENGTH,
        learning_rate=RATE,
        lr_scheduler_type="constant",
        max_steps=steps,
        per_device_train_batch_size=1,  # An example is the number of one of our batches.
        train_sampling_strategy="sequential",
        gradient_checkpointing=False,
        bf16=False,
        use_cpu=True,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    tokeniser = transformers.AutoTokenizer.from_pretrained(NAME, pad_token="<|endoftext|>")
    batches = [their_batch(run, 1 + step) for step in range(steps)]
    return GKDTrainer(
        model=their_model(run, run.state.parameters),
        teacher_model=their_model(run, run.teacher.parameters).merge_and_unload(),
        args=settings,
        data_collator=lambda examples: dict(batches[examples[0]["number"]]),
        train_dataset=datasets.Dataset.from_dict({"number": range(steps)}),
        processing_class=tokeniser,
    )


def require_same_loss(run: Trainer, trainer: GKDTrainer) -> None:
    """The two sides draw other samples, so they are compared on the first batch's references."""
    with torch.no_grad():
        other = trainer.compute_loss(trainer.model, their_batch(run, 0)).item()
    run.method.given.lmbda = 0.0
    ours = our_step(run)[2]
    run.method.given.lmbda = 1.0
    print(f"loss: {ours:.5f} in ssjax and {other:.5f} in TRL", flush=True)
    if abs(ours - other) > 1e-2 * other:
        sys.exit("the two sides do not compute the same loss")


def race(run: Trainer, trainer: GKDTrainer) -> np.ndarray:
    """`[steps, side, (seconds, tokens)]`. We take a step after each of theirs."""
    found: list[Any] = []
    now = {"began": time.perf_counter()}
    compute_loss: Callable = trainer.compute_loss

    def counting(model: Any, inputs: Any, **options: Any) -> Any:
        now["tokens"] = (inputs["labels"] != -100).sum().item()
        return compute_loss(model, inputs, **options)

    class InTurn(transformers.TrainerCallback):
        def on_step_end(self, *arguments: Any, **options: Any) -> None:
            other = time.perf_counter() - now["began"], now["tokens"]
            time.sleep(0.05)  # PyTorch's threads spin for a moment after their work.
            found.append((our_step(run)[:2], other))
            print(f"ssjax {found[-1][0][0]:.2f} s, TRL {other[0]:.2f} s", flush=True)
            now["began"] = time.perf_counter()

    vars(trainer).update(compute_loss=counting)
    trainer.add_callback(InTurn())
    trainer.train()
    return np.array(found[1:])  # The first step warms up.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the prepared E2E dataset")
    parser.add_argument("--workdir", required=True, type=pathlib.Path, help="to keep the teacher")
    parser.add_argument("--steps", type=int, default=8, help="to time on each side")
    options = parser.parse_args()
    runtime.set_up()  # Both sides are timed with the commands' settings of the allocator.
    common = _COMMON | {"data.path": options.data}
    if not RunFolder(options.workdir).checkpoints.steps():
        lab.train(build(common | _TEACHER), options.workdir)
    plan = Plan.of(build(common | _STUDENT | {"method.checkpoint": str(options.workdir)}))
    with contextlib.ExitStack() as stack:
        ours, other = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        run = Trainer(plan, RunFolder(ours), stack)
        trainer = their_trainer(run, options.steps + 1, other)
        require_same_loss(run, trainer)
        means = race(run, trainer).mean(0)
    for name, (seconds, tokens) in zip(("ssjax", "TRL"), means, strict=True):
        print(f"{name:<6} {seconds:5.2f} s a step, for {tokens:.0f} sampled tokens")
    print(f"an on-policy step is {means[1, 0] / means[0, 0]:.2f} times as fast as TRL's")


if __name__ == "__main__":
    main()
