"""Decodes pictures of any common kind, and turns a dataset's into arrays."""

import dataclasses
import functools
import hashlib
import io
import itertools
import logging
import os
import pathlib
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from PIL import Image, ImageOps

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, Skipped
from ssjax._src.prepare.readers.text import progress

MAX_PIXELS = 80_000_000
# Pillow opens further formats, among them PostScript, which it would hand to an interpreter.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", "AVIF")
_UNREADABLE = (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile)

Picture = str | os.PathLike[str] | bytes

_log = logging.getLogger("ssjax")


class DamagedPicture(UserError):
    """A file that cannot be decoded."""


def load_image(picture: Picture, size: int, *, name: str | None = None) -> np.ndarray:
    """Returns the whole picture, from a path or its bytes, squashed to uint8 [size, size, 3]."""
    image = decode_image(picture, name=name)
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))


def decode_image(picture: Picture, *, name: str | None = None) -> Image.Image:
    """Returns the picture upright and in RGB. `name` stands for it in messages."""
    name = name or ("the picture" if isinstance(picture, bytes) else os.fspath(picture))
    too_large = UserError(f"{name} has more than the limit of {MAX_PIXELS:,} pixels; scale it down")
    Image.init()
    formats = [known for known in _FORMATS if known in Image.OPEN]
    source = io.BytesIO(picture) if isinstance(picture, bytes) else picture
    try:
        with Image.open(source, formats=formats) as image:
            if image.width * image.height <= MAX_PIXELS:
                return _to_rgb(ImageOps.exif_transpose(image))
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise DamagedPicture(f"{name} is damaged, or is none of {', '.join(formats)}") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(f"{name}: cannot read the picture: {error.strerror}") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged data.
        raise DamagedPicture(f"{name} is damaged: {error}") from None
    raise too_large


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow's own conversion clips at 255, which turns a 16-bit picture white.
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        scaled = np.rint(values * (255 / max(white, values.max()))).clip(0, 255)
        return Image.fromarray(scaled.astype(np.uint8)).convert("RGB")
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(page, image.convert("RGBA")).convert("RGB")
    return image.convert("RGB")


@dataclasses.dataclass
class Extractor:
    """Maps uint8 [n, image_size, image_size, 3] to one array a picture: here, its own pixels."""

    image_size: int
    batch_size: int = 64

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        return pictures


class PictureStore(Protocol):
    """Folders or a TFDS dataset: says which items have a picture, and then reads those."""

    def select(self, items: Sequence[Item], skipped: Skipped) -> list[Item]: ...

    def read(self) -> Iterator[tuple[Item, bytes]]: ...


class Pictures:
    """The arrays of a store's pictures. The extractor is loaded only once the input is checked.

    Each batch is a file in a cache that outlives a kill, where a picture is known by its hash.
    """

    def __init__(
        self,
        store: PictureStore,
        load_extractor: Callable[[], Extractor],
        backbone: dict[str, Any] | None = None,
    ) -> None:
        self._store, self._load_extractor, self.backbone = store, load_extractor, backbone
        self.kind = "features" if backbone else "image"
        self._done: list[tuple[Item, str]] = []

    def select(self, items: Sequence[Item], skipped: Skipped) -> list[Item]:
        """Returns the items that have a picture."""
        self._total = len(found := self._store.select(items, skipped))
        return found

    def load(self, cache: pathlib.Path, skipped: Skipped) -> list[tuple[Item, str]]:
        """Extracts what the cache lacks. Returns the items whose picture is whole, and its hash."""
        extractor = self._load_extractor()
        self._places = _resumed(cache, extractor)
        for batch in self._decoding(extractor):
            pixels: dict[str, np.ndarray] = {}
            for item, key, decoding in batch:
                if decoding and isinstance(decoding.exception(), DamagedPicture):
                    skipped.add(item, "damaged picture")
                    continue
                self._done.append((item, key))
                pixels |= {key: decoding.result()} if decoding else {}
            if pixels:
                path = cache / f"{uuid.uuid4().hex}.npz"
                np.savez(path, keys=list(pixels), arrays=extractor(np.stack([*pixels.values()])))
                self._places |= {key: (path, row) for row, key in enumerate(pixels)}
        advice = "check that the files are whole pictures"
        skipped.refuse_if_most((item for item, _ in self._done), advice)
        return self._done

    def arrays(self) -> Iterator[np.ndarray]:
        """Those of the items that `load` returned."""
        batch = functools.lru_cache(4)(_read_batch)
        for path, row in (self._places[key] for _, key in self._done):
            yield batch(path)["arrays"][row]

    def _decoding(self, extractor: Extractor) -> Iterator[list[tuple[Item, str, Future | None]]]:
        """Batches of items with their hash and, if new, pixels. The next is decoded meanwhile."""
        pictures = iter(progress(self._store.read(), "pictures", self._total))
        decode = functools.partial(load_image, size=extractor.image_size)

        def begin(item: Item, data: bytes) -> tuple[Item, str, Future | None]:
            is_new = (key := hashlib.sha256(data).hexdigest()) not in self._places
            return item, key, pool.submit(decode, data, name=item.id) if is_new else None

        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            begun, size = itertools.starmap(begin, pictures), extractor.batch_size
            following = list(itertools.islice(begun, size))
            while batch := following:
                following = list(itertools.islice(begun, size))
                yield batch


def _read_batch(path: pathlib.Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file, np.load(file) as batch:
        return dict(batch)  # Reading checks the CRC.


def _resumed(cache: pathlib.Path, extractor: Extractor) -> dict[str, tuple[pathlib.Path, int]]:
    """The file and row of each picture that the same extractor has left in `cache`."""
    # Compared by its output on a fixed picture, since weights can change under the same name.
    shape = (1, extractor.image_size, extractor.image_size, 3)
    noise = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    probe = np.asarray(extractor(noise), np.float32)
    try:
        np.testing.assert_allclose(np.load(cache / "probe.npy"), probe, rtol=2e-3, atol=2e-3)
    except (AssertionError, *_UNREADABLE):
        shutil.rmtree(cache, ignore_errors=True)
        cache.mkdir()
        np.save(cache / "probe.npy", probe)
    places: dict[str, tuple[pathlib.Path, int]] = {}
    for path in cache.glob("*.npz"):
        try:
            places |= {key: (path, n) for n, key in enumerate(_read_batch(path)["keys"].tolist())}
        except _UNREADABLE:
            path.unlink()
    if places:
        _log.info(f"resuming: {len(places):,} pictures are done already")
    return places
