import json

import pytest

from ssjax._src.data.prepared import open_prepared
from tests.chats import turns
from tests.commands import ssjax


def prepared(tmp_path, name, text, kind="prompts", *more):
    (tmp_path / name).write_text(text)
    given = f"--{kind}={tmp_path / name}", "--val_share=0", "--test_share=0", *more
    done = ssjax("prepare", *given, f"--out={tmp_path / 'data'}")
    return done.err if done.status else open_prepared(str(tmp_path / "data")).texts("train")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "Name a cat\n\nName a dog\n"),
        ("a.csv", "prompt\nName a cat\nName a dog\n"),
        ("a.tsv", "level\tquestion\n1\tName a cat\n2\tName a dog\n"),
        ("a.jsonl", '{"prompt": "Name a cat", "level": 1}\n{"prompt": "Name a dog"}'),
    ],
)
def test_prompts_are_read_from_lines_tables_and_records(tmp_path, name, text):
    texts = prepared(tmp_path, name, text)
    assert list(texts.sources) == ["Name a cat", "Name a dog"]
    assert (list(texts.captions), texts.has_targets) == ([[""], [""]], False)
    assert ("level" in text) == bool(texts.columns and "level" in texts.columns[0][0])


def test_a_conversation_is_a_prompt_if_it_ends_before_its_answer(tmp_path):
    asked = turns("a", "b", "c")["messages"]
    texts = prepared(tmp_path, "a.jsonl", json.dumps({"prompt": asked, "level": 1}))
    assert (texts.conversations[0].messages[:-1], texts.columns) == (asked, [[{"level": 1}]])
    refused = prepared(tmp_path, "b.jsonl", json.dumps(turns("a", "b")), "prompts", "--overwrite")
    assert "b.jsonl, line 1: the conversation ends with an answer" in refused


def test_questions_and_answers_need_no_flags_unless_two_columns_could_be_the_answer(tmp_path):
    texts = prepared(tmp_path, "a.jsonl", '{"question": "1 + 1?", "answer": 2}', "pairs")
    assert (texts.sources, texts.captions) == (["1 + 1?"], [["2"]])
    row = '{"problem": "1 + 1?", "solution": "Count.", "answer": "2"}'
    refused = prepared(tmp_path, "b.jsonl", row, "pairs", "--overwrite")
    assert "any of 'solution', 'answer' could be the target" in refused
