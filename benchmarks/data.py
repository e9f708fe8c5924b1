"""Measures the time and memory that large data takes, and the speed of the picture backbone.

  python benchmarks/data.py captions SCRATCH [--prepare_only] [--scales 0.1 1]
  python benchmarks/data.py text SCRATCH [--config=pretrained_text] [--megabytes 50 500]
  python benchmarks/data.py backbone --images=DIR [--features=FILE.npz]

Each prints JSON, and removes all that it has written. A command's peak memory counts from that of
the process which starts it, so this one never holds a dataset, and imports JAX only for `backbone`.
"""

import argparse
import functools
import itertools
import json
import math
import os
import pathlib
import shutil
import statistics
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import timing
from numpy.lib import format as npy

ITEMS, CAPTIONS = 123_000, 616_000
# In float32, the class token and a 4x4 grid of DINOv2-large.
FEATURE_SHAPE = (17, 1024)
WORDS = 25_000
# Text must reach its first step within this, and in a time that grows at most this much faster.
MOST_GIGABYTES, MOST_GROWTH = 2, 1.2
_GRID, _NO_VALIDATION = 2, "--config.train.eval_every=0"
_COMMON_WORDS = "the of and to a in is that it was for on with as he she they at by from, not, but"
_SOUNDS = (
    "b c d f g h l m n p r s t w br ch pl st th",
    "a e i o u ea ou",
    "- - - - d l n r s t ng",
)


def write_captions(path: pathlib.Path, names: list[str], count: int) -> None:
    """COCO's JSON, with captions of 8 to 14 words whose frequencies follow Zipf's law."""
    random = np.random.default_rng(0)
    cumulative = np.cumsum(np.arange(1, WORDS + 1) ** -1.3)
    letters = str.maketrans("0123456789", "abcdefghij")
    words = [f"w{rank}".translate(letters) for rank in range(WORDS)]
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    with path.open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "annotations": [')
        for index in range(count):
            ranks = cumulative.searchsorted(random.random(random.integers(8, 15)) * cumulative[-1])
            caption = " ".join(words[rank] for rank in ranks).capitalize() + "."
            annotation = {"id": index, "image_id": index % len(names), "caption": caption}
            file.write(("," if index else "") + json.dumps(annotation))
        file.write("]}")


def write_features(path: pathlib.Path, names: list[str]) -> None:
    """What `np.savez` would write, a row at a time."""
    random = np.random.default_rng(1)
    header = {"descr": "<f4", "fortran_order": False, "shape": (len(names), *FEATURE_SHAPE)}
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("ids.npy", "w") as member:
            npy.write_array(member, np.array(names))
        with archive.open("features.npy", "w", force_zip64=True) as member:
            npy.write_array_header_1_0(member, header)
            for _ in names:
                member.write((random.random(FEATURE_SHAPE, np.float32) - 0.5).tobytes())


def measure(about: dict[str, Any], *arguments: str, **environment: str) -> timing.Costs:
    costs = timing.command(*arguments, environment=environment)
    rounded = {name: round(x, 2) for name, x in costs._asdict().items()}
    print(json.dumps(about | {"command": arguments[0]} | rounded), flush=True)
    return costs


def scratch_folder(parent: pathlib.Path) -> tempfile.TemporaryDirectory:
    parent.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=parent.absolute())


def captions_at(folder: pathlib.Path, scale: float, *, train: bool) -> None:
    names = [f"{number:012}.jpg" for number in range(round(ITEMS * scale))]
    count = round(CAPTIONS * scale)
    needed = 2.1 * len(names) * math.prod(FEATURE_SHAPE) * 4
    if shutil.disk_usage(folder).free < needed:
        sys.exit(f"scale {scale} needs {needed / 1e9:.1f} GB free in {folder.parent}")
    captions, features, data = folder / "captions.json", folder / "features.npz", folder / "data"
    print(f"generating {len(names):,} items in {folder}", file=sys.stderr)
    write_captions(captions, names, count)
    write_features(features, names)
    size = {
        "scale": scale,
        "items": len(names),
        "captions": count,
        "features_gb": round(features.stat().st_size / 1e9, 2),
    }
    measure(size, "prepare", f"--captions={captions}", f"--features={features}", f"--out={data}")
    if train:
        fields = (f"--config.data.path={data}", "--config.train.steps=300", _NO_VALIDATION)
        measure(size, "train", "--config=flickr8k", *fields, f"--workdir={folder / 'run'}")


def captions(options: argparse.Namespace) -> None:
    """`ssjax prepare` and 300 steps of `ssjax train`, on generated data of COCO's size.

    At scale 1 it has 123,000 items, 616,000 captions and 8 GiB of features, and needs 18 GB free.
    """
    if ITEMS * min(options.scales) < 10:
        sys.exit("--scales must give at least 10 items")
    for scale in options.scales:
        with scratch_folder(options.scratch) as folder:
            captions_at(pathlib.Path(folder), scale, train=not options.prepare_only)


def sentences() -> Iterator[str]:
    """Of about 100 bytes. Their 200,000 invented words follow Zipf's law, and short ones lead."""
    random = np.random.default_rng(0)
    sounds = itertools.product(*map(str.split, _SOUNDS))
    syllables = np.array(["".join(each).strip("-") for each in sounds], object)
    counts = np.digitize(np.arange(200_000), [0, 1_000, 50_000])
    parts = random.choice(syllables, (len(counts), 3)).tolist()
    invented = ["".join(each[:count]) for each, count in zip(parts, counts, strict=True)]
    words = np.array([*_COMMON_WORDS.split(), *invented], object)
    cumulative = np.cumsum(1 / np.arange(2, len(words) + 2))
    while True:
        ends = np.cumsum(random.integers(10, 27, 10_000)).tolist()
        drawn = words[cumulative.searchsorted(random.random(ends[-1]) * cumulative[-1])].tolist()
        for begin, end in itertools.pairwise([0, *ends]):
            yield " ".join(drawn[begin:end]).capitalize().rstrip(",") + "."


def documents() -> Iterator[str]:
    """JSON lines, each with a text of 2 to 200 KB, in paragraphs."""
    random, source = np.random.default_rng(1), sentences()
    while True:
        count = round(4 * 100 ** random.random())
        paragraphs = (" ".join(itertools.islice(source, 5)) for _ in range(count))
        yield json.dumps({"text": "\n\n".join(paragraphs)})


_TEXTS = {"lines": ("text.txt", sentences), "documents": ("text.jsonl", documents)}


def first_step(options: argparse.Namespace, case: str, megabytes: float) -> list[timing.Costs]:
    (name, lines), about = _TEXTS[case], {"case": case, "megabytes": megabytes}
    with scratch_folder(options.scratch) as folder:
        with open(f"{folder}/{name}", "w") as file:
            sizes = itertools.accumulate(file.write(line + "\n") for line in lines())
            next(size for size in sizes if size >= 1e6 * megabytes)
        # Tokens and compiled programs have empty caches. Downloaded models stay where they are.
        usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        caches = {"HF_HOME": os.environ.get("HF_HOME") or f"{usual}/huggingface"}
        caches |= dict.fromkeys(("XDG_CACHE_HOME", "JAX_COMPILATION_CACHE_DIR"), f"{folder}/cache")
        fields = [f"data.path={folder}/data", "train.steps=1", *options.field]
        flags = [f"--config={options.config}", *(f"--config.{field}" for field in fields)]
        return [
            measure(about, "prepare", f"--text={file.name}", f"--out={folder}/data", **caches),
            measure(about, "train", *flags, _NO_VALIDATION, f"--workdir={folder}/run", **caches),
        ]


def text(options: argparse.Namespace) -> None:
    """`ssjax prepare --text`, and then `ssjax train` to its first step, on generated text.

    It exits with 1 if a command takes over 2 GB, or if ten times the text takes the two of them
    over twelve times as long.
    """
    sizes, passed = sorted(options.megabytes), True
    for case in options.cases:
        costs = np.array([first_step(options, case, megabytes) for megabytes in sizes])
        seconds, peak = costs[:, :, 0].sum(1), costs[:, :, 2].max()
        ratio, most = seconds[-1] / seconds[0], MOST_GROWTH * sizes[-1] / sizes[0]
        within = bool(peak <= MOST_GIGABYTES and ratio <= most)
        found = {"time_ratio": round(ratio, 2), "peak_resident_gb": round(peak, 2)}
        print(json.dumps({"case": case, **found, "passed": within}), flush=True)
        passed &= within
    sys.exit(0 if passed else 1)


def torch_features(model: Any, batch_size: int, pictures: np.ndarray) -> np.ndarray:
    import torch

    mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    features = []
    for batch in torch.from_numpy(pictures).split(batch_size):
        tokens = model(((batch / 255 - mean) / deviation).permute(0, 3, 1, 2)).last_hidden_state
        side = round((tokens.shape[1] - 1) ** 0.5)
        patches = tokens[:, 1:].mT.unflatten(2, (side, side))
        pooled = torch.nn.functional.adaptive_avg_pool2d(patches, _GRID).flatten(2).mT
        features.append(torch.cat([tokens[:, :1], pooled], dim=1))
    return torch.cat(features).half().numpy()


def least_cosine(first: np.ndarray, second: np.ndarray) -> float:
    """The least over every vector of every picture."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    norms = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return float(((first * second).sum(-1) / norms).min())


def backbone(options: argparse.Namespace) -> None:
    """Pictures a second through ssjax's DINOv2 and through PyTorch's, on the CPU.

    Both go from the same decoded pictures to pooled features in float32 arithmetic, and PyTorch is
    credited with its best batch size. It needs the `benchmark` extra.
    """
    import jax
    import torch
    import transformers
    from PIL import Image

    from ssjax._src.prepare.backbone import IMAGE_SIZE, load_backbone

    paths = sorted(options.images.glob("*.jpg"))[: max(options.count, 0)]
    if not paths or options.rounds < 1:
        sys.exit(f"{options.images} must hold a .jpg file, and --count and --rounds be at least 1")
    size, cubic = (IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC
    pictures = np.array([Image.open(path).convert("RGB").resize(size, cubic) for path in paths])
    jax.config.update("jax_platforms", "cpu")
    model = transformers.Dinov2Model.from_pretrained(options.backbone).eval()
    theirs = torch.inference_mode()(torch_features)
    ways: dict[str, Any] = {
        f"torch_batch_{n}": functools.partial(theirs, model, n) for n in (4, 16)
    }
    ways["ssjax"], features = load_backbone(options.backbone, grid=_GRID), {}
    for extract in ways.values():
        extract(pictures[:16])

    def one_round(name: str) -> float:
        seconds, features[name] = timing.timed(ways[name], pictures)
        return seconds

    times = timing.in_turn({x: functools.partial(one_round, x) for x in ways}, options.rounds)
    rates = {name: statistics.median(len(paths) / x for x in each) for name, each in times.items()}
    result = {
        "pictures": len(pictures),
        "pictures_per_second": {name: round(rate, 2) for name, rate in rates.items()},
        "ratio": round(rates["ssjax"] / max(rates["torch_batch_4"], rates["torch_batch_16"]), 3),
        "least_cosine_with_torch": least_cosine(features["ssjax"], features["torch_batch_4"]),
    }
    if options.features:
        with np.load(options.features) as file:
            rows = {name: row for row, name in enumerate(file["ids"].tolist())}
            expected = file["features"][[rows[path.name] for path in paths]]
        result["least_cosine_with_file"] = least_cosine(features["ssjax"], expected)
    print(json.dumps(result))


def main() -> None:
    parser, coco, plain, pictures = timing.subcommands(__doc__, captions, text, backbone)
    for each in (coco, plain):
        each.add_argument("scratch", type=pathlib.Path, help="a folder on a disk, not in memory")
    coco.add_argument("--prepare_only", action="store_true", help="do not train")
    coco.add_argument("--scales", type=float, nargs="+", default=[0.1, 1.0], help="of COCO")
    timing.add_choices(plain, "--cases", _TEXTS)
    plain.add_argument("--config", default="text", choices=("text", "pretrained_text"))
    plain.add_argument("--field", action="append", default=[], help="as in train.batch_size=2")
    plain.add_argument("--megabytes", type=float, nargs="+", default=[50, 500])
    pictures.add_argument("--images", type=pathlib.Path, required=True, help="a folder of JPEGs")
    pictures.add_argument("--features", help="an .npz of `ids` and `features` to compare with")
    pictures.add_argument("--backbone", default="facebook/dinov2-small")
    pictures.add_argument("--count", type=int, default=100, help="pictures to use")
    pictures.add_argument("--rounds", type=int, default=3, help="timed turns for each side")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
