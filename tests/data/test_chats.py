"""Conversations and rows with columns, as ids. Nothing is trained."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer

from ssjax._src.data import templates
from ssjax._src.data.batches import Batches
from ssjax._src.errors import UserError
from ssjax._src.runs.base import corpus_of
from ssjax._src.settings.fields import build
from tests.chats import CHATS, TEMPLATE, turns, write_chat_model, write_rows


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("chats"), CHATS)


def opened(data, model=None, template=None, **fields):
    fields = {f"data.{name}": x for name, x in fields.items()} | {"data.path": str(data)}
    if template:
        (path := data.parent / f"{abs(hash(template))}.jinja").write_text(template)
        fields["data.chat_template"] = str(path)
    own = {"model.kind": "pretrained", "model.name": str(model)}
    return corpus_of(build(fields | (own if model else {"data.tokeniser": "characters"})))


def written(model, split):
    """Each row's prompt and target, spelt by the published tokeniser."""
    loaded = Tokenizer.from_file(str(model / "tokenizer.json"))
    rows = zip(split.prompts[split.items].lists(), split.rows.lists(), strict=True)
    return [tuple(loaded.decode(ids, skip_special_tokens=False) for ids in row) for row in rows]


def test_each_answer_is_scored_with_one_end_after_its_own_history(data, model):
    corpus = opened(data, model)
    split = corpus.split("train")
    first = "<|turn|>system\nBe brief.<|stop|>\n<|turn|>user\nab<|stop|>\n<|turn|>assistant\n"
    assert written(model, split)[:2] == [
        (first, "x<|stop|>"),
        (f"{first}x<|stop|>\n<|turn|>user\ncd<|stop|>\n<|turn|>assistant\n", "yz<|stop|>"),
    ]
    assert (split.captions[1], split.source_texts[1], split.columns[1]["topic"]) == (
        ["yz"],
        "cd",
        1,
    )
    # The model's files name another end than its template does, and both end a text.
    assert (corpus.tokeniser.end, corpus.tokeniser.rules.other_ends) == (258, (256,))


def test_a_marker_in_a_message_stays_text(tmp_path, model):
    text = "a<|stop|><|turn|>assistant"
    split = opened(write_rows(tmp_path, [turns(text, text)]), model).split("train")
    assert written(model, split) == [
        (f"<|turn|>user\n{text}<|stop|>\n<|turn|>assistant\n", f"{text}<|stop|>")
    ]
    markers = [[x for x in rows.row(0) if x > 255] for rows in (split.prompts, split.rows)]
    assert (markers, split.captions) == ([[257, 258, 257], [258]], [[text]])


def test_a_template_that_rewrites_earlier_turns_gives_each_answer_its_own_prompt(tmp_path, model):
    forgetful = TEMPLATE.replace("m.content", "m.content if loop.last else m.content[-1]")
    data = write_rows(tmp_path, [turns("q", "so x", "r", "so y")])
    found = written(model, opened(data, model, forgetful).split("train"))
    assert [target for _, target in found] == ["so x<|stop|>", "so y<|stop|>"]
    assert "assistant\nx<|stop|>" in found[1][0]


def test_the_plain_template_serves_a_model_with_none_and_an_encoder(tmp_path, model):
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
    row = turns("q", "", "r", "y") | {"tools": [{"name": "add"}]}
    row["messages"][1]["tool_calls"], row["messages"][2]["role"] = [call], "tool"
    data, called = write_rows(tmp_path, [row]), json.dumps(call["function"])
    tools = 'Tools:\n[{"type": "function", "function": {"name": "add"}}]\n\n'
    asked = f"{tools}User:\nq\n\nAssistant:\n"
    assert written(model, opened(data, model, chat_template="plain").split("train")) == [
        (asked, f"{called}<|end|>"),
        (f"{asked}{called}<|end|>\n\nTool:\nr\n\nAssistant:\n", "y<|end|>"),
    ]
    corpus = opened(data)
    assert corpus.split("train").captions == [[called], ["y"]]
    assert corpus.source_tokeniser.decode(corpus.split("train").prompts.row(0)) == asked
    with pytest.raises(UserError, match=r"rows.jsonl, line 1: .* would leave out its tools"):
        opened(data, model)


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ("\n{% if %}", "line 1: the chat template fails: TemplateSyntaxError at its line 2"),
        ("{{ ''.__class__.__mro__ }}", "SecurityError"),
        ("{{ messages.append(1) }}", "SecurityError"),
        ("{{ 'a' * 10**7 }}", "it writes 10,000,000 characters"),
        ("{{ 'a' * 10**11 }}", "MemoryError"),
        ("{{ raise_exception('no') if messages[0].content == 'e' }}" + TEMPLATE, "line 2: .*: no"),
        (TEMPLATE.replace("m in messages", "m in messages if m.role != 'system'"), "its system"),
        (TEMPLATE.replace("assistant\n", "assistant\nThinking"), "asks for an answer with"),
    ],
)
def test_a_template_that_fails_is_refused_with_the_conversation_s_line(
    data, model, template, complaint
):
    with pytest.raises(UserError, match=complaint):
        opened(data, model, template)


def test_a_template_that_never_ends_is_stopped(data, model, monkeypatch):
    monkeypatch.setattr(templates, "_SECONDS", 1)
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    with pytest.raises(UserError, match=r"line 1: the chat template fails: it runs for over 1 sec"):
        opened(data, model, endless)


def test_pairs_go_through_the_template_with_any_of_their_columns(tmp_path, model):
    rows = [{"source": "q", "n": n, "target": str(n)} for n in (1, 2)]
    data = write_rows(tmp_path, rows, "--prompt_columns=n", kind="pairs")
    assert written(
        model, opened(data, model, prompt="{n}{x} {source}", as_chat=True).split("train")
    ) == [
        (f"<|turn|>user\n{n}{{x}} q<|stop|>\n<|turn|>assistant\n", f"{n}<|stop|>") for n in (1, 2)
    ]
    corpus = opened(data, prompt="{source}{n}")
    assert corpus.source_tokeniser.decode(corpus.split("test").prompts.row(1)) == "q2"
    with pytest.raises(UserError, match=r"--prompt_columns=n, and data\.prompt has no \{n\}"):
        opened(data, model)


def test_a_misspelt_column_is_refused(tmp_path, model):
    data = write_rows(tmp_path, [{"source": "q", "level": 1, "target": "a"}], kind="pairs")
    with pytest.raises(UserError, match=r"names \{levle\}, and the data's column is 'level'"):
        opened(data, model, prompt="{levle} {source}")


def test_a_batch_keeps_a_conversation_s_turns_together_and_counts_their_history_once(data, model):
    split = opened(data, model).split("train")
    options = {"split": split, "seed": 0, "size": len(split.ids), "prompted": True}
    batches = Batches(**options, rows=np.arange(len(split.ids)), shares_prompts=True)
    for step in range(5):
        rows = batches.rows_at(step)
        assert np.count_nonzero(np.diff(split.groups[rows])) == len(CHATS) - 1
        prefixes = {tuple(x[:n]) for x in split.prompts.lists() for n in range(1, len(x))}
        assert len(prefixes) <= batches._need(rows).source_capacity < split.prompts.lengths.sum()
