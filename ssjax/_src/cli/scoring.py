"""The flags that say how files are read and outputs are scored, which several commands share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from absl import flags as absl_flags

from ssjax._src.errors import refuse_if

if TYPE_CHECKING:
    from ssjax._src.prepare.results import Reading

# Each flag's type and help. A `list` has commas, and a `tuple` is a flag that may be repeated.
Table = dict[str, tuple[Any, str]]
_DEFINERS: dict[Any, Any] = {
    str: absl_flags.DEFINE_string,
    bool: absl_flags.DEFINE_bool,
    bool | None: absl_flags.DEFINE_bool,
    float: absl_flags.DEFINE_float,
    list: absl_flags.DEFINE_list,
    tuple: absl_flags.DEFINE_multi_string,
}
MATCHING: Table = {
    "lowercase": (bool | None, "Ignore case in sacreBLEU, chrF, the error rates and exact match."),
    "tokenize": (
        str,
        "sacreBLEU's tokeniser, such as 13a, intl, zh, char or none. Any but 13a also cuts the "
        "words of the other scores. By default a run's eval.tokenize, or else auto, which follows "
        "the script of the references.",
    ),
}
TABLES: Table = {
    "encoding": (str, "The files' encoding, if it is not UTF-8, UTF-16 or Windows-1252."),
    "separator": (str, "What parts a table's columns: tab, space, or any text, such as ' OUT: '."),
    "ignore_columns": (list, "Columns to pass over, though they look like a split or a prompt."),
    "lines": (bool, "Read whole lines from a file that only looks like a table or like records."),
}
READING: Table = {
    "translation": (bool, "Score text for a text source: lines, or tables of sources and texts."),
    "id_column": (str, "The references' column that names the picture: a name or a number from 1."),
    "source_column": (str, "With --translation and tables: the column of sources."),
    "caption_column": (str, "The references' column of captions or translations."),
    "candidate_column": (str, "With --translation: the candidates' column of outputs."),
    "subset": (bool, "Score only the items with a candidate. Otherwise a missing one is empty."),
    **TABLES,
}
_SEPARATORS = {"space": " ", "tab": "\t", "\\t": "\t"}


def define(flags: absl_flags.FlagValues, table: Table) -> None:
    for name, (kind, description) in table.items():
        _DEFINERS[kind](
            name, kind() if kind in (bool, list) else None, description, flag_values=flags
        )


def given(flags: absl_flags.FlagValues, names: Iterable[str]) -> dict[str, Any]:
    """Those of the flags that are on the command line, with a separator's name resolved."""
    values = {name: flags[name].value for name in names if flags[name].present}
    if (separator := values.get("separator")) is not None:
        refuse_if(not separator, "--separator is empty; a space is --separator=space")
        values["separator"] = _SEPARATORS.get(separator, separator)
    return values


def define_matching(flags: absl_flags.FlagValues) -> None:
    define(flags, MATCHING)


def matching(flags: absl_flags.FlagValues) -> dict[str, Any]:
    """The options on the command line, as fields of `Eval`."""
    return given(flags, MATCHING)


def define_reading(flags: absl_flags.FlagValues) -> None:
    define(flags, READING)


def reading(flags: absl_flags.FlagValues) -> "Reading":
    """How to read the files. A flag that would have no effect on them is refused."""
    from ssjax._src.prepare.readers.columns import Layout
    from ssjax._src.prepare.results import Reading

    pairs = flags.translation
    for name in given(flags, ("source_column", "candidate_column", "lowercase", "lines")):
        refuse_if(not pairs, f"--{name} has no effect without --translation")
    refuse_if(pairs and flags.id_column, "--id_column has no effect here; give --source_column")
    refuse_if(flags.references[1:] and not pairs, "only --translation takes several --references")
    first = flags.source_column or flags.id_column
    layout = Layout(first, flags.caption_column, pairs=pairs, **given(flags, TABLES))
    return Reading(flags.references, layout, flags.candidate_column, flags.subset)
