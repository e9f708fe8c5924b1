"""Measures the time and memory of `ssjax prepare` and `ssjax train` on data of COCO's size.

  python benchmarks/benchmark_large_data.py SCRATCH_FOLDER [--prepare_only] [--scales 0.1 1]

At scale 1 the generated set has 123,000 items, 616,000 captions and 8 GiB of features, and the
scratch folder needs 18 GB free. Prints one JSON object a command. Everything written is removed.
"""

import argparse
import json
import math
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile

import numpy as np
from numpy.lib import format as npy

ITEMS, CAPTIONS = 123_000, 616_000
# In float32, the class token and a 4x4 grid of DINOv2-large.
FEATURE_SHAPE = (17, 1024)
WORDS = 25_000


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


def measure(*arguments: str) -> dict[str, object]:
    """Runs `ssjax` and returns its costs.

    A child's peak memory starts from its parent's, which is why this script never holds a dataset.
    """
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "ssjax", *arguments], stdout=sys.stderr) as child:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"ssjax {arguments[0]} ended with status {child.returncode}")
    unit = 1 if sys.platform == "darwin" else 1024
    return {
        "command": arguments[0],
        "wall_seconds": round(time.perf_counter() - start, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_resident_gb": round(usage.ru_maxrss * unit / 1e9, 2),
    }


def benchmark(folder: pathlib.Path, scale: float, *, train: bool) -> None:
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
    costs = measure("prepare", f"--captions={captions}", f"--features={features}", f"--out={data}")
    print(json.dumps(size | costs), flush=True)
    if train:
        costs = measure(
            "train",
            "--config=flickr8k",
            f"--config.data.path={data}",
            "--config.train.steps=300",
            "--config.train.eval_every=0",
            f"--workdir={folder / 'run'}",
        )
        print(json.dumps(size | costs), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scratch", type=pathlib.Path, help="a folder on a disk, not in memory")
    parser.add_argument("--prepare_only", action="store_true", help="do not train")
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1.0], help="of COCO")
    options = parser.parse_args()
    if not all(ITEMS * scale >= 10 for scale in options.scales):
        parser.error("--scales must give at least 10 items")
    options.scratch.mkdir(parents=True, exist_ok=True)
    for scale in options.scales:
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
            benchmark(pathlib.Path(folder), scale, train=not options.prepare_only)


if __name__ == "__main__":
    main()
