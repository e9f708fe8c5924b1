import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest
import tensorflow_datasets as tfds

from ssjax._src.data.prepared import open_prepared
from ssjax._src.prepare.readers.columns import Layout
from ssjax._src.prepare.results import read_references
from tests.prepare.samples import examples, run, table, write

TEXTS = ['[[Aside]] "Hush", she says; no.', "Text, comment, and more", "un soufflé", "42"]
LINES = "".join(f"{text}\n" for text in TEXTS)
FORMS = {
    "lines.txt": LINES,
    "paragraphs": "\n" + LINES.replace("\n", "\r\n\r\n"),
    "lines.gz": gzip.compress(LINES.encode()),
    "records": "".join(json.dumps({"id": 7, "text": text}) + "\n" for text in TEXTS),
    "strings.json": json.dumps(TEXTS),
    "nested.json": json.dumps({"version": 1, "data": [{"text": text} for text in TEXTS]}),
    "one_column.csv": table([["Text"], *zip(TEXTS)]),
    "indexed.csv": table([("", "text"), *enumerate(TEXTS)]),
    "titled.csv": "Notes, June\n" + table([("id", "sentence"), *enumerate(TEXTS)], ";"),
    "headed.txt": table([("id", "text"), *enumerate(TEXTS)], "\t"),
}
WHOLE = {"val_share": 0, "test_share": 0}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def by_split(folder="out"):
    prepared = open_prepared(folder)
    return {
        split: [text for (text,) in prepared.texts(split).captions] for split in prepared.splits
    }


@pytest.mark.parametrize("name", FORMS)
def test_lines_records_and_tables_give_one_text_an_item(here, name):
    items = examples(write(here / name, FORMS[name]), text=True)
    assert [item.targets for item in items] == [[text] for text in TEXTS]


@pytest.mark.parametrize(
    ("rows", "column"),
    [
        ([("n", "body"), *enumerate(TEXTS)], "body"),
        ([*enumerate(TEXTS)], "2"),
        ([*zip(TEXTS)], "1"),
    ],
)
def test_a_flag_names_the_column_of_plain_text(here, rows, column):
    items = examples(write(here / "f", table(rows)), text=True, target_column=column)
    assert [item.targets for item in items] == [[text] for text in TEXTS]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--text=f --lines", ["1\tone", "2\ttwo"]),
        ("--text=f --separator=tab --caption_column=2", ["one", "two"]),
        ("--pairs=f --separator=space", ["one", "two"]),
    ],
)
def test_flags_say_how_lines_are_parted(here, flags, expected):
    write(here / "f", "1\tone\n2\ttwo\n")
    assert run("prepare", *flags.split(), out="out", **WHOLE).status == 0
    assert by_split() == {"train": expected}


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("lines", ["Tides", "The sea rose,", "and fell.", "It rose.", "Ebb"]),
        ("paragraphs", ["  Tides", "The sea rose,\nand fell.", "It rose.", "Ebb"]),
        ("files", ["  Tides\n\nThe sea rose,\nand fell.\n \n\nIt rose.\n", "Ebb"]),
    ],
)
def test_a_text_is_a_line_a_paragraph_or_a_file(here, unit, expected):
    write(
        here / "books/a.txt", "  Tides\r\n\r\nThe sea rose,\r\nand fell.\r\n \r\n\r\nIt rose.\r\n"
    )
    write(here / "books/more/b.TXT", "Ebb")
    assert run("prepare", text="books", documents=unit, out="out", **WHOLE).status == 0
    assert by_split() == {"train": expected}


@pytest.mark.parametrize("unit", ["lines", "paragraphs", "files"])
def test_a_text_may_be_as_long_as_the_limit_and_no_longer(here, monkeypatch, unit):
    monkeypatch.setattr("ssjax._src.prepare.readers.text.MAX_DOCUMENT", 50_000)
    (item,) = examples(write(here / "f", "a" * 50_000), text=True, documents=unit)
    assert item.targets == ["a" * 50_000]
    outcome = run("prepare", text=write(here / "f", "a" * 50_002), documents=unit, out="out")
    assert "line 1: the text is over the limit of 50,000" in outcome.refusal


def test_plain_text_is_stored_with_no_source(here):
    assert run("prepare", text=write(here / "t", "one\n\ntwo\n"), out="out", **WHOLE).result == {
        "examples": {"train": 2},
        "captions": {"train": 2},
        "skipped": 0,
    }
    prepared = open_prepared("out")
    texts = prepared.texts("train")
    assert (prepared.kind, prepared.shape, prepared.dtype) == ("none", (), None)
    assert (texts.captions, texts.sources, texts.result_ids) == ([["one"], ["two"]], None, [1, 3])
    example = tfds.builder_from_directory("out").as_data_source("train")[1]
    assert (example.keys(), list(example["captions"])) == ({"id", "captions"}, [b"two"])


def test_a_drawn_split_keeps_equal_texts_together_whatever_their_order(here):
    lines = [f"line {n % 20}\n" for n in range(60)]
    for out, ordered in {"a": lines, "b": sorted(lines)}.items():
        outcome = run("prepare", text=write(here / "t", "".join(ordered)), out=out)
        assert outcome.result["examples"] == {"train": 48, "val": 6, "test": 6}
    a, b = ([set(texts) for texts in by_split(out).values()] for out in "ab")
    assert a == b
    assert [len(texts) for texts in a] == [16, 2, 2]


def test_plain_text_takes_its_splits_from_a_column_or_from_one_file_each(here):
    expected = {"train": ["one"], "val": ["two"], "test": ["three"]}
    write(here / "t.csv", "text,split\none,train\ntwo,dev\nthree,test\n")
    for split, (text,) in expected.items():
        write(here / split, text)
    for flags in ({"text": "t.csv"}, {"text": "train", "val_text": "val", "test_text": "test"}):
        assert run("prepare", "--overwrite", out="out", **flags).status == 0
        assert by_split() == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "a,b\n1,2\n", "name the columns with --target_column"),
        ("t.jsonl", '{"body": "a"}\n', "cannot tell the text among 'body'"),
        ("t.csv", "text\n", "holds no text"),
    ],
)
def test_text_that_cannot_be_told_is_refused(here, name, content, message):
    assert message in run("prepare", text=write(here / name, content), out="out").refusal


def test_a_completion_with_no_prompt_is_not_taken_for_a_missing_text(here):
    path = write(here / "f", '{"text": "one", "completion": "a"}\n{"completion": "b"}\n')
    assert [item.targets for item in examples(path, text=True)] == [["one"], [""]]


def test_prompts_and_plain_text_cannot_be_mixed(here):
    write(here / "a", '{"prompt": "one", "completion": "eins"}')
    outcome = run("prepare", text="a", val_text=write(here / "b", "zwei"), out="out")
    assert "some rows have prompts and some do not" in outcome.refusal


@pytest.mark.parametrize(
    ("flag", "keys"),
    [("pairs", ("mr", "ref")), *((flag, ("prompt", "completion")) for flag in ("pairs", "text"))],
)
@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet"])
def test_rows_of_one_source_become_one_item(here, flag, keys, form):
    rows = [("one", "eins"), ("two", "zwei"), ("one", "Eins")]
    records = [dict(zip(keys, row, strict=True)) for row in rows]
    write(here / "jsonl", "\n".join(map(json.dumps, records)))
    write(here / "csv", table([keys, *rows]))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), here / "parquet")
    assert run("prepare", **{flag: form}, out="out", **WHOLE).status == 0
    texts = open_prepared("out").texts("train")
    assert (texts.sources, texts.captions) == (["one", "two"], [["eins", "Eins"], ["zwei"]])
    references = read_references(form, Layout(pairs=True))
    assert {i.id: i.targets for i in references} == {"one": ["eins", "Eins"], "two": ["zwei"]}


def test_multi30k_prepares_from_its_gzip_files(real_data):
    source, target = (real_data / f"multi30k_raw/val.{side}.gz" for side in ("en", "fr"))
    assert run("prepare", source=source, target=target, out="out", **WHOLE).status == 0
    with gzip.open(target, "rt", encoding="utf-8") as file:
        assert by_split()["train"] == [line.strip() for line in file]
