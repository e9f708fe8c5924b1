"""Conversations in every layout, and what becomes of them in a dataset."""

import gzip
import json

import pytest

from ssjax._src.data.examples import Conversation
from ssjax._src.data.prepared import example_keys, open_prepared
from ssjax._src.errors import UserError
from ssjax._src.prepare.conversations import conversation_of, read_conversations
from tests.prepare.samples import examples, parquet, run, table, turns, write

WHOLE = {"val_share": 0, "test_share": 0}


def share_gpt(messages):
    names = {"system": "system", "user": "human", "assistant": "gpt"}
    return [{"from": names[m["role"]], "value": m["content"]} for m in messages]


def in_parts(message):
    parts = [message["content"][:3], message["content"][3:]]
    return message | {"content": [{"type": "text", "text": part} for part in parts]}


# Outer white space, and an accent that is not composed.
TALK = turns(" Is the cafe\u0301 far?", "A mile.\n", "Uphill?", '"Yes", a bit.', system="Be brief.")
LAYOUTS = {
    "messages": {"messages": TALK},
    "ShareGPT": {"source": "forum", "conversations": share_gpt(TALK)},
    "ShareGPT with a system": {"system": "Be brief.", "conversations": share_gpt(TALK[1:])},
    "prompt and completion": {"prompt": TALK[:4], "completion": TALK[4:]},
    "a prompt that ends with an answer": {"prompt": TALK[:3], "completion": TALK[3:]},
    "a completion of text": {"prompt": TALK[:4], "completion": TALK[4]["content"]},
    "text parts": {"messages": [in_parts(message) for message in TALK]},
    "a repeated question": {"prompt": TALK[1]["content"], "messages": TALK},
    "chosen": {"prompt": TALK[:4], "chosen": TALK[4:], "rejected": turns("", "No.")[1:]},
    "chosen with its prompt": {"chosen": TALK, "rejected": TALK[:4] + turns("", "No.")[1:]},
}


def in_cells(rows, dump):
    cells = ([v if isinstance(v, str) else dump(v) for v in row.values()] for row in rows)
    return table([rows[0], *cells])


FORMATS = {
    "json": lambda rows: json.dumps(rows, indent=1),
    "json under a key": lambda rows: json.dumps({"data": rows}),
    "compressed lines": lambda rows: gzip.compress("\n".join(map(json.dumps, rows)).encode()),
    "parquet": parquet,
    "csv": lambda rows: in_cells(rows, json.dumps),
    "csv from pandas": lambda rows: in_cells(rows, repr),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_in_every_format_gives_the_messages_as_written(here, layout):
    for name, save in FORMATS.items():
        path = write(here / "f", save([LAYOUTS[layout]] * 2))
        for kind in ("chats", "pairs"):
            found = [item.conversation for item in examples(path, **{kind: True})]
            assert found == [Conversation(TALK)] * 2, (name, kind)


CALL = {"name": "tide", "arguments": {"port": "Hull"}}
SCHEMA = {"name": "tide", "parameters": {"type": "object"}}
USED = Conversation(
    [
        {"role": "user", "content": "High tide?"},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"type": "function", "function": CALL}],
        },
        {"role": "tool", "content": '{"at": 6}'},
        {"role": "assistant", "content": "At six."},
    ],
    [{"type": "function", "function": SCHEMA}],
)


@pytest.mark.parametrize("save", [json.dumps, parquet])
def test_tool_calls_of_openai_and_of_share_gpt_become_those_of_templates(here, save):
    call = {"type": "function", "function": CALL | {"arguments": json.dumps(CALL["arguments"])}}
    messages = [USED.messages[0] | {"tool_calls": None}, *USED.messages[1:]]
    messages[1] = {"role": "assistant", "content": None, "tool_calls": [call]}
    texts = ["High tide?", json.dumps(CALL), '{"at": 6}', "At six."]
    roles = ["human", "function_call", "observation", "gpt"]
    said = [{"from": role, "value": text} for role, text in zip(roles, texts, strict=True)]
    for row in (
        {"messages": messages, "tools": USED.tools},
        {"conversations": said, "tools": json.dumps([SCHEMA])},
    ):
        (item,) = examples(write(here / "f", save([row])), chats=True)
        assert (item.conversation, item.targets, item.columns) == (USED, ["", "At six."], [{}])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [{"role": "narrator", "content": "a"}]}, "unknown role 'narrator'"),
        ({"messages": turns("a")}, "no assistant turn"),
        ({"messages": turns([{"type": "image_url"}], "b")}, "a part that is not text"),
        ({"messages": turns("a", "b"), "images": ["x.jpg"]}, "--ignore_columns=images"),
        ({"messages": turns("a", None)}, 'no "content"'),
        ({"messages": turns("a", 7)}, "must be text"),
        ({"messages": [*turns("a"), "b"]}, 'needs "role" and "content"'),
        ({"messages": "[{'role': "}, "expected a list"),
        ({"messages": [{"from": "function_call", "value": '{"name": 1}'}]}, "a tool call needs"),
        ({"messages": turns("a", "b"), "tools": ["tide"]}, "a tool must be a schema"),
        ({"messages": turns("a", "b" * 2_000_001)}, "the limit is 2,000,000"),
        ({"messages": turns("a", "b"), "note": "\ud83d"}, "half a Unicode character"),
        ({"question": "a", "answer": "b"}, "no conversation among 'question', 'answer'"),
    ],
)
def test_a_faulty_conversation_is_refused_with_its_line(here, row, message):
    rows = [json.dumps({"messages": TALK}), json.dumps(row)]
    for content, line in {"\n\n".join(rows): 3, "[\n" + ",\n\n".join(rows) + "]": 4}.items():
        with pytest.raises(UserError, match=f"f, line {line}.*{message}"):
            examples(write(here / "f", content), chats=True)


def test_a_column_that_the_messages_lack_and_could_be_a_prompt_is_refused(here):
    path = write(here / "f", json.dumps([{"context": "It rains.", "messages": TALK}]))
    with pytest.raises(UserError, match="--ignore_columns=context"):
        examples(path, chats=True)


def test_flags_name_the_fields_of_a_conversation(here):
    rows = [{"ask": TALK[:4], "say": TALK[4]["content"], "all": TALK}]
    path = write(here / "f", json.dumps(rows))
    for named in ({"target_column": "all"}, {"id_column": "ask", "target_column": "say"}):
        assert examples(path, pairs=True, **named)[0].conversation == Conversation(TALK)
    path = write(here / "f", json.dumps([{"conversations": share_gpt(TALK)}]))
    (item,) = examples(path, pairs=True, id_column="conversations[1].value")
    assert (item.conversation, item.columns) == (Conversation(TALK), [{}])


def test_a_conversation_to_go_on_with_needs_no_answer(here):
    asked = Conversation(TALK[:2])
    assert conversation_of({"prompt": TALK[:2]}, "here", answered=False) == asked
    for value, count in [(TALK[:2], 1), ({"messages": TALK[:2]}, 1), ([TALK[:2]] * 2, 2)]:
        path = write(here / "f", json.dumps(value, indent=1))
        assert read_conversations(path, answered=False) == [asked] * count


def test_a_dataset_holds_whole_conversations_whatever_file_they_came_from(here):
    rows = [{"messages": TALK, "topic": "walks"}, {"messages": turns("Hi.", "Hello.")}]
    for name, form in {"a": "compressed lines", "b": "json"}.items():
        outcome = run(
            "prepare", chats=write(here / name, FORMATS[form](rows)), out=name * 2, **WHOLE
        )
        assert outcome.result == {"examples": {"train": 2}, "captions": {"train": 3}, "skipped": 0}
    prepared = open_prepared("aa")
    texts = prepared.texts("train")
    assert (prepared.kind, prepared.has_conversations) == ("source", True)
    assert texts.conversations == [Conversation(row["messages"]) for row in rows]
    assert texts.conversations[1].where.endswith("a, line 2")
    assert texts.captions == [["A mile.\n", '"Yes", a bit.'], ["Hello."]]
    assert texts.columns == [[{"topic": "walks"}], [{}]]
    assert list(example_keys("source", texts))[1] == "Hi."
    assert prepared.fingerprint == open_prepared("bb").fingerprint
    rows[1]["tools"] = [SCHEMA]
    run("prepare", chats=write(here / "c", json.dumps(rows)), out="cc", **WHOLE)
    assert prepared.fingerprint != open_prepared("cc").fingerprint


def test_a_conversation_is_held_out_by_all_that_comes_before_its_last_answer(here):
    train = [turns("a", "b", "c", "d"), turns("a", "B", "c", "d"), turns("a", "b")]
    test = [turns("a", "b", "c ", "other"), turns("x", "y"), turns("z", "y")]
    flags = {"chats": json.dumps(train), "test_chats": json.dumps(test)}
    outcome = run("prepare", out="out", **{k: write(here / k, v) for k, v in flags.items()})
    assert outcome.result["left_out_of_training"] == 1
    assert open_prepared("out").texts("train").captions == [["B", "d"], ["b"]]


@pytest.mark.parametrize(
    ("good", "bad", "form"),
    [
        ({"label": True}, {"label": False}, "json"),
        ({"label": True}, {"label": False}, "csv from pandas"),
        ({"kto_tag": 1}, {"kto_tag": 0}, "json"),
        (
            {},
            {"messages": [*turns("b"), {"role": "assistant", "content": "B", "weight": 0}]},
            "json",
        ),
    ],
)
def test_an_answer_that_is_flagged_as_bad_is_trained_on_only_if_asked(here, good, bad, form):
    rows = [{"messages": turns("a", "A")} | good, {"messages": turns("b", "B")} | bad]
    flags = {"chats": write(here / "f", FORMATS[form](rows)), "out": "out"} | WHOLE
    outcome = run("prepare", **flags)
    assert (outcome.result["skipped"], "--keep_rejected" in outcome.err) == (1, True)
    assert open_prepared("out").texts("train").captions == [["A"]]
    assert run("prepare", "--keep_rejected", "--overwrite", **flags).result["skipped"] == 0


def test_a_label_of_several_classes_flags_nothing(here):
    rows = [{"messages": turns(f"{n}?", "A"), "label": n} for n in range(3)]
    assert not any(i.rejected for i in examples(write(here / "f", json.dumps(rows)), chats=True))


def test_pairs_are_not_taken_for_conversations_or_for_flagged_ones(here):
    trips = json.dumps([{"from": "Hull", "to": "York"}])
    rows = [{"input": f"{n}?", "output": trips, "label": n} for n in range(2)]
    items = examples(write(here / "f", json.dumps(rows)), pairs=True)
    assert [(item.targets, item.conversation) for item in items] == [([trips], None)] * 2
    rows = [{"prompt": f"{n}?", "completion": "a", "label": bool(n)} for n in range(2)]
    items = examples(write(here / "f", json.dumps(rows)), pairs=True)
    assert [item.targets for item in items] == [[], ["a"]]


def test_real_files_lose_no_turn(real_data):
    for name in ("dummy_conversation", "glaive_toolcall_en_demo"):
        path = real_data / f"chat/{name}.json"
        rows = json.loads(path.read_bytes())
        for item, row in zip(examples(path, chats=True), rows, strict=True):
            written = [
                "" if t["from"] == "function_call" else t["value"] for t in row["conversations"]
            ]
            assert [message["content"] for message in item.conversation.messages] == written
    path = real_data / "chat/kto_en_demo.json"
    kept = [item.conversation.messages for item in examples(path, pairs=True) if item.targets]
    assert kept == [row["messages"] for row in json.loads(path.read_bytes()) if row["label"]]
