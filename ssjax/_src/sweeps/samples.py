"""The few items whose outputs a report shows, and their pictures."""

import base64
import io
import pathlib

import numpy as np
from PIL import Image

from ssjax._src.data.corpus import Corpus
from ssjax._src.measures.ensembles import spread_over
from ssjax._src.prepare.images import load_image

_SAMPLES = 8
_PICTURE_SIDE = 128


def sample_items(corpus: Corpus, split: str) -> np.ndarray:
    count = len(corpus.split(split).ids)
    return spread_over(count, 1 if corpus.source_kind == "none" else min(_SAMPLES, count))


def sample_pictures(corpus: Corpus, split: str, images: str | None) -> dict[str, str]:
    """Base64 PNG by id: from the folder `images` where it has them, else the stored pixels."""
    items, pictures = sample_items(corpus, split), {}
    for item in items:
        name = corpus.split(split).ids[item]
        file = pathlib.Path(images or "") / pathlib.PurePath(name).name
        if images and file.is_file():
            pixels = load_image(file, _PICTURE_SIDE)
        elif corpus.source_kind == "image":
            pixels = corpus.split(split).sources(np.array([item]))[0]
        else:
            continue
        png = io.BytesIO()
        Image.fromarray(pixels).save(png, "PNG")
        pictures[name] = base64.b64encode(png.getvalue()).decode()
    return pictures
