"""The flags that say how files are read and outputs are scored, which several commands share."""

from typing import TYPE_CHECKING, Any

from absl import flags as absl_flags

from ssjax._src.errors import refuse_if

if TYPE_CHECKING:
    from ssjax._src.prepare.results import Reading

MATCHING = ("lowercase", "tokenize")
_TEXT_FLAGS = {
    "id_column": "The references' column that names the picture. A name, or a number from 1.",
    "source_column": "With --translation and tables: the column of sources.",
    "caption_column": "The references' column of captions or translations.",
    "candidate_column": "With --translation: the column of outputs in a table of candidates.",
}
READING = (
    "translation",
    "subset",
    *_TEXT_FLAGS,
    "encoding",
    "separator",
    "ignore_columns",
    "lines",
)
_SEPARATORS = {"space": " ", "tab": "\t", "\\t": "\t"}


def define_matching(flags: absl_flags.FlagValues) -> None:
    description = "Ignore case in sacreBLEU, chrF, the error rates and exact match."
    absl_flags.DEFINE_bool("lowercase", None, description, flag_values=flags)
    description = (
        "sacreBLEU's tokeniser, such as 13a, intl, zh, char or none. Any but 13a also cuts the "
        "words of the other scores. By default a run's eval.tokenize, or else auto, which follows "
        "the script of the references."
    )
    absl_flags.DEFINE_string("tokenize", None, description, flag_values=flags)


def matching(flags: absl_flags.FlagValues) -> dict[str, Any]:
    """The options on the command line, as fields of `Eval`."""
    return {name: flags[name].value for name in MATCHING if flags[name].value is not None}


def define_tables(flags: absl_flags.FlagValues) -> None:
    description = "The files' encoding, if it is not UTF-8, UTF-16 or Windows-1252."
    absl_flags.DEFINE_string("encoding", None, description, flag_values=flags)
    description = "What parts a table's columns: tab, space, or any text, such as ' OUT: '."
    absl_flags.DEFINE_string("separator", None, description, flag_values=flags)
    description = "Columns to pass over, though they look like a split or a part of the prompt."
    absl_flags.DEFINE_list("ignore_columns", [], description, flag_values=flags)
    description = "Read whole lines from a file that only looks like a table or like records."
    absl_flags.DEFINE_bool("lines", False, description, flag_values=flags)


def tables(flags: absl_flags.FlagValues) -> dict[str, Any]:
    """The flags of `define_tables`, as fields of `Layout`."""
    refuse_if(flags.separator == "", "--separator is empty; a space is --separator=space")
    return {
        "encoding": flags.encoding,
        "separator": _SEPARATORS.get(flags.separator, flags.separator),
        "ignored": tuple(flags.ignore_columns),
        "lines": flags.lines,
    }


def define_reading(flags: absl_flags.FlagValues) -> None:
    description = "Score text for a text source: lines, or tables of sources and texts."
    absl_flags.DEFINE_bool("translation", False, description, flag_values=flags)
    for name, description in _TEXT_FLAGS.items():
        absl_flags.DEFINE_string(name, None, description, flag_values=flags)
    description = "Score only the items that have a candidate. Otherwise a missing one is empty."
    absl_flags.DEFINE_bool("subset", False, description, flag_values=flags)
    define_tables(flags)


def reading(flags: absl_flags.FlagValues) -> "Reading":
    """How to read the files. A flag that would have no effect on them is refused."""
    from ssjax._src.prepare.readers.columns import Layout
    from ssjax._src.prepare.results import Reading

    refuse_if(
        flags.translation and flags.id_column,
        "--id_column has no effect with --translation; a table's sources are in --source_column",
    )
    if not flags.translation:
        refuse_if(
            flags.references[1:],
            "--references is given twice; only --translation takes several files",
        )
        for name in ("source_column", "candidate_column", "lowercase", "lines"):
            refuse_if(flags[name].present, f"--{name} has no effect without --translation")
    first = flags.source_column if flags.translation else flags.id_column
    layout = Layout(first, flags.caption_column, pairs=flags.translation, **tables(flags))
    return Reading(flags.references, layout, flags.candidate_column, flags.subset)
