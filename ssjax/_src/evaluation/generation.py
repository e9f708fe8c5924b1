"""Outputs for new pictures or sentences, from a run folder. The dataset is not needed."""

import logging
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ssjax._src import sharding
from ssjax._src.data import sentences
from ssjax._src.data.corpus import Split
from ssjax._src.data.stored import NOTABLE_SHARE
from ssjax._src.data.vocabulary import UNKNOWN, Vocabulary
from ssjax._src.errors import UserError
from ssjax._src.measures import programs
from ssjax._src.measures.runner import Runner
from ssjax._src.prepare.images import load_image
from ssjax._src.prepare.items import MAX_CHARACTERS, composed
from ssjax._src.prepare.readers.parallel import read_lines
from ssjax._src.runs.folder import RunFolder

_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".avif")
# It ends in an extension, or is one word with a slash in it.
_FILE_NAME = re.compile(r"\w\.[A-Za-z][A-Za-z0-9]{1,4}$|^[^\s/]*/\S*$")

_log = logging.getLogger("ssjax")

Sources = Callable[[np.ndarray], np.ndarray]


def generate(
    folder: RunFolder, inputs: Sequence[str], *, step: int, beams: int | None, backbone: str | None
) -> Iterator[tuple[str, str]]:
    """Each picture file or sentence, with the model's output for it."""
    data, settings = folder.manifest["data"], folder.config.eval
    kind = data["source_kind"]
    if kind == "none":
        raise UserError(f"the task {folder.config.data.task} has no source, so it takes no input")
    if backbone and kind != "features":
        raise UserError("--backbone is for runs on features, and this run's source is not features")
    if kind == "source":
        names = _sentences(inputs)
        words = [sentences.split(composed(name)) for name in names]
        # No model has trained on a blank source, so it would invent a sentence.
        wanted = [number for number, sentence in enumerate(words) if sentence]
        source_vocabulary = Vocabulary(data["source_vocabulary"])
        _warn_of_unknown_words(words, source_vocabulary)
        sources: Sources = source_vocabulary.encode(words).__getitem__
    else:
        names = _picture_files(inputs)
        wanted, sources = list(range(len(names))), _read_pictures(names, data, backbone)
    if not wanted:
        return ((name, "") for name in names)

    mesh = sharding.make_mesh()
    split = Split(ids=names, result_ids=names, captions=[], tokens=np.empty(0), sources=sources)
    runner = Runner(
        mesh=mesh, split=split, seed=0, batch_size=min(settings.batch_size, len(wanted))
    )
    tokens = runner(
        programs.decode,
        [folder.model(step, mesh)],
        np.array(wanted),
        length=data["length"],
        beams=beams or settings.beams,
        length_penalty=settings.length_penalty,
    )
    vocabulary, join = (
        Vocabulary(data["vocabulary"]),
        sentences.join if kind == "source" else " ".join,
    )
    outputs = dict(zip(wanted, (join(vocabulary.decode(row)) for row in tokens), strict=True))
    return ((name, outputs.get(number, "")) for number, name in enumerate(names))


def _sentences(inputs: Sequence[str]) -> list[str]:
    found = []
    for text in inputs:
        if os.path.isfile(path := os.path.expanduser(text)):
            found += read_lines(text)
            continue
        if _FILE_NAME.search(text) or os.path.isdir(path):
            _log.warning(f"there is no file {text!r:.200}, so it is translated as a sentence")
        found.append(text)
    for number, sentence in enumerate(found, start=1):
        if len(sentence) > MAX_CHARACTERS:
            raise UserError(f"sentence {number} is over the limit of {MAX_CHARACTERS} characters")
    if not found:
        raise UserError(f"{inputs[0]} holds no sentences")
    return found


def _warn_of_unknown_words(words: Sequence[Sequence[str]], vocabulary: Vocabulary) -> None:
    unknown = [word for sentence in words for word in sentence if word not in vocabulary.numbers]
    total = sum(map(len, words))
    if unknown and len(unknown) >= NOTABLE_SHARE * total:
        _log.warning(
            f"{len(unknown):,} of {total:,} source words are not in the model's vocabulary, and "
            f"become {UNKNOWN}; the first is {sentences.join(unknown[:1])!r:.80}"
        )


def _picture_files(inputs: Sequence[str]) -> list[str]:
    found = []
    for path in map(os.path.expanduser, inputs):
        if not os.path.exists(path):
            raise UserError(f"{path}: no such picture or folder")
        if not os.path.isdir(path):
            found.append(path)
            continue
        names = [n for n in os.listdir(path) if n.lower().endswith(_SUFFIXES) and n[0] != "."]
        if not names:
            raise UserError(f"{path} holds no pictures")
        found += [os.path.join(path, name) for name in sorted(names)]
    return found


def _read_pictures(paths: Sequence[str], data: dict, backbone: str | None) -> Sources:
    shape = tuple(data["source_shape"])
    if data["source_kind"] == "image":
        return lambda items: np.stack([load_image(paths[item], shape[0]) for item in items])
    name = backbone or (data["backbone"] or {}).get("name")
    if not name:
        raise UserError(
            "the run's features came from a file, so ssjax cannot tell what made them; name that "
            "model in --backbone, as in --backbone=facebook/dinov2-small"
        )
    from ssjax._src.prepare.backbone import load_backbone

    network = load_backbone(name, grid=max(math.isqrt(shape[0] - 1), 1))

    def features(items: np.ndarray) -> np.ndarray:
        distinct, repeats = np.unique(items, return_inverse=True)
        found = network(
            np.stack([load_image(paths[item], network.image_size) for item in distinct])
        )
        found = found[:, : 1 if shape[0] == 1 else None]
        if found.shape[1:] != shape:
            raise UserError(
                f"{name} gives features of {found.shape[1:]}, and the run needs {shape}"
            )
        return found[repeats]

    return features
