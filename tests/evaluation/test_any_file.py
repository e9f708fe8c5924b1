"""Published models and runs, on files of text, pairs and conversations."""

import json

import jax
import jiwer
import numpy as np
import pytest
from tokenizers import Tokenizer

import ssjax as library
from ssjax import lab, pretrained
from ssjax._src.training import plan
from tests.chats import CHATS, turns, write_chat_model, write_rows
from tests.commands import ssjax, updates
from tests.tuning import config_of, tune

POSITIONS = 128


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("model"), n_positions=POSITIONS)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("chats"), CHATS)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, data, model):
    workdir = tmp_path_factory.mktemp("tuned")
    fields = {"train__steps": 60, "model__lora_rank": 0, "model__dropout": 0, "data__max_length": 0}
    assert tune(workdir, data, model, **fields, train__log_every=60).json
    return workdir


def losses(model, ids):
    """Of each id but the first, from the library alone."""
    loaded = pretrained.load(model)
    decoder = loaded.decoder(loaded.trained, loaded.frozen, np.array([ids[:1]]), length=len(ids))
    return -jax.jit(lambda x: library.log_probs(decoder, x))(np.array([ids[1:]]))[0]


def test_a_document_s_perplexity_counts_every_token_once(tmp_path, model):
    text = "One line\nand the é next. " * 9
    (file := tmp_path / "book.txt").write_text(text.strip())
    scores = ssjax("evaluate", f"--model={model}", f"--text={file}").json
    ids = [256, *Tokenizer.from_file(str(model / "tokenizer.json")).encode(text.strip()).ids, 256]
    windows = [ids[first : first + POSITIONS] for first in range(0, len(ids) - 1, POSITIONS - 1)]
    total = sum(float(losses(model, window).sum()) for window in windows)
    assert (len(windows), scores["depends_on"]["window"]) == (2, POSITIONS - 1)
    assert scores["nll"] == pytest.approx(total / (len(ids) - 1), rel=1e-5)
    assert scores["bits_per_byte"] == pytest.approx(total / np.log(2) / (len(ids) - 1), rel=1e-5)


def test_a_continuation_is_scored_against_the_rest_of_its_text(tmp_path, model):
    asked = [f"--model={model}", "--max_length=6", "--noas_chat"]
    said = ssjax("generate", *asked, "ab").json["caption"]
    (file := tmp_path / "texts.jsonl").write_text(json.dumps({"text": "abcdefghijk"}))
    asked = [f"--model={model}", f"--text={file}", "--prefix_tokens=2", "--max_length=4"]
    scores = ssjax("evaluate", *asked, "--only=cer", f"--out={tmp_path / 'out'}").json
    (output,) = json.loads((tmp_path / "out/captions.json").read_text())
    assert f"ab{output['caption']}" == said and "nll" not in scores
    assert scores["cer"] == pytest.approx(jiwer.cer("cdef", output["caption"]))


def test_a_tuned_chat_model_answers_each_turn_after_its_history(tuned, data):
    run, messages = lab.load(tuned), CHATS[2]["messages"]
    assert run.generate([messages[:1], messages[:3], messages]) == ["y", "x", "zy"]
    assert run.generate("e") == ["zz"]
    found = ssjax("generate", f"--workdir={tuned}", f"--chats={data.parent / 'rows.jsonl'}").lines
    assert [line["caption"] for line in found] == ["yz", "zz", "zy"]
    answers = [
        (c["messages"][:n], m["content"])
        for c in CHATS
        for n, m in enumerate(c["messages"])
        if m["role"] == "assistant"
    ]
    total = -run.log_prob(*zip(*answers, strict=True)).sum()
    scores = run.evaluate(only="nll,exact_match")
    assert scores["exact_match"] == 1
    assert scores["nll"] == pytest.approx(total / sum(len(x) + 1 for _, x in answers), rel=1e-3)


def test_a_run_on_another_file_counts_what_it_has_seen_and_what_cannot_fit(tmp_path, tuned):
    rows = [*CHATS[1:], turns("i", "z" * POSITIONS), turns("j" * 90, "x"), turns("k", "y" * 90)]
    (file := tmp_path / "more.jsonl").write_text("\n".join(map(json.dumps, rows)))
    done = ssjax("evaluate", f"--workdir={tuned}", f"--chats={file}", "--only=nll,cut_outputs")
    assert (done.json["left_out"], done.json["seen_in_training"]) == (1, 2)
    assert np.isfinite(done.json["nll"]) and "1 of 7 test targets are left out" in done.err
    (text := tmp_path / "text.txt").write_text("Plain text.")
    assert lab.load(tuned).evaluate(text=text, only="perplexity")["perplexity"] > 1


def test_rows_that_fit_alone_train_together_as_they_score(tmp_path, model):
    rows = [turns("j" * 90, "x"), turns("k", "y" * 90), turns("i", "z" * POSITIONS)]
    data = write_rows(tmp_path, rows)
    fields = {"train__steps": 1, "train__batch_size": 2, "data__max_length": 0, "model__dropout": 0}
    done = tune(tmp_path / "run", data, model, **fields)
    assert done.json and "1 of 3 train targets are left out" in done.err
    first = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[0])
    untuned = lab.load(tmp_path / "run", 0).evaluate(only="nll")
    assert first["loss"] == pytest.approx(untuned["nll"], rel=1e-5)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--model=MODEL", "--model needs something to score"),
        ("--model=MODEL --workdir=RUN --data=DATA", "--workdir is for a run"),
        ("--model=RUN --data=DATA", "is a run; use --workdir"),
        ("--workdir=RUN --prompt=x", "--prompt is for --model"),
        ("--workdir=RUN --data=DATA --text=x", "give only one"),
        ("--workdir=RUN --only=cidre", "--only"),
        ("--workdir=RUN --only=kl", "--only: kl is not measured on this data"),
        ("--workdir=RUN --prefix_tokens=3", "prefix_tokens is for a dataset of plain text"),
        ("--workdir=RUN --out=DATA", "is not empty"),
    ],
)
def test_what_makes_no_sense_is_refused(model, data, tuned, arguments, complaint):
    for name, path in {"MODEL": model, "DATA": data, "RUN": tuned}.items():
        arguments = arguments.replace(name, str(path))
    done = ssjax("evaluate", *arguments.split())
    assert done.status == 2 and complaint in done.err


def test_a_user_s_model_with_a_base_gets_its_tokens_and_its_chat_template(tmp_path, data, model):
    (file := tmp_path / "mine.py").write_text(
        "import jax.numpy as jnp, ssjax\nfrom flax import nnx\n\n"
        "class Mine(nnx.Module):\n    has_base = True\n"
        "    def __init__(self, context, rngs):\n"
        "        self.table = nnx.Param(jnp.zeros((context.vocabulary,) * 2))\n"
        "    def decoder(self, source, length, dropout_keys):\n"
        "        return ssjax.Decoder(state=source[:, 0], embed=lambda x: self.table[x],\n"
        "            step=lambda state, x, position: (state, x), readout=lambda x: x)\n"
    )
    assert tune(tmp_path / "run", data, model, model__kind=f"{file}:Mine").json
    run = lab.load(tmp_path / "run", 0, trust_code=True)
    # Two of its 259 equally likely ids end an answer.
    expected = np.log(1 / 259) + np.log(2 / 259)
    assert run.log_prob(turns("q"), "x") == pytest.approx([expected])


def test_an_export_has_the_template_that_its_run_used(tmp_path, data, model):
    assert tune(tmp_path / "run", data, model, data__chat_template="plain", data__max_length=0).json
    lab.load(tmp_path / "run").export(tmp_path / "out")
    scores = ssjax("evaluate", f"--model={tmp_path / 'out'}", f"--data={data}", "--only=nll").json
    assert scores["nll"] == pytest.approx(
        lab.load(tmp_path / "run").evaluate(only="nll")["nll"], rel=1e-4
    )


@pytest.mark.slow
def test_turns_that_share_their_history_train_as_they_do_apart(tmp_path, data, model, monkeypatch):
    fields = {"model__dropout": 0, "train__steps": 3, "model__lora_rank": 0}
    assert tune(tmp_path / "apart", data, model, **fields).json
    monkeypatch.setattr(plan, "_SMALL", 0)
    large = plan.Plan.of(config_of(data, model, **fields))
    assert large.batches(large.corpus.split("train"))[0].shares_prompts
    assert tune(tmp_path / "shared", data, model, **fields).json
    apart, shared = ([line["loss"] for line in updates(tmp_path / x)] for x in ("apart", "shared"))
    assert shared == pytest.approx(apart, rel=1e-4)
