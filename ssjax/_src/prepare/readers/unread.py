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

# For each column, how many of its cells have each trait that `_traits` names.
_Survey = dict[str, collections.Counter[str]]


def checked(rows: Iterable[Item], path: str, layout: Layout) -> Iterator[Item]:
    """The rows, with the splits and the verdicts that any column gives them.

    Refuses to go on without a column that the targets may depend on.
    """
    survey: _Survey = collections.defaultdict(collections.Counter)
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

    for name, traits in survey.items():
        if first and name != split and name.partition(".")[0] not in layout.prompt_columns:
            _refuse_if_prompt(name, traits, first, marked(), path, layout)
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
            raise _mixed(name, path)


def _mixed(name: str, path: str) -> UserError:
    return UserError(
        f"{path}: rows that differ in {name!r} would become the references of one item; "
        f"if that is right, give --ignore_columns={name}"
    )


def _cells(row: Item, layout: Layout) -> Iterator[tuple[str, Any]]:
    """Those that are not empty. The fields of an object are named as `meta.split` is."""
    for key, cell in row.columns[0].items():
        inner = (
            [(f"{key}.{k}", v) for k, v in cell.items()] if type(cell) is dict else [(key, cell)]
        )
        for name, value in inner:
            value = value.strip() if isinstance(value, str) else value
            is_read = layout.in_paths and layout.in_paths.issuperset(name.split("."))
            if value not in (None, "", []) and not (is_read or layout.ignores(name)):
                yield name, value


def _surveyed(rows: Iterable[Item], survey: _Survey, layout: Layout) -> Iterator[Item]:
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


def _is_yes_or_no(traits: collections.Counter[str]) -> bool:
    return traits["yes"] + traits["no"] == traits["filled"]


def _split_column(survey: _Survey, path: str, layout: Layout) -> str | None:
    """The column that marks rows as held out, whatever it is called."""
    found = [
        name
        for name, traits in survey.items()
        if traits["held"]
        and (
            2 * (traits["held"] + traits["train"]) > traits["filled"]
            or _SPLIT_COLUMN.fullmatch(normalise(name))
        )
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


def _refuse_if_prompt(
    name: str,
    traits: collections.Counter[str],
    first: Item,
    rows: Iterable[Item],
    path: str,
    layout: Layout,
) -> None:
    could_be = traits["new"] and _is_prompt_name(name)
    if first.conversation:
        how = "put it in the messages"
    elif first.source is not None:
        how = f"name it with --source_column, keep it for data.prompt with --prompt_columns={name}"
        # Dolly sorts its instructions into categories, and some into two.
        is_label = name == "category" and "instruction" in first.columns[0]
        is_origin = name.isdecimal() or _PROVENANCE.fullmatch(normalise(name.rpartition(".")[2]))
        if traits["new"] and 2 * traits["words"] > traits["filled"] and not (is_label or is_origin):
            is_prose = layout.id_column is None and 2 * traits["prose"] > traits["filled"]
            could_be = could_be or is_prose or _parts_an_item(name, rows, layout)
    elif layout.text:
        could_be, how = could_be and layout.target_column is None, "read the file with --pairs"
    elif could_be and _parts_an_item(name, rows, layout):
        raise _mixed(name, path)
    else:
        return
    if could_be:
        raise UserError(
            f"{path}: the column {name!r} could be part of the prompt, and is not read; {how}, or "
            f"leave it out with --ignore_columns={name}"
        )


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
