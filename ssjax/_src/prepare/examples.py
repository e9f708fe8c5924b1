"""From a user's file to its examples: pictures with captions, pairs, conversations or texts."""

import logging
import os
import re
from collections.abc import Iterable, Iterator

import msgspec

from ssjax._src.errors import UserError
from ssjax._src.prepare import conversations
from ssjax._src.prepare.items import Item, checked_split, checked_text, composed, merge
from ssjax._src.prepare.readers import columns, folders, unread
from ssjax._src.prepare.readers.columns import Layout, Record, are_turns
from ssjax._src.prepare.readers.records import (
    field,
    looks_like_json,
    name_of,
    read_records,
    with_roles,
)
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
        is_empty = is_empty and not (any(item.targets) or item.conversation or item.rejected)
        yield item
    if is_empty:
        raise UserError(f"{path} holds no {layout.noun}s")


def rows_of(records: Iterable[Record], layout: Layout) -> Iterator[Item]:
    """One item a record. The first shows whether pairs are conversations."""
    first, records = peek(records)
    if first and not layout.pictures and (layout.chats or is_conversation(first, layout)):
        if layout.text or layout.prompt_columns:
            flag = "--text" if layout.text else "--prompt_columns"
            raise UserError(f"{first.where}: the row is a conversation; give --chats, not {flag}")
        return (_conversation(record, layout) for record in records)
    return (_row(record, layout) for record in with_roles(records, layout))


def is_conversation(record: Record, layout: Layout) -> bool:
    """Whether the record is one, and the layout does not ask for a text from it."""
    fields = {name: value for name, value in record.fields.items() if not layout.ignores(name)}
    if layout.target_column:
        named = (_named(record, given) for given in (layout.id_column, layout.target_column))
        return any(conversations.first_role(fields.get(name or "")) for name in named)
    if not columns.are_named(list(fields), layout):
        return columns.fitted(list(fields), layout).chats or any(map(are_turns, fields.values()))
    has_text = layout.text and columns.matches(list(fields), "", "text")
    return conversations.holds_conversation(fields) and not has_text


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
    flagged = layout.target_column or layout.split_column or layout.separator or layout.ignored
    if flagged or named or has_header or (looks_like_json(file.head) and '":' in head):
        return False
    if first := table_like(file.head):
        raise UserError(
            f"{file.path} looks like a table, whose line {first.line} is {first.cells[:8]!r:.120}; "
            f"name the text's column with {layout.target_flag}, or read whole lines with --lines, "
            "or the whole file with --documents=files"
        )
    return True


def _row(record: Record, layout: Layout) -> Item:
    where, fields, roles = record.where, record.fields, record.roles or {}
    has_source = bool(roles["id"]) and not layout.pictures
    what, noun = ("source", "target") if has_source else ("id", layout.noun)
    parts = [name_of(fields[key], where, what) for key in roles["id"]]
    targets = [
        composed(checked_text(text, where, noun, strip=noun == "caption"))
        for key in roles["target"]
        for text in _targets(record, key, layout)
    ]
    item = Item("\n\n".join(filter(None, parts)), targets, where)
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
            _require_history(record, item, layout)
        # So that `data.prompt` can name the source's own columns beside the others.
        if others or layout.id_column or columns.normalise(roles["id"][0]) == "instruction":
            others |= {k: fields[k] for k in roles["id"] if k.isidentifier() and k != "source"}
    item.columns = [others]
    return item


def _targets(record: Record, key: str, layout: Layout) -> Iterator[object]:
    """One target, a list of them, Karpathy's list of sentences, or LLaVA's one answer."""
    value, where = record.fields.get(key), record.where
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
            name = next((name for name in ("caption", "text", "raw") if name in target), "text")
            if name not in target and isinstance(target.get("tokens"), list):
                target = " ".join(map(str, target["tokens"]))
            else:
                target = field(target, name, where, layout)
        yield target


def _require_history(record: Record, item: Item, layout: Layout) -> None:
    """Refuses an answer that paths take from a conversation without the turns before it."""
    chats = [value for key, value in record.fields.items() if key in layout.in_paths]
    turns = [turn for chat in chats if are_turns(chat) for turn in chat]
    if not turns:
        return
    messages = conversations.conversation_of(turns, record.where, answered=False).messages
    said = [composed(m["content"]) if m["role"] == "assistant" else None for m in messages]
    ends = [said.index(text) if text in said else len(said) for text in item.targets if text]
    for message in messages[: max(ends, default=0)]:
        is_system = message["role"] == "system"
        is_excused = is_system and layout.ignores("system")
        if not (is_excused or message["content"].strip() in item.id):
            raise UserError(
                f"{record.where}: the row is a conversation, and the source lacks a turn "
                "before its target; read it whole with --chats and no column flags"
                + (", or leave the turn out with --ignore_columns=system" if is_system else "")
            )


def _named(record: Record, given: str | None) -> str | None:
    """The field that a flag names, if the record has it."""
    names = list(record.fields)
    found = columns.matches(names, "", given) if given else []
    return names[found[0]] if found else given


def _under_usual_names(record: Record, layout: Layout) -> dict[str, object]:
    """A conversation's fields, with those that flags name in the place of the usual ones."""
    row = {key: value for key, value in record.fields.items() if not layout.ignores(key)}
    source, target = (_named(record, given) for given in (layout.id_column, layout.target_column))
    # A path to the first question says nothing that the conversation does not.
    if not target and any(are_turns(row.get(key)) for key in layout.in_paths):
        return {key: row[key] for key in row if key != source}
    for flag, name in {"--source_column": source, layout.target_flag: target}.items():
        if name and name not in row:
            raise UserError(f"{record.where}: {flag}={name} is not among {columns.listing([*row])}")
    named = {"prompt": row.pop(source)} if source else {}
    if target:
        is_whole = not source and conversations.first_role(row[target]) in ("system", "user")
        named["messages" if is_whole else "completion"] = row.pop(target)
        row = {k: v for k, v in row.items() if k == "prompt" or not conversations.first_role(v)}
    return row | named


def _conversation(record: Record, layout: Layout) -> Item:
    where, row = record.where, _under_usual_names(record, layout)
    split = None
    for index in columns.choose([*row], "split", layout.split_column, where, layout):
        value = row.pop(key := [*row][index])
        split = checked_split(value, where, key) if layout.has_splits else None
    chat = conversations.take_conversation(row, where, answered=True)
    answers = conversations.answers_of(chat)
    targets = [answer["content"] for answer in answers]
    item = Item("", targets, where, split, None, conversations.source_of(chat), [row], chat)
    is_flagged = any(each.get("weight") == 0 or each.get("train") is False for each in answers)
    if is_flagged and not layout.keep_rejected:
        item.reject()
    return item
