"""Which column of a table, or field of a record, holds what."""

import dataclasses
import re
from collections.abc import Sequence

from ssjax._src.errors import UserError

_NUMBERED = r"(caption|sentence|reference|ref)\d+"
# Patterns for `normalise`d names. Within a role, an earlier pattern wins over a later one.
ROLES = {
    "id": (
        r"(image|img|picture|photo)?(file|path|filename|filepath)|(image|img|picture|photo)(name|s)?",
        r"(image|img|picture|photo|coco)id",
        r"source|src|input|mr",
        r"id|name",
    ),
    "source": (r"source|src|input|mr", r"prompt"),
    "caption": (
        r"(caption|sentence)s?(text|raw)?|comment|text|raw|description"
        r"|target|tgt|trg|output|translation|ref|references?",
        _NUMBERED,
        r"conversations",
    ),
    "split": (r"split",),
    "image": (r".*",),  # Among the fields that TFDS knows to be pictures.
    "number": (r"(image|coco)id",),
    "counter": (r"(caption|comment|sentence|sent)?(number|num|no|index|idx|id)|",),
}
EXTENSIONS = ("jpg", "jpeg", "jfif", "png", "gif", "bmp", "webp", "tif", "tiff", "ppm", "avif")
_PICTURE = re.compile(rf"\.({'|'.join(EXTENSIONS)})$|\S#\d+$", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the user said about a file. A column is a name, a number from 1, or a JMESPath.

    Attributes:
      pairs: The rows pair a source sentence with a caption; `id_column` is the source's.
      text: The rows hold a caption and nothing that it describes.
      separator: What parts a table's columns, if it was named. A space stands for any white space.
      ignored: The names of columns to pass over.
      lines: A file with no column named for it is whole lines, whatever it looks like.
    """

    id_column: str | None = None
    caption_column: str | None = None
    split_column: str | None = None
    encoding: str | None = None
    pairs: bool = False
    text: bool = False
    separator: str | None = None
    ignored: tuple[str, ...] = ()
    lines: bool = False

    @property
    def strips(self) -> bool:
        """Whether records' texts lose their outer white space, as a picture's captions do."""
        return not (self.pairs or self.text)

    def ignores(self, name: str) -> bool:
        """Whether the column is to be passed over, or is nested in one that is."""
        own = f"{name.strip()}.".lower()
        return any(own.startswith(f"{ignored.strip()}.".lower()) for ignored in self.ignored)

    def visible(self, names: Sequence[str]) -> Sequence[str]:
        """`names`, with one that suggests no role in the place of each that is ignored."""
        return (
            [f"{n} (ignored)" if self.ignores(n) else n for n in names] if self.ignored else names
        )

    @property
    def needed(self) -> dict[str, str | None]:
        """The roles that a file must have, each with the column that was named for it."""
        first = {} if self.text else {"source" if self.pairs else "id": self.id_column}
        return first | {"caption": self.caption_column}

    @property
    def advice(self) -> str:
        return f"name the columns with {' and '.join(f'--{role}_column' for role in self.needed)}"


def normalise(name: str) -> str:
    """`" File_Name "` and `"file name"` both become `"filename"`."""
    return re.sub(r"[\W_]+", "", name).lower()


def is_picture_name(text: str) -> bool:
    """Whether `text` ends as a picture's file name does, or as Flickr's `name#0`."""
    return bool(_PICTURE.search(text.strip()))


def matches(names: Sequence[str], role: str, given: str | None = None) -> list[int]:
    """The columns that `given` names, or else those whose names suggest `role`."""
    if exact := [i for i, name in enumerate(names) if name.strip() == given]:
        return exact
    for pattern in ROLES[role] if given is None else filter(None, [normalise(given)]):
        if found := [i for i, name in enumerate(names) if re.fullmatch(pattern, normalise(name))]:
            return found
    has_prompt = role == "caption" and given is None and matches(names, "source")
    return matches(names, role, "completion") if has_prompt else []


def are_named(names: Sequence[str], layout: Layout) -> bool:
    """Whether `names` has every column that is needed, as a header or a record does."""
    return all(
        matches(layout.visible(names), role, None if (given or "").isdecimal() else given)
        for role, given in layout.needed.items()
    )


def choose(names: Sequence[str], role: str, given: str | None, where: str) -> list[int]:
    """The column for `role`, if any; several only for `caption_1`, `caption_2` and so on."""
    found = matches(names, role, given)
    if given is not None and not found:
        if not (given.isdecimal() and 1 <= int(given) <= len(names)):
            raise UserError(f"{where}: --{role}_column={given} is not among {listing(names)}")
        return [int(given) - 1]
    if role == "caption" and given is None:
        numbered = [i for i, name in enumerate(names) if re.fullmatch(_NUMBERED, normalise(name))]
        if found == numbered:
            return found
        found = sorted(found + numbered)
    if len(found) > 1:
        raise UserError(
            f"{where}: any of {listing([names[i] for i in found])} could be the {role}; "
            f"choose one with --{role}_column"
        )
    return found


def find_roles(
    names: Sequence[str], where: str, layout: Layout, kinds: Sequence[str] = ()
) -> dict[str, list[int]]:
    """The columns of each role, a source's under "id". `kinds` are roles that the cells suggest."""
    roles, names = {}, layout.visible(names)
    for role, given in (layout.needed | {"split": layout.split_column}).items():
        held = [i for i, kind in enumerate(kinds) if kind == role]
        by_name = not kinds or given is not None or (role == "caption" and len(held) > 1)
        roles[role] = choose(names, role, given, where) if by_name else held
    ids = roles.get("source", roles.get("id", []))
    if not all(map(roles.get, layout.needed)) or len(ids) > 1 or set(ids) & set(roles["caption"]):
        raise UserError(
            f"{where}: cannot tell the {' and the '.join(layout.needed)} among "
            f"{listing(names) if any(names) else 'the columns'}; {layout.advice}"
        )
    counters = [i for i, kind in enumerate(kinds) if kind == "counter"]
    return roles | {
        "id": ids,
        "number": [] if kinds or layout.pairs else matches(names, "number"),
        "counter": counters if kinds else matches(names, "counter"),
    }


def listing(names: Sequence[str]) -> str:
    """Column names for a message."""
    return ", ".join(f"{name.strip()[:40]!r}" for name in names[:20]) or "no fields"
