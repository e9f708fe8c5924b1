"""Files of captions, pairs or plain text: chooses the reader, and gathers what it finds."""

import contextlib
import dataclasses
import functools
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, Skipped, composed, merge, without_blanks
from ssjax._src.prepare.readers import unread
from ssjax._src.prepare.readers.columns import Layout, are_named
from ssjax._src.prepare.readers.folders import read_caption_folder
from ssjax._src.prepare.readers.header import table_like
from ssjax._src.prepare.readers.json_values import looks_like_json
from ssjax._src.prepare.readers.parallel import split_lines
from ssjax._src.prepare.readers.records import read_json, read_parquet
from ssjax._src.prepare.readers.tables import read_table
from ssjax._src.prepare.readers.text import decode, read_bytes

_log = logging.getLogger("ssjax")


def read_captions(path: str, layout: Layout | None = None) -> list[Item]:
    """Returns one item for each picture or source in the file, in order of first appearance."""
    items = merge(_examples(path, layout or Layout()))
    if not any(any(item.captions) for item in items):
        raise UserError(f"{path} holds no captions")
    return items


def read_plain_text(path: str, layout: Layout, split: str | None = None) -> list[Item]:
    """Returns one item a line, cell or record. Its id is its line, or else its place from 1.

    Rows with a `prompt` and a `completion` are read as pairs, unless the layout names a column.
    """
    rows = _examples(path, dataclasses.replace(layout, text=True))
    if not any(any(row.captions) for row in rows):
        raise UserError(f"{path} holds no text")
    if rows[0].source is not None:
        _log.info(f"{path} has prompts and completions, so it is read as pairs")
        return merge(rows)
    texts = ((row, caption) for row in rows for caption in row.captions or [""])
    return [
        Item(f"{split}:{n}" if split else str(n), [caption], row.where, row.split, n)
        for n, (row, caption) in enumerate(texts, 1)
        if row.captions
    ]


def read_scored_rows(path: str, layout: Layout) -> list[Item]:
    """Returns one item a row. Scores take no notice of outer white space, or of a pair's split."""
    rows = list(_rows(path, layout))
    if not rows:
        raise UserError(f"{path} holds no captions")
    for row in rows:
        row.captions = [caption.strip() for caption in row.captions]
        if layout.pairs:
            row.id, row.split = composed(row.id.strip()), None
    return rows


def _examples(path: str, layout: Layout) -> list[Item]:
    rows = list(_rows(path, layout))
    unread.take_split(rows, path)
    unread.refuse_prompts(rows, path, layout)
    return rows


def _rows(path: str, layout: Layout) -> Iterable[Item]:
    if os.path.isdir(os.path.expanduser(path)) and not layout.pairs:
        return read_caption_folder(path, layout.encoding)
    data = read_bytes(path)
    if data.startswith(b"PAR1\x15"):
        return _with_sources(functools.partial(read_parquet, data, path), layout)
    text = decode(data, path, layout.encoding)
    del data
    if layout.text and (layout.lines or _is_prose(text, path, layout)):
        if not layout.lines and (first := table_like(text)):
            raise UserError(
                f"{path} looks like a table, whose line {first.line} is {first.cells[:8]!r:.120}; "
                "name the text's column with --caption_column, or read whole lines with --lines"
            )
        lines = enumerate(split_lines(text, path), 1)
        return (Item("", [line] if line else [], f"{path}, line {n}") for n, line in lines)
    read = read_json if looks_like_json(text) and not layout.separator else read_table
    return _with_sources(functools.partial(read, text, path), layout)


def _with_sources(read: Callable[[Layout], Iterator[Item]], layout: Layout) -> Iterator[Item]:
    """What `read` yields. A pair's id is its source, and prompts make pairs of plain text."""
    if layout.text and layout.caption_column is None:
        pairs = dataclasses.replace(
            layout, id_column="prompt", caption_column="completion", pairs=True, text=False
        )
        with contextlib.suppress(UserError):
            layout = pairs if next(read(pairs), None) else layout
    for item in read(layout):
        item.source = composed(item.id) if layout.pairs else None
        yield item


def _is_prose(text: str, path: str, layout: Layout) -> bool:
    """Any file could be lines of text, so records and tables need a flag, a name or a header."""
    named = re.search(r"\.([ct]sv|jsonl?)(\.\w+)?$", path, re.IGNORECASE)
    has_keys = looks_like_json(text) and '":' in text[:1000]
    header = re.match(r'\s*[\w"]*([,;|\t][\w"]*)+\n', text[:1000])
    has_header = header and are_named(re.split(r"[,;|\t]", header[0]), layout)
    flagged = layout.caption_column or layout.split_column or layout.separator or layout.ignored
    return not (flagged or named or has_keys or has_header)


class References(Mapping[str, list[str]]):
    """Captions by id. Iteration gives each picture once; look-up also takes its numeric id.

    A results file may also name the `unscored` pictures, which only `resolve` knows.
    """

    def __init__(self, items: Sequence[Item], unscored: Sequence[Item] = ()) -> None:
        self._captions = {item.id: item.captions for item in items}
        known = [*unscored, *items]
        self._names = {item.id for item in known}
        self._numbered = {str(item.number): item.id for item in known if item.number is not None}

    def resolve(self, image_id: int | str) -> str | None:
        """The key of the picture that a results file calls `image_id`, or None."""
        name = str(image_id).strip()
        by_name, by_number = name if name in self._names else None, self._numbered.get(name)
        return (by_name or by_number) if isinstance(image_id, str) else (by_number or by_name)

    def __getitem__(self, image_id: int | str) -> list[str]:
        key = self.resolve(image_id)
        if key is None:
            raise KeyError(image_id)
        return self._captions[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._captions)

    def __len__(self) -> int:
        return len(self._captions)


def read_references(path: str, layout: Layout | None = None) -> References:
    """Reads references for scoring. Empty and flagged ones are left out, with a warning."""
    layout = layout or Layout()
    rows = read_scored_rows(path, layout)
    unread.refuse_mixed(rows, path)
    items = merge(rows)
    for item in items:
        if not item.id and any(item.captions):
            lacks = "has no source" if layout.pairs else "names no picture"
            raise UserError(f"{item.where}: the reference {lacks}; fill it in")
    rejected = [item for item in items if item.rejected and not any(item.captions)]
    skipped = Skipped()
    items = without_blanks(items, skipped)
    skipped.refuse_if_most(items, "check that the right column holds the captions")
    if not items:
        raise UserError(f"{path} holds no captions")
    skipped.log()
    if rejected:
        _log.warning(f"{len(rejected):,} item(s) have only flagged references and are not scored")
    return References(items, rejected)
