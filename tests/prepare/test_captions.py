import csv
import json
import unicodedata

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssjax._src.errors import UserError
from ssjax._src.prepare.readers.columns import Layout
from ssjax._src.prepare.readers.text import read_aligned
from ssjax._src.prepare.results import read_references
from tests.prepare import samples
from tests.prepare.samples import CAPTIONS, as_csv, rows_of, table, write

CLEAN = as_csv(CAPTIONS)
ROWS = rows_of(CAPTIONS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("captions")


@pytest.fixture(scope="module")
def items(folder):
    # The name says nothing, since a file is recognised by its content.
    return lambda content, **layout: samples.examples(write(folder / "f", content), **layout)


@pytest.fixture(scope="module")
def read(items):
    return lambda content, **layout: {i.id: i.targets for i in items(content, **layout)}


def _chat(answer):
    return [{"from": "human", "value": "What is this?"}, {"from": "gpt", "value": answer}]


FORMS = {
    "csv": CLEAN,
    "coco": samples.as_coco(CAPTIONS),
    "karpathy": samples.as_karpathy(CAPTIONS),
    "json lines": samples.as_json_lines(CAPTIONS),
    "json records": json.dumps([{"image": n, "captions": c} for n, c in CAPTIONS.items()]),
    "json by name": json.dumps(CAPTIONS),
    "tokens": samples.as_tokens(CAPTIONS),
    "tokens with spaces": samples.as_tokens(CAPTIONS).replace("\t", " "),
    "tokens with a language": samples.as_tokens(CAPTIONS).replace("#", "#enc#"),
    "a space after the name": "".join(f"{name} {text}\n" for name, text in ROWS),
    "records under a key": json.dumps(
        {"videos": [{"id": 1}], "data": [{"image": name, "caption": text} for name, text in ROWS]}
    ),
    "chat": json.dumps([{"image": name, "conversations": _chat(text)} for name, text in ROWS]),
    "kaggle flickr30k": samples.as_kaggle_flickr30k(CAPTIONS),
    "missing separator": samples.as_kaggle_flickr30k(CAPTIONS).replace("1| Steam", "1   Steam"),
    "missing separator, padded": samples.as_kaggle_flickr30k(CAPTIONS).replace(
        "1| Steam rises; the cooks hurry .", "1   Steam rises; the cooks hurry .|"
    ),
    "semicolons": as_csv(CAPTIONS, ";"),
    "bars": as_csv(CAPTIONS, "|"),
    "tabs": as_csv(CAPTIONS, "\t"),
    "all quoted": as_csv(CAPTIONS, quoting=csv.QUOTE_ALL),
    "never quoted": "image,caption\n" + "".join(f"{n},{c}\n" for n, c in ROWS),
    "no header": table(ROWS),
    "title": "Field notes, June\n\n" + CLEAN,
    "header case and spaces": table([(" File Name", "CAPTION "), *ROWS]),
    "swapped columns": table([("caption", "image"), *(row[::-1] for row in ROWS)]),
    "pandas index": table([("", "image", "caption"), *((i, *r) for i, r in enumerate(ROWS))]),
    "a column a caption": table(
        [("image", "caption_1", "caption_2"), *((n, *c) for n, c in CAPTIONS.items())]
    ),
    "a list in a cell": table([("image", "raw"), *((n, repr(c)) for n, c in CAPTIONS.items())]),
    "joined files": table([("image", "caption"), *ROWS[:3], ("image", "caption"), *ROWS[3:]]),
    "spreadsheet": table(
        [("Notes", ""), ("", ""), ("Caption", " Image "), *(r[::-1] for r in ROWS), ("", "")], ";"
    ),
}
SAVINGS = {
    "utf-8": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text).encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_six_captions_however_it_is_saved(read, form):
    found = {name: read(save(FORMS[form])) for name, save in SAVINGS.items()}
    assert found == dict.fromkeys(SAVINGS, CAPTIONS)


@pytest.mark.parametrize("separator", ",;|\t")
def test_commas_quotes_and_line_breaks_stay_inside_one_caption(read, separator):
    captions = {"x.jpg": ['"Stop", she says,\nand he "stops"', "a; b | c"], "y.jpg": ["a cat"]}
    assert read(as_csv(captions, separator)) == captions


def test_spaces_around_quotes_are_no_text_and_a_quote_that_begins_a_sentence_is(read):
    content = 'image,caption\n"x.jpg" , "a ""b"" , c" \ny.jpg,"Stop" she says\nz.jpg,"d\re"\n'
    assert read(content) == {
        "x.jpg": ['a "b" , c'],
        "y.jpg": ['"Stop" she says'],
        "z.jpg": ["d\re"],
    }


def test_quotes_in_a_token_file_are_text(read):
    captions = {"x.jpg": ['" Open " says the sign', '"Exit', 'a 12" record', '"Go"']}
    assert read(samples.as_tokens(captions)) == captions


def test_a_caption_that_looks_like_code_stays_text(read):
    captions = {"x.jpg": ["<script>", "=SUM(A1)", "50% & up_", "007", "null"]}
    assert read(as_csv(captions)) == captions


def test_ids_that_pandas_wrote_as_floats_are_whole_numbers(items):
    (item,) = items("file_name,image_id,caption\nx.jpg,1007.0,a cat\n")
    assert (item.id, item.number) == ("x.jpg", 1007)
    (item,) = items("image_id,caption\n1007.0,a cat\n1007,a pet\n")
    assert (item.id, item.targets) == ("1007", ["a cat", "a pet"])


def test_leading_rows_with_an_unknown_extension_are_not_a_title(read):
    rows = [("a.heic", "one"), ("b.jxl", "two"), *ROWS]
    assert read(table(rows)) == {"a.heic": ["one"], "b.jxl": ["two"]} | CAPTIONS


def test_every_row_above_a_table_is_named_in_a_warning(read, caplog):
    assert read(table([("a", "one"), ("b", "two"), *ROWS])) == CAPTIONS
    assert ["line 1" in caplog.messages[0], "line 2" in caplog.messages[1]] == [True, True]


def test_a_column_flag_takes_a_path(read):
    entries = [{"file": {"name": name}, "turns": _chat(text)} for name, text in ROWS]
    for path in ("turns[-1].value", "turns[?from=='gpt'].value"):
        assert read(json.dumps(entries), id_column="file.name", target_column=path) == CAPTIONS
    with pytest.raises(UserError, match="neither a name nor a path"):
        read(json.dumps(entries), id_column="file.name", target_column="turns[.value")


def test_a_path_chooses_among_several_lists_of_records(read):
    text = json.dumps({key: [{"image": "x.jpg", "text": key}] for key in ("old", "new")})
    with pytest.raises(UserError, match=r"--caption_column='old\[\].FIELD'"):
        read(text)
    assert read(text, target_column="new[].text") == {"x.jpg": ["new"]}


def test_flagged_references_are_left_out_with_a_warning(folder, caplog):
    coco = json.loads(samples.as_coco(CAPTIONS))
    for index, flag in {1: "is_rejected", 4: "is_precanned", 5: "is_rejected"}.items():
        coco["annotations"][index][flag] = True
    coco["annotations"][0]["is_rejected"] = False
    references = read_references(write(folder / "f", json.dumps(coco)), Layout())
    assert [item.targets for item in references] == [CAPTIONS["x.jpg"][:1], CAPTIONS["y.jpg"], []]
    assert "skipped 3 caption(s), flagged" in caplog.text
    results = json.dumps([{"image_id": n, "caption": "a bird"} for n in (100, 101, 102)])
    outcome = samples.run("score", references=folder / "f", candidates=write(folder / "r", results))
    assert (outcome.result["scored"], outcome.result["without_candidate"]) == (2, 0)


def test_parquet_is_read_within_the_limit_and_refused_when_damaged(read, monkeypatch):
    sink = pyarrow.BufferOutputStream()
    columns = {"image": list(CAPTIONS), "captions": list(CAPTIONS.values())}
    pyarrow.parquet.write_table(pyarrow.table(columns), sink)
    data = sink.getvalue().to_pybytes()
    assert read(data) == CAPTIONS
    with pytest.raises(UserError, match="not a whole Parquet file"):
        read(data[:-9])
    monkeypatch.setattr("ssjax._src.prepare.readers.text.MAX_EXPANDED", 10_000)
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(
        pyarrow.table({"image": ["x.jpg"] * 9999, "text": ["a"] * 9999}), sink
    )
    with pytest.raises(UserError, match="expands past the limit"):
        read(sink.getvalue().to_pybytes())


def test_restval_joins_training(items):
    found = items(samples.as_karpathy(CAPTIONS, ["restval", "val", "test"]))
    assert [item.split for item in found] == ["train", "val", "test"]


def test_ambiguous_columns_are_refused_until_a_flag_chooses(read):
    text = "image,caption,description\nx.jpg,short,long\n"
    with pytest.raises(UserError, match="--caption_column"):
        read(text)
    assert read(text, target_column="description") == {"x.jpg": ["long"]}
    assert read(text, target_column="2") == {"x.jpg": ["short"]}


def test_another_encoding_is_refused_until_it_is_named(read):
    data = "image,caption\nx.jpg,Собака бежит\n".encode("cp1251")
    with pytest.raises(UserError, match=r"line 2.*--encoding"):
        read(data)
    assert read(data, encoding="cp1251") == {"x.jpg": ["Собака бежит"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("image,caption\n", "holds no captions"),
        ("just some words\n", "expected a header"),
        ("100 | a cat\n101 | a dog\n", "by number if there is no header"),
        (b"PK\x03\x04...", "save the sheet as CSV"),
        ("image,notes,caption\nx.jpg,2 cats\n", "line 2: expected 3 columns"),
        ('{"images": [{"filename": "x.jpg", "sentences": [{"tokens": ["a"]}]}]}', 'no "raw"'),
        ('image,caption\nx.jpg,"a cat\ny.jpg,a dog\n', "line 2: a quote opens"),
        ('image,caption\nx.jpg,"a cat\ny.jpg,a dog"\n', "line 2: a quote opens"),
        ("image,caption\nx.jpg,a cat,train\n", "line 2: expected 2 columns"),
        ("image,caption,split\nx.jpg,a,train\nx.jpg,b,test\n", "line 3.*keep it in one"),
        ("image,caption,split\nx.jpg,a,holdout\n", "line 2: unknown split 'holdout'"),
        ('// exported\n{"annotations": []}', "line 1, column 1: not valid JSON"),
        ('{"annotations": [{"image_id": 1}', "line 1, column 33: not valid JSON"),
        ('{"annotations": [{"image_id": 1, "bbox": []}]}', 'annotation 1: no "caption"'),
        ('[{"image": "x.jpg", "caption": 3}]', "entry 1: the caption must be text"),
        ('{"x.jpg": "a cat", "x.jpg": "a dog"}', "'x.jpg' twice"),
        ('[{"image": "x.jpg", "caption": "\\ud83d"}]', "half a Unicode character"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


@pytest.mark.parametrize("form", [as_csv, samples.as_coco, samples.as_tokens])
def test_a_caption_may_have_ten_thousand_characters_and_no_more(read, form):
    assert read(form({"x.jpg": ["a" * 10_000]})) == {"x.jpg": ["a" * 10_000]}
    with pytest.raises(UserError, match="10,001 characters and the limit is 10,000"):
        read(form({"x.jpg": ["a" * 10_001]}))


def test_json_may_nest_64_levels_and_no_more(read):
    def nested(depth):
        extra = "[" * (depth - 1) + "]" * (depth - 1)
        return f'{{"image": "x.jpg", "caption": "\\"{"[" * 99}", "extra": {extra}}}'

    assert read(nested(64)) == {"x.jpg": ['"' + "[" * 99]}
    for depth in (65, 1_000_000):
        with pytest.raises(UserError, match="limit of 64 levels"):
            read(nested(depth))


def _texts(excluded):
    awkward = st.sampled_from([c for c in '""\',;|\t\n#\\[]{} 1a' if c not in excluded])
    anything = st.sampled_from([c for c in samples.LETTERS if c not in excluded])
    texts = st.text(awkward | anything, min_size=1, max_size=12)
    return texts.map(lambda text: unicodedata.normalize("NFC", text).strip()).filter(bool)


def _captions(excluded="", keep=bool):
    names = st.text("abé12_-", min_size=1, max_size=4).map("{}.jpg".format)
    texts = st.lists(_texts(excluded).filter(keep), min_size=1, max_size=3)
    return st.dictionaries(names, texts, min_size=1, max_size=4)


@pytest.mark.parametrize("form", [samples.as_coco, samples.as_karpathy, samples.as_json_lines])
@given(captions=_captions())
def test_json_round_trips(read, form, captions):
    assert read(form(captions)) == captions


@pytest.mark.parametrize("separator", ",;|\t")
@given(data=st.data(), quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_what_the_csv_module_writes_round_trips(read, separator, data, quoting):
    # Between tabs, a quoted cell with a tab and a line break is taken for two stray quotes.
    captions = data.draw(_captions("\t" if separator == "\t" else ""))
    assert read(as_csv(captions, separator, quoting=quoting)) == captions


def _is_not_quoted(text):
    """Where nothing is escaped, a caption in quotes from end to end looks like a CSV cell."""
    return not (text.startswith('"') and text.endswith('"'))


@given(captions=_captions("\t\n", _is_not_quoted))
def test_token_files_round_trip(read, captions):
    # With no header, a column of numbers alone would not be taken for captions.
    captions = {name: [f"{text} a {text}" for text in texts] for name, texts in captions.items()}
    assert read(samples.as_tokens(captions)) == captions


@given(captions=_captions("|\n", _is_not_quoted))
def test_kaggle_files_round_trip(read, captions):
    assert read(samples.as_kaggle_flickr30k(captions)) == captions


@given(pairs=st.dictionaries(_texts(""), _texts(""), min_size=1, max_size=4))
def test_a_table_of_sentence_pairs_round_trips(items, pairs):
    found = items(table([("source", "target"), *pairs.items()]), pairs=True)
    assert {item.source: item.targets for item in found} == {s: [t] for s, t in pairs.items()}


@given(pairs=st.lists(st.tuples(_texts("\n"), _texts("\n")), min_size=1, max_size=4))
def test_line_aligned_files_round_trip(folder, pairs):
    paths = [write(folder / str(i), "".join(f"{p[i]}\n" for p in pairs)) for i in (0, 1)]
    assert [(item.source, *item.targets) for item in read_aligned(*paths, None)] == pairs


@given(text=st.text(st.sampled_from(list('",;|\t\n{}[]: a1#')), max_size=20), at=st.integers(0, 99))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(read, text, at):
    for form in list(FORMS.values())[at % 3 :: 3]:
        try:
            assert read(form[:at] + text + form[at + 3 :])
        except UserError as error:
            assert "/f" in str(error)


def test_flickr8k_s_captions_with_quotes_or_commas_are_alike_in_both_its_files(real_data, read):
    official = (real_data / "flickr8k/Flickr8k.token.txt").read_text().splitlines()
    _, *kaggle = (real_data / "formats/flickr8k_kaggle_captions.txt").read_text().splitlines()
    official = [line for line in official if ('"' in line or "," in line) and ".jpg#" in line]
    expected = sorted(line.split("\t")[1].strip() for line in official)
    assert len(expected) > 2_000
    for lines in (official, [line for line in kaggle if '"' in line]):
        assert sorted(c for each in read("\n".join(lines)).values() for c in each) == expected
