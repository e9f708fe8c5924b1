"""Assigns items to train, val and test, and keeps what is held out from training."""

import hashlib
import logging
import os
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

import numpy as np

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import SPLITS, Item, Spool
from ssjax._src.prepare.readers.text import read_lines

DEFAULT_SHARE = 0.1
_HELD_OUT = {1: "val", 2: "test"}  # Arrays hold a split as its place in `SPLITS`.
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
                f"{path}: {len(unknown):,} of {len(names):,} names are unknown, the first "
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


def shares_to_draw(given: Collection[str | None], shares: Mapping[str, float]) -> dict[str, float]:
    """The shares, which default to `DEFAULT_SHARE` if none of the `given` splits is named.

    Refuses those that cannot be drawn, and splits that leave nothing to train on.
    """
    if any(given) and "train" not in given:
        raise UserError("no example is in the train split; check the split column or lists")
    for split, share in shares.items():
        if not 0 <= share < 1:
            raise UserError(f"--{split}_share={share} must be at least 0 and less than 1")
        if split in given:
            raise UserError(f"the input has a {split} split already; leave out --{split}_share")
    whole = ({} if any(given) else dict.fromkeys(SPLITS[1:], DEFAULT_SHARE)) | dict(shares)
    if sum(whole.values()) >= 1:
        raise UserError("--val_share and --test_share leave nothing to train on; lower them")
    return whole


def hashed(keys: Iterable[Hashable], seed: int) -> np.ndarray:
    """A number for each key, whose order is the draw's. Eight bytes then stand for any text."""
    joined = bytearray()
    for key in keys:
        joined += hashlib.sha256(f"{seed}:{key}".encode()).digest()[:8]
    return np.frombuffer(joined, ">u8").astype(np.uint64)


def draw(items: Spool, keys: np.ndarray, shares: Mapping[str, float], seed: int) -> np.ndarray:
    """Each item's split, once a share of the training items has moved to each split in `shares`.

    The draw depends on the set of `hashed` keys, not on their order. Equal keys stay together.
    """
    places = {None: 0} | {split: place for place, split in enumerate(SPLITS)}
    splits = np.fromiter(map(places.__getitem__, items.splits), np.int8)
    in_pool, start = splits == 0, 0
    pool = np.unique(keys[in_pool], return_counts=True)[0]
    for place, split in _HELD_OUT.items():
        if share := shares.get(split):
            end = min(start + max(1, round(share * len(pool))), len(pool) - 1)
            _log.info(f"drew {end - start:,} of {len(pool):,} for {split}, with seed {seed}")
            splits[in_pool & (pool[start] <= keys) & (keys < pool[end])] = place
            start = end
    return splits


def overlap(
    items: Spool, splits: np.ndarray, keys: np.ndarray, keep: bool | None
) -> tuple[np.ndarray, dict[str, int]]:
    """Finds the training items that are held out too. Returns what to leave out, and what stays.

    The first holds, for each item to leave out, the split that has it too, and otherwise 0. The
    second counts the items that each held-out split still shares with training, if told to `keep`
    them. Where that is most of a split, a wrong file is likely, so it refuses if `keep` is None.
    """
    twins, shared, is_trained = np.zeros_like(splits), {}, splits == 0
    for place, split in _HELD_OUT.items():
        twins[is_trained & np.isin(keys, keys[splits == place])] = place
        shared[split] = int(np.isin(keys[splits == place], keys[twins == place]).sum())
    if keep:
        return np.zeros_like(twins), {split: count for split, count in shared.items() if count}
    has_rest = np.count_nonzero(twins) < is_trained.sum()
    for split, count in (shared | {"train": np.count_nonzero(twins)}).items():
        size = np.sum(splits == SPLITS.index(split))
        if 2 * count > size and (keep is None or not has_rest):
            held_out = ~is_trained if split == "train" else splits == SPLITS.index(split)
            theirs = int(np.argmax(held_out & np.isin(keys, keys[twins > 0])))
            ours = int(np.argmax(is_trained & (keys == keys[theirs])))
            raise UserError(
                f"{count:,} of the {size:,} {split} examples are also "
                f"{'held out' if split == 'train' else 'in training'} ({items.at(theirs).where} "
                f"repeats {items.at(ours).where}), so scores would not be on unseen data; check "
                f"the files, {'leave them out with --nokeep_overlap, ' if has_rest else ''}"
                "or keep them in both with --keep_overlap"
            )
    return twins, {}
