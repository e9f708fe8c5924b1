"""Six captions of three pictures, in the forms that people have them, and ways to prepare them."""

import contextlib
import csv
import dataclasses
import io
import json

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

from ssjax._src.cli.main import execute
from ssjax._src.data.prepared import open_prepared
from ssjax._src.prepare.examples import read_examples
from ssjax._src.prepare.readers.columns import Layout

CAPTIONS = {
    "x.jpg": ["A tall, thin heron waits by the weir .", 'A bird stands on a "no fishing" post .'],
    "y.jpg": ["Three chefs carry a soufflé .", "Steam rises; the cooks hurry ."],
    "z.jpg": ["A skater's scarf trails behind her .", "Someone glides across a pond ."],
}


# Latin, combining marks, other scripts, odd spaces and line ends, and one from a higher plane.
# Hypothesis takes seconds to list all of Unicode.
LETTERS = "".join(c for c in map(chr, range(1, 0x180)) if c != "\r") + (
    "\u0301\u0416\u05d0\u0e01\u200b\u2028\u3000\u732b\uac00\ufffd\U0001f600"
)


def rows_of(captions):
    return [(name, text) for name, texts in captions.items() for text in texts]


def table(rows, separator=",", **options):
    out = io.StringIO()
    csv.writer(out, **{"delimiter": separator, "lineterminator": "\n"} | options).writerows(rows)
    return out.getvalue()


def as_csv(captions, separator=",", **options):
    return table([("image", "caption"), *rows_of(captions)], separator, **options)


def as_coco(captions):
    numbers = {name: 100 + index for index, name in enumerate(captions)}
    annotations = [
        {"id": index, "image_id": numbers[name], "caption": f" {text} \n"}
        for index, (name, text) in enumerate(rows_of(captions))
    ]
    images = [{"id": number, "file_name": name} for name, number in numbers.items()]
    return json.dumps({"images": images, "annotations": annotations})


def as_karpathy(captions, splits=None):
    images = [
        {
            "filename": name,
            "imgid": index,
            "split": splits[index] if splits else "train",
            "sentences": [{"raw": text, "tokens": text.lower().split()} for text in texts],
        }
        for index, (name, texts) in enumerate(captions.items())
    ]
    return json.dumps({"dataset": "sample", "images": images}, indent=1)


def as_json_lines(captions):
    records = ({"file_name": name, "text": text} for name, text in rows_of(captions))
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def as_tokens(captions):
    return "".join(
        f"{name}#{n}\t{text}\n" for name in captions for n, text in enumerate(captions[name])
    )


def as_kaggle_flickr30k(captions):
    return "image_name| comment_number| comment\n" + "".join(
        f"{name}| {n}| {text}\n" for name in captions for n, text in enumerate(captions[name])
    )


def turns(*texts, system=None):
    said = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    return [{"role": "system", "content": system}, *said] if system else said


def parquet(rows):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), sink)
    return sink.getvalue().to_pybytes()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def encoded(image, kind="PNG", **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def write_pictures(folder, names):
    """Picture n is plain grey, at level 10 n."""
    for index, name in enumerate(names):
        write(folder / name, encoded(Image.new("RGB", (6, 4), (10 * index,) * 3)))
    return str(folder)


def write_features(path, names):
    """Row n is filled with n."""
    features = np.arange(len(names), dtype=np.float32)[:, None, None] * np.ones((2, 3), np.float32)
    np.savez(path, ids=np.array(list(names)), features=features)
    return str(path)


class MeanColour:
    """Stands in for a backbone. Calls `stop` when it has done `limit` of the plain pictures."""

    image_size, batch_size = 4, 2

    def __init__(self, scale=1, limit=None, stop=None):
        self.scale, self.limit, self.stop, self.seen = scale, limit, stop, []

    def __call__(self, images):
        if len(self.seen) == self.limit:
            self.stop()
        self.seen += [int(image.max()) for image in images if image.min() == image.max()]
        return self.scale * images.mean((1, 2), dtype=np.float32)[:, None]


@dataclasses.dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def result(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def refusal(self):
        assert (self.status, self.out) == (2, ""), self.err
        return self.err


def run(command, *arguments, **flags):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = execute([command, *arguments, *(f"--{k}={v}" for k, v in flags.items())])
    return Outcome(status, out.getvalue(), err.getvalue())


def examples(path, **layout):
    return list(read_examples(str(path), Layout(**layout)))


def ids_by_split(folder):
    prepared = open_prepared(str(folder))
    return {split: prepared.texts(split).ids for split in prepared.splits}


def contents(folder):
    """{id: (captions, array)} over all splits."""
    prepared = open_prepared(str(folder))
    found = {}
    for split in prepared.splits:
        texts, arrays = prepared.texts(split), prepared.arrays(split).load()
        found |= zip(texts.ids, zip(texts.captions, arrays, strict=True), strict=True)
    return found
