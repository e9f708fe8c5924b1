import json

import numpy as np
import pytest

from ssjax._src.data.prepared import open_prepared
from tests.prepare import samples
from tests.prepare.samples import CAPTIONS, as_csv, contents, run, write

LEVELS = {name: (captions, 10 * n) for n, (name, captions) in enumerate(CAPTIONS.items())}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "six.csv", as_csv(CAPTIONS))
    samples.write_pictures(tmp_path / "pictures", CAPTIONS)
    return tmp_path


def prepare(*arguments, **flags):
    return run("prepare", *arguments, out="out", **flags)


def stored():
    return {name: (captions, array.mean()) for name, (captions, array) in contents("out").items()}


def test_a_folder_with_a_text_file_for_each_picture_is_read(here):
    for name, captions in (CAPTIONS | {"blank.jpg": []}).items():
        write(here / "pictures" / name.replace("jpg", "txt"), "\r\n".join(captions))
    assert prepare(captions="pictures").result["skipped"] == 1
    assert stored() == LEVELS


def test_a_text_file_that_links_outside_its_folder_is_refused(here):
    (here / "pictures/x.txt").symlink_to(here / "six.csv")
    assert "x.txt is a link that leads outside" in prepare(captions="pictures").refusal


def test_an_id_with_no_extension_finds_the_only_picture_of_that_stem(here):
    write(here / "c.csv", as_csv(CAPTIONS).replace(".jpg", ""))
    assert prepare(captions="c.csv", images="pictures").result["skipped"] == 0
    assert stored() == {name[0]: value for name, value in LEVELS.items()}
    samples.write_pictures(here / "pictures", ["x.png"])
    assert "x could be" in prepare("--overwrite", captions="c.csv", images="pictures").refusal


@pytest.mark.parametrize("arguments", [[], ["--images=test", "--images=train"]])
def test_a_name_is_relative_to_its_own_caption_file(here, arguments):
    for split, names in {"train": ["1.png", "2.png"], "test": ["2.png", "1.png"]}.items():
        samples.write_pictures(here / split, names)
        write(here / split / "metadata.jsonl", json.dumps({"file_name": "1.png", "text": split}))
    flags = {"captions": "train/metadata.jsonl", "test_captions": "test/metadata.jsonl"}
    assert prepare(*arguments, **flags).result["skipped"] == 0
    prepared = open_prepared("out")
    assert [prepared.arrays(split).load().mean() for split in ("train", "test")] == [0, 10]
    (here / "test/1.png").unlink()
    assert "has the same picture as" in prepare("--overwrite", *arguments, **flags).refusal


@pytest.mark.parametrize("name", ["{name}.npy", "{stem}.npz", "{number}.npy"])
def test_a_folder_with_an_array_for_each_picture_is_read(here, name):
    write(here / "coco.json", samples.as_coco(CAPTIONS))
    (here / "arrays").mkdir()
    for n, picture in enumerate(CAPTIONS):
        path = here / "arrays" / name.format(name=picture, stem=picture[0], number=100 + n)
        (np.savez if path.suffix == ".npz" else np.save)(path, np.full((3, 4), 10.0 * n))
    assert prepare(captions="coco.json", features="arrays").result["skipped"] == 0
    assert (stored(), open_prepared("out").shape) == (LEVELS, (3, 4))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (np.ones((2, 4)), "z are float64 [2, 4] and others are float64 [3, 4]"),
        (np.ones((3, 2, 2)), "must be floats of shape"),
        (np.array([{}]), "is a pickle"),
    ],
)
def test_a_folders_arrays_must_be_alike_and_plain(here, last, message):
    (here / "arrays").mkdir()
    for stem, array in zip("xyz", [np.ones((3, 4)), np.ones((3, 4)), last], strict=True):
        np.save(here / "arrays" / stem, array)
    assert message in prepare(captions="six.csv", features="arrays").refusal
    assert not (here / "out").exists()


@pytest.mark.parametrize("given", [{"images": "pictures"}, {"features": "f.npz"}])
def test_a_flag_takes_the_few_pictures_that_exist(here, given):
    samples.write_features(here / "f.npz", CAPTIONS)
    absent = {f"{n}.jpg": ["a cat"] for n in range(20)}
    write(here / "all.csv", as_csv(CAPTIONS | absent))
    write(here / "none.csv", as_csv(absent))
    assert "--subset" in prepare(captions="all.csv", **given).refusal
    assert "20 of 20 captions" in prepare("--subset", captions="none.csv", **given).refusal
    assert prepare("--subset", captions="all.csv", **given).result["skipped"] == 20
    assert contents("out").keys() == CAPTIONS.keys()


def test_a_subset_of_the_test_split_is_called_not_comparable(here):
    rows = "x.jpg,a,train\ny.jpg,b,test\n1.jpg,c,test\n2.jpg,d,test\n"
    write(here / "c.csv", "image,caption,split\n" + rows)
    outcome = prepare("--subset", captions="c.csv", images="pictures")
    assert outcome.result["examples"] == {"train": 1, "test": 1}
    assert "the test split lost 2 caption(s)" in outcome.err
