"""Texts as ids. A large split is tokenised once, and is then read from the user's cache."""

import contextlib
import hashlib
import importlib.metadata
import io
import itertools
import json
import os
import pathlib
import tempfile
from collections.abc import Iterator, Sequence

import numpy as np
import tqdm

from ssjax._src.data.hugging_face import HuggingFace
from ssjax._src.data.rows import Rows
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.errors import RunError

# Tokens in a row, unless data.max_length says otherwise. With the one before it, that is 1,024.
WINDOW = 1023
_CHUNK = 2_000_000  # Characters that are tokenised at a time.
_SMALL = 2  # Chunks. So few are quick to tokenise again, and stay in memory.


def encoded(tokeniser: CheckedTokeniser, texts: Sequence[str], name: str) -> Rows:
    """Each text's ids and end token. `name` stands for the texts and for the tokeniser's code."""
    dtype = np.dtype("<u2" if tokeniser.size <= 2**16 else "<i4")
    versions = [importlib.metadata.version(each) for each in ("ssjax", "tokenizers")]
    digest = hashlib.sha256(repr((name, tokeniser.state, versions)).encode()).hexdigest()
    home = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    path = home / "ssjax" / "tokens" / digest[:32]
    if (rows := _read(path, len(texts), dtype, tokeniser.pad)) is not None:
        return rows
    parts = map(tokeniser.rows, _chunks(texts))
    first = list(itertools.islice(parts, _SMALL + 1))
    if len(first) <= _SMALL:
        ids, lengths = (np.concatenate([getattr(x, n) for x in first]) for n in ("ids", "lengths"))
        return Rows.end_to_end(ids, lengths, tokeniser.pad)
    try:
        _write(path, itertools.chain(first, parts), dtype)
    except OSError as error:
        raise RunError(
            f"cannot keep the text's tokens in {path.parent} ({error}); set XDG_CACHE_HOME to a "
            "folder with room"
        ) from None
    rows = _read(path, len(texts), dtype, tokeniser.pad)
    assert rows is not None
    return rows


def targets(tokeniser: CheckedTokeniser, texts: Sequence[str]) -> Rows:
    """The same for texts that are in memory, and so can do without the cache."""
    if isinstance(tokeniser.own, HuggingFace):  # Its state says all that it does.
        with contextlib.suppress(RunError, OSError):
            return encoded(tokeniser, texts, hashlib.sha256(json.dumps(texts).encode()).hexdigest())
    return tokeniser.rows(texts)


def _chunks(texts: Sequence[str]) -> Iterator[list[str]]:
    chunk, size = [], 0
    for text in tqdm.tqdm(texts, "tokenising", mininterval=2, delay=2, unit=" texts"):
        chunk.append(text)
        if (size := size + len(text)) >= _CHUNK:
            yield chunk
            chunk, size = [], 0
    yield chunk


def _write(path: pathlib.Path, parts: Iterator[Rows], dtype: np.dtype) -> None:
    """The ids, and then the lengths. The file gets its name only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    lengths = io.BytesIO()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with open(partial := pathlib.Path(folder, "partial"), "wb") as file:
            for rows in parts:
                file.write(rows.ids.astype(dtype).tobytes())
                lengths.write(rows.lengths.astype("<i8").tobytes())
            file.write(lengths.getvalue())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)


def _read(path: pathlib.Path, count: int, dtype: np.dtype, pad: int) -> Rows | None:
    """None unless the file is there, and of the size that its lengths say."""
    size = path.stat().st_size - 8 * count if path.is_file() else 0
    if size <= 0:
        return None
    lengths = np.fromfile(path, "<i8", count, offset=size)
    if lengths.sum() * dtype.itemsize != size:
        return None
    ids = np.memmap(path, dtype, "r", shape=size // dtype.itemsize)
    return Rows.end_to_end(np.asarray(ids), lengths, pad)
