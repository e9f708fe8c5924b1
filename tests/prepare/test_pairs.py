"""Tables and records of sources and targets, and of plain text."""

import csv
import json

import pytest

from ssjax._src.data.prompts import Prompts
from ssjax._src.errors import UserError
from ssjax._src.evaluation.inputs import TextInputs
from tests.prepare.samples import examples, parquet, table, write

BY_NUMBER = {"id_column": "1", "target_column": "2"}


@pytest.fixture
def pairs(tmp_path):
    def pairs(content, **layout):
        content = json.dumps(content) if isinstance(content, list) else content
        items = examples(write(tmp_path / "f", content), pairs=True, **layout)
        return {item.source: item.targets for item in items}

    return pairs


@pytest.fixture
def texts(tmp_path):
    def texts(content, **layout):
        content = json.dumps(content) if isinstance(content, list) else content
        items = examples(write(tmp_path / "f.txt", content), text=True, **layout)
        return [text for item in items for text in item.targets]

    return texts


def test_strings_in_json_and_parquet_keep_their_white_space(pairs, texts):
    written = {"def one():\n": ["    return 1\n"], "Owls": [" hoot."], "Owls ": ["\tfly "]}
    records = [{"prompt": prompt, "completion": text} for prompt, (text,) in written.items()]
    assert pairs(records) == pairs(parquet(records)) == written
    assert texts([{"text": "  pass\n"}, {"text": " \n"}]) == ["  pass\n", ""]


def test_a_new_input_is_taken_as_written():
    assert TextInputs(Prompts()).listed(" if x:\n") == [" if x:\n"]


@pytest.mark.parametrize(
    ("column", "others", "layout"),
    [
        ("instruction", {"input": "mouse"}, {"id_column": "input"}),
        ("input", {"instruction": "Plural?"}, {"id_column": "instruction"}),
        ("context", {"q": "Who?"}, {"id_column": "q"}),
        ("prompt", {"source": "a web site"}, {}),
        ("background", {"input": "Who?"}, {}),
    ],
)
@pytest.mark.parametrize("form", [json.dumps, lambda r: table([r[0], r[0].values()])])
def test_a_column_that_may_be_part_of_the_prompt_is_named_or_ignored(
    pairs, column, others, layout, form
):
    content = form([{column: "Read this with care.", **others, "output": "mice"}])
    with pytest.raises(UserError, match=f"--ignore_columns={column}$"):
        pairs(content, **layout)
    assert pairs(content, ignore_columns=(column,), **layout) == {
        next(iter(others.values())): ["mice"]
    }


def test_answers_to_different_questions_are_not_references_of_one(pairs, texts):
    records = [
        {"to": to, "input": "cat", "output": o} for to, o in (("de", "Katze"), ("fr", "chat"))
    ]
    with pytest.raises(UserError, match="'to' could be part of the prompt"):
        pairs(records, id_column="input")
    joined = pairs(records, id_column='join(`"\\n"`, [to, input])')
    assert joined == {"de\ncat": ["Katze"], "fr\ncat": ["chat"]}
    with pytest.raises(UserError, match="'input' could be part of the prompt"):
        texts(records)


def test_ids_credits_labels_and_empty_columns_are_no_part_of_a_prompt(pairs):
    rows = [
        ("cat", "Katze", "x1", "by some one", "pets", ""),
        ("cat", "Kater", "x2", "me", "pets", ""),
    ]
    content = table([("source", "target", "key", "credit", "category", "context"), *rows])
    assert pairs(content) == {"cat": ["Katze", "Kater"]}


def _turns(*texts, keys=("role", "content"), roles=("user", "assistant")):
    return [dict(zip(keys, (roles[n % 2], text), strict=True)) for n, text in enumerate(texts)]


TALK = ("Is it far?", "A mile.", "Uphill?", "Yes.")
SHARE_GPT = _turns(*TALK, keys=("from", "value"), roles=("human", "gpt"))


@pytest.mark.parametrize("paths", [("0", "-1"), ("2", "3"), ("0", "1::2")])
def test_paths_take_no_answer_without_the_turns_before_it(pairs, paths):
    records = [{"m": _turns(*TALK)}]
    with pytest.raises(UserError, match=r"is a conversation.*--chats"):
        pairs(records, id_column=f"m[{paths[0]}].content", target_column=f"m[{paths[1]}].content")
    first = pairs(records, id_column="m[0].content", target_column="m[1].content")
    assert first == {TALK[0]: [TALK[1]]}


def test_a_system_turn_is_not_dropped_unasked(pairs):
    records = [{"m": [{"role": "system", "content": "Be brief."}, *_turns(*TALK[:2])]}]
    layout = {"id_column": "m[1].content", "target_column": "m[2].content"}
    with pytest.raises(UserError, match="--ignore_columns=system"):
        pairs(records, **layout)
    assert pairs(records, ignore_columns=("system",), **layout) == {TALK[0]: [TALK[1]]}


def test_later_answers_are_neither_captions_nor_plain_text(tmp_path, texts):
    records = json.dumps([{"image": "x.jpg", "conversations": SHARE_GPT}])
    with pytest.raises(UserError, match=r"--caption_column='conversations\[1\].value'"):
        examples(write(tmp_path / "f", records))
    with pytest.raises(UserError, match="give --chats"):
        texts(records)


def test_a_list_in_a_cell_is_one_text_unless_the_column_is_of_references(pairs, texts):
    cell = '["Oslo", "Rome"]'
    assert pairs(table([("source", "target"), ("a", cell)])) == {"a": [cell]}
    assert texts(table([("id", "text"), (1, cell)])) == [cell]
    assert pairs(table([("source", "references"), ("a", cell)])) == {"a": ["Oslo", "Rome"]}


@pytest.mark.parametrize(
    "content",
    ["n,tune\n1,CDE\n2,EDC\n", "word;rhyme\ncat;hat\n", "1\tone\n2\ttwo\n", "1,CDE\n2,EDC\n"],
)
def test_lines_that_could_be_a_table_are_refused_until_a_flag_says_which(texts, content):
    with pytest.raises(UserError, match=r"--caption_column.*--lines"):
        texts(content)
    assert texts(content, lines=True) == content.splitlines()


@pytest.mark.parametrize(
    "content",
    [
        "Well, yes\nOh, no\n",
        "In May, 1990, it rained\nIn June, 1991, not\n",
        "1,2\n3,4\n",
        "\ta\n\tb",
    ],
)
def test_sentences_with_commas_are_lines(texts, content):
    assert texts(content) == [line.strip() for line in content.splitlines()]


@pytest.mark.parametrize(
    "rows",
    [
        [('"Up?" "Down."', '"上？""下。"'), ('"Go."', '"走。"'), ("Stay.", "留下。")],  # noqa: RUF001
        [('"Go."', "Geh."), ("Stay, do.", "Bleib."), ('"Run, now."', '"a""b"')],
    ],
)
def test_quotes_between_tabs_are_text_unless_a_csv_writer_made_them(pairs, rows):
    written = {source: [target] for source, target in rows}
    assert pairs("\n".join(map("\t".join, rows)), **BY_NUMBER) == written
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL):
        assert pairs(table(rows, "\t", quoting=quoting), **BY_NUMBER) == written


def test_a_spreadsheet_s_quotes_around_commas_are_not_text(pairs):
    assert pairs('source\ttarget\n"a, b"\tc\nd\te\n') == {"a, b": ["c"], "d": ["e"]}


@pytest.mark.parametrize(
    ("content", "separator", "expected"),
    [
        ("tack  t a k\nit's ɪ t s # x\n", " ", {"tack": ["t a k"], "it's": ["ɪ t s # x"]}),  # noqa: RUF001
        (";;; notes\nbow B OW1\nbow(2) B AW1 # bend\n", " ", {"bow": ["B OW1", "B AW1"]}),
        ("IN: hop twice OUT: HOP HOP\n", " OUT: ", {"IN: hop twice": ["HOP HOP"]}),
        ('target => source\n"b" => a\n', "=>", {"a": ['"b"']}),
    ],
)
def test_another_separator_is_refused_until_it_is_named(pairs, content, separator, expected):
    with pytest.raises(UserError, match="--separator"):
        pairs(content)
    assert pairs(content, separator=separator) == expected


def test_rows_are_not_taken_for_titles_above_one_that_reads_like_a_header(pairs):
    with pytest.raises(UserError, match="seems to begin at line 5"):
        pairs("a\tb\n" * 4 + "input\ttext\nc\td\n", **BY_NUMBER)
