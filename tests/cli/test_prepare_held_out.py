"""Nothing that is held out reaches training."""

import json

import numpy as np
import pytest

from ssjax._src.data.prepared import Texts, example_keys, open_prepared
from tests.prepare import samples
from tests.prepare.samples import ids_by_split, run, table, write

SPLITS = {"train": ["a", "b", "c", "d", "e", "a"], "val": ["a", "f"], "test": ["g", "b", "h"]}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def _flags(folder, form, splits):
    """The same texts in one of the forms that `prepare` takes. A target differs by its split."""
    if form == "column":
        rows = [(text, split, split) for split, texts in splits.items() for text in texts]
        return {"pairs": write(folder / "f", table([("source", "target", "split"), *rows]))}
    flags = {}
    for split, texts in splits.items():
        prefix = "" if split == "train" else f"{split}_"
        records = [{"prompt": text + " " * len(split), "completion": split} for text in texts]
        content = json.dumps(records) if form == "pairs" else "\n".join(texts)
        flags[prefix + form] = write(folder / split, content)
        if form == "source":
            flags[f"{prefix}target"] = write(folder / f"{split}.out", f"{split}\n" * len(texts))
    return flags


def _given():
    prepared = open_prepared("out")
    texts = {split: prepared.texts(split) for split in prepared.splits}
    given = {split: t.sources or [text for (text,) in t.captions] for split, t in texts.items()}
    return {split: set(map(str.strip, each)) for split, each in given.items()}


@pytest.mark.parametrize("form", ["text", "source", "pairs", "column"])
def test_held_out_texts_leave_training_and_are_counted(here, form):
    result = run("prepare", out="out", **_flags(here, form, SPLITS)).result
    assert _given() == {"train": set("cde"), "val": set("af"), "test": set("gbh")}
    # The rows of one source in a table are one example.
    left_out = 3 if form in ("text", "source") else 2
    assert (result["left_out_of_training"], result["skipped"]) == (left_out, 3)
    assert open_prepared("out").overlap == {}


@pytest.mark.parametrize(
    ("splits", "message", "overlap"),
    [
        (SPLITS | {"test": ["c", "b", "h"]}, "2 of the 3 test examples", {"val": 1, "test": 2}),
        (SPLITS | {"train": ["a", "b", "c"]}, "2 of the 3 train examples", {"val": 1, "test": 1}),
    ],
)
def test_an_overlap_of_most_of_a_split_is_refused_or_recorded(here, splits, message, overlap):
    flags = _flags(here, "text", splits)
    refusal = run("prepare", out="out", **flags).refusal
    assert message in refusal and "--keep_overlap" in refusal
    assert not (here / "out").exists()
    assert run("prepare", "--keep_overlap", out="out", **flags).result["overlap"] == overlap
    assert _given() == {split: set(texts) for split, texts in splits.items()}
    assert open_prepared("out").overlap == overlap
    assert run("prepare", "--nokeep_overlap", "--overwrite", out="out", **flags).status == 0
    assert _given()["train"] == set(splits["train"]) - {*splits["val"], *splits["test"]}


@pytest.mark.parametrize("given", [{"images": "."}, {"features": "f.npz"}])
def test_a_held_out_picture_leaves_training_under_any_name(here, given):
    splits = {"a.png": "train", "b.png": "train", "c.png": "test", "d.png": "test"}
    samples.write_pictures(here, splits)
    write(here / "a.png", (here / "d.png").read_bytes())
    np.savez("f.npz", ids=list(splits)[::-1], features=[[0.0], [1.0], [2.0], [0.0]])
    rows = [(name, f"of {name}", split) for name, split in splits.items()]
    write(here / "c.csv", table([("image", "caption", "split"), *rows]))
    assert run("prepare", captions="c.csv", out="out", **given).result["left_out_of_training"] == 1
    assert ids_by_split("out")["train"] == ["b.png"]


def test_pictures_with_no_contents_are_the_same_by_name_unless_it_is_a_counter():
    ids = ["7.png", "IMG_0042.jpg", "1000268201_693b08cb0e.jpg"]
    ours, theirs = (example_keys("image", Texts(ids, [[c]] * 3, None, ids)) for c in "ab")
    assert [a == b for a, b in zip(ours, theirs, strict=True)] == [False, False, True]


def _marked(column, marks=("train", "train", "dev", "TEST")):
    return [{"source": f"s{n}", "target": "t", column: mark} for n, mark in enumerate(marks)]


def _csv(records):
    return table([records[0], *(record.values() for record in records)])


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (_csv(_marked("set")), {}),
        (json.dumps(_marked("Usage")), {}),
        (
            json.dumps(_marked("meta", [{"split": s} for s in ("train", "train", "val", "test")])),
            {},
        ),
        (_csv(_marked("set")).split("\n", 1)[1], {"source_column": 1, "caption_column": 2}),
    ],
)
def test_a_column_of_splits_is_obeyed_whatever_its_name(here, content, flags):
    assert run("prepare", pairs=write(here / "f", content), out="out", **flags).status == 0
    assert ids_by_split("out") == {"train": ["s0", "s1"], "val": ["s2"], "test": ["s3"]}


@pytest.mark.parametrize(
    ("column", "marks"), [("set", ["train", "eval"]), ("is_test", [False, True])]
)
def test_an_unknown_mark_of_held_out_rows_is_refused_until_it_is_ignored(here, column, marks):
    flags = {"pairs": write(here / "f", _csv(_marked(column, marks))), "out": "out"}
    assert f"--ignore_columns={column}" in run("prepare", **flags).refusal
    result = run("prepare", **flags, ignore_columns=column, val_share=0, test_share=0).result
    assert result["examples"] == {"train": 2}


def test_a_list_replaces_only_its_own_split_and_trains_on_nothing_held_out(here):
    flags = {"pairs": write(here / "f", _csv(_marked("split"))), "out": "out"}
    assert "s3 is held out" in run("prepare", train_list=write(here / "l", "s3"), **flags).refusal
    assert run("prepare", val_list=write(here / "l", "s1"), **flags).result["skipped"] == 1
    assert ids_by_split("out") == {"train": ["s0"], "val": ["s1"], "test": ["s3"]}
