"""Tables and figures from a sweep's finished runs.

Prints the main table, each arm's difference from its baseline, and any warnings, on one screen.
Writes report.html, report.md, report.tex, three CSV files and figures/*.pdf into the folder.
For an archive NAME.zip, they go into the folder NAME-report beside it.

Example:
  ssjax report --workdir=runs/scenes
  ssjax report --workdir=runs/scenes --columns=cider,nll --name='teacher_forcing=Baseline'
"""

from collections.abc import Sequence

from ssjax._src.cli import options

FLAGS: options.FlagTable = {
    "workdir": (str, "A sweep's folder or archive."),
    "columns": (list, "The main table's measures, by their keys. The first is plotted."),
    "name": (tuple, "ARM=NAME gives an arm another name. Repeat it for several.", []),
    "page": (str, "A Markdown file whose <!-- ssjax: ... --> blocks get this sweep's tables."),
}


def run(flags: options.Flags, inputs: Sequence[str]) -> None:
    workdir = options.required(flags, "workdir")
    from ssjax._src.reports.report import write_report

    print(write_report(workdir, flags.page, columns=flags.columns, names=flags.name))
