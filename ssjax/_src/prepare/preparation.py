"""From items that a reader found to a dataset on disk."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import tqdm

from ssjax._src.data.prepared import example_keys
from ssjax._src.errors import UserError
from ssjax._src.prepare import overlap, splits, staging
from ssjax._src.prepare.extraction import Extraction, Extractor
from ssjax._src.prepare.items import Item, Skipped, texts_of, without_blanks
from ssjax._src.prepare.readers.folders import refuse_climbing_names
from ssjax._src.prepare.readers.npz import FeatureFile

_log = logging.getLogger("ssjax")


class PictureStore(Protocol):
    """Folders or a TFDS dataset: says which items have a picture, and reads those."""

    def select(self, items: Sequence[Item], skipped: Skipped) -> list[Item]: ...

    def read(self, items: Sequence[Item]) -> Iterator[tuple[Item, bytes]]: ...


@dataclasses.dataclass(frozen=True)
class Pictures:
    """Pictures and what to make of them. The extractor is loaded once the input is checked."""

    store: PictureStore
    load_extractor: Callable[[], Extractor]
    backbone: dict[str, Any] | None = None


def prepare(
    items: Sequence[Item],
    given: FeatureFile | Pictures | None,
    out: str,
    *,
    shares: Mapping[str, float],
    seed: int,
    overwrite: bool,
    subset: bool = False,
    keep_overlap: bool | None = None,
) -> dict[str, Any]:
    """Writes `items` with their features, pictures or (if `given` is None) source sentences.

    Items with none of these are plain text. With `subset`, any number may lack their picture.
    A training item that is also held out is skipped, unless `keep_overlap`. Returns the counts that
    `ssjax prepare` prints. Every caption in `items` is counted once, under its split or as skipped.
    """
    skipped = Skipped(subset=subset)
    if given is not None:
        refuse_climbing_names(items)
    items = without_blanks(splits.without_unassigned(items, skipped), skipped)
    skipped.refuse_if_most(items, "check that the right columns were read")
    if not items:
        raise UserError("the input holds no captions")
    splits.check_shares(items, shares)

    kind, backbone = "none" if items[0].source is None else "source", None
    examples: Iterable[tuple[Item, np.ndarray | None]] = [(item, None) for item in items]
    if isinstance(given, FeatureFile):
        kind, items, examples = "features", given.select(items, skipped), given
    elif isinstance(given, Pictures):
        kind, backbone = "features" if given.backbone else "image", given.backbone
        items = given.store.select(items, skipped)
    splits.check_shares(items, shares)  # A subset may have lost a whole split.

    # Imported after the checks above, because importing TFDS takes seconds.
    from ssjax._src.prepare.writer import write_dataset

    with staging.staged(out, overwrite=overwrite, keep_cache=backbone is not None) as stage:
        contents = None
        if isinstance(given, Pictures):
            examples = extraction = Extraction(given.load_extractor(), stage.cache)
            items, contents = extraction.run(given.store.read(items), len(items), skipped)
        elif given is not None:
            items, contents = _hashed(given, len(items))
        # Drawn last, so that the shares are shares of what could be used.
        splits.draw_splits(items, shares, seed, lambda item: _drawn_by(item, kind))
        keys = example_keys(kind, texts_of(items), contents)
        asked = keep_overlap is not None
        left_out = 0 if keep_overlap else overlap.leave_out(items, keys, skipped, asked=asked)
        kept = overlap.count(items, keys)
        written = write_dataset(
            stage.dataset,
            (pair for pair in _progress(examples, "writing", len(items)) if pair[0].split),
            kind=kind,
            backbone=backbone,
            overlap=kept,
        )
        names = json.dumps(skipped.names, indent=1)
        (stage.dataset / staging.SKIPPED_LIST).write_text(names + "\n")

    skipped.log()
    if skipped.count:
        _log.info(f"{staging.SKIPPED_LIST} in {out} names everything that was skipped")
    for split in ("val", "test"):
        if split not in written and split not in shares:
            _log.warning(f"the dataset has no {split} split; --{split}_share draws one")
    return {
        "examples": {split: len(members) for split, members in written.items()},
        "captions": {s: sum(len(i.captions) for i in members) for s, members in written.items()},
        "skipped": skipped.count,
        **({"left_out_of_training": left_out} if left_out else {}),
        **({"overlap": kept} if kept else {}),
    }


def _drawn_by(item: Item, kind: str) -> str:
    return (item.captions[0] if kind == "none" else item.source or item.id).strip()


def _hashed(features: FeatureFile, total: int) -> tuple[list[Item], list[str]]:
    """The items, in the file's order, and a hash of each one's features."""
    rows = _progress(features, "reading", total)
    hashed = [(item, hashlib.sha256(array.tobytes()).hexdigest()) for item, array in rows]
    return [item for item, _ in hashed], [key for _, key in hashed]


def _progress(steps: Iterable[Any], what: str, total: int) -> Iterable[Any]:
    return tqdm.tqdm(steps, what, total, mininterval=2, delay=2, unit="")
