"""Checks conversations and documents against `transformers`. It needs the `benchmark` extra.

  python benchmarks/real_text.py --chats=FILE --text=FILE [--checks=ids,nll,windows]

`--chats` is a JSON list of rows with `messages`, of which the first 50 with several answers are
taken. `ids` compares each answer and its prompt with `apply_chat_template`: under the model's own
template, and under those that TRL ships, for which the tokeniser is given their markers. `nll`
compares the answers' likelihood, and `windows` the perplexity of the text's first 50,000
characters. It prints JSON, and exits with 1 if a check fails.

The chat model's tokeniser is its published tokenizer.json. `AutoTokenizer` in `transformers` 5
builds another for it, which cuts white space before a digit differently.
"""

import argparse
import importlib.util
import json
import math
import pathlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from ssjax._src.data.examples import Conversation
from ssjax._src.data.pretrained import Base, BaseTokeniser
from ssjax._src.data.prompts import Prompts
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.models.pretrained.files import resolve
from ssjax.config import Data

CHAT_MODEL, TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
TEMPLATES = (
    "qwen3,qwen2_5,llama3,llama3_1,llama3_2,gemma3,phi3_5,smollm3,mistral_nemo,olmo3_instruct"
)
_MARKER = re.compile(r"<\|[\w]+\|>|<(?:start|end)_of_turn>|\[/?INST\]")
Messages = list[dict[str, Any]]


def turns(tokenizer: Any, messages: Messages) -> Iterator[tuple[list[int], list[int]]]:
    """For each answer, the ids of its prompt, and of the conversation up to and with it."""
    for place, message in enumerate(messages):
        if message["role"] == "assistant":
            yield (
                tokenizer.apply_chat_template(messages[:place], add_generation_prompt=True)[
                    "input_ids"
                ],
                tokenizer.apply_chat_template(messages[: place + 1])["input_ids"],
            )


def unequal_turns(template: str, chats: list[Messages], folder: pathlib.Path) -> int:
    """Ours must be all of their ids up to the answer's end token, after which they may go on."""
    theirs: Any = PreTrainedTokenizerFast.from_pretrained(CHAT_MODEL)
    if template:
        theirs.chat_template = template
        theirs.add_tokens(sorted(set(_MARKER.findall(template))), special_tokens=True)
        theirs.save_pretrained(folder)
    else:
        folder = resolve(CHAT_MODEL).folder
    state = Base(str(folder), "").state(Data(), "source", chat=True)
    prompts, unequal = Prompts(CheckedTokeniser(BaseTokeniser, state), chat=True), 0
    for messages in chats:
        answers = prompts.answers(Conversation(messages))
        for answer, (prompt, whole) in zip(answers, turns(theirs, messages), strict=True):
            ids = [*answer.prompt, *answer.ids]
            rest = theirs.decode(whole[len(ids) :], skip_special_tokens=True)
            # A token that spans the prompt's end belongs to the answer.
            is_begun = len(prompt) - 1 <= len(answer.prompt) <= len(prompt)
            unequal += ids != whole[: len(ids)] or bool(rest.strip()) or not is_begun
    return unequal


def our_nll(model: str, flag: str) -> float:
    command = [sys.executable, "-m", "ssjax", "evaluate", f"--model={model}", flag, "--only=nll"]
    return json.loads(subprocess.check_output(command))["nll"]


def chat_nll(chats: list[Messages], folder: pathlib.Path) -> dict[str, float]:
    """This template rewrites no turn, so `transformers` reads each conversation in one row."""
    (file := folder / "chats.json").write_text(json.dumps([{"messages": x} for x in chats]))
    tokenizer = PreTrainedTokenizerFast.from_pretrained(CHAT_MODEL)
    model = AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    total, count = 0.0, 0
    for messages in chats:
        spans = list(turns(tokenizer, messages))
        ids = torch.tensor([spans[-1][1]])
        labels = torch.full_like(ids, -100)
        for prompt, whole in spans:  # A line break follows the end token.
            labels[0, len(prompt) : len(whole) - 1] = ids[0, len(prompt) : len(whole) - 1]
        with torch.no_grad():
            scored = int((labels >= 0).sum())
            total, count = total + model(ids, labels=labels).loss.item() * scored, count + scored
    return {
        "ssjax": our_nll(CHAT_MODEL, f"--chats={file}"),
        "transformers": total / count,
        "tokens": count,
    }


def windowed_nll(text: str, folder: pathlib.Path) -> dict[str, float]:
    """Windows of 1,024 tokens that overlap by one, between a start and an end token."""
    (file := folder / "document.txt").write_text(text)
    tokenizer = AutoTokenizer.from_pretrained(TEXT_MODEL)
    model = AutoModelForCausalLM.from_pretrained(TEXT_MODEL)
    ids = [tokenizer.bos_token_id, *tokenizer(text)["input_ids"], tokenizer.eos_token_id]
    windows = [torch.tensor([ids[first : first + 1024]]) for first in range(0, len(ids) - 1, 1023)]
    with torch.no_grad():
        total = sum(model(x, labels=x).loss.item() * (x.shape[1] - 1) for x in windows)
    nll, count = our_nll(TEXT_MODEL, f"--text={file}"), len(ids) - 1
    return {
        "ssjax": nll,
        "transformers": total / count,
        "tokens": count,
        "perplexity": math.exp(nll),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", type=pathlib.Path, required=True)
    parser.add_argument("--text", type=pathlib.Path, required=True)
    parser.add_argument("--checks", default="ids,nll,windows")
    parser.add_argument("--templates", default=TEMPLATES)
    flags = parser.parse_args()
    rows = (row["messages"] for row in json.loads(flags.chats.read_bytes()))
    chats = [x for x in rows if sum(m["role"] == "assistant" for m in x) > 1][:50]
    found: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        if "ids" in flags.checks:
            trl: Any = importlib.util.find_spec("trl")
            shipped = pathlib.Path(trl.origin).with_name("chat_templates")
            texts = {n: (shipped / f"{n}.jinja").read_text() for n in flags.templates.split(",")}
            found["unequal_turns"] = {
                name: unequal_turns(text, chats, folder / name)
                for name, text in ({"own": ""} | texts).items()
            }
        if "nll" in flags.checks:
            found["nll"] = chat_nll(chats, folder)
        if "windows" in flags.checks:
            found["windows"] = windowed_nll(flags.text.read_text()[:50_000].strip(), folder)
    print(json.dumps({"conversations": len(chats), **found}, indent=1))
    gaps = [abs(x["ssjax"] - x["transformers"]) for x in found.values() if "ssjax" in x]
    sys.exit(any(found.get("unequal_turns", {}).values()) or max(gaps, default=0) > 1e-3)


if __name__ == "__main__":
    main()
