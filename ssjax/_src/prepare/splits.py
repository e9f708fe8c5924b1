"""Assigns items to train, val and test: from lists of names, or by a seeded draw."""

import hashlib
import logging
import os
from collections.abc import Callable, Mapping, Sequence

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, Skipped
from ssjax._src.prepare.readers.parallel import read_lines

DEFAULT_SHARE = 0.1
_FLICKR8K_LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "val": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}

_log = logging.getLogger("ssjax")


def lists_beside(captions_path: str, items: Sequence[Item]) -> dict[str, str]:
    """Flickr8k's split lists in the caption file's folder, if they name any of `items`."""
    folder = os.path.dirname(os.path.expanduser(captions_path))
    paths = {split: os.path.join(folder, name) for split, name in _FLICKR8K_LISTS.items()}
    found = {split: path for split, path in paths.items() if os.path.isfile(path)}
    ids = {item.id for item in items}
    if all(ids.isdisjoint(filter(None, read_lines(path))) for path in found.values()):
        return {}
    if missing := [paths[split] for split in paths if split not in found]:
        raise UserError(
            f"{missing[0]} is missing, though another of Flickr8k's split lists is there; add it, "
            "or name the lists with --train_list, --val_list and --test_list"
        )
    _log.info("using Flickr8k's split lists, found beside the captions")
    return found


def apply_lists(
    items: Sequence[Item], lists: Mapping[str, str], *, encoding: str | None, strict: bool
) -> None:
    """Sets every item's split from files of one name a line.

    A name is an id, a numeric id, or a file name without its extension. An item in no list keeps
    its split, unless that split has a list, and is for training if it had none. An item that was
    held out is never trained on. If `strict`, most of a list must be known.
    """
    known: dict[str, list[Item]] = {}
    for name_of in (_stem, _number, lambda item: item.id.strip()):
        named: dict[str, list[Item]] = {}
        for item in items:
            named.setdefault(name_of(item), []).append(item)
        known |= named
    before = {id(item): item.split for item in items}
    for item in items:
        item.split = None
    for split, path in lists.items():
        names = [(n, name) for n, name in enumerate(read_lines(path, encoding), 1) if name]
        for line, name in names:
            for item in known.get(name, ()):
                if item.split not in (None, split):
                    raise UserError(
                        f"{path}, line {line}: {name} is also in {lists[item.split]}; "
                        "keep it in one list"
                    )
                if split == "train" and before[id(item)] in ("val", "test"):
                    raise UserError(
                        f"{path}, line {line}: {name} is held out, in the {before[id(item)]} split "
                        f"({item.where}); remove it from the list, or if a column says so, leave "
                        "that out with --ignore_columns"
                    )
                item.split = split
        if unknown := [(line, name) for line, name in names if name not in known]:
            message = (
                f"{path}: {len(unknown):,} of {len(names):,} names have no caption, the first "
                f"being {unknown[0][1]!r:.80} on line {unknown[0][0]}"
            )
            if strict and len(unknown) * 2 > len(names):
                raise UserError(f"{message}; write one name a line, such as {items[0].id!r:.80}")
            _log.warning(message)
    for item in items:
        if item.split is None and (own := before[id(item)] or "train") not in lists:
            item.split = own


def _stem(item: Item) -> str:
    return os.path.splitext(item.id)[0]


def _number(item: Item) -> str:
    return "" if item.number is None else str(item.number)


def without_unassigned(items: Sequence[Item], skipped: Skipped) -> list[Item]:
    """Where any item has a split, drops the items that have none."""
    if not any(item.split for item in items):
        return list(items)
    for item in items:
        if item.split is None:
            skipped.add(item, "in no split", fault=False)
    return [item for item in items if item.split]


def check_shares(items: Sequence[Item], shares: Mapping[str, float]) -> None:
    """Refuses shares that cannot be drawn, and given splits that leave nothing to train on."""
    given = {item.split for item in items} - {None}
    if given and "train" not in given:
        raise UserError("no caption is in the train split; check the split column or lists")
    for split, share in shares.items():
        if not 0 <= share < 1:
            raise UserError(f"--{split}_share={share} must be at least 0 and less than 1")
        if split in given:
            raise UserError(f"the input has a {split} split already; leave out --{split}_share")
    if sum(_with_defaults(items, shares).values()) >= 1:
        raise UserError("--val_share and --test_share leave nothing to train on; lower them")


def draw_splits(
    items: Sequence[Item], shares: Mapping[str, float], seed: int, key_of: Callable[[Item], str]
) -> None:
    """Moves a share of the training items to each split in `shares`.

    If no item has a split, both shares default to `DEFAULT_SHARE`. The draw depends on the seed
    and on the set of the items' keys, not on their order; items with equal keys stay together.
    """
    shares = _with_defaults(items, shares)
    pool = [item for item in items if item.split in (None, "train")]
    keys = sorted(
        set(map(key_of, pool)),
        key=lambda key: hashlib.sha256(f"{seed}:{key}".encode()).digest(),
    )
    drawn: dict[str, str] = {}
    for split in ("val", "test"):
        if share := shares.get(split):
            end = min(len(drawn) + max(1, round(share * len(keys))), len(keys) - 1)
            _log.info(f"drew {end - len(drawn):,} of {len(keys):,} for {split}, with seed {seed}")
            drawn |= dict.fromkeys(keys[len(drawn) : end], split)
    for item in pool:
        item.split = drawn.get(key_of(item), "train")


def _with_defaults(items: Sequence[Item], shares: Mapping[str, float]) -> Mapping[str, float]:
    if any(item.split for item in items):
        return shares
    return {"val": DEFAULT_SHARE, "test": DEFAULT_SHARE, **shares}
