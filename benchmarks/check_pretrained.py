"""Checks pretrained models against `transformers` and `peft`, in single precision.

Each model, with an adapter that is not zero, takes prompts of mixed lengths in one batch, by a pass
and by cached steps. PyTorch takes each row alone, with the adapter as we export it, and then
with the merged export. It needs the `benchmark` extra.

  python benchmarks/check_pretrained.py [--models=gpt2,qwen3,distilbert/distilgpt2] [--record]

`--record` writes the logits that the tests compare with.
"""

import argparse
import json
import pathlib
import runpy
import sys
import tempfile
from typing import Any

import jax
import numpy as np
import peft
import torch
import transformers

import ssjax
from ssjax import pretrained
from ssjax._src.core.decoder import features_along
from ssjax._src.evaluation.hub_layout import adapter_files, write_model

TESTS = pathlib.Path(__file__).parents[1] / "tests/models"
TINY = runpy.run_path(str(TESTS / "tiny.py"))
REAL = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M")
TOLERANCE, RANK, ALPHA, GREEDY = 1e-3, 2, 16, 12


def open_theirs(name: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


def with_adapter(base: Any, model: pretrained.Pretrained, adapter: dict[str, Any]) -> Any:
    """Our exported adapter, on the base that it names. It must hold all that `peft` would adapt."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in adapter_files(model._architecture, adapter):
            pathlib.Path(folder, name).write_bytes(content)
        adapted = peft.AutoPeftModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    flipped = model._architecture.model.layout.flipped
    usual = peft.get_peft_model(
        base, peft.LoraConfig(target_modules="all-linear", fan_in_fan_out=flipped)
    )
    ours, theirs = (set(peft.get_peft_model_state_dict(x)) for x in (adapted, usual))
    if ours != theirs:
        sys.exit(f"peft adapts other projections than we do: {sorted(ours ^ theirs)}")
    return adapted.eval()


def their_logits(model: Any, rows: list[tuple[list, list]]) -> np.ndarray:
    parts = [model(torch.tensor([p + c[:-1]])).logits[0, len(p) - 1 :] for p, c in rows]
    return torch.cat(parts).numpy()


def check(name: str, scratch: pathlib.Path) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """The largest difference of each kind, and their logits with and without the adapter."""
    model = pretrained.load(name, lora_rank=RANK, lora_alpha=ALPHA)
    architecture, adapter = model._architecture, TINY["trained_looking"](model.trained)
    if name in REAL:
        adapter = {each: 0.3 * x for each, x in adapter.items()}
    prompts = model.prompts(TINY["PROMPTS"])
    tokens: Any = model.completions(TINY["COMPLETIONS"])
    size, real = architecture.vocabulary, tokens != architecture.pad
    tokeniser = transformers.PreTrainedTokenizerFast.from_pretrained(name)
    their_prompts = [tokeniser(text).input_ids for text in TINY["PROMPTS"]]
    rows = list(zip(their_prompts, [row[row < size].tolist() for row in tokens], strict=True))

    @jax.jit
    def ours(trained: Any, frozen: Any) -> Any:
        decoder = model.decoder(trained, frozen, prompts, length=GREEDY)
        options: Any = {"feed": ssjax.teacher_forcing(), "epsilon": 1.0}
        return (
            decoder.readout(features_along(decoder, tokens)[real]),
            ssjax.rollout(jax.random.key(0), decoder, tokens, **options).logits[real],
            ssjax.greedy_decode(decoder, length=GREEDY).tokens,
            ssjax.log_probs(decoder, tokens)[real],
        )

    write_model(architecture, model.frozen | adapter, scratch)
    stated = transformers.GenerationConfig.from_pretrained(scratch)
    stated.max_new_tokens = GREEDY
    theirs, found, logits = open_theirs(name), {}, {}
    for case, trained in (("untuned", model.trained), ("adapted", adapter)):
        theirs = theirs if case == "untuned" else with_adapter(theirs, model, adapter)
        whole, stepped, greedy, log_probs = jax.device_get(ours(trained, model.frozen))
        logits[case] = expected = their_logits(theirs, rows)[:, :size]
        found[f"{case} pass"] = np.abs(whole - expected).max()
        found[f"{case} steps"] = np.abs(stepped - expected)[~np.isneginf(stepped)].max()
        outputs = (
            theirs.generate(input_ids=torch.tensor([p]), generation_config=stated)[0, len(p) :]
            for p in their_prompts
        )
        pairs = zip(greedy, outputs, strict=True)
        found[f"{case} greedy"] = sum(x[x < size].tolist() != y.tolist() for x, y in pairs)
    # ssjax gives no mass to the tokens that the exported folder tells `generate` to suppress.
    for case, opened in (("peft", theirs), ("merged", open_theirs(scratch))):
        exported = torch.tensor(their_logits(opened, rows))
        exported[:, stated.suppress_tokens or []] = -torch.inf
        likelihoods = exported.log_softmax(-1).numpy()[np.arange(real.sum()), tokens[real]]
        found[f"{case} likelihood"] = np.abs(likelihoods - log_probs).max()
    if np.abs(logits["adapted"] - logits["untuned"]).max() < 100 * TOLERANCE:
        sys.exit("the adapter changes too little to be checked")
    return found, logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join([*TINY["VARIANTS"], *REAL]))
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_default_matmul_precision", "highest")
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    path, failed = TESTS / "transformers_logits.json", []
    for name in options.models.split(","):
        with tempfile.TemporaryDirectory() as tiny, tempfile.TemporaryDirectory() as scratch:
            if variant := TINY["VARIANTS"].get(name):
                TINY["write_tiny"](tiny, **variant)
            found, logits = check(tiny if variant else name, pathlib.Path(scratch))
        print(f"{name}: " + ", ".join(f"{kind} {x:.1g}" for kind, x in found.items()), flush=True)
        failed += [f"{name} {kind}" for kind, x in found.items() if not x < TOLERANCE]
        if options.record and (variant or name == REAL[0]):
            some = logits["adapted" if variant else "untuned"][:, TINY["SAMPLED"]]
            recorded = json.loads(path.read_text()) if path.exists() else {}
            recorded[name.rpartition("/")[2]] = some.astype(float).round(5).tolist()
            lines = (f"{json.dumps(key)}: {json.dumps(x)}" for key, x in recorded.items())
            path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if failed:
        sys.exit(f"these differ from transformers: {', '.join(failed)}")


if __name__ == "__main__":
    main()
