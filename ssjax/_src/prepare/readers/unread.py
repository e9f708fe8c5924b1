"""The columns that no reader took: one may mark rows as held out, or belong to the prompt."""

import collections
import re
from collections.abc import Sequence
from typing import Any

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, checked_split
from ssjax._src.prepare.readers.columns import Layout, listing, normalise

# All are patterns for `normalise`d text.
_HELD_OUT = r"val(id(ation)?)?|dev|test(ing)?|eval(uation)?|h[eo]ldout"
_SPLIT = re.compile(
    rf"(public|private)?(train(ing)?|restval|(?P<held>{_HELD_OUT}))(set|\d+|[ab]|(un)?seen)?"
)
_SPLIT_COLUMN = re.compile(r".*split.*|(data|sub)?set|partition|fold")
_YES_OR_NO_COLUMN = re.compile(rf"(is|in|for)?(train(ing)?|{_HELD_OUT})(set|split)?")
_YES_OR_NO = {"true", "false", "yes", "no", "0", "1", "00", "10"}  # pandas writes 0.0 and 1.0.
_PROMPT = re.compile(
    r"(instruction|context|system|prompt|input|question|query|problem|passage|history|choice"
    r"|option|tool|schema)s?(text|prompt|message)?|.+context"
)
_PROVENANCE = re.compile(
    r".*(id|url|date|time|name|path|file)|(source|origin|dataset|licen[cs]e|attribution|credit"
    r"|author|annotator|worker|rater|translator|comment|note)s?"
)

_Cells = list[tuple[Item, Any]]


def take_split(rows: Sequence[Item], path: str) -> None:
    """Sets the splits from a column that marks rows as held out, whatever it is called."""
    if any(row.split for row in rows):
        return
    columns = _columns(rows)
    found = [name for name, cells in columns.items() if _names_splits(name, cells)]
    if len(found) > 1:
        raise UserError(
            f"{path}: any of {listing(found)} could be the split; choose one with --split_column"
        )
    for name in found:
        for row, value in columns[name]:
            row.split = checked_split(row.unread.pop(name), row.where, name) if value else None
        return
    for name, cells in columns.items():
        if _YES_OR_NO_COLUMN.fullmatch(normalise(name)) and all(
            normalise(str(value)) in _YES_OR_NO for _, value in cells
        ):
            raise UserError(
                f"{path}: the column {name!r} seems to say which rows are held out; write train, "
                f"val or test in it, or leave it out with --ignore_columns={name}"
            )


def refuse_prompts(rows: Sequence[Item], path: str, layout: Layout) -> None:
    """Refuses to train without a column that the targets may depend on."""
    has_sources = bool(rows) and rows[0].source is not None
    if not has_sources and not layout.text:
        refuse_mixed(rows, path)
        return
    for name, cells in _columns(rows).items():
        if has_sources:
            could_be = _is_prompt(name, cells) or (
                _is_text(name, cells)
                and (_parts_an_item(cells) or (layout.id_column is None and _is_prose(cells)))
            )
        else:
            could_be = layout.caption_column is None and _is_prompt(name, cells)
        if could_be:
            how = "name it with --source_column" if has_sources else "read the file with --pairs"
            raise UserError(
                f"{path}: the column {name!r} could be part of the prompt, and is not read; {how} "
                "(a prompt in several columns must first be joined into one), or leave it out "
                f"with --ignore_columns={name}"
            )


def refuse_mixed(rows: Sequence[Item], path: str) -> None:
    """Refuses to make the answers to different questions the references of one item."""
    for name, cells in _columns(rows).items():
        if _is_prompt(name, cells) and _parts_an_item(cells):
            raise UserError(
                f"{path}: rows that differ in {name!r} would become the references of one item; "
                f"if that is right, give --ignore_columns={name}"
            )


def _columns(rows: Sequence[Item]) -> dict[str, _Cells]:
    """The cells that are not empty."""
    columns = collections.defaultdict(list)
    for row in rows:
        for name, value in row.unread.items():
            if value not in (None, "", []):
                columns[name].append((row, value))
    return columns


def _names_splits(name: str, cells: _Cells) -> bool:
    words = collections.Counter(v for _, v in cells if isinstance(v, str) and len(v) < 20)
    splits = {word: match for word in words if (match := _SPLIT.fullmatch(normalise(word)))}
    is_most = 2 * sum(words[word] for word in splits) > len(cells)
    holds_out = any(match["held"] for match in splits.values())
    return holds_out and (is_most or bool(_SPLIT_COLUMN.fullmatch(normalise(name))))


def _is_prompt(name: str, cells: _Cells) -> bool:
    named = any(_PROMPT.fullmatch(normalise(part)) for part in name.split("."))
    return named and any(isinstance(value, str | list) for _, value in cells)


def _is_text(name: str, cells: _Cells) -> bool:
    """Whether a column with a name holds words, and not numbers, codes or a row's origin."""
    if name.isdecimal() or _PROVENANCE.fullmatch(normalise(name.rpartition(".")[2])):
        return False
    worded = (v for _, v in cells if isinstance(v, str) and re.search(r"(?<!\w)[^\W\d_]{2,}\b", v))
    return 2 * sum(1 for _ in worded) > len(cells)


def _is_prose(cells: _Cells) -> bool:
    """Three words, or as many letters as that in a script that may have no spaces."""
    texts = (value for _, value in cells if isinstance(value, str))
    long = sum(len(text.split()) > 2 or (not text.isascii() and len(text) > 8) for text in texts)
    return 2 * long > len(cells)


def _parts_an_item(cells: _Cells) -> bool:
    """Whether rows that would be merged differ in this column."""
    first: dict[tuple[str, str | None], Any] = {}
    return any(first.setdefault((row.id, row.split), v) != v for row, v in cells if row.id)
