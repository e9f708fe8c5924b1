"""Which column of a table, or field of a record, holds what."""

import dataclasses
import re
from collections.abc import Sequence

from ssjax._src.errors import UserError

# Patterns for `normalise`d names. Within a role, an earlier pattern wins over a later one.
ROLES = {
    "id": (
        r"(image|img|picture|photo)?(file|path|filename|filepath)|(image|img|picture|photo)(name|s)?",
        r"(image|img|picture|photo|coco)id",
        r"source|src|input|mr",
        r"id|name",
    ),
    "source": (r"source|src|input|mr",),
    "caption": (
        r"(caption|sentence)s?(text|raw)?|comment|text|raw|description"
        r"|target|tgt|trg|output|translation|ref|references?",
    ),
    "split": (r"split",),
    "number": (r"(image|coco)id",),
    "counter": (r"(caption|comment|sentence|sent)?(number|num|no|index|idx|id)|",),
}
_NUMBERED_CAPTION = re.compile(r"(caption|sentence|reference|ref)\d+")
_PICTURE = re.compile(r"\.(jpe?g|png|gif|bmp|webp|tiff?|ppm|avif)$|\S#\d+$", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the user said about a file. A column is a name, or a number from 1.

    Attributes:
      pairs: The rows pair a source sentence with a caption; `id_column` is the source's.
    """

    id_column: str | None = None
    caption_column: str | None = None
    split_column: str | None = None
    encoding: str | None = None
    pairs: bool = False

    @property
    def id_role(self) -> str:
        return "source" if self.pairs else "id"

    @property
    def advice(self) -> str:
        return f"name the columns with --{self.id_role}_column and --caption_column"


def normalise(name: str) -> str:
    """`" File_Name "` and `"file name"` both become `"filename"`."""
    return re.sub(r"[\W_]+", "", name).lower()


def is_picture_name(text: str) -> bool:
    """Whether `text` ends as a picture's file name does, or as Flickr's `name#0`."""
    return bool(_PICTURE.search(text.strip()))


def matches(names: Sequence[str], role: str, given: str | None = None) -> list[int]:
    """The columns that `given` names, or else those whose names suggest `role`."""
    plain = [normalise(name) for name in names]
    if given is not None:
        exact = [i for i, name in enumerate(names) if name.strip() == given]
        return exact or [i for i, name in enumerate(plain) if name and name == normalise(given)]
    for pattern in ROLES[role]:
        if found := [i for i, name in enumerate(plain) if re.fullmatch(pattern, name)]:
            return found
    if role == "caption":
        return [i for i, name in enumerate(plain) if _NUMBERED_CAPTION.fullmatch(name)]
    return []


def choose(names: Sequence[str], role: str, given: str | None, where: str) -> list[int]:
    """The column for `role`, if any; several only for `caption_1`, `caption_2` and so on."""
    found = matches(names, role, given)
    if given is not None and not found:
        if not (given.isdecimal() and 1 <= int(given) <= len(names)):
            raise UserError(f"{where}: --{role}_column={given} is not among {listing(names)}")
        return [int(given) - 1]
    if role == "caption" and given is None:
        numbered = [i for i, n in enumerate(names) if _NUMBERED_CAPTION.fullmatch(normalise(n))]
        if found == numbered:
            return found
        found = sorted(found + numbered)
    if len(found) > 1:
        raise UserError(
            f"{where}: any of {listing([names[i] for i in found])} could be the {role}; "
            f"choose one with --{role}_column"
        )
    return found


def listing(names: Sequence[str]) -> str:
    """Column names for a message."""
    return ", ".join(f"{name.strip()[:40]!r}" for name in names[:20]) or "no fields"
