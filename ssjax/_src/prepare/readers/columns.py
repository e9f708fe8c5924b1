"""Which column of a table, or field of a record, holds what."""

import ast
import contextlib
import dataclasses
import functools
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any

from ssjax._src.errors import UserError, refuse_if

_NUMBERED = r"(caption|sentence|reference|ref)\d+"
_QUESTION = r"question|problem"
# Patterns for `normalise`d names. Within a role, an earlier pattern wins over a later one.
ROLES = {
    "id": (
        r"(image|img|picture|photo)?(file|path|filename|filepath)|(image|img|picture|photo)(name|s)?",
        r"(image|img|picture|photo|coco)id",
        r"source|src|input|mr",
        r"id|name",
    ),
    "source": (r"instruction", r"source|src|input|mr", r"prompt", _QUESTION),
    "target": (
        r"(caption|sentence)s?(text|raw)?|comment|text|raw|description"
        r"|target|tgt|trg|output|translation|ref|references?",
        _NUMBERED,
        r"conversations",
    ),
    "conversation": (r"messages", r"conversations?", r"prompt", r"chosen"),
    # Never `target` or `translation`: a table of outputs may hold the references too.
    "candidate": (r"(output|prediction|pred|hypothesis|hyp|candidate|generation|generated)s?",),
    "split": (r"split",),
    "image": (r".*",),  # Among the fields that TFDS knows to be pictures.
    "number": (r"(image|coco)id",),
    "counter": (r"(caption|comment|sentence|sent)?(number|num|no|index|idx|id)",),
}
EXTENSIONS = ("jpg", "jpeg", "jfif", "png", "gif", "bmp", "webp", "tif", "tiff", "ppm", "avif")
_PICTURE = re.compile(rf"\.({'|'.join(EXTENSIONS)})$|\S#\d+$", re.IGNORECASE)

# A row of any file: its file and line, and its cells by name.
Record = tuple[str, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the user said about a file. A column is a name, a number from 1, or a JMESPath.

    Attributes:
      pairs: The rows pair a source with a target; `id_column` is the source's.
      prompts: They are such sources, or conversations, with no target.
      text: The rows hold a target and nothing that it depends on.
      chats: The rows are conversations. With none of these three, they are pictures' captions.
      separator: What parts a table's columns, if it was named. A space stands for any white space.
      ignore_columns: The names of columns to pass over.
      prompt_columns: Those that the model is given besides the source.
      lines: A file with no column named for it is prose, whatever it looks like.
      documents: What one text of prose is: "lines", "paragraphs" or "files".
      has_splits: Whether a column may say a row's split.
      keep_rejected: Whether targets that the file flags as bad are used all the same.
      target_flag: The flag of `target_column`, for messages.
    """

    id_column: str | None = None
    target_column: str | None = None
    split_column: str | None = None
    encoding: str | None = None
    pairs: bool = False
    prompts: bool = False
    text: bool = False
    chats: bool = False
    separator: str | None = None
    ignore_columns: Sequence[str] = ()
    prompt_columns: Sequence[str] = ()
    lines: bool = False
    documents: str = "lines"
    has_splits: bool = True
    keep_rejected: bool = False
    target_flag: str = "--caption_column"

    @property
    def pictures(self) -> bool:
        return not (self.pairs or self.text or self.chats)

    @property
    def noun(self) -> str:
        """What messages call a target."""
        if self.prompts:
            return "prompt"
        return "caption" if self.pictures else "text" if self.text else "target"

    def ignores(self, name: str) -> bool:
        """Whether the column is to be passed over, or is nested in one that is."""
        return f"{name.strip()}.".lower().startswith(self._ignored_starts)

    @functools.cached_property
    def _ignored_starts(self) -> tuple[str, ...]:
        return tuple(f"{name.strip()}.".lower() for name in self.ignore_columns)

    def visible(self, names: Sequence[str]) -> Sequence[str]:
        """`names`, with one that suggests no role in the place of each that is ignored."""
        return [f"{name} (ignored)" if self.ignores(name) else name for name in names]

    @functools.cached_property
    def paths(self) -> list[str]:
        """The columns that may be JMESPaths."""
        given = (self.id_column, self.target_column, self.split_column)
        return [path for path in given if path and ("." in path or "[" in path)]

    @functools.cached_property
    def in_paths(self) -> set[str]:
        """The names of the fields that the `paths` go through."""
        return {name for path in self.paths for name in re.findall(r"\w+", path)}

    @property
    def needed(self) -> dict[str, str | None]:
        """The roles that a file must have, each with the column that was named for it."""
        if self.chats:
            return {"conversation": self.target_column}
        if self.prompts:
            return {"source": self.id_column}
        first = {} if self.text else {"source" if self.pairs else "id": self.id_column}
        return first | {"target": self.target_column}

    def flag(self, role: str) -> str:
        return self.target_flag if role in ("target", "conversation") else f"--{role}_column"

    @property
    def advice(self) -> str:
        return f"name the columns with {' and '.join(map(self.flag, self.needed))}"


def layout_of(kind: str, source_column: str | None = None, **fields: Any) -> Layout:
    """From the flags for reading. `kind` is "captions", "pairs", "prompts", "text" or "chats"."""
    given: dict[str, Any] = {k: v for k, v in fields.items() if v or v is False}
    if kind == "prompts":
        refuse_if("target_column" in given, "--prompts have no targets; give the file as --pairs")
        kind, given["prompts"] = "pairs", True
    for flag in filter(given.get, ("documents", "lines")):
        refuse_if(kind != "text", f"--{flag} needs --text")
        for other in {"documents", "target_column", "split_column", "separator"} - {flag}:
            refuse_if(other in given, f"--{flag} and --{other} cannot be combined")
    refuse_if(source_column and kind not in ("pairs", "chats"), "--source_column needs --pairs")
    refuse_if("prompt_columns" in given and kind != "pairs", "--prompt_columns needs --pairs")
    if kind != "captions":
        given |= {kind: True, "id_column": source_column, "target_flag": "--target_column"}
    if "documents" in given:
        given["lines"] = True
    return Layout(**given)


@functools.lru_cache(4096)
def normalise(name: str) -> str:
    """`" File_Name "` and `"file name"` both become `"filename"`."""
    return re.sub(r"[\W_]+", "", name).lower()


def is_picture_name(text: str) -> bool:
    """Whether `text` ends as a picture's file name does, or as Flickr's `name#0`."""
    return bool(_PICTURE.search(text.strip()))


def unpacked(value: Any) -> Any:
    """The list or object that JSON or pandas wrote into a text, or else the value itself."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                # Through JSON, since Python's literals include sets and bytes.
                return json.loads(json.dumps(parse(value.strip())))
    return value


def are_turns(value: Any) -> bool:
    """Whether `value` is a list of messages, in ShareGPT's form or with roles."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and isinstance(first.get("role") or first.get("from"), str)


def matches(names: Sequence[str], role: str, given: str | None = None) -> list[int]:
    """The columns that `given` names, or else those whose names suggest `role`."""
    if exact := [i for i, name in enumerate(names) if name.strip() == given]:
        return exact
    patterns = ROLES[role] if given is None else (normalise(given),)
    if role == "target" and given is None and matches(names, "source"):
        answers = [r"output|response"] if matches(names, role, "instruction") else []
        is_asked = re.fullmatch(_QUESTION, normalise(names[matches(names, "source")[0]]))
        patterns = (*answers, *patterns, r"completion")
        patterns = ("|".join([*patterns, "answer|solution|response"]),) if is_asked else patterns
    for pattern in filter(None, patterns):
        if found := [i for i, name in enumerate(names) if re.fullmatch(pattern, normalise(name))]:
            return found
    return []


def are_named(names: Sequence[str], layout: Layout) -> bool:
    """Whether `names` has every column that is needed, as a header or a record does."""
    return all(
        matches(layout.visible(names), role, None if (given or "").isdecimal() else given)
        for role, given in layout.needed.items()
    )


def fitted(names: Sequence[str], layout: Layout) -> Layout:
    """The layout that `names` show: plain text may turn out to be pairs, and pairs chats."""
    pairs = dataclasses.replace(
        layout, id_column="prompt", target_column="completion", pairs=True, text=False
    )
    if layout.text and layout.target_column is None and are_named(names, pairs):
        return pairs
    is_open = layout.pairs and not layout.target_column and not are_named(names, layout)
    has_chats = {"messages", "conversation", "conversations", "chosen"} & set(map(normalise, names))
    return dataclasses.replace(layout, pairs=False, chats=True) if is_open and has_chats else layout


def choose(
    names: Sequence[str], role: str, given: str | None, where: str, layout: Layout
) -> list[int]:
    """The column for `role`, if any; several only for `caption_1`, `caption_2` and so on."""
    found = matches(names, role, given)
    if given is not None and not found:
        if not (given.isdecimal() and 1 <= int(given) <= len(names)):
            raise UserError(f"{where}: {layout.flag(role)}={given} is not among {listing(names)}")
        return [int(given) - 1]
    if role == "target" and given is None:
        numbered = [i for i, name in enumerate(names) if re.fullmatch(_NUMBERED, normalise(name))]
        if found == numbered:
            return found
        found = sorted(found + numbered)
    if len(found) > 1:
        raise UserError(
            f"{where}: any of {listing([names[i] for i in found])} could be the "
            f"{layout.noun if role == 'target' else role}; choose one with {layout.flag(role)}"
        )
    return found


def find_roles(names: Sequence[str], where: str, layout: Layout) -> dict[str, list[str]]:
    """The names of each role's columns. A source's are under "id", and a conversation's "target".

    A source that is an instruction has its input or context as a second column.
    """
    shown, layout = layout.visible(names), fitted(names, layout)
    found = [choose(shown, role, c, where, layout) for role, c in layout.needed.items()]
    *ids, targets = [*found, []] if layout.prompts else found
    if not all(found) or (ids and ids[0][0] in targets):
        sought = " and the ".join(layout.needed).replace("target", layout.noun)
        complaint = f"{where}: cannot tell the {sought} among {listing(shown)}"
        raise UserError(f"{complaint}; {layout.advice}")
    first = ids[0] if ids else []
    if layout.pairs and not layout.id_column and normalise(names[first[0]]) == "instruction":
        further = matches(shown, "", "input") or matches(shown, "", "context")
        first += [i for i in further if i not in targets and names[i] not in layout.prompt_columns]
    roles = {
        "id": first,
        "target": targets,
        "split": choose(shown, "split", layout.split_column, where, layout),
        "number": matches(shown, "number") if layout.pictures else [],
    }
    return {role: [names[index] for index in indices] for role, indices in roles.items()}


def listing(names: Sequence[str]) -> str:
    """Column names for a message."""
    return ", ".join(f"{name.strip()[:40]!r}" for name in names[:20]) or "no fields"
