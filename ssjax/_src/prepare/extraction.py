"""Turns pictures into arrays, a batch at a time, through a cache that outlives a kill."""

import collections
import functools
import hashlib
import logging
import os
import pathlib
import shutil
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import numpy as np

from ssjax._src.errors import RunError
from ssjax._src.prepare.images import DamagedPicture, load_image
from ssjax._src.prepare.items import Item, Skipped
from ssjax._src.prepare.readers.text import progress

_UNREADABLE = (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile)

_log = logging.getLogger("ssjax")


class Extractor(Protocol):
    """Maps uint8 [n, image_size, image_size, 3] to one array a picture."""

    @property
    def image_size(self) -> int: ...

    @property
    def batch_size(self) -> int: ...

    def __call__(self, images: np.ndarray, /) -> np.ndarray: ...


class Pixels:
    """The extractor that keeps the pictures themselves."""

    batch_size = 64

    def __init__(self, image_size: int) -> None:
        self.image_size = image_size

    def __call__(self, images: np.ndarray, /) -> np.ndarray:
        return images


class Extraction:
    """One file a batch in `cache`. A picture is known by a hash of its bytes, not by its name."""

    def __init__(self, extractor: Extractor, cache: pathlib.Path) -> None:
        self._extractor, self._cache = extractor, cache
        self._places: dict[str, tuple[pathlib.Path, int]] = {}
        self._done: list[tuple[Item, str]] = []
        self._discard_if_stale()
        for path in cache.glob("*.npz"):
            try:
                with np.load(path) as batch:
                    keys, _ = batch["keys"].tolist(), batch["arrays"]  # Reading checks the CRC.
            except _UNREADABLE:
                path.unlink()
                continue
            self._places |= {key: (path, row) for row, key in enumerate(keys)}
        if self._places:
            _log.info(f"resuming: {len(self._places):,} pictures are done already")

    def run(
        self, pictures: Iterable[tuple[Item, bytes]], total: int, skipped: Skipped
    ) -> tuple[list[Item], list[str]]:
        """Extracts what the cache lacks. Returns the items whose picture is whole, and its hash."""
        batch: dict[str, np.ndarray] = {}
        for item, key, decoding in progress(self._decode_ahead(pictures), "pictures", total):
            try:
                if decoding is not None:
                    batch[key] = decoding.result()
            except DamagedPicture:
                skipped.add(item, "damaged picture")
                continue
            self._done.append((item, key))
            if len(batch) == self._extractor.batch_size:
                self._save(batch)
                batch = {}
        if batch:
            self._save(batch)
        kept = [item for item, _ in self._done]
        skipped.refuse_if_most(kept, "check that the files are whole pictures")
        return kept, [key for _, key in self._done]

    def __iter__(self) -> Iterator[tuple[Item, np.ndarray]]:
        """Yields the items that `run` returned, with their arrays."""

        @functools.lru_cache(maxsize=4)
        def arrays(path: pathlib.Path) -> np.ndarray:
            with np.load(path) as batch:
                return batch["arrays"]

        for item, key in self._done:
            path, row = self._places[key]
            yield item, arrays(path)[row]

    def _decode_ahead(
        self, pictures: Iterable[tuple[Item, bytes]]
    ) -> Iterator[tuple[Item, str, Future[np.ndarray] | None]]:
        size = self._extractor.image_size
        queue: collections.deque[tuple[Item, str, Future[np.ndarray] | None]] = collections.deque()
        pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
        try:
            for item, data in pictures:
                key = hashlib.sha256(data).hexdigest()
                new = key not in self._places
                decoding = pool.submit(load_image, data, size, name=item.id) if new else None
                queue.append((item, key, decoding))
                if len(queue) > 2 * self._extractor.batch_size:
                    yield queue.popleft()
            yield from queue
        finally:
            pool.shutdown(cancel_futures=True)

    def _save(self, batch: dict[str, np.ndarray]) -> None:
        arrays = np.asarray(self._extractor(np.stack(list(batch.values()))))
        if not np.isfinite(arrays).all():
            raise RunError("the backbone gave NaN or infinity; check its weights")
        path = self._cache / f"{uuid.uuid4().hex}.npz"
        np.savez(path, keys=np.array(list(batch)), arrays=arrays)
        self._places |= {key: (path, row) for row, key in enumerate(batch)}

    def _discard_if_stale(self) -> None:
        """Compares outputs on a fixed picture, since weights can change under the same name."""
        size = self._extractor.image_size
        noise = np.random.default_rng(0).integers(0, 256, (1, size, size, 3), dtype=np.uint8)
        probe = np.asarray(self._extractor(noise), np.float32)
        path = self._cache / "probe.npy"
        try:
            before = np.load(path)
            if before.shape == probe.shape and np.allclose(before, probe, rtol=2e-3, atol=2e-3):
                return
            _log.info("the unfinished work had other settings or weights; starting again")
        except _UNREADABLE:
            pass
        shutil.rmtree(self._cache, ignore_errors=True)
        self._cache.mkdir()
        np.save(path, probe)
