import json
import os
import pathlib
import pickle
import pwd
import shutil
import subprocess
import sys

import numpy as np
import pytest

from ssjax._src import files
from ssjax._src.data import prepared as reader
from ssjax._src.data.catalogue import open_corpus
from ssjax._src.data.examples import Conversation
from ssjax._src.data.prepared import open_prepared
from ssjax._src.errors import UserError
from ssjax._src.prepare import writer
from ssjax._src.prepare.items import Item
from ssjax._src.prepare.writer import write_dataset
from ssjax.config import Data

FEATURES = np.arange(18, dtype=np.float16).reshape(3, 2, 3)
PIXELS = np.arange(36, dtype=np.uint8).reshape(3, 2, 2, 3)
RELEASED = pathlib.Path(__file__).parents[1] / "compatibility/format1/features"


def _write(folder, kind="features", arrays=FEATURES, caption="café"):
    folder.mkdir(exist_ok=True)
    source = "a source" if kind == "source" else None
    items = [Item(f"{n}.jpg", [caption, f"no. {n}"], "", "train", source=source) for n in range(3)]
    write_dataset(folder, zip(items, arrays, strict=True), kind=kind)
    return str(folder)


def test_arrays_come_in_the_order_asked_for_even_after_pickling(tmp_path):
    arrays = open_prepared(_write(tmp_path)).arrays("train")
    np.testing.assert_array_equal(arrays.take([2, 0, 2]), FEATURES[[2, 0, 2]])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(arrays)).load(), FEATURES)


def test_the_fingerprint_follows_the_content_and_not_the_folder(tmp_path):
    first, same, text, array = (
        open_prepared(_write(tmp_path / str(n), **change)).fingerprint
        for n, change in enumerate([{}, {}, {"caption": "tea"}, {"arrays": FEATURES + 1}])
    )
    assert first == same
    assert len({first, text, array}) == 3


_READ_WITH_TFDS = """
import json, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"{event} {arguments}")
sys.addaudithook(refuse)
import tensorflow_datasets as tfds
for folder in sys.argv[1:]:
    example = tfds.builder_from_directory(folder).as_data_source("train")[1]
    plain = lambda value: value.decode() if isinstance(value, bytes) else value.tolist()
    print(json.dumps(example, default=plain))
assert "tensorflow" not in sys.modules
"""


def test_tfds_reads_every_kind_without_tensorflow_or_a_connection(tmp_path):
    kinds = {"features": FEATURES, "image": PIXELS, "source": [None] * 3}
    folders = [_write(tmp_path / kind, kind, arrays) for kind, arrays in kinds.items()]
    done = subprocess.run(
        [sys.executable, "-c", _READ_WITH_TFDS, *folders], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    common = {"id": "1.jpg", "captions": ["café", "no. 1"]}
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        common | {"features": FEATURES[1].tolist()},
        common | {"image": PIXELS[1].tolist()},
        common | {"source": "a source"},
    ]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("ssjax.json", lambda data: data[:-9], "ssjax.json is damaged"),
        ("ssjax.json", lambda data: data.replace(b'version": 2', b'version": 3'), "version 3"),
        ("texts-train.json", lambda data: data.replace(b"no.", b"No."), "has changed"),
        ("ssjax-train.*", lambda data: data[:-1], "is not whole"),
        ("ssjax-train.*", lambda data: data.replace(FEATURES[1].tobytes(), bytes(12)), "damaged"),
    ],
)
def test_a_changed_dataset_is_refused(tmp_path, name, change, message):
    _write(tmp_path)
    (file,) = tmp_path.glob(name)
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(UserError, match=message):
        prepared = open_prepared(str(tmp_path))
        prepared.texts("train")
        prepared.arrays("train").load()


def test_a_large_split_is_read_and_checked_a_block_at_a_time(tmp_path, monkeypatch):
    chats = [Conversation([{"role": "assistant", "content": f"é {n}"}]) for n in range(7)]
    items = [
        Item(str(n), [f"é {n}"], "", "train", n, f"{n}?", [{"n": n} if n > 4 else {}], chat)
        for n, chat in enumerate(chats)
    ]

    def written(name):
        (tmp_path / name).mkdir()
        write_dataset(tmp_path / name, ((i, None) for i in items), kind="source", for_tfds=False)
        return open_prepared(str(tmp_path / name))

    held = written("held")
    monkeypatch.setattr(writer, "_BLOCK_ITEMS", 3)
    monkeypatch.setattr(writer, "_BYTES_TO_HOLD", 0)
    large = written("large")
    assert (large.fingerprint, large.text_hashes) == (held.fingerprint, held.text_hashes)
    texts = pickle.loads(pickle.dumps(large.texts("train")))
    assert held.texts("train").conversations == chats
    for name in ("ids", "captions", "sources", "result_ids", "conversations", "columns"):
        ours, theirs = getattr(texts, name), getattr(held.texts("train"), name)
        assert (len(ours), list(ours), ours[1:5]) == (7, theirs, theirs[1:5])
        assert [ours[n] for n in np.arange(-7, 7)] == theirs * 2
    file = tmp_path / "large/texts-train.json"
    file.write_bytes(file.read_bytes().replace(b"6?", b"6!"))
    assert large.texts("train").sources[5] == "5?"
    with pytest.raises(UserError, match="has changed"):
        large.texts("train").sources[6]


def _open(folder, memory_gb=1, min_count=1):
    return open_corpus(Data(path=str(folder), min_count=min_count, memory_gb=memory_gb))


def _replace_arrays(folder, other, split="train", other_split="train"):
    old, new = folder / reader.records_name(split), other / reader.records_name(other_split)
    assert old.stat().st_size == new.stat().st_size
    shutil.copyfile(new, old)


def _forget_checksums(folder):
    manifest = json.loads((folder / "ssjax.json").read_text())
    manifest["format_version"] = 1
    del manifest["checksums"]
    (folder / "ssjax.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("memory_gb", [0, 1])
def test_other_arrays_of_the_same_size_are_refused_before_and_after_opening(
    tmp_path, has_checksums, memory_gb
):
    ours, other, changed = tmp_path / "ours", tmp_path / "other", FEATURES.copy()
    changed[2, 1, 2] += 1
    _write(ours), _write(other, arrays=changed)
    if not has_checksums:
        _forget_checksums(ours)
    opened = _open(ours, memory_gb)
    _replace_arrays(ours, other)
    if memory_gb:  # They were loaded on opening.
        np.testing.assert_array_equal(opened.split("train").sources(np.arange(3)), FEATURES)
    else:
        with pytest.raises(UserError, match="has changed since it was prepared"):
            opened.split("train").sources(np.arange(3))
    with pytest.raises(UserError, match="has changed since it was prepared"):
        _open(ours, memory_gb, min_count=2)  # Equal settings would share the open corpus.


@pytest.mark.parametrize("is_large", [False, True])
def test_a_released_dataset_opens_and_is_refused_with_another_split_s_arrays(
    tmp_path, monkeypatch, caplog, is_large
):
    folder = shutil.copytree(RELEASED, tmp_path / "data")
    if is_large:
        monkeypatch.setattr(reader, "_BYTES_TO_HASH", 0)
    assert _open(folder).split("test").sources(np.arange(3)).shape == (3, 2, 3)
    assert ("too large to check whole" in caplog.text) == is_large
    _replace_arrays(folder, folder, "test", "val")
    with pytest.raises(UserError, match="has changed since it was prepared"):
        _open(folder, min_count=2)


@pytest.mark.parametrize("has_checksums", [True, False])
def test_opening_a_large_dataset_reads_few_of_its_items(tmp_path, monkeypatch, has_checksums):
    items = [Item(f"{n}.jpg", ["a cat"], "", "train") for n in range(1000)]
    write_dataset(tmp_path, ((item, FEATURES[0]) for item in items), kind="features")
    if not has_checksums:
        _forget_checksums(tmp_path)
    asked, read = [], reader.Arrays._read
    monkeypatch.setattr(reader, "_BYTES_TO_HASH", 1000)
    monkeypatch.setattr(
        reader.Arrays, "_read", lambda *given: asked.extend(given[1]) or read(*given)
    )
    _open(tmp_path, memory_gb=0).split("train")
    assert 0 < len(asked) < 20


def test_a_dataset_opens_for_a_user_who_has_no_name(monkeypatch):
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert open_prepared(str(RELEASED)).splits["train"] == 6


def test_a_released_dataset_records_no_overlap():
    assert open_prepared(str(RELEASED)).overlap == {}


@pytest.mark.parametrize("root", ["/gs", "/hf", "/s3", "/az"])
def test_a_local_path_that_begins_as_a_bucket_s_name_stays_local(root):
    folder = files.resolved(f"{root}/lab/data")
    for path in (folder, files.absolute(str(folder)), (folder / "a").parent):
        assert os.path.realpath(path) == f"{root}/lab/data"
