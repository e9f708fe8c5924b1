"""What every reader returns, and the account of the targets that were left out."""

import collections
import itertools
import logging
import tempfile
import unicodedata
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from ssjax._src.data.examples import Conversation
from ssjax._src.errors import UserError

MAX_CHARACTERS = 2_000_000
MAX_DOCUMENT = 100_000_000
_LIMITS = {"caption": 10_000, "text": MAX_DOCUMENT}
SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
REJECTED = "flagged as bad"
_HALF = "holds half a Unicode character; remove it"

_log = logging.getLogger("ssjax")


class Item(msgspec.Struct, array_like=True, gc=False):
    """One picture, source, conversation or plain text, with its targets.

    Attributes:
      id: The picture's name or the source, as the file gives it, or else the item's number.
      targets: Raw text. A reader keeps the empty ones.
      where: The file and line of its first row, for messages.
      split: One of `SPLITS`, if the file says.
      number: COCO's numeric id, or the line number of a sentence.
      source: The text that the model is given, or one that stands for the `conversation`.
      columns: Its row's other columns. Once rows are merged, one entry a target.
      folder: The picture's subfolder, as in Karpathy's files.
      home: The caption file's folder, where the picture is looked for first.
      rejected: The number of further targets that the file flags as not to be used.
      is_prompt: It has no target, and an empty one stands in its place.
    """

    id: str
    targets: list[str]
    where: str
    split: str | None = None
    number: int | None = None
    source: str | None = None
    columns: list[dict[str, Any]] = msgspec.field(default_factory=lambda: [{}])
    conversation: Conversation | None = None
    folder: str = ""
    home: str = ""
    rejected: int = 0
    is_prompt: bool = False

    def reject(self) -> None:
        self.targets, self.rejected = [], self.rejected + len(self.targets)


class Spool:
    """Items in a temporary file, to go through a pass at a time. Memory has only their `splits`."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._file = file = tempfile.TemporaryFile(buffering=2**20)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.splits: list[str | None] = []
        encode = msgspec.json.Encoder().encode
        for item in items:
            try:
                file.write(encode(item) + b"\n")
            except UnicodeEncodeError:
                raise UserError(f"{item.where}: the row {_HALF}") from None
            self.splits.append(item.split)

    def __len__(self) -> int:
        return len(self.splits)

    def __iter__(self) -> Iterator[Item]:
        self._file.seek(0)
        yield from map(msgspec.json.Decoder(Item).decode, self._file)

    def at(self, index: int) -> Item:
        """Reads up to one item, for a message."""
        return next(itertools.islice(self, index, None))


def composed(text: str) -> str:
    """Unicode's form NFC, so that `é` is the same letter whether saved as one character or two.

    Ids are left as they are, since they must match the names of files.
    """
    return unicodedata.normalize("NFC", text)


def checked_text(value: object, where: str, what: str, *, strip: bool = True) -> str:
    """Returns `value` if it is text within the limit for `what`. White space alone is empty."""
    if value is None:
        return ""
    if not isinstance(value, str):
        raise UserError(f"{where}: the {what} must be text, found {value!r:.60}")
    text = value.strip() if strip or value.isspace() else value
    if len(text) > (limit := _LIMITS.get(what, MAX_CHARACTERS)):
        raise UserError(
            f"{where}: the {what} has {len(text):,} characters and the limit is {limit:,}; "
            "shorten or remove it"
        )
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"{where}: the {what} {_HALF}") from None
    return text


def checked_split(value: object, where: str, column: str) -> str | None:
    """Returns the one of `SPLITS` that `value` names, or None if it is empty."""
    name = checked_text(value, where, "split").lower()
    if name and name not in SPLIT_NAMES:
        raise UserError(
            f"{where}: unknown split {name!r}; write train, val or test, or if the column is not "
            f"the split, give --ignore_columns={column}"
        )
    return SPLIT_NAMES.get(name)


def merge(rows: Iterable[Item], prompt_columns: Sequence[str] = ()) -> list[Item]:
    """Joins the rows that share an id, a home and `prompt_columns`, in order of first appearance.

    A source may be in two splits, and is then two items. A picture may not.
    """
    items: dict[tuple[object, ...], Item] = {}
    for row in rows:
        place = row.home if row.source is None else row.split
        prompt = [repr(row.columns[0].get(name)) for name in prompt_columns]
        item = items.setdefault((place, row.id or len(items), *prompt), row)
        if len(row.columns) != len(row.targets):
            row.columns *= len(row.targets)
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
        item.targets += row.targets
        item.columns += row.columns
        item.rejected += row.rejected
    return list(items.values())


class Skipped:
    """Counts and names the targets that do not reach the dataset. Messages call one a `noun`.

    With `subset`, the user has only some of the pictures, so that a missing one is no fault.
    """

    def __init__(self, noun: str = "caption", *, subset: bool = False) -> None:
        self._noun, self.subset = noun, subset
        self.counts: collections.Counter[str] = collections.Counter()
        self.names: dict[str, list[str]] = collections.defaultdict(list)
        self._lost: collections.Counter[str | None] = collections.Counter()
        self._faults: collections.Counter[str | None] = collections.Counter()

    def add(self, item: Item, reason: str, *, count: int | None = None, fault: bool = True) -> None:
        """Records `count` targets of `item`, by default all. What was asked for is no `fault`."""
        count = len(item.targets) if count is None else count
        self.counts[reason] += count
        self._lost[item.split] += count * (reason != REJECTED)
        self._faults[item.split] += count * fault
        self.names[reason].append(f"{item.id:.80} ({item.where})".strip())

    def without_blanks(self, items: Iterable[Item]) -> Iterator[Item]:
        """Drops empty and rejected targets, then items with none, no name or an empty source."""
        for item in items:
            if item.rejected:
                self.add(item, REJECTED, count=item.rejected, fault=False)
            # A conversation is whole or nothing, and a turn that calls a tool may have no text.
            turns = item.conversation.messages if item.conversation else ()
            is_whole = turns and (any(item.targets) or any("tool_calls" in turn for turn in turns))
            if "" in item.targets and not (is_whole or item.is_prompt):
                self.add(item, "empty", count=item.targets.count(""))
                item.columns = list(itertools.compress(item.columns, item.targets))
                item.targets = list(filter(None, item.targets))
            if item.targets and item.id and item.source != "":
                yield item
            elif item.targets:
                self.add(item, "empty source" if item.source == "" else "no picture named")

    def without_unassigned(self, items: Iterable[Item]) -> Iterator[Item]:
        """Drops the items that have no split. What else was wrong with such rows is no fault."""
        del self._faults[None]
        for item in items:
            if item.split:
                yield item
            else:
                self.add(item, "in no split", fault=False)

    def summary(self) -> list[str]:
        """One entry a reason, with the first few names."""
        return [
            f"skipped {self.counts[reason]:,} {self._noun}(s), {reason}:"
            + "".join(f"\n    {name}" for name in names[:5])
            + (f"\n    and {len(names) - 5:,} more" if len(names) > 5 else "")
            for reason, names in self.names.items()
        ]

    def refuse_if_most(self, kept: Iterable[Item], advice: str) -> None:
        """Raises if faults cost most of the targets, or most of those of one split."""
        left: collections.Counter[str | None] = collections.Counter()
        for item in kept if self._faults.total() else ():
            left[item.split] += len(item.targets)
        scopes = {"": (self._faults.total(), left.total())}
        scopes |= {f"{split} ": (self._faults[split], left[split]) for split in SPLITS}
        for scope, (lost, usable) in scopes.items():
            if lost > usable:
                heading = f"{lost:,} of {lost + usable:,} {scope}{self._noun}s cannot be used"
                raise UserError("\n  ".join([f"{heading}; {advice}", *self.summary()]))

    def log(self) -> None:
        """Warns of every reason, and of evaluation splits that are no longer whole."""
        for line in self.summary():
            _log.warning(line)
        for split in ("val", "test"):
            if lost := self._lost[split]:
                _log.warning(
                    f"the {split} split lost {lost:,} {self._noun}(s), so its scores "
                    "are not comparable with scores on the whole split"
                )
