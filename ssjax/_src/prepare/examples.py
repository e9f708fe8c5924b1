"""From a user's file to its examples: pictures with captions, pairs, conversations or texts."""

import logging
import math
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from ssjax._src.errors import UserError, refuse_if
from ssjax._src.prepare import conversations
from ssjax._src.prepare.items import Item, checked_split, checked_text, composed, merge
from ssjax._src.prepare.readers import columns, folders, unread
from ssjax._src.prepare.readers.columns import Layout, Record, are_turns
from ssjax._src.prepare.readers.records import field, looks_like_json, name_of, read_records
from ssjax._src.prepare.readers.tables import table_like
from ssjax._src.prepare.readers.text import InputFile, documents, peek

_log = logging.getLogger("ssjax")


def read_examples(path: str, layout: Layout, split: str | None = None) -> Iterator[Item]:
    """Yields a file's or a folder's examples. `split` is the one that it was given as."""
    if os.path.isdir(os.path.expanduser(path)) and (layout.text or layout.pictures):
        return examples_of(folders.read_folder(path, layout), path, layout, split)
    file = InputFile(path, layout.encoding)
    if layout.text and _is_prose(file, layout):
        return examples_of(documents(file, layout.documents), path, layout, split)
    if layout.prompts and not layout.id_column and _is_prose(file, layout):
        lines = (line for line in documents(file, "lines") if line.targets)
        prompts = (
            Item(x.targets[0], [""], x.where, source=x.targets[0], is_prompt=True) for x in lines
        )
        return examples_of(prompts, path, layout, split)
    rows = unread.checked(rows_of(read_records(file, layout), layout), path, layout)
    return examples_of(rows, path, layout, split)


def examples_of(
    rows: Iterable[Item], path: str, layout: Layout, split: str | None
) -> Iterator[Item]:
    """One item for each picture or source, in order of first appearance.

    Each text and each conversation is an item too, whose id is its line, or its place from 1.
    """
    first, rows = peek(rows)
    if layout.pictures or (first and first.source is not None and not first.conversation):
        rows = merge(rows, layout.prompt_columns)
        if layout.text:
            _log.info(f"{path} has prompts and completions, so it is read as pairs")
    else:
        rows = _numbered(rows, f"{split}:" if split else "")
    is_empty = True
    for item in rows:
        if split and item.split not in (None, split):
            raise UserError(
                f"{item.where}: the file is given as the {split} split, but says {item.split}; "
                "give a file that has its own splits alone, or leave its column of splits out "
                "with --ignore_columns"
            )
        item.split = item.split or split
        is_empty &= not (any(item.targets) or item.conversation or item.rejected or item.is_prompt)
        yield item
    refuse_if(is_empty, f"{path} holds no {layout.noun}s")


def rows_of(records: Iterable[Record], layout: Layout) -> Iterator[Item]:
    """One item a record. The first shows whether pairs are conversations."""
    first, records = peek(records)
    if first and not layout.pictures and conversations.is_conversation(*first, layout):
        if layout.text or layout.prompt_columns:
            flag = "--text" if layout.text else "--prompt_columns"
            raise UserError(f"{first[0]}: the row is a conversation; give --chats, not {flag}")
        yield from (conversations.item_of(*record, layout) for record in records)
        return
    known: dict[tuple[str, ...], dict[str, list[str]]] = {}
    given = layout.target_column
    for where, fields in records:
        if (keys := tuple(fields)) not in known:
            # In Karpathy's files, `filepath` is the picture's folder.
            names = [key for key in keys if key != "filepath" or "filename" not in fields]
            if known and not ((given or "").isdecimal() or columns.matches(names, "target", given)):
                names.append(given or "target")  # A later record may lack its target.
            known[keys] = columns.find_roles(names, where, layout)
        yield _row(where, fields, known[keys], layout)


def _numbered(rows: Iterable[Item], prefix: str) -> Iterator[Item]:
    number = 0
    for row in rows:
        items = [row]
        if len(row.targets) > 1 and not row.conversation:
            items = [msgspec.structs.replace(row, targets=[text]) for text in row.targets]
        for item in items:
            number += 1
            item.id, item.number = f"{prefix}{number}", number
            if item.targets or item.rejected:
                yield item


def _is_prose(file: InputFile, layout: Layout) -> bool:
    """Any file could be lines of text, so records and tables need a flag, a name or a header."""
    if layout.lines or file.is_parquet:
        return not file.is_parquet
    head = file.head[:1000]
    named = re.search(r"\.([ct]sv|jsonl?)(\.\w+)?$", file.path, re.IGNORECASE)
    header = re.match(r'\s*[\w"]*([,;|\t][\w"]*)+\n', head)
    has_header = header and columns.are_named(re.split(r"[,;|\t]", header[0]), layout)
    flags = layout.target_column, layout.split_column, layout.separator, layout.ignore_columns
    if any(flags) or named or has_header or (looks_like_json(file.head) and '":' in head):
        return False
    if first := table_like(file.head):
        raise UserError(
            f"{file.path} looks like a table, whose line {first.line} is {first.cells[:8]!r:.120}; "
            f"name the text's column with {layout.target_flag}, or read whole lines with --lines, "
            "or the whole file with --documents=files"
        )
    return True


def _row(where: str, fields: dict[str, Any], roles: dict[str, list[str]], layout: Layout) -> Item:
    has_source = bool(roles["id"]) and not layout.pictures
    what, noun = ("source", "target") if has_source else ("id", layout.noun)
    parts = [name_of(fields[key], where, what) for key in roles["id"]]
    targets = [
        composed(checked_text(text, where, noun, strip=noun == "caption"))
        for key in roles["target"]
        for text in _targets(fields.get(key), key, where, layout)
    ]
    targets = [""] if layout.prompts else targets
    item = Item("\n\n".join(filter(None, parts)), targets, where, is_prompt=layout.prompts)
    for key in roles["split"] if layout.has_splits else ():
        item.split = checked_split(fields.get(key), where, key)
    number = name_of(fields[roles["number"][-1]], where) if roles["number"] else ""
    item.number = int(number) if number.isdecimal() and len(number) < 20 else None
    if roles["id"] == ["filename"] and layout.pictures:
        item.folder = checked_text(fields.pop("filepath", None), where, "folder")
    if True in (fields.get("is_rejected"), fields.get("is_precanned")) and not layout.keep_rejected:
        item.reject()
    read = (*roles["id"], *roles["target"], *roles["split"], *roles["number"])
    others = {key: fields[key] for key in fields if key not in read and not layout.ignores(key)}
    if has_source:
        item.source = composed(item.id)
        if layout.paths:
            conversations.require_history(item, fields, layout)
        # So that `data.prompt` can name the source's own columns beside the others.
        if others or layout.id_column or columns.normalise(roles["id"][0]) == "instruction":
            others |= {k: fields[k] for k in roles["id"] if k.isidentifier() and k != "source"}
    item.columns = [others]
    return item


def _targets(value: Any, key: str, where: str, layout: Layout) -> Iterator[object]:
    """One target, a list of them, Karpathy's list of sentences, or LLaVA's one answer."""
    if are_turns(value):
        chat = conversations.conversation_of(value, where, answered=False)
        answers = conversations.answers_of(chat)
        if len(answers) > 1 or not layout.pictures:
            raise UserError(
                f"{where}: {key!r} is a conversation, whose answers need the turns before them; "
                f"read it with --chats, or take one with {layout.target_flag}='{key}[1].value'"
            )
        value = [answer["content"] for answer in answers]
    for target in value if isinstance(value, list) else [value]:
        if isinstance(target, dict):
            name = next((name for name in ("caption", "text", "raw") if name in target), "raw")
            target = field(target, name, where, layout)
        is_answer = type(target) in (int, float) and columns.normalise(key) in (
            "answer",
            "solution",
        )
        yield str(target) if is_answer and math.isfinite(target) else target
