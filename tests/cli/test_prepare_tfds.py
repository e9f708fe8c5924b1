import json

import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from PIL import Image
from tensorboardX.record_writer import RecordWriter

from ssjax._src.data.prepared import open_prepared
from tests.prepare.samples import contents, encoded, ids_by_split, run, write

# As in TFDS's `CocoCaptions._info`, which cannot be called without TensorFlow.
COCO_CAPTIONS = {
    "image": tfds.features.Image(encoding_format="jpeg"),
    "image/filename": tfds.features.Text(),
    "image/id": np.int64,
    "captions": tfds.features.Sequence({"text": np.str_, "id": np.int64}),
    "objects": tfds.features.Sequence(
        {
            "id": np.int64,
            "area": np.int64,
            "bbox": tfds.features.BBoxFeature(),
            "label": tfds.features.ClassLabel(num_classes=80),
            "is_crowd": np.bool_,
        }
    ),
}
COCO_FOLDER = "coco_captions/2014/1.1.0"


def _build(folder, features, splits, file_format="array_record"):
    """TFDS encodes the examples and metadata, and another library frames the records."""
    folder.mkdir(parents=True)
    features = tfds.features.FeaturesDict(features)
    for split, examples in splits.items():
        path = str(folder / f"sample-{split}.{file_format}-00000-of-00001")
        writer = RecordWriter(path) if file_format == "tfrecord" else ArrayRecordWriter(path, "")
        for example in examples:
            writer.write(features.serialize_example(example))
        writer.close()
    infos = [tfds.core.SplitInfo(s, [len(examples)], num_bytes=0) for s, examples in splits.items()]
    tfds.folder_dataset.write_metadata(
        data_dir=folder, features=features, split_infos=infos, version=folder.name, check_data=False
    )


def _coco_example(number, name, picture, captions):
    box = tfds.features.BBox(0.0, 0.0, 0.5, 0.5)
    return {
        "image": picture,
        "image/filename": name,
        "image/id": number,
        "captions": [{"text": text, "id": n} for n, text in enumerate(captions)],
        "objects": [{"id": 1, "area": 6, "bbox": box, "label": 3, "is_crowd": False}],
    }


def _small_coco(folder, file_format):
    splits = {}
    for n, split in enumerate(["train", "restval", "val", "test"]):
        picture = encoded(Image.new("L", (6, 4), 50 * n), "JPEG")
        splits[split] = [_coco_example(700 + n, f"{n}.jpg", picture, [f"café {n} \n", "a cat"])]
    _build(folder / COCO_FOLDER, COCO_CAPTIONS, splits, file_format)


@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
def test_cocos_layout_is_read_with_restval_in_training(tmp_path, file_format):
    _small_coco(tmp_path, file_format)
    out = tmp_path / "out"
    assert run("prepare", tfds="coco_captions", data_dir=tmp_path, out=out).result["skipped"] == 0
    assert {split: set(ids) for split, ids in ids_by_split(out).items()} == {
        "train": {"0.jpg", "1.jpg"},
        "val": {"2.jpg"},
        "test": {"3.jpg"},
    }
    assert {name: (c, pixels.mean()) for name, (c, pixels) in contents(out).items()} == {
        f"{n}.jpg": ([f"café {n}", "a cat"], 50 * n) for n in range(4)
    }
    assert open_prepared(str(out)).texts("test").result_ids == [703]


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda d: d.replace(b"cat", b"bat")])
def test_a_damaged_shard_is_refused(tmp_path, damage):
    _small_coco(tmp_path, "tfrecord")
    (shard,) = (tmp_path / COCO_FOLDER).glob("*-val.*")
    shard.write_bytes(damage(shard.read_bytes()))
    outcome = run("prepare", tfds=tmp_path / COCO_FOLDER, out=tmp_path / "out")
    assert f"{shard} is missing or damaged" in outcome.refusal


def test_a_translation_dataset_needs_its_fields_named(tmp_path):
    pairs = {"train": [{"en": "one", "de": "eins"}], "validation": [{"en": "two", "de": "zwei"}]}
    _build(tmp_path / "words/1.0.0", dict.fromkeys(["en", "de"], tfds.features.Text()), pairs)
    flags = {"tfds": "words:1.0.0", "data_dir": tmp_path, "out": tmp_path / "out"}
    assert "--caption_column" in run("prepare", **flags).refusal
    assert run("prepare", **flags, source_column="en", caption_column="de").status == 0
    texts = open_prepared(str(tmp_path / "out")).texts("val")
    assert (texts.sources, texts.captions) == (["two"], [["zwei"]])


def test_real_coco_pictures_give_the_same_examples_through_tfds_as_from_json(real_data, tmp_path):
    captions, pictures = real_data / "coco50/captions_val2017.json", real_data / "coco50/val2017"
    coco = json.loads(captions.read_text("utf-8"))
    images = {image["id"]: image for image in coco["images"][:10]}
    annotations = [each for each in coco["annotations"] if each["image_id"] in images]
    coco = {"images": list(images.values()), "annotations": annotations}
    captions = write(tmp_path / "ten.json", json.dumps(coco))
    examples = [
        _coco_example(
            image["id"],
            image["file_name"],
            (pictures / image["file_name"]).read_bytes(),
            [a["caption"] for a in coco["annotations"] if a["image_id"] == image["id"]],
        )
        for image in coco["images"]
    ]
    cuts = {"train": (0, 6), "restval": (6, 8), "val": (8, 9), "test": (9, 10)}
    splits = {split: examples[start:end] for split, (start, end) in cuts.items()}
    _build(tmp_path / COCO_FOLDER, COCO_CAPTIONS, splits, "tfrecord")
    outcome = run("prepare", tfds="coco_captions/2014:1.1.0", data_dir=tmp_path, out=tmp_path / "a")
    assert outcome.result["examples"] == {"train": 8, "val": 1, "test": 1}
    assert sum(outcome.result["captions"].values()) == len(coco["annotations"])
    assert run("prepare", captions=captions, images=pictures, out=tmp_path / "b").status == 0
    np.testing.assert_equal(contents(tmp_path / "a"), contents(tmp_path / "b"))
