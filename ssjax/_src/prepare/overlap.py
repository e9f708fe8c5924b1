"""Held-out examples that training has too."""

import collections
from collections.abc import Hashable, Sequence

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, Skipped


def count(items: Sequence[Item], keys: Sequence[Hashable]) -> dict[str, int]:
    """For each held-out split, the number of its items whose key a training item has, if any."""
    keyed = list(zip(items, keys, strict=True))
    trained = {key for item, key in keyed if item.split == "train"}
    found = collections.Counter(item.split for item, key in keyed if key in trained)
    return {split: found[split] for split in ("val", "test") if found[split]}


def leave_out(
    items: Sequence[Item], keys: Sequence[Hashable], skipped: Skipped, *, asked: bool
) -> int:
    """Takes the split from each training item that is held out too. Returns their number.

    Where that is most of a split, a wrong file is the likelier cause, so it refuses unless `asked`.
    """
    keyed = list(zip(items, keys, strict=True))
    held_out = {key: item for item, key in keyed if item.split != "train"}
    twins = [(i, held_out[key]) for i, key in keyed if i.split == "train" and key in held_out]
    sizes = collections.Counter(item.split for item in items)
    has_rest = len(twins) < sizes["train"]
    for split, shared in (count(items, keys) | {"train": len(twins)}).items():
        if 2 * shared > sizes[split] and not (asked and has_rest):
            ours, theirs = next((pair for pair in twins if pair[1].split == split), twins[0])
            raise UserError(
                f"{shared:,} of the {sizes[split]:,} {split} examples are also "
                f"{'held out' if split == 'train' else 'in training'} ({theirs.where} repeats "
                f"{ours.where}), so scores would not be on unseen data; check the files, "
                + "leave those examples out of training with --nokeep_overlap, " * has_rest
                + "or keep them in both with --keep_overlap"
            )
    for item, twin in twins:
        skipped.add(item, f"for training, but also in the {twin.split} split", fault=False)
        item.split = None
    return len(twins)
