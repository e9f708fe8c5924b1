"""Pictures a second through ssjax's DINOv2 and through PyTorch's, on the CPU.

    pip install -e '.[benchmark]'
    python benchmarks/benchmark_backbone.py --images=DIR [--features=FILE.npz]

Both sides go from the same decoded pictures to pooled features in float32 arithmetic. They take
turns, so that a busy machine slows both. PyTorch is credited with its best batch size.
"""

import argparse
import functools
import json
import pathlib
import statistics
import time
from collections.abc import Callable

import jax
import numpy as np
import torch
import transformers
from PIL import Image

from ssjax._src.prepare.backbone import IMAGE_SIZE, load_backbone

TORCH_BATCH_SIZES = (4, 16)
GRID = 2


def read_picture(path: pathlib.Path) -> np.ndarray:
    with Image.open(path) as picture:
        size = (IMAGE_SIZE, IMAGE_SIZE)
        return np.asarray(picture.convert("RGB").resize(size, Image.Resampling.BICUBIC))


@torch.inference_mode()
def torch_features(model: torch.nn.Module, batch_size: int, pictures: np.ndarray) -> np.ndarray:
    mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    features = []
    for batch in torch.from_numpy(pictures).split(batch_size):
        tokens = model(((batch / 255 - mean) / deviation).permute(0, 3, 1, 2)).last_hidden_state
        side = round((tokens.shape[1] - 1) ** 0.5)
        patches = tokens[:, 1:].mT.unflatten(2, (side, side))
        pooled = torch.nn.functional.adaptive_avg_pool2d(patches, GRID).flatten(2).mT
        features.append(torch.cat([tokens[:, :1], pooled], dim=1))
    return torch.cat(features).half().numpy()


def least_cosine(first: np.ndarray, second: np.ndarray) -> float:
    """The least over every vector of every picture."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    norms = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return float(((first * second).sum(-1) / norms).min())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", type=pathlib.Path, required=True, help="a folder of JPEGs")
    parser.add_argument("--features", help="an .npz of `ids` and `features` to compare with")
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    parser.add_argument("--count", type=int, default=100, help="pictures to use")
    parser.add_argument("--rounds", type=int, default=3, help="timed turns for each side")
    args = parser.parse_args()
    if min(args.count, args.rounds) < 1:
        parser.error("--count and --rounds must be at least 1")
    paths = sorted(args.images.glob("*.jpg"))[: args.count]
    if not paths:
        parser.error(f"{args.images} holds no .jpg file")
    pictures = np.stack([read_picture(path) for path in paths])

    jax.config.update("jax_platforms", "cpu")
    model = transformers.Dinov2Model.from_pretrained(args.backbone).eval()
    sides: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        f"torch_batch_{size}": functools.partial(torch_features, model, size)
        for size in TORCH_BATCH_SIZES
    }
    torch_sides = list(sides)
    sides["ssjax"] = load_backbone(args.backbone, grid=GRID)
    for extract in sides.values():
        extract(pictures[: max(TORCH_BATCH_SIZES)])

    rates: dict[str, list[float]] = {name: [] for name in sides}
    features = {}
    for _ in range(args.rounds):
        for name, extract in sides.items():
            start = time.perf_counter()
            features[name] = extract(pictures)
            rates[name].append(len(pictures) / (time.perf_counter() - start))

    medians = {name: statistics.median(values) for name, values in rates.items()}
    result = {
        "pictures": len(pictures),
        "pictures_per_second": {name: round(rate, 2) for name, rate in medians.items()},
        "ratio": round(medians["ssjax"] / max(medians[name] for name in torch_sides), 3),
        "least_cosine_with_torch": least_cosine(features["ssjax"], features[torch_sides[0]]),
    }
    if args.features:
        with np.load(args.features) as file:
            rows = {name: row for row, name in enumerate(file["ids"].tolist())}
            expected = file["features"][[rows[path.name] for path in paths]]
        result["least_cosine_with_file"] = least_cosine(features["ssjax"], expected)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
