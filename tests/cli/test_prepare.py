import json
import os

import pytest

from ssjax._src.data.catalogue import open_corpus
from ssjax._src.data.prepared import open_prepared
from ssjax.config import Data
from tests.prepare import samples
from tests.prepare.samples import CAPTIONS, MeanColour, as_csv, contents, ids_by_split, run, write

TWENTY = {f"{n}.jpg": [f"picture {n}", f"number {n}"] for n in range(20)}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "six.csv", as_csv(CAPTIONS))
    write(tmp_path / "twenty.csv", as_csv(TWENTY))
    samples.write_features(tmp_path / "f.npz", [*CAPTIONS, *TWENTY])
    samples.write_pictures(tmp_path / "pictures", CAPTIONS)
    return tmp_path


def prepare(*arguments, **flags):
    return run("prepare", *arguments, **{"out": "out"} | flags)


def test_each_picture_is_stored_with_its_own_captions():
    assert prepare(captions="six.csv", images="pictures", image_size=5).result == {
        "examples": {"train": 1, "val": 1, "test": 1},
        "captions": {"train": 2, "val": 2, "test": 2},
        "skipped": 0,
    }
    found = {name: (c, a.shape, a.mean()) for name, (c, a) in contents("out").items()}
    assert found == {name: (CAPTIONS[name], (5, 5, 3), 10 * n) for n, name in enumerate(CAPTIONS)}


def test_a_spreadsheets_file_gives_the_same_dataset_as_the_clean_one(here):
    rows = [("Notes", ""), ("Caption", " Image"), *(r[::-1] for r in samples.rows_of(CAPTIONS))]
    write(here / "sheet.csv", samples.table(rows, ";", lineterminator="\r\n").encode("utf-8-sig"))
    for name in ("six", "sheet"):
        assert prepare(captions=f"{name}.csv", features="f.npz", out=name).status == 0
    assert open_prepared("six").fingerprint == open_prepared("sheet").fingerprint
    assert {name: a.mean() for name, (_, a) in contents("sheet").items()} == {
        name: row for row, name in enumerate(CAPTIONS)
    }


def test_a_backbones_features_are_stored_with_its_name(here, monkeypatch):
    def load_backbone(name, *, grid):
        return MeanColour(scale=grid)

    monkeypatch.setattr("ssjax._src.prepare.backbone.load_backbone", load_backbone)
    (here / "weights").mkdir()
    prepare(captions="six.csv", images="pictures", backbone="weights", grid=4)
    assert open_prepared("out").backbone == {"name": str(here / "weights"), "grid": 4}
    assert contents("out")["z.jpg"][1].tolist() == [[80, 80, 80]]


def test_pictures_are_found_beside_a_metadata_file(here):
    write(here / "pictures/metadata.jsonl", samples.as_json_lines(CAPTIONS))
    assert prepare(captions="pictures/metadata.jsonl").result["skipped"] == 0
    assert contents("out").keys() == CAPTIONS.keys()


def test_unusable_captions_are_skipped_counted_and_named(here):
    write(here / "pictures/damaged.jpg", b"not a picture")
    write(here / "c.csv", as_csv(CAPTIONS) + "x.jpg,\nlost.jpg,a\nlost.jpg,b\ndamaged.jpg,c\n")
    outcome = prepare(captions="c.csv", images="pictures")
    assert outcome.result["skipped"] == 4
    assert {name: captions for name, (captions, _) in contents("out").items()} == CAPTIONS
    named = json.loads((here / "out/skipped.json").read_text())
    assert named == {
        "empty": ["x.jpg (c.csv, line 2)"],
        "no picture": ["lost.jpg (c.csv, line 9)"],
        "damaged picture": ["damaged.jpg (c.csv, line 11)"],
    }
    assert all(name in outcome.err for (name,) in named.values())


@pytest.mark.parametrize("reason", ["empty", "no picture", "damaged picture"])
def test_mostly_unusable_input_is_an_error(here, reason):
    text = "" if reason == "empty" else "a cat"
    write(here / "c.csv", as_csv({"x.jpg": ["a heron"], "bad.jpg": [text, text]}))
    if reason == "damaged picture":
        write(here / "pictures/bad.jpg", b"not a picture")
    before = set(os.listdir())
    refusal = prepare(captions="c.csv", images="pictures").refusal
    assert "2 of 3 captions cannot be used" in refusal
    assert reason in refusal
    assert set(os.listdir()) == before


@pytest.mark.parametrize("name", ["../x.jpg", "a/../../x.jpg", "..\\x.jpg", "{}/x.jpg", "link.jpg"])
def test_no_picture_outside_the_given_folder_is_read(here, name):
    samples.write_pictures(here, ["x.jpg"])
    (here / "pictures/link.jpg").symlink_to(here / "x.jpg")
    write(here / "c.csv", as_csv(CAPTIONS | {name.format(here): ["a cat"]}))
    refusal = prepare(captions="c.csv", images="pictures").refusal
    assert "line 8" in refusal
    assert "outside the pictures' folder" in refusal


def test_without_splits_the_seed_alone_divides_the_pictures(here):
    write(here / "reversed.csv", samples.table(samples.rows_of(TWENTY)[::-1]))

    def splits(captions, seed):
        prepare("--overwrite", captions=captions, features="f.npz", split_seed=seed)
        return ids_by_split("out")

    first = splits("twenty.csv", 0)
    assert [len(names) for names in first.values()] == [16, 2, 2]
    assert {name for names in first.values() for name in names} == TWENTY.keys()
    assert splits("reversed.csv", 0) == first != splits("twenty.csv", 1)


def test_splits_come_from_the_file_from_lists_or_from_one_file_each(here):
    expected = {"train": ["z.jpg"], "val": ["x.jpg"], "test": ["y.jpg"]}
    write(here / "k.json", samples.as_karpathy(CAPTIONS, ["val", "test", "restval"]))
    write(here / "flickr/tokens.txt", samples.as_tokens(CAPTIONS))
    for split, (name,) in expected.items():
        write(here / f"{split}.csv", as_csv({name: CAPTIONS[name]}))
        write(here / f"{split}.txt", name.removesuffix(".jpg"))
        write(here / f"flickr/Flickr_8k.{split.replace('val', 'dev')}Images.txt", name)
    for flags in (
        {"captions": "k.json"},
        {"captions": "flickr/tokens.txt"},
        {"captions": "six.csv", "val_list": "val.txt", "test_list": "test.txt"},
        {"captions": "train.csv", "val_captions": "val.csv", "test_captions": "test.csv"},
    ):
        assert prepare("--overwrite", features="f.npz", **flags).status == 0
        assert ids_by_split("out") == expected


def test_a_picture_in_two_splits_is_refused(here):
    write(here / "list.txt", "x.jpg")
    lists = prepare(captions="six.csv", features="f.npz", val_list="list.txt", test_list="list.txt")
    assert "keep it in one list" in lists.refusal
    files = prepare(captions="six.csv", features="f.npz", val_captions="six.csv")
    assert "'x.jpg' is in the val split, but in the train split" in files.refusal


def test_the_vocabulary_holds_training_words_only(here):
    rows = "x.jpg,a heron,train\ny.jpg,a chef,val\nz.jpg,a skater,test\n"
    write(here / "c.csv", "image,caption,split\n" + rows)
    prepare(captions="c.csv", features="f.npz")
    words = open_corpus(Data(path="out", min_count=1)).vocabulary.words
    assert {"heron", "chef", "skater"}.intersection(words) == {"heron"}


def test_aligned_lines_stay_aligned_past_a_blank_one(here):
    write(here / "en", "one\n\nthree\u2028again\none\n")
    write(here / "de", "eins\r\nzwei\r\ndrei\r\nEins\r\n")
    assert prepare(source="en", target="de", val_share=0, test_share=0).result["skipped"] == 1
    texts = open_prepared("out").texts("train")
    assert texts.sources == ["one", "three\u2028again", "one"]
    assert texts.captions == [["eins"], ["drei"], ["Eins"]]
    assert texts.result_ids == [1, 3, 4]


def test_a_table_of_pairs_groups_the_outputs_of_one_source(here):
    write(here / "p.tsv", "en\tde\none\teins\ntwo\tzwei\none\tEins\n")
    prepare(pairs="p.tsv", source_column="en", caption_column="de", val_share=0, test_share=0)
    texts = open_prepared("out").texts("train")
    assert (texts.sources, texts.captions) == (["one", "two"], [["eins", "Eins"], ["zwei"]])


def test_only_a_dataset_is_replaced_and_only_when_asked(here):
    flags = {"captions": "twenty.csv", "features": "f.npz"}
    prepare(captions="six.csv", features="f.npz")
    assert "give --overwrite" in prepare(**flags).refusal
    assert "holds other files" in prepare("--overwrite", **flags, out="pictures").refusal
    write(here / "out/notes.txt", "mine")
    assert "would delete" in prepare("--overwrite", **flags).refusal
    assert contents("out").keys() == CAPTIONS.keys()
    (here / "out/notes.txt").unlink()
    prepare("--overwrite", **flags)
    assert contents("out").keys() == TWENTY.keys()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give one of --captions"),
        ("--captions=nowhere.csv", "nowhere.csv: cannot read"),
        ("--captions=six.csv --images=nowhere", "--images=nowhere: no such folder"),
        ("--captions=six.csv --features=nowhere", "--features=nowhere: no such file"),
        ("--captions=six.csv --features=f.npz --backbone=b", "cannot be combined"),
        ("--captions=six.csv --grid=4", "--grid needs --backbone"),
        ("--captions=six.csv --captions=six.csv", "given twice"),
        ("--captions=six.csv --val_share=0.95", "nothing to train on"),
        ("--captions=six.csv --val_share=nan", "--val_share=nan"),
        ("--captions=six.csv --caption_column=text", "--caption_column=text is not among"),
        ("--source=six.csv", "--source and --target go together"),
        ("--source=six.csv --target=twenty.csv", "41 lines and six.csv has 7"),
        ("--tfds=coco_captions --data_dir=.", "no such dataset"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(arguments, message):
    before = set(os.listdir())
    assert message in prepare(*arguments.split()).refusal
    assert set(os.listdir()) == before


def test_flickr8k_gets_its_official_splits(real_data, here):
    """On each picture's first caption."""
    folder = real_data / "flickr8k"
    lines = [x for x in (folder / "Flickr8k.token.txt").read_text().splitlines() if "#0\t" in x]
    for path in folder.glob("Flickr_8k.*"):
        (here / path.name).symlink_to(path)
    samples.write_features("f.npz", os.listdir(folder / "images"))
    outcome = prepare(captions=write(here / "tokens", "\n".join(lines)), features="f.npz")
    sizes = {"train": 6000, "val": 1000, "test": 1000}
    assert outcome.result == {"examples": sizes, "captions": sizes, "skipped": 91 + 1}
    official = (folder / "Flickr_8k.testImages.txt").read_text().split()
    assert set(ids_by_split("out")["test"]) == set(official)
