"""Line-aligned files: line n of one is the source of line n of the other."""

from collections.abc import Sequence

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, checked_text
from ssjax._src.prepare.readers.text import read_text


def read_lines(path: str, encoding: str | None = None) -> list[str]:
    """Returns every line, blank ones included, without outer white space."""
    return split_lines(read_text(path, encoding), path)


def split_lines(text: str, path: str) -> list[str]:
    """As `read_lines`, for text that was read from `path`."""
    lines = text.removesuffix("\n").split("\n")
    return [checked_text(s, f"{path}, line {n}", "line") for n, s in enumerate(lines, 1)]


def aligned(files: Sequence[tuple[str, list[str]]]) -> list[list[str]]:
    """Returns the lines of each (path, lines) at one length. Only blank ones at the end may go."""
    short_path, short = min(files, key=lambda file: len(file[1]))
    for path, lines in files:
        if any(lines[len(short) :]):
            raise UserError(
                f"{path} has {len(lines):,} lines and {short_path} has {len(short):,}; "
                "line-aligned files need the same number, blank lines included"
            )
    return [lines[: len(short)] for _, lines in files]


def read_aligned(
    source_path: str, target_path: str, split: str | None, encoding: str | None = None
) -> list[Item]:
    """Returns one item a line. Repeated sources stay apart, as translation scores expect."""
    sources, targets = aligned([(p, read_lines(p, encoding)) for p in (source_path, target_path)])
    return [
        Item(
            f"{split}:{line}" if split else str(line),
            [target],
            f"{target_path if source else source_path}, line {line}",
            split=split,
            number=line,
            source=source,
        )
        for line, (source, target) in enumerate(zip(sources, targets, strict=True), 1)
        if source or target
    ]
