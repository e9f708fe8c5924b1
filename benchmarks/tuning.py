"""Times the tuning and the decoding of DistilGPT-2, on the prepared E2E dataset.

Unless they are --alone, all but `guard` need the `benchmark` extra. Where both sides train, they
must first agree on the loss.

  python benchmarks/tuning.py lora --data=PREPARED_E2E [--cases=forcing,pass] [--rounds=2] [--alone]
  python benchmarks/tuning.py command --data=PREPARED_E2E
  python benchmarks/tuning.py long --data=PREPARED_E2E
  python benchmarks/tuning.py guard --data=PREPARED_E2E [--cases=guard,firing,channel]
"""

import argparse
import collections
import contextlib
import functools
import importlib
import itertools
import json
import pathlib
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import internals
import jax
import numpy as np
import timing
from internals import Run
from timing import Sides, timed

import ssjax

NAME, RANK, ALPHA, EPSILON = "distilbert/distilgpt2", 8, 16, 0.75
STEPS, TUNING = 4, 40  # In a round, and before decoding, so that outputs end as a tuned model's do.
_ADAPTED = {
    "model.kind": "pretrained",
    "model.name": NAME,
    "model.lora_rank": RANK,
    "model.lora_alpha": float(ALPHA),
    "optimizer.learning_rate": 2e-3,
    "optimizer.warmup_steps": 0,
    "train.batch_size": 8,
    "train.eval_every": 0,
}
_LORA = _ADAPTED | {"data.max_length": 80, "train.log_every": STEPS, "eval.batch_size": 64}
_COIN = {"method.feed": "coin_flip", "method.schedule.epsilon": EPSILON}
_TRAINING: dict[str, dict] = {"forcing": {}, "pass": _COIN | {"method.passes": 1}, "scan": _COIN}
# Each ratio's text, and the figures above and below its line.
_RATIOS = (
    ("teacher forcing is {:.2f} times as fast as PyTorch", "torch forcing", "ssjax forcing"),
    ("a coin with one pass takes {:.2f} times teacher forcing", "ssjax pass", "ssjax forcing"),
    ("a coin by the scan is {:.2f} times as fast as PyTorch", "torch scan", "ssjax scan"),
    ("greedy decoding is {:.2f} times as fast as generate", "torch greedy", "ssjax greedy"),
    ("sampling is {:.2f} times as fast as generate", "torch samples", "ssjax samples"),
    ("with top-p, it is {:.2f} times as fast", "torch top-p", "ssjax top-p"),
    ("training takes {:.2f} times PyTorch's memory", "ssjax memory", "torch memory"),
)
_WRAPPERS: dict[str, Callable[[ssjax.Decoder], ssjax.Decoder]] = {
    "plain": lambda decoder: decoder,
    "guard": ssjax.guard,
    "firing": functools.partial(ssjax.guard, threshold=1e6),
    "channel": ssjax.noisy_channel,
}


def rows_of(run: Run, batch: Any) -> list:
    return list(zip(run.unpadded(batch.source), run.unpadded(batch.reference), strict=True))


def require_same_loss(ours: float, others: list[float], tolerance: float) -> None:
    print(f"loss: {ours:.5f} in ssjax and {others[0]:.5f} in PyTorch", flush=True)
    if any(abs(ours - other) > tolerance for other in others):
        sys.exit("the two sides do not compute the same loss")


def their_updates(theirs: Any, run: Run, cases: list[str]) -> dict[str, Callable]:
    """The losses are compared after some training, so that the adapter counts, and at epsilon 1."""
    model = theirs.open_model(NAME, RANK, ALPHA, run.adapter())
    rows = rows_of(run, run.batch(run.steps))
    others = theirs.teacher_forcing(model, rows), theirs.coin_flip(model, rows, 1.0)
    require_same_loss(run.round().losses[0], [other.item() for other in others], 1e-3)
    losses = {"forcing": theirs.teacher_forcing}
    if "scan" in cases:
        losses["scan"] = functools.partial(theirs.coin_flip, epsilon=EPSILON)
    updates = {case: theirs.stepper(model, loss) for case, loss in losses.items()}
    for update in updates.values():
        update(rows_of(run, run.batch(0)))
    return updates


def race(theirs: Any, runs: dict[str, Run], rounds: int) -> dict[str, float]:
    """Seconds a step. All sides take the same batches."""
    forcing, updates = runs["forcing"], {}
    whole, first = timed(forcing.round)
    print(f"the first {STEPS} steps compiled in {whole - first.seconds:.0f} s", flush=True)
    if theirs:
        updates = their_updates(theirs, forcing, list(runs))
    else:
        forcing.round()  # So that the same batches follow.
    end = forcing.steps + rounds * STEPS
    ready = [forcing.batch(number) for number in range(forcing.steps, end)]
    by_shape = {batch.capacity: batch for batch in ready}

    def our_rounds(run: Run) -> Iterator[float]:
        # A program's first run still sets its products up, and touches its scratch memory.
        run.feed(itertools.cycle(by_shape.values()))
        for _ in range(0, len(by_shape), STEPS):
            run.round()
        run.feed(itertools.chain(ready, map(forcing.batch, itertools.count(end))))
        return (run.round().a_step for _ in range(rounds))

    def their_rounds(update: Callable) -> Iterator[float]:
        for begin in range(0, len(ready), STEPS):
            rows = [rows_of(forcing, batch) for batch in ready[begin : begin + STEPS]]
            yield timed(list, map(update, rows))[0] / STEPS

    sides: Sides = {f"ssjax {case}": our_rounds(run).__next__ for case, run in runs.items()}
    sides |= {f"torch {case}": their_rounds(each).__next__ for case, each in updates.items()}
    times = timing.in_turn(sides, rounds)
    for name, found in times.items():
        print(f"{name:<14} {np.mean(found):6.2f} s  ({min(found):.2f} to {max(found):.2f})")
    return {name: float(np.mean(found)) for name, found in times.items()}


def decoding(theirs: Any, run: Run, records: int) -> dict[str, float]:
    while run.steps < TUNING:
        run.round()
    corpus, size = run.plan.corpus, run.plan.config.eval.batch_size
    split = corpus.split("test").thinned(records)
    items, (ours, at_once) = np.arange(len(split.ids)), run.decoder(split)
    ours(items[:at_once])  # It compiles.
    seconds, tokens = timed(ours, items)
    found = run.unpadded(tokens)
    mean = np.mean([len(row) for row in found])
    print(f"greedy: {seconds:.1f} s in ssjax for {len(items)} records of {mean:.0f} tokens")
    if not theirs:
        return {"ssjax greedy": seconds}
    model = theirs.open_model(NAME, RANK, ALPHA, run.adapter())
    generate = theirs.generator(model, size, corpus.length)
    other, outputs = timed(generate, run.unpadded(split.sources(items)))
    same = np.mean([a == b for a, b in zip(found, outputs, strict=True)])
    print(f"greedy: {other:.1f} s in PyTorch, and {same:.1%} of the outputs are the same")
    if same < 0.97:
        sys.exit("the two sides do not find the same outputs")
    return {"ssjax greedy": seconds, "torch greedy": other}


def sampling(theirs: Any, run: Run, rounds: int) -> dict[str, float]:
    """Seconds for 8 samples of each of 16 test records, the prompts' pass included."""
    while run.steps < TUNING:
        run.round()
    split, length = run.plan.corpus.split("test").thinned(16), run.plan.corpus.length
    prompts, seeds = run.unpadded(split.sources(np.arange(16))), itertools.count()

    def ours(**options: Any) -> list[list[int]]:
        return run.unpadded(
            run.several(split, next(seeds), samples=8, **options).reshape(-1, length)
        )

    ways: dict[str, Callable] = {"ssjax": ours}
    if theirs:
        model = theirs.open_model(NAME, RANK, ALPHA, run.adapter())
        drawing = {"do_sample": True, "top_k": 0, "num_return_sequences": 8}
        ways["torch"] = functools.partial(theirs.generator(model, 16, length), prompts, **drawing)
    lengths = collections.defaultdict[str, list[int]](list)

    def one_round(name: str, draw: Callable) -> float:
        seconds, drawn = timed(draw)
        lengths[name] += map(len, drawn)
        return seconds

    sides: Sides = {}
    for case, top_p in (("samples", 1.0), ("top-p", 0.9)):
        ours(top_p=top_p)  # It compiles.
        for side, way in ways.items():
            draw = functools.partial(way, top_p=top_p)
            sides[f"{side} {case}"] = functools.partial(one_round, f"{side} {case}", draw)
    means = {name: float(np.mean(x)) for name, x in timing.in_turn(sides, rounds).items()}
    for name, seconds in means.items():
        print(f"{name:<14} {seconds:6.2f} s, for samples of {np.mean(lengths[name]):.1f} tokens")
    return means


def heavy_batches(run: Run) -> list:
    """Of the first 1,000 batches, the fullest of each shape, since those set a run's peak."""
    batches = map(run.batch, range(1000))
    ordered = sorted(batches, key=lambda b: sum(len(x) + len(y) for x, y in rows_of(run, b)))
    return list({batch.capacity: batch for batch in ordered}.values())


def our_memory(run: Run) -> None:
    run.feed(itertools.cycle(heavy_batches(run)))
    for _ in range(3):  # So that each shape comes again after all have been compiled.
        run.round()
    print(timing.own_peak_bytes())


def memory(theirs: Any, run: Run) -> dict[str, float]:
    """Each side's peak resident size in a process of its own, loading and compiling included."""
    batches = [rows_of(run, batch) for batch in heavy_batches(run)]
    job = {"model": {"name": NAME, "rank": RANK, "alpha": ALPHA}, "batches": 3 * batches}
    data, peaks = f"--data={run.plan.config.data.path}", {}
    commands = {"ssjax memory": [__file__, "lora", data, "--alone", "--our_memory"]}
    commands |= {"torch memory": [theirs.__file__]} if theirs else {}
    for name, command in commands.items():
        printed = subprocess.check_output(
            [sys.executable, *command], input=json.dumps(job).encode()
        )
        peaks[name] = float(printed.split()[-1])
        print(f"{name:<14} {peaks[name] / 1e9:6.2f} GB", flush=True)
    return peaks


def lora(options: argparse.Namespace) -> None:
    """An adapter's train step, greedy decoding and memory, beside `transformers` and `peft`.

    Both sides start from the same weights. `memory` needs Linux.
    """
    internals.set_up()
    theirs = None if options.alone else importlib.import_module("tuning_torch")
    fields, cases = _LORA | {"data.path": options.data}, options.cases
    with contextlib.ExitStack() as stack:
        if options.our_memory:
            jax.config.update("jax_enable_compilation_cache", False)
            our_memory(Run(fields, stack, ahead=True))
            return
        needed = [case for case in _TRAINING if case in ("forcing", *cases)]
        runs = {case: Run(fields | _TRAINING[case], stack) for case in needed}
        figures = race(theirs, runs, options.rounds) if _TRAINING.keys() & cases else {}
        if "greedy" in cases:
            figures |= decoding(theirs, runs["forcing"], options.records)
        if "samples" in cases:
            figures |= sampling(theirs, runs["forcing"], options.rounds)
        if "memory" in cases:
            figures |= memory(theirs, runs["forcing"])
    for text, above, below in _RATIOS:
        if above in figures and below in figures:
            print(text.format(figures[above] / figures[below]))


def command(options: argparse.Namespace) -> None:
    """Whole `train` commands with no validation, in steps of `peft`, which are timed between them.

    An empty cache has no compiled program and no tokens. The model has been downloaded.
    """
    from huggingface_hub.constants import HF_HUB_CACHE

    internals.set_up()
    theirs, fields = importlib.import_module("tuning_torch"), _LORA | {"data.path": options.data}
    update = theirs.stepper(theirs.open_model(NAME, RANK, ALPHA, {}), theirs.teacher_forcing)
    with contextlib.ExitStack() as stack:
        run, scratch = Run(fields, stack), stack.enter_context(tempfile.TemporaryDirectory())
        batches, found = (rows_of(run, run.batch(x)) for x in itertools.count()), dict[str, float]()
        update(rows_of(run, run.batch(60)))  # It warms up. The timed ones are the command's 60.
        steps = [timed(update, next(batches))[0] for _ in range(15)]
        for count, state in ((1, "an empty"), (1, "a full"), (60, "an empty")):
            cache = f"{scratch}/cache{count}"
            found[f"{count} steps with {state} cache"] = timing.command(
                *("train", "--config=e2e", f"--config.data.path={options.data}"),
                *(f"--config.train.steps={count}", "--config.train.eval_every=0"),
                f"--workdir={scratch}/{len(found)}",
                environment=dict.fromkeys(("XDG_CACHE_HOME", "JAX_COMPILATION_CACHE_DIR"), cache)
                | {"HF_HUB_CACHE": HF_HUB_CACHE},
            ).wall_seconds
            steps += [timed(update, next(batches))[0] for _ in range(15)]
    print(f"peft: {np.mean(steps):.2f} s a step ({min(steps):.2f} to {max(steps):.2f})")
    for name, seconds in found.items():
        print(f"{name}: {seconds:.1f} s, or {seconds / np.mean(steps):.1f} steps of peft")


def long(options: argparse.Namespace) -> None:
    """A step on two rows of 1,023 tokens, beside PyTorch's fused attention; and scratch memory.

    The rows are windows of E2E's records, as one document.
    """
    internals.set_up()
    theirs = importlib.import_module("tuning_torch")
    with contextlib.ExitStack() as stack:
        scratch = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))
        records = np.array_split(internals.sources_of(options.data, "train"), 20)
        (scratch / "text.txt").write_text("".join(" ".join(x) + "\n" for x in records))
        timing.command("prepare", f"--text={scratch}/text.txt", f"--out={scratch}/data")
        fields = _LORA | {
            "data.path": f"{scratch}/data",
            "train.batch_size": 2,
            "train.log_every": 1,
        }
        short, run = (Run(fields | {"data.max_length": x}, stack) for x in (511, 1023))
        whole = (
            x for x in map(run.batch, range(100)) if x.source.all() and x.reference.max() < 50256
        )
        run.feed(itertools.repeat(batch := next(whole)))
        rows = [
            ([int(x) - 1], y.tolist()) for x, y in zip(batch.source, batch.reference, strict=True)
        ]
        model = theirs.open_model(NAME, RANK, ALPHA, run.adapter())
        require_same_loss(run.round().losses[0], [theirs.teacher_forcing(model, rows).item()], 1e-3)
        update = theirs.stepper(model, theirs.teacher_forcing)
        sides: Sides = {
            "ssjax": lambda: run.round().a_step,
            "torch": lambda: timed(update, rows)[0],
        }
        ours, other = (np.median(x[1:]) for x in timing.in_turn(sides, 4).values())
        less, more = (x.bytes_of_step()["temporary_bytes"] / 1e9 for x in (short, run))
    kernel = model.config._attn_implementation
    print(
        f"a step: {ours:.2f} s, and {other:.2f} s with {kernel}: {other / ours:.2f} times as fast"
    )
    print(
        f"scratch is {more:.2f} GB, and {less:.2f} GB at half the length: {more / less:.2f} times"
    )


def guard(options: argparse.Namespace) -> None:
    """Decoding with a guard and without. Times are for each step taken.

    A greedy search takes likely tokens, so the usual guard checks each and replaces none. `firing`
    replaces every token, which is the most that a guard can cost.
    """
    from ssjax import pretrained

    model, length, rows = pretrained.load(NAME, prompt="{source}\n"), options.length, options.rows
    sources = internals.sources_of(options.data, "val")
    prompts = model.prompts(sources[:: len(sources) // rows][:rows])
    pad, outputs = model.completions(["", "a"])[0, -1], {}

    @functools.partial(jax.jit, static_argnums=0)
    def decode(case: str, trained: Any, frozen: Any, ids: jax.Array) -> jax.Array:
        decoder = _WRAPPERS[case](model.decoder(trained, frozen, ids, length=length))
        if options.beams == 1:
            return ssjax.greedy_decode(decoder, length=length).tokens
        return ssjax.beam_search(decoder, length=length, beams=options.beams).tokens

    def one_round(case: str) -> float:
        weights = model.trained, model.frozen
        seconds, outputs[case] = timed(lambda: np.asarray(decode(case, *weights, prompts)))
        return seconds / (outputs[case] != pad).sum(1).max()

    sides: Sides = {case: functools.partial(one_round, case) for case in ("plain", *options.cases)}
    timing.in_turn(sides, 1)  # It compiles.
    times = timing.in_turn(sides, options.rounds)
    for case, found in times.items():
        ratio = statistics.median(np.divide(found, times["plain"]))
        same = (outputs[case] == outputs["plain"]).all(1).sum()
        print(
            f"{case}: {1000 * statistics.median(found):.0f} ms a step, {ratio:.2f} times plain; "
            f"{same} of {rows} outputs are the same"
        )


def main() -> None:
    parser, adapted, guarded, *others = timing.subcommands(__doc__, lora, guard, command, long)
    for each in (adapted, guarded, *others):
        each.add_argument("--data", required=True, help="the prepared E2E dataset")
    adapted.add_argument("--alone", action="store_true", help=timing.ALONE)
    timing.add_choices(adapted, "--cases", [*_TRAINING, "greedy", "samples", "memory"])
    adapted.add_argument("--rounds", type=int, default=4, help=f"of {STEPS} steps each")
    adapted.add_argument("--records", type=int, default=0, help="to decode; by default all")
    adapted.add_argument("--our_memory", action="store_true", help=argparse.SUPPRESS)
    timing.add_choices(guarded, "--cases", _WRAPPERS, "guard,firing")
    for name, default in {"rows": 16, "length": 32, "beams": 1, "rounds": 5}.items():
        guarded.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
