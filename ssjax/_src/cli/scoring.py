"""The flags that say how files are read and outputs are scored, which several commands share."""

from typing import TYPE_CHECKING

from ssjax._src.cli.options import Flags, FlagTable, given
from ssjax._src.errors import refuse_if

if TYPE_CHECKING:
    from ssjax._src.prepare.results import Reading

MATCHING: FlagTable = {
    "lowercase": (bool, "Ignore case in sacreBLEU, chrF, the error rates and exact match.", None),
    "tokenize": (
        str,
        "sacreBLEU's tokeniser, such as 13a, intl, zh, char or none. Any but 13a also cuts the "
        "words of the other scores. By default a run's eval.tokenize, or else auto, which follows "
        "the script of the references.",
    ),
}
TABLES: FlagTable = {
    "encoding": (str, "The files' encoding, if it is not UTF-8 or UTF-16, such as windows-1252."),
    "separator": (str, "What parts a table's columns: tab, space, or any text, such as ' OUT: '."),
    "ignore_columns": (list, "Columns to pass over, though they look like a split or a prompt."),
    "lines": (bool, "Read whole lines from a file that only looks like a table or like records."),
}
READING: FlagTable = {
    "translation": (bool, "Score text for a text source: lines, or tables of sources and texts."),
    "id_column": (str, "The references' column that names the picture: a name or a number from 1."),
    "source_column": (str, "With --translation and tables: the column of sources."),
    "caption_column": (str, "The references' column of captions or translations."),
    "candidate_column": (str, "With --translation: the candidates' column of outputs."),
    "subset": (bool, "Score only the items with a candidate. Otherwise a missing one is empty."),
    **TABLES,
}


def reading(flags: Flags) -> "Reading":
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
