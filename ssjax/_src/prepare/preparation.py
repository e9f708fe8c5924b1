"""From items that a reader found to a dataset on disk."""

import dataclasses
import hashlib
import itertools
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ssjax._src.data.prepared import text_key
from ssjax._src.errors import UserError
from ssjax._src.prepare import splits, staging
from ssjax._src.prepare.extraction import Extraction, Extractor
from ssjax._src.prepare.items import REJECTED, SPLITS, Item, Skipped, Spool
from ssjax._src.prepare.readers.folders import refuse_climbing_names
from ssjax._src.prepare.readers.npz import FeatureFile
from ssjax._src.prepare.readers.text import progress
from ssjax._src.prepare.writer import kind_of, write_dataset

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
    items: Iterable[Item],
    given: FeatureFile | Pictures | None,
    out: str,
    *,
    shares: Mapping[str, float],
    seed: int,
    overwrite: bool,
    subset: bool = False,
    keep_overlap: bool | None = None,
    prompt_columns: Sequence[str] = (),
) -> dict[str, Any]:
    """Writes `items` with their features or pictures, or as text if `given` is None.

    With `subset`, any number may lack their picture. A training item that is also held out is
    skipped, unless `keep_overlap`. Returns the counts that `ssjax prepare` prints. Every target in
    `items` is counted once, under its split or as skipped. Memory holds a few numbers an item.
    """
    skipped = Skipped("caption" if given else "target", subset=subset)
    spool = usable(items, skipped)
    splits.shares_to_draw(set(spool.splits), shares)
    kind, backbone = kind_of(spool.at(0)), None
    if given is not None:
        refuse_climbing_names(spool)
        backbone = given.backbone if isinstance(given, Pictures) else None
        kind = "image" if isinstance(given, Pictures) and not backbone else "features"
        store = given.store if isinstance(given, Pictures) else given
        found = store.select(list(spool), skipped)
        # A subset may have lost a whole split.
        splits.shares_to_draw({item.split for item in found}, shares)

    with staging.staged(out, overwrite=overwrite, keep_cache=backbone is not None) as stage:
        if given is None:
            arrays: Iterable[np.ndarray | None] = itertools.repeat(None)
            shown = progress(spool, "comparing", len(spool))
            texts = (text_key(i.source or i.targets[0], i.columns, prompt_columns) for i in shown)
            names = keys = splits.hashed(texts, seed)
        else:
            examples: Iterable[tuple[Item, np.ndarray]]
            if isinstance(given, Pictures):
                examples = extraction = Extraction(given.load_extractor(), stage.cache)
                found, contents = extraction.run(given.store.read(found), len(found), skipped)
            else:
                examples, (found, contents) = given, _hashed(given, len(found))
            spool, arrays = Spool(found), (array for _, array in examples)
            names = splits.hashed((item.id.strip() for item in found), seed)
            keys = splits.hashed(contents, seed)
        # Drawn last, so that the shares are shares of what could be used.
        drawn = splits.draw(spool, names, splits.shares_to_draw(set(spool.splits), shares), seed)
        twins, overlap = splits.overlap(spool, drawn, keys, keep_overlap)

        def assigned() -> Iterator[tuple[Item, np.ndarray | None]]:
            rows = zip(arrays, spool, drawn.data, twins.data, strict=False)
            for array, item, split, twin in progress(rows, "writing", len(spool)):
                item.split = SPLITS[split]
                if twin:
                    reason = f"for training, but also in the {SPLITS[twin]} split"
                    skipped.add(item, reason, fault=False)
                else:
                    yield item, array

        counts = write_dataset(
            stage.dataset,
            assigned(),
            kind=kind,
            backbone=backbone,
            overlap=overlap,
            prompt_columns=prompt_columns,
        )
        (stage.dataset / staging.SKIPPED_LIST).write_text(
            json.dumps(skipped.names, indent=1) + "\n"
        )

    skipped.log()
    if REJECTED in skipped.counts:
        _log.info(f"--keep_rejected trains on the targets that are {REJECTED}, too")
    if skipped.counts:
        _log.info(f"{staging.SKIPPED_LIST} in {out} names everything that was skipped")
    for split in ("val", "test"):
        if split not in counts["examples"] and split not in shares:
            _log.warning(f"the dataset has no {split} split; --{split}_share draws one")
    rare = {"left_out_of_training": int(np.count_nonzero(twins)), "overlap": overlap}
    return counts | {"skipped": skipped.counts.total()} | {k: v for k, v in rare.items() if v}


def usable(items: Iterable[Item], skipped: Skipped) -> Spool:
    """The items that have a target, and a split if any has one. Refuses if most have faults."""
    spool = Spool(_of_one_kind(skipped.without_blanks(items)))
    if any(spool.splits) and not all(spool.splits):
        spool = Spool(skipped.without_unassigned(spool))
    skipped.refuse_if_most(spool, "check that the right columns were read")
    if not len(spool):
        way_out = "; --keep_rejected keeps flagged ones" if REJECTED in skipped.counts else ""
        raise UserError("\n  ".join([f"the input holds no targets{way_out}", *skipped.summary()]))
    return spool


def _of_one_kind(items: Iterable[Item]) -> Iterator[Item]:
    first = None
    for item in items:
        kind = item.source is None, item.conversation is None
        if kind != (first := first or kind):
            what = "prompts" if kind[0] != first[0] else "conversations"
            raise UserError(f"{item.where}: some rows have {what} and some do not; give one kind")
        yield item


def _hashed(features: FeatureFile, total: int) -> tuple[list[Item], list[str]]:
    """The items, in the file's order, and a hash of each one's features."""
    rows = progress(features, "reading", total)
    hashed = [(item, hashlib.sha256(array.tobytes()).hexdigest()) for item, array in rows]
    return [item for item, _ in hashed], [key for _, key in hashed]
