"""Times LoRA on distilgpt2 and E2E beside `transformers` and `peft`, in turn, in one run.

Both sides start from the same weights and take the same batches, and must first agree on the loss.
ssjax is timed through the trainer's own loop. It needs the `benchmark` extra, and Linux.

  python benchmarks/benchmark_pretrained.py --data=PREPARED_E2E [--cases=forcing,pass] [--rounds=2]
"""

import argparse
import contextlib
import functools
import itertools
import json
import pathlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ssjax._src.data.batches import Batch
from ssjax._src.inference.decoding import Decoding, decode
from ssjax._src.inference.runner import Runner, Trained
from ssjax._src.models.pretrained.tensors import stored_name
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings.fields import build
from ssjax._src.training import loop, runtime
from ssjax._src.training.plan import Plan
from ssjax._src.training.trainer import Trainer

NAME, RANK, ALPHA, EPSILON = "distilbert/distilgpt2", 8, 16, 0.75
STEPS, TUNING = 4, 40  # In a round, and before decoding, so that outputs end as a tuned model's do.
_COMMON = {
    "model.kind": "pretrained",
    "model.name": NAME,
    "model.lora_rank": RANK,
    "model.lora_alpha": float(ALPHA),
    "data.max_length": 80,
    "optimizer.learning_rate": 2e-3,
    "optimizer.warmup_steps": 0,
    "train.batch_size": 8,
    "train.steps": 10**6,
    "train.checkpoint_every": 10**6,
    "train.eval_every": 0,
    "train.log_every": STEPS,
    "eval.batch_size": 64,
}
_COIN = {"method.feed": "coin_flip", "method.schedule.epsilon": EPSILON}
_TRAINING: dict[str, dict] = {"forcing": {}, "pass": _COIN | {"method.passes": 1}, "scan": _COIN}
# Each ratio's text, and the figures above and below its line.
_RATIOS = (
    ("teacher forcing is {:.2f} times as fast as PyTorch", "torch forcing", "ssjax forcing"),
    ("a coin with one pass takes {:.2f} times teacher forcing", "ssjax pass", "ssjax forcing"),
    ("a coin by the scan is {:.2f} times as fast as PyTorch", "torch scan", "ssjax scan"),
    ("greedy decoding is {:.2f} times as fast as generate", "torch greedy", "ssjax greedy"),
    ("training takes {:.2f} times PyTorch's memory", "ssjax memory", "torch memory"),
)


def theirs() -> Any:
    """Imported late, so that the process which measures our memory holds no PyTorch."""
    import benchmark_pretrained_torch

    return benchmark_pretrained_torch


def open_run(data: str, case: str, stack: contextlib.ExitStack) -> Trainer:
    plan = Plan.of(build(_COMMON | _TRAINING[case] | {"data.path": data}))
    return Trainer(plan, RunFolder(stack.enter_context(tempfile.TemporaryDirectory())), stack)


def batches_of(run: Trainer) -> Any:
    return run.plan.batches(run.plan.corpus.split("train"))


def unpadded(run: Trainer, rows: np.ndarray) -> list[list[int]]:
    return [row[row != run.plan.architecture.pad].tolist() for row in rows]


def rows_of(run: Trainer, batch: Batch) -> list:
    return list(zip(unpadded(run, batch.source), unpadded(run, batch.reference), strict=True))


def their_model(run: Trainer) -> Any:
    """With the run's adapter as it stands."""
    model, architecture = theirs().open_model(NAME, RANK, ALPHA), run.plan.architecture
    adapter = {n: x for n, x in run.state.parameters.items() if architecture.trains(n)}
    layout = architecture.model.layout
    theirs().set_adapter(model, {stored_name(layout, n): np.array(x) for n, x in adapter.items()})
    return model


def our_round(run: Trainer) -> tuple[float, float]:
    """The seconds that `STEPS` steps take, less compilation, and the first one's loss."""
    (losses,), seconds, _ = loop.stretch([run], lambda step: False)
    run.end_stretch(losses, seconds, must_save=False)
    return seconds, float(losses.total[0] / losses.tokens[0])


def timed(function: Callable, *arguments: Any) -> tuple[float, Any]:
    time.sleep(0.05)  # PyTorch's threads spin for a moment after their work.
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def require_same_loss(run: Trainer, model: Any) -> None:
    """After some training, so that the adapter counts. A coin is set to keep the reference."""
    rows = rows_of(run, batches_of(run)[run.progress.step][0])
    others = theirs().teacher_forcing(model, rows), theirs().coin_flip(model, rows, 1.0)
    ours = our_round(run)[1]
    print(f"loss: {ours:.5f} in ssjax and {others[0].item():.5f} in PyTorch", flush=True)
    if any(abs(ours - other.item()) > 1e-3 for other in others):
        sys.exit("the two sides do not compute the same loss")


def race(runs: dict[str, Trainer], rounds: int) -> dict[str, float]:
    """Seconds a step. All take turns on the same batches, so that a drift falls on all alike."""
    forcing = runs["forcing"]
    total, (seconds, _) = timed(our_round, forcing)
    print(f"the first {STEPS} steps compiled in {total - seconds:.0f} s", flush=True)
    model = their_model(forcing)
    require_same_loss(forcing, model)
    losses = {"forcing": theirs().teacher_forcing}
    if "scan" in runs:
        losses["scan"] = functools.partial(theirs().coin_flip, epsilon=EPSILON)
    steppers = {case: theirs().stepper(model, loss) for case, loss in losses.items()}
    batches, first = batches_of(forcing), forcing.progress.step
    for step in steppers.values():
        step(rows_of(forcing, batches[0][0]))
    # A program's first run still sets its products up, and touches its scratch memory.
    by_shape = {batches[i][1]: batches[i] for i in range(first, first + rounds * STEPS)}
    for run in runs.values():
        run.batches = itertools.cycle(by_shape.values())
        for _ in range(0, len(by_shape), STEPS):
            our_round(run)
    times: dict[str, list[float]] = {}
    for begin in range(first, first + rounds * STEPS, STEPS):
        ready = [batches[number] for number in range(begin, begin + STEPS)]
        for case, run in runs.items():
            run.batches = itertools.chain(ready, batches.between(begin + STEPS, 10**6))
            times.setdefault(f"ssjax {case}", []).append(our_round(run)[0] / STEPS)
        rows = [rows_of(forcing, batch) for batch, _ in ready]
        for case, step in steppers.items():
            times.setdefault(f"torch {case}", []).append(timed(list, map(step, rows))[0] / STEPS)
    for name, found in times.items():
        print(f"{name:<14} {np.mean(found):6.2f} s  ({min(found):.2f} to {max(found):.2f})")
    return {name: float(np.mean(found)) for name, found in times.items()}


def decoding(run: Trainer, records: int) -> dict[str, float]:
    while run.progress.step < TUNING:
        our_round(run)
    corpus, size = run.plan.corpus, run.config.eval.batch_size
    split = corpus.split("test").thinned(records)
    items, model = np.arange(len(split.ids)), Trained(run.plan.architecture, run.state.parameters)
    runner = Runner(mesh=run.plan.mesh, split=split, seed=0, batch_size=size)
    ours = functools.partial(runner, decode, [model], length=corpus.length, decoding=Decoding())
    ours(items[: runner.rows_at_once([model], len(items), corpus.length)])  # It compiles.
    seconds, tokens = timed(ours, items)
    generate = theirs().generator(their_model(run), size, corpus.length)
    other, outputs = timed(generate, unpadded(run, split.sources(items)))
    same = np.mean([a == b for a, b in zip(unpadded(run, tokens), outputs, strict=True)])
    print(
        f"greedy: {seconds:.1f} s in ssjax and {other:.1f} s in PyTorch for {len(items)} records "
        f"of {np.mean([len(row) for row in outputs]):.0f} tokens, of which {same:.1%} are the same"
    )
    if same < 0.97:
        sys.exit("the two sides do not find the same outputs")
    return {"ssjax greedy": seconds, "torch greedy": other}


def heavy_batches(run: Trainer) -> list[tuple[Batch, int]]:
    """Of the first 1,000 batches, the fullest of each shape, since those set a run's peak."""
    batches = map(batches_of(run).__getitem__, range(1000))
    ordered = sorted(batches, key=lambda b: sum(len(x) + len(y) for x, y in rows_of(run, b[0])))
    return list({capacity: (batch, capacity) for batch, capacity in ordered}.values())


def our_memory(run: Trainer) -> None:
    run.batches = itertools.cycle(heavy_batches(run))
    for _ in range(3):  # So that each shape comes again after all have been compiled.
        our_round(run)
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())
    print(1024 * int(kilobytes))


def memory(run: Trainer) -> dict[str, float]:
    """Each side's peak resident size in a process of its own, loading and compiling included."""
    batches = [rows_of(run, batch) for batch, _ in heavy_batches(run)]
    job = json.dumps({"model": [NAME, RANK, ALPHA], "batches": 3 * batches})
    commands = {
        "ssjax memory": [__file__, f"--data={run.config.data.path}", "--alone"],
        "torch memory": [theirs().__file__],
    }
    peaks = {}
    for name, command in commands.items():
        printed = subprocess.check_output([sys.executable, *command], input=job, text=True)
        peaks[name] = float(printed.split()[-1])
        print(f"{name:<14} {peaks[name] / 1e9:6.2f} GB", flush=True)
    return peaks


def main() -> None:
    every = [*_TRAINING, "greedy", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the prepared E2E dataset")
    parser.add_argument("--cases", default=",".join(every), help="some of %(default)s")
    parser.add_argument("--rounds", type=int, default=4, help=f"of {STEPS} steps each")
    parser.add_argument("--records", type=int, default=0, help="to decode; by default all")
    parser.add_argument("--alone", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    cases = options.cases.split(",")
    if not set(cases) <= set(every):
        parser.error(f"--cases takes some of {','.join(every)}")
    runtime.set_up()  # Both sides are timed with the commands' settings of the allocator.
    with contextlib.ExitStack() as stack:
        if options.alone:
            jax.config.update("jax_enable_compilation_cache", False)
            return our_memory(open_run(options.data, "forcing", stack))
        needed = [case for case in _TRAINING if case in ("forcing", *cases)]
        runs = {case: open_run(options.data, case, stack) for case in needed}
        figures = race(runs, options.rounds) if _TRAINING.keys() & cases else {}
        if "greedy" in cases:
            figures |= decoding(runs["forcing"], options.records)
        if "memory" in cases:
            figures |= memory(runs["forcing"])
    for text, above, below in _RATIOS:
        if above in figures:
            print(text.format(figures[above] / figures[below]))
    return None


if __name__ == "__main__":
    main()
