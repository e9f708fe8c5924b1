"""A tiny chat model, and files of a few conversations."""

import json

from tokenizers import Tokenizer

from tests.commands import ssjax
from tests.models.tiny import write_tiny

TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|stop|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def turns(*texts, system=None):
    messages = [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(texts)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + messages}


CHATS = [
    turns("ab", "x", "cd", "yz", system="Be brief.") | {"topic": 1},
    turns("e", "zz") | {"topic": 2},
    turns("f", "y", "g", "x", "h", "zy") | {"topic": 3},
]


def write_chat_model(folder, **overrides):
    """Its markers `<|turn|>` and `<|stop|>` have the ids 257 and 258."""
    write_tiny(folder, "gpt2", n_layer=1, vocab_size=259, **overrides)
    tokeniser = Tokenizer.from_file(path := str(folder / "tokenizer.json"))
    tokeniser.add_special_tokens(["<|turn|>", "<|stop|>"])
    tokeniser.save(path)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def write_rows(folder, rows, *more, kind="chats"):
    """A dataset whose three splits are alike."""
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    given = [f"--{split}{kind}={folder / 'rows.jsonl'}" for split in ("", "val_", "test_")]
    assert ssjax("prepare", *given, "--keep_overlap", f"--out={folder / 'data'}", *more).json
    return folder / "data"
