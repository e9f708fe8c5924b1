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
from ssjax._src.prepare.readers.columns import Layout, are_named
from ssjax._src.prepare.readers.folders import read_caption_folder
from ssjax._src.prepare.readers.json_values import looks_like_json
from ssjax._src.prepare.readers.parallel import split_lines
from ssjax._src.prepare.readers.records import read_json, read_parquet
from ssjax._src.prepare.readers.tables import read_table
from ssjax._src.prepare.readers.text import decode, read_bytes

_log = logging.getLogger("ssjax")


def read_captions(path: str, layout: Layout | None = None) -> list[Item]:
    """Returns one item for each picture or source in the file, in order of first appearance."""
    layout = layout or Layout()
    items = merge(_rows(path, layout))
    if not any(any(item.captions) for item in items):
        raise UserError(f"{path} holds no captions")
    return items


def read_plain_text(path: str, layout: Layout, split: str | None = None) -> list[Item]:
    """Returns one item a line, cell or record. Its id is its line, or else its place from 1.

    Rows with a `prompt` and a `completion` are read as pairs, unless the layout names a column.
    """
    rows = list(_rows(path, dataclasses.replace(layout, text=True)))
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


def _rows(path: str, layout: Layout) -> Iterable[Item]:
    if os.path.isdir(os.path.expanduser(path)) and not layout.pairs:
        return read_caption_folder(path, layout.encoding)
    data = read_bytes(path)
    if data.startswith(b"PAR1\x15"):
        return _with_sources(functools.partial(read_parquet, data, path), layout)
    text = decode(data, path, layout.encoding)
    del data
    if layout.text and _is_prose(text, path, layout):
        if all("\t" in line.strip() for line in text[:10_000].split("\n")[:5] if line):
            _log.warning(f"{path} is read as whole lines; for a table, give --caption_column")
        lines = enumerate(split_lines(text, path), 1)
        return (Item("", [line] if line else [], f"{path}, line {n}") for n, line in lines)
    read = read_json if looks_like_json(text) else read_table
    return _with_sources(functools.partial(read, text, path), layout)


def _with_sources(read: Callable[[Layout], Iterator[Item]], layout: Layout) -> Iterator[Item]:
    """What `read` yields. A pair's id is its source, and prompts make pairs of plain text."""
    if layout.text and layout.caption_column is None:
        pairs = Layout("prompt", "completion", layout.split_column, pairs=True)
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
    return not (layout.caption_column or layout.split_column or named or has_keys or has_header)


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
    items = read_captions(path, layout)
    for item in items:
        if not item.id and any(item.captions):
            lacks = "has no source" if layout.pairs else "names no picture"
            raise UserError(f"{item.where}: the reference {lacks}; fill it in")
    rejected = [item for item in items if item.rejected and not any(item.captions)]
    skipped = Skipped()
    items = without_blanks(items, skipped)
    skipped.refuse_if_most(items, "check that the right column holds the captions")
    skipped.log()
    if rejected:
        _log.warning(f"{len(rejected):,} item(s) have only flagged references and are not scored")
    return References(items, rejected)


def read_reference_table(path: str, layout: Layout) -> dict[str, list[str]]:
    """Reads a table or records of pairs: each source's references, in order of first appearance."""
    references: dict[str, list[str]] = {}
    for source, texts in read_references(path, dataclasses.replace(layout, pairs=True)).items():
        references.setdefault(composed(source), []).extend(texts)
    return references
