"""Whether a model has been trained on the items that are held out to score it.

A run on a dataset keeps a hash of each example that its weights have learnt from, its start's and
its teacher's included. So this can be told after the dataset is gone or has been prepared again.
"""

import hashlib
import io
import logging
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from ssjax._src import files
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import UserError
from ssjax._src.runs.folder import SEEN, RunFolder

# Unrelated corpora share a few stock phrases, such as "Thank you.": this share of a split at most,
# in texts of at most this many characters.
_STOCK_SHARE, _STOCK_LENGTH = 0.01, 40


def _keys(corpus: Corpus, name: str) -> list[Hashable]:
    from ssjax._src.data.prepared import Texts, example_keys

    split = corpus.split(name)
    parts: Any = (split.ids, split.captions, split.source_texts, split.result_ids)
    return list(example_keys(corpus.source_kind, Texts(*parts)))


def _hashes(keys: Iterable[Hashable]) -> np.ndarray:
    digests = (hashlib.blake2b(ascii(key).encode(), digest_size=8).digest() for key in keys)
    return np.frombuffer(b"".join(digests), "<u8")


def _seen_by(folder: RunFolder) -> np.ndarray:
    """From the run's own list, or failing that from its dataset, if that is as it was."""
    from ssjax._src.data.prepared import example_keys, open_prepared

    config = folder.manifest["config"]
    if not (config["train.steps"] and config.get("data.path")):
        return _hashes([])
    try:
        return np.load(io.BytesIO((folder.path / SEEN).read_bytes()))
    except (FileNotFoundError, ValueError, EOFError):
        pass
    try:
        prepared = open_prepared(config["data.path"])
    except UserError:
        return _hashes([])
    is_same = prepared.fingerprint == folder.manifest["data"]["fingerprint"]
    return _hashes(example_keys(prepared.kind, prepared.texts("train")) if is_same else [])


def record(folder: RunFolder, corpus: Corpus, sources: Iterable[RunFolder]) -> None:
    """Writes a run's list. `sources` are its start and its teacher."""
    if not corpus.exact:
        seen = [_hashes(_keys(corpus, "train")), *(_seen_by(x) for x in sources if x.exists())]
        np.save(content := io.BytesIO(), np.unique(np.concatenate(seen)))
        files.write_bytes(folder.path / SEEN, content.getvalue())


def require_unseen(other: RunFolder, corpus: Corpus, reported: str, field: str) -> None:
    """Refuses a start or a teacher that has learnt from the test split, or the `reported` one.

    What this run trains on itself does not count here: `overlap` tells of that.
    """
    if corpus.exact:
        return
    seen = np.setdiff1d(_seen_by(other), _hashes(_keys(corpus, "train")))
    for name in sorted({"test", reported} & corpus.loaders.keys()):
        keys = _keys(corpus, name)
        found = [keys[item] for item in np.flatnonzero(np.isin(_hashes(keys), seen))]
        if not found:
            continue
        fault = (
            f"{field}: {other.path} has learnt from {len(found):,} of the {len(keys):,} items in "
            f"this run's {name} split, such as {found[0]!r:.80}"
        )
        is_text = corpus.source_kind in ("source", "none")
        is_short = is_text and all(len(str(key)) <= _STOCK_LENGTH for key in found)
        if not is_short or len(found) > _STOCK_SHARE * len(keys):
            raise UserError(
                f"{fault}, so its scores would be too good. Name a run that has not, or hold out "
                "the items that it did"
            )
        logging.getLogger("ssjax").warning("%s; they are short enough to be stock phrases", fault)


def overlap(corpus: Corpus, path: str) -> list[str]:
    """A line for each held-out split of the dataset at `path` that shares items with training."""
    from ssjax._src.data.prepared import open_prepared

    recorded, trained, found = open_prepared(path).overlap, set(_keys(corpus, "train")), []
    for name in (name for name in corpus.loaders if name != "train"):
        keys = _keys(corpus, name)
        if count := recorded.get(name) or sum(key in trained for key in keys):
            found.append(
                f"{count:,} of the {len(keys):,} {name} items are also in training, so scores on "
                "them do not show generalisation; `ssjax prepare` leaves such items out of "
                "training unless it is given --keep_overlap"
            )
    return found
