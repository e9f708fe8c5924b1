"""The columns that no reader took: one may hold rows out, flag them, or belong to the prompt."""

import collections
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, Spool, checked_split, composed
from ssjax._src.prepare.readers.columns import Layout, listing, normalise

# All but the last are patterns for `normalise`d text.
_HELD_OUT = r"val(id(ation)?)?|dev|test(ing)?|eval(uation)?|h[eo]ldout"
_MARK = re.compile(
    rf"(public|private)?((?P<train>train(ing)?|restval)|(?P<held>{_HELD_OUT}))"
    r"(set|\d+|[ab]|(un)?seen)?"
    r"|(?P<yes>true|yes|10?)|(?P<no>false|no|00?)"  # pandas writes 1.0 and 0.0.
)
_SPLIT_COLUMN = re.compile(r".*split.*|(data|sub)?set|partition|fold")
_YES_OR_NO_COLUMN = re.compile(rf"(is|in|for)?(train(ing)?|{_HELD_OUT})(set|split)?")
_PROMPT = re.compile(
    r"(instruction|context|system|prompt|input|question|query|problem|passage|history|choice"
    r"|option|tool|schema)s?(text|prompt|message)?|.+context"
)
_PROVENANCE = re.compile(
    r".*(id|url|date|time|name|path|file)|(source|origin|dataset|licen[cs]e|attribution|credit"
    r"|author|annotator|worker|rater|translator|comment|note)s?"
)
_WORD = re.compile(r"(?<!\w)[^\W\d_]{2,}\b")

# How many of a column's cells have each trait that `_traits` names.
_Traits = collections.Counter[str]


def checked(rows: Iterable[Item], path: str, layout: Layout) -> Iterator[Item]:
    """The rows, with the splits and the verdicts that any column gives them.

    Refuses to go on without a column that the targets may depend on.
    """
    survey: dict[str, _Traits] = collections.defaultdict(collections.Counter)
    spool = Spool(_surveyed(rows, survey, layout))
    split = None if any(spool.splits) else _split_column(survey, path, layout)
    first = next(iter(spool), None)
    for name in layout.prompt_columns:
        if not any(name in row.columns[0] for row in spool):
            raise UserError(f"{path}: --prompt_columns={name} is not among {listing([*survey])}")

    def marked() -> Iterator[Item]:
        for row in spool:
            if split and layout.has_splits and (value := dict(_cells(row, layout)).get(split)):
                row.split = checked_split(value, row.where, split)
                row.columns[0].pop(split, None)
            yield row

    if layout.pictures and any(map(_is_prompt_name, survey)):
        refuse_mixed(list(marked()), path, layout)
    for name, traits in () if layout.pictures else survey.items():
        is_read = name == split or name.partition(".")[0] in layout.prompt_columns
        if first and not is_read and (how := _way_in(name, traits, first, marked(), layout)):
            raise UserError(
                f"{path}: the column {name!r} could be part of the prompt, and is not read; {how}, "
                f"or leave it out with --ignore_columns={name}"
            )
    # KTO's conversations and prompts have a `label`, which is false for an answer to be avoided.
    is_kto = first and (first.conversation or "prompt" in first.columns[0])
    names = [] if layout.keep_rejected else ["kto_tag", "label"] if is_kto else ["kto_tag"]
    verdicts = [name for name in survey if name.lower() in names and _is_yes_or_no(survey[name])]
    for row in marked():
        if verdicts and any(_mark(row.columns[0].get(name)) == "no" for name in verdicts):
            row.reject()
        yield row


def refuse_mixed(rows: list[Item], path: str, layout: Layout) -> None:
    """Refuses to make the answers to different questions the references of one item."""
    for name in {name: None for row in rows for name, _ in _cells(row, layout)}:
        if _is_prompt_name(name) and _parts_an_item(name, rows, layout):
            raise UserError(
                f"{path}: rows that differ in {name!r} would become the references of one item; "
                f"if that is right, give --ignore_columns={name}"
            )


def _cells(row: Item, layout: Layout) -> Iterator[tuple[str, Any]]:
    """Those that are not empty. The fields of an object are named as `meta.split` is."""
    for key, cell in row.columns[0].items():
        inner = {f"{key}.{k}": v for k, v in cell.items()} if type(cell) is dict else {key: cell}
        for name, value in inner.items():
            value = value.strip() if isinstance(value, str) else value
            is_read = layout.in_paths and layout.in_paths.issuperset(name.split("."))
            if value not in (None, "", []) and not (is_read or layout.ignores(name)):
                yield name, value


def _surveyed(rows: Iterable[Item], survey: dict[str, _Traits], layout: Layout) -> Iterator[Item]:
    for row in rows:
        for name, value in _cells(row, layout):
            traits = survey[name]
            for trait in _traits(value, row):
                traits[trait] += 1
        yield row


def _mark(value: Any) -> str:
    """ "train" or "held" for the name of a split, "yes" or "no", and otherwise nothing."""
    text = "" if isinstance(value, list | dict) else str(value)
    match = _MARK.fullmatch(normalise(text)) if len(text) < 20 else None
    return next(key for key, found in match.groupdict().items() if found) if match else ""


def _traits(value: Any, row: Item) -> Iterator[str]:
    yield from ("filled", _mark(value))
    if isinstance(value, list):
        yield "new"
    elif isinstance(value, str):
        # A cell adds nothing to a source that holds it, and no prompt holds its own answer.
        source, answer = row.source or "", "".join(row.targets[-1:]).strip()
        is_whole_row = source and answer in value and source.strip().partition("\n")[0] in value
        if not (composed(value) in composed(source) or is_whole_row):
            yield "new"
        if _WORD.search(value):
            yield "words"
        # Three words, or as many letters as that in a script that may have no spaces.
        if len(value.split(None, 3)) > 2 or (not value.isascii() and len(value) > 8):
            yield "prose"


def _is_yes_or_no(traits: _Traits) -> bool:
    return traits["yes"] + traits["no"] == traits["filled"]


def _split_column(survey: dict[str, _Traits], path: str, layout: Layout) -> str | None:
    """The column that marks rows as held out, whatever it is called."""
    found = [
        name
        for name, n in survey.items()
        if n["held"]
        if 2 * (n["held"] + n["train"]) > n["filled"] or _SPLIT_COLUMN.fullmatch(normalise(name))
    ]
    if len(found) > 1 and layout.has_splits:
        raise UserError(
            f"{path}: any of {listing(found)} could be the split; choose one with --split_column"
        )
    for name, traits in survey.items() if layout.has_splits and not found else ():
        if _YES_OR_NO_COLUMN.fullmatch(normalise(name)) and _is_yes_or_no(traits):
            raise UserError(
                f"{path}: the column {name!r} seems to say which rows are held out; write train, "
                f"val or test in it, or leave it out with --ignore_columns={name}"
            )
    return found[0] if found else None


def _way_in(name: str, traits: _Traits, first: Item, rows: Iterable[Item], layout: Layout) -> str:
    """How to have a column read, if it could be part of the prompt, and otherwise nothing."""
    could_be = traits["new"] and _is_prompt_name(name)
    if first.conversation:
        return "put it in the messages" if could_be else ""
    if first.source is None:
        return "read the file with --pairs" if could_be and not layout.target_column else ""
    # Dolly sorts its instructions into categories, and some into two.
    is_label = name == "category" and "instruction" in first.columns[0]
    is_origin = name.isdecimal() or _PROVENANCE.fullmatch(normalise(name.rpartition(".")[2]))
    if traits["new"] and 2 * traits["words"] > traits["filled"] and not (is_label or is_origin):
        is_prose = layout.id_column is None and 2 * traits["prose"] > traits["filled"]
        could_be = could_be or is_prose or _parts_an_item(name, rows, layout)
    how = f"name it with --source_column, keep it for data.prompt with --prompt_columns={name}"
    return how if could_be else ""


def _is_prompt_name(name: str) -> bool:
    return any(_PROMPT.fullmatch(normalise(part)) for part in name.split("."))


def _parts_an_item(name: str, rows: Iterable[Item], layout: Layout) -> bool:
    """Whether rows that would be merged differ in the text of this column."""
    first: dict[tuple[Any, ...], Any] = {}
    for row in rows:
        value = dict(_cells(row, layout)).get(name)
        key = row.id, row.split, *(repr(row.columns[0].get(n)) for n in layout.prompt_columns)
        if row.id and isinstance(value, str | list) and first.setdefault(key, value) != value:
            return True
    return False
