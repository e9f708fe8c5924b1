"""Invented samples for a sweep of invented numbers, and the samples that a page holds."""

import base64
import gzip
import json
import re
import zlib

import numpy as np

from tests.reports.invented_sweeps import plain_run, write_sweep


def unpacked(page):
    return json.loads(
        gzip.decompress(base64.b64decode(re.search('id="packed".*?>(.*?)<', page)[1]))
    )


def random_samples(arm, items, tokens=25, words=5_000):
    """Words and probabilities are random, which no compression shrinks."""
    rng = np.random.default_rng(arm)
    ids = rng.integers(words, size=(items, tokens, 4))
    chances, scores = rng.random((items, tokens, 4)).round(2) + 0.001, rng.random(items).round(4)
    rivals = np.stack([ids.astype(object), chances.round(2).astype(object)], -1)[:, :, 1:]
    return {
        "names": [f" w{word}" for word in range(words)],
        "measures": {"cider": "CIDEr"},
        "items": [
            {
                "id": f"item{item}",
                "source": f"source {item}",
                "references": [f"reference {number} of {item}" for number in range(5)],
                "values": {"cider": scores[item]},
                "text": {
                    "tokens": ids[item, :, 0].tolist(),
                    "chances": chances[item, :, 0].round(3).tolist(),
                    "rivals": rivals[item].reshape(tokens, -1).tolist(),
                },
            }
            for item in range(items)
        ],
    }


def write_with_samples(folder, samples, **options):
    """A sweep of one seed, from {arm's name: its samples}."""
    contents = [json.dumps(each).encode() for each in samples.values()]
    runs = {
        name: [plain_run(0, cider=1 + place) | {"samples_checksum": zlib.crc32(contents[place])}]
        for place, name in enumerate(samples)
    }
    write_sweep(folder, runs, seeds=1, **options)
    (folder / "samples").mkdir()
    for place, content in enumerate(contents):
        (folder / f"samples/arm{place}.json").write_bytes(content)
    return folder
