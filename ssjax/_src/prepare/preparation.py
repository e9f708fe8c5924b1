"""From items that a reader found to a dataset on disk."""

import dataclasses
import hashlib
import itertools
import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ssjax._src import files
from ssjax._src.data.prepared import MANIFEST, text_key
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.prepare import splits
from ssjax._src.prepare.examples import read_examples
from ssjax._src.prepare.images import Pictures
from ssjax._src.prepare.items import REJECTED, SPLITS, Item, Skipped, Spool
from ssjax._src.prepare.readers.columns import layout_of
from ssjax._src.prepare.readers.folders import FeatureFile
from ssjax._src.prepare.readers.text import progress
from ssjax._src.prepare.writer import SKIPPED_LIST, staged, write_dataset

_log = logging.getLogger("ssjax")


def prepare(
    items: Iterable[Item],
    given: FeatureFile | Pictures | None,
    out: str,
    *,
    shares: Mapping[str, float],
    seed: int,
    overwrite: bool = False,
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
    spool = _usable(items, skipped)
    splits.shares_to_draw(set(spool.splits), shares)
    if given:  # A subset may have lost a whole split.
        splits.shares_to_draw({item.split for item in given.select(list(spool), skipped)}, shares)
    kind, backbone = (given.kind, given.backbone) if given else (None, None)

    with staged(out, overwrite=overwrite, keep_cache=backbone is not None) as stage:
        if given:
            found = given.load(stage.cache, skipped)
            spool = Spool(item for item, _ in found)
            names = splits.hashed((item.id.strip() for item, _ in found), seed)
            keys = splits.hashed((content for _, content in found), seed)
        else:
            shown = progress(spool, "comparing", len(spool))
            texts = (text_key(i.source or i.targets[0], i.columns, prompt_columns) for i in shown)
            names = keys = splits.hashed(texts, seed)
        # Drawn last, so that the shares are shares of what could be used.
        drawn = splits.draw(spool, names, splits.shares_to_draw(set(spool.splits), shares), seed)
        twins, overlap = splits.overlap(spool, drawn, keys, keep_overlap)

        def assigned() -> Iterator[tuple[Item, np.ndarray | None]]:
            arrays: Iterable[Any] = given.arrays() if given else itertools.repeat(None)
            rows = zip(arrays, spool, drawn.data, twins.data, strict=False)
            for array, item, split, twin in progress(rows, "writing", len(spool)):
                item.split = SPLITS[split]
                if twin:
                    reason = f"for training, but also in the {SPLITS[twin]} split"
                    skipped.add(item, reason, fault=False)
                else:
                    yield item, array

        counts = write_dataset(stage.dataset, assigned(), kind, backbone, overlap, prompt_columns)
        (stage.dataset / SKIPPED_LIST).write_text(json.dumps(skipped.names, indent=1) + "\n")

    skipped.log()
    if REJECTED in skipped.counts:
        _log.info(f"--keep_rejected trains on the targets that are {REJECTED}, too")
    if skipped.counts:
        _log.info(f"{SKIPPED_LIST} in {out} names everything that was skipped")
    for split in ("val", "test"):
        if split not in counts["examples"] and split not in shares:
            _log.warning(f"the dataset has no {split} split; --{split}_share draws one")
    rare = {"left_out_of_training": int(np.count_nonzero(twins)), "overlap": overlap}
    return counts | {"skipped": skipped.counts.total()} | {k: v for k, v in rare.items() if v}


def prepare_whole(out: str, **options: Any) -> None:
    """Writes every example of one file as the `test` split of a new dataset at `out`.

    `options` are the file, as `text`, `pairs` or `chats`, and `prepare`'s flags for reading. A text
    file is by default one document. Nothing is trained on, so a column of splits is passed over,
    and answers that are flagged as bad are kept.
    """
    given = [(k, path) for k in ("text", "pairs", "chats") if (path := options.pop(k, None))]
    refuse_if(len(given) != 1, "give one of --text, --pairs and --chats")
    [(kind, path)] = given
    layout = layout_of(kind, **options, has_splits=False, keep_rejected=True)
    layout = layout if layout.lines else dataclasses.replace(layout, documents="files")
    skipped = Skipped("target")
    examples = ((item, None) for item in _usable(read_examples(path, layout, "test"), skipped))
    with staged(out, overwrite=False, keep_cache=False) as stage:
        write_dataset(stage.dataset, examples, prompt_columns=layout.prompt_columns, for_tfds=False)
    skipped.log()


def prepared_in(workdir: str, pairs: Mapping[str, str]) -> str:
    """The dataset of these files of pairs, by split, which is written there unless it is already.

    Its name comes from what they hold, so an edited file replaces no dataset that a run has used.
    """
    folder = files.absolute(workdir)
    refuse_if(not files.is_local(folder), "--pairs needs a local --workdir; use `ssjax prepare`")
    layout, digest = layout_of("pairs"), hashlib.sha256()
    for split, path in pairs.items():
        refuse_if(not os.path.isfile(path := os.path.expanduser(path)), f"there is no file {path}")
        with open(path, "rb") as file:
            digest.update(split.encode() + hashlib.file_digest(file, "sha256").digest())
    name = os.path.basename(pairs["train"]).partition(".")[0][:40]
    out, is_alone = folder / f"{name}-data-{digest.hexdigest()[:8]}", len(pairs) == 1
    if not (out / MANIFEST).exists():
        items = (read_examples(x, layout, None if is_alone else s) for s, x in pairs.items())
        shares = {} if is_alone else {split: 0.1 for split in SPLITS if split not in pairs}
        try:
            counts = prepare(itertools.chain(*items), None, str(out), shares=shares, seed=0)
        except UserError as error:
            way_out = "`ssjax prepare` takes the flags for reading; give its --out as data.path"
            raise UserError(f"{error}\n{way_out}" if "--" in str(error) else str(error)) from None
        _log.info(f"{out} has the dataset: {json.dumps(counts['examples'])}")
    return str(out)


def _usable(items: Iterable[Item], skipped: Skipped) -> Spool:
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
