"""What every reader returns, and the account of the captions that were left out."""

import collections
import dataclasses
import logging
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from ssjax._src.data.prepared import Texts
from ssjax._src.errors import UserError

MAX_CHARACTERS = 10_000
SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_log = logging.getLogger("ssjax")


@dataclasses.dataclass(slots=True)
class Item:
    """One picture, source sentence or plain text, with its captions.

    Attributes:
      id: The picture's name as the file gives it; empty if the file gives none.
      captions: Raw text, `composed`. A reader keeps the empty ones.
      where: The file and line of its first caption, for messages.
      split: One of `SPLITS`, if the file says.
      number: COCO's numeric id, or the line number of a sentence.
      folder: The picture's subfolder, as in Karpathy's files.
      source: The sentence to translate.
      home: The caption file's folder, where the picture is looked for first.
      rejected: The number of further captions that the file flags as not to be used.
      unread: The other cells of its row, by their column's name or number, until rows are merged.
    """

    id: str
    captions: list[str]
    where: str
    split: str | None = None
    number: int | None = None
    folder: str = ""
    source: str | None = None
    home: str = ""
    rejected: int = 0
    unread: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.captions = [composed(caption) for caption in self.captions]
        self.source = self.source and composed(self.source)


def texts_of(items: Sequence[Item]) -> Texts:
    """The items' text, as a dataset stores it."""
    return Texts(
        ids=[item.id for item in items],
        captions=[item.captions for item in items],
        sources=[item.source for item in items if item.source is not None] or None,
        result_ids=[item.id if item.number is None else item.number for item in items],
    )


def composed(text: str) -> str:
    """Unicode's form NFC, so that `é` is the same letter whether saved as one character or two.

    Ids are left as they are, since they must match the names of files.
    """
    return unicodedata.normalize("NFC", text)


def checked_text(value: object, where: str, what: str = "caption", *, strip: bool = True) -> str:
    """Returns `value` if it is text within the length limit. White space alone is empty."""
    if value is None:
        return ""
    if not isinstance(value, str):
        raise UserError(f"{where}: the {what} must be text, found {value!r:.60}")
    text = value.strip() if strip or value.isspace() else value
    if len(text) > MAX_CHARACTERS:
        raise UserError(
            f"{where}: the {what} has {len(text):,} characters and the limit is "
            f"{MAX_CHARACTERS:,}; shorten or remove it"
        )
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"{where}: the {what} holds half a Unicode character; remove it") from None
    return text


def checked_split(value: object, where: str, column: str = "COLUMN") -> str | None:
    """Returns the one of `SPLITS` that `value` names, or None if it is empty."""
    name = checked_text(value, where, "split").lower()
    if name and name not in SPLIT_NAMES:
        raise UserError(
            f"{where}: unknown split {name!r}; write train, val or test, or if the column is not "
            f"the split, give --ignore_columns={column}"
        )
    return SPLIT_NAMES.get(name)


def merge(rows: Iterable[Item]) -> list[Item]:
    """Joins the rows that share an id and a home, in order of first appearance.

    A source may be in two splits, and is then two items. A picture may not.
    """
    items: dict[tuple[str | None, str | int], Item] = {}
    for row in rows:
        place = row.home if row.source is None else row.split
        item = items.setdefault((place, row.id or len(items)), row)
        row.unread = {}
        if item is row:
            continue
        if item.split and row.split and item.split != row.split:
            raise UserError(
                f"{row.where}: {row.id!r:.80} is in the {row.split} split, but in the {item.split} "
                f"split at {item.where}; keep it in one"
            )
        if (item.number, item.folder) != (row.number, row.folder):
            raise UserError(
                f"{row.where}: {row.id!r:.80} is also the name of a picture with another id or "
                f"folder, at {item.where}; give each picture its own name"
            )
        item.split = item.split or row.split
        item.captions += row.captions
        item.rejected += row.rejected
    return list(items.values())


class Skipped:
    """Counts and names the captions that do not reach the dataset.

    With `subset`, the user has only some of the pictures, so that a missing one is no fault.
    """

    def __init__(self, *, subset: bool = False) -> None:
        self._subset = subset
        self._absent: collections.Counter[str | None] = collections.Counter()
        self.count = 0
        self.names: dict[str, list[str]] = collections.defaultdict(list)
        self._counts: collections.Counter[str] = collections.Counter()
        self._faults: collections.Counter[str | None] = collections.Counter()

    def add(self, item: Item, reason: str, *, count: int | None = None, fault: bool = True) -> None:
        """Records `count` captions of `item`, by default all. A chosen subset is no `fault`."""
        count = len(item.captions) + item.rejected if count is None else count
        self.count += count
        self._counts[reason] += count
        self._faults[item.split] += count * fault
        self.names[reason].append(f"{item.id:.80} ({item.where})".strip())

    def add_absent(self, item: Item, reason: str) -> None:
        """Records an item whose picture or features were not found."""
        self.add(item, reason, fault=not self._subset)
        self._absent[item.split] += len(item.captions) * self._subset

    def summary(self) -> list[str]:
        """One entry a reason, with the first few names."""
        return [
            f"skipped {self._counts[reason]:,} caption(s), {reason}:"
            + "".join(f"\n    {name}" for name in names[:5])
            + (f"\n    and {len(names) - 5:,} more" if len(names) > 5 else "")
            for reason, names in self.names.items()
        ]

    def refuse_if_most(self, kept: Sequence[Item], advice: str) -> None:
        """Raises if faults cost most of the captions, or most of those of one split."""
        left: collections.Counter[str | None] = collections.Counter()
        for item in kept:
            left[item.split] += len(item.captions)
        # A subset may be small, but not empty.
        faults = self._faults.total() + (0 if kept else self._absent.total())
        scopes = {"captions": (faults, left.total())}
        scopes |= {f"{split} captions": (self._faults[split], left[split]) for split in SPLITS}
        for scope, (lost, usable) in scopes.items():
            if lost > usable:
                heading = f"{lost:,} of {lost + usable:,} {scope} cannot be used; {advice}"
                raise UserError("\n  ".join([heading, *self.summary()]))

    def log(self) -> None:
        """Warns of every reason, and of evaluation splits that are no longer whole."""
        for line in self.summary():
            _log.warning(line)
        for split in ("val", "test"):
            if lost := self._faults[split] + self._absent[split]:
                _log.warning(
                    f"the {split} split lost {lost:,} caption(s), so its scores "
                    "are not comparable with scores on the whole split"
                )


def without_blanks(items: Iterable[Item], skipped: Skipped) -> list[Item]:
    """Drops empty and rejected captions, then items with none, no name or an empty source."""
    kept = []
    for item in items:
        if item.rejected:
            skipped.add(item, "flagged as rejected or precanned", count=item.rejected, fault=False)
            item.rejected = 0
        if empty := item.captions.count(""):
            skipped.add(item, "empty", count=empty)
            item.captions = [caption for caption in item.captions if caption]
        if not item.captions:
            continue
        if item.source == "":
            skipped.add(item, "empty source")
        elif not item.id:
            skipped.add(item, "no picture named")
        else:
            kept.append(item)
    return kept
