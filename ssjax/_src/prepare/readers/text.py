"""Text files as editors and spreadsheets save them, compressed or not, read a block at a time."""

import codecs
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import tqdm
import xopen

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import MAX_DOCUMENT, Item, checked_text, composed

MAX_LINE = 2**29  # COCO's files are one line each.
MAX_EXPANDED, MAX_RATIO = 2**30, 30
_BLOCK = 2**24
_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # A byte-order mark overrides --encoding.
_PARQUET = b"PAR1\x15"
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    _PARQUET: "a Parquet file, and this flag takes text; export it",
}

_T = TypeVar("_T")


def peek(values: Iterable[_T]) -> tuple[_T | None, Iterator[_T]]:
    """The first value, if any, and all of them."""
    rest = iter(values)
    first = next(rest, None)
    return first, rest if first is None else itertools.chain([first], rest)


def progress(steps: Iterable[Any] | None, what: str, total: int, unit: str = "") -> Any:
    """A bar that shows only if the work takes a while."""
    return tqdm.tqdm(steps, what, total, mininterval=2, delay=2, unit=unit, unit_scale=total > 9999)


def check_expansion(path: str, size: int, stored: int) -> None:
    """Refuses a file of `stored` bytes that has given `size` of them, if that is too many."""
    if size > (limit := max(MAX_EXPANDED, MAX_RATIO * stored)):
        raise UserError(f"{path} expands past the limit of {limit:,} bytes; save it as text")


class InputFile:
    """A file or a pipe, to be read once.

    Attributes:
      data: Its bytes, decompressed, if it `is_parquet`.
      blocks: Otherwise its text, in runs of whole lines that end in `\\n`. `head` is the first.
    """

    def __init__(self, path: str, encoding: str | None = None, *, may_be_empty: bool = False):
        start, self.data = peek(_bytes(path))
        self.path, self.is_parquet = path, (start or b"").startswith(_PARQUET)
        self._start, self._encoding, self._may_be_empty = start or b"", encoding, may_be_empty
        head, self.blocks = ("", self._text()) if self.is_parquet else peek(self._text())
        self.head = head or ""

    def lines(self) -> Iterator[str]:
        """Every line, blank ones included."""
        for block in self.blocks:
            yield from block.removesuffix("\n").split("\n")

    def checked_lines(self) -> list[str]:
        lines = enumerate(self.lines(), 1)
        return [checked_text(line, f"{self.path}, line {n}", "line") for n, line in lines]

    def _text(self) -> Iterator[str]:
        decoder, line, end, is_blank = self._decoder(), 1, "", not self._may_be_empty
        begun: list[str] = []
        for block, following in itertools.pairwise(itertools.chain(self.data, [b""])):
            try:
                text = decoder.decode(block, final=not following).replace("\ufeff", "")
            except UnicodeError as error:
                line += block.count(b"\n", 0, getattr(error, "start", 0))
                raise UserError(
                    f"{self.path}, line {line}: not valid {self._encoding or 'UTF-8'}; save the "
                    "whole file as UTF-8. `prepare` and `score` also take its encoding, as in "
                    "--encoding=windows-1252 for Excel's CSV in Western Europe and the Americas"
                ) from None
            if "\0" in text:
                raise UserError(f"{self.path} is not text: it holds zero bytes; save it as UTF-8")
            # A lone carriage return ends a line only where nothing else does: inside a sentence,
            # it would shift one file of a line-aligned pair against the other.
            end = end or next((each for each in "\n\r" if each in text), "")
            cut = text.rfind(end or "\n") + 1
            if cut or not following:
                whole = "".join([*begun, text[:cut] if following else text.removesuffix("\x1a")])
                whole, begun = whole.replace("\r\r\n", "\n").replace("\r\n", "\n"), []
                whole = whole.replace("\r", "\n") if end == "\r" else whole
                line, is_blank = line + whole.count("\n"), is_blank and not whole.strip()
                if whole and (following or not is_blank):
                    yield whole
            begun.append(text[cut:])
            if sum(map(len, begun)) > MAX_LINE:
                raise UserError(f"{self.path}, line {line}: the limit is {MAX_LINE:,} characters")
        if is_blank:
            raise UserError(f"{self.path} is empty")

    def _decoder(self) -> codecs.IncrementalDecoder:
        for start, what in _NOT_TEXT.items():
            if self._start.startswith(start):
                raise UserError(f"{self.path} is {what}")
        # Only Unicode's encodings can be told apart: the same bytes are text in many code pages.
        found = json.detect_encoding(self._start)
        name = found if found in _MARKED else self._encoding or found
        try:
            "".encode(name)
        except LookupError:
            raise UserError(f"--encoding={name} is not an encoding that Python knows") from None
        return codecs.getincrementaldecoder(name)()


def _bytes(path: str) -> Iterator[bytes]:
    try:
        # Opened by its number, so that xopen goes by the content and not by the name.
        raw = open(os.open(os.path.expanduser(path), os.O_RDONLY), "rb")  # noqa: SIM115
        stored, size = os.fstat(raw.fileno()).st_size, 0
        bar = progress(None, f"reading {os.path.basename(path)}", stored, "B")
        with raw, bar, xopen.xopen(raw, "rb", threads=0) as file:
            while block := file.read(_BLOCK):
                check_expansion(path, size := size + len(block), stored)
                yield block
                bar.update(len(block))
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Each decompressor raises its own types on damaged data.
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{path}: cannot read the file: {cause}") from None


def documents(file: InputFile, unit: str) -> Iterator[Item]:
    """One item for each of the file's "lines" or "paragraphs", or for "files" one in all.

    Only a line loses its outer white space. A blank line is an item with no target.
    """
    if unit == "lines":
        for number, line in enumerate(file.lines(), 1):
            where, text = f"{file.path}, line {number}", composed(line.strip())
            if len(text) > MAX_DOCUMENT:
                raise _too_long(where)
            yield Item("", [text] if text else [], where)
        return
    parts = enumerate(file.blocks if unit == "files" else (f"{x}\n" for x in file.lines()), 1)
    for is_gap, run in itertools.groupby(parts, lambda x: unit != "files" and x[1].isspace()):
        kept, size, where = list[str](), 0, file.path
        for number, part in () if is_gap else run:
            where = where if kept else f"{file.path}, line {number}"
            kept.append(part)
            if (size := size + len(part)) > MAX_DOCUMENT + 1:
                raise _too_long(where)
        if (text := "".join(kept).removesuffix("" if unit == "files" else "\n")).strip():
            yield Item("", [composed(text)], where)


def _too_long(where: str) -> UserError:
    return UserError(f"{where}: the text is over the limit of {MAX_DOCUMENT:,} characters; part it")


def read_lines(path: str, encoding: str | None = None) -> list[str]:
    """Returns every line, blank ones included, without outer white space."""
    return InputFile(path, encoding).checked_lines()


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
) -> Iterator[Item]:
    """Yields one item a line. Repeated sources stay apart, as translation scores expect."""
    sides = aligned([(path, read_lines(path, encoding)) for path in (source_path, target_path)])
    for line, (source, target) in enumerate(zip(*sides, strict=True), 1):
        if source or target:
            name = f"{split}:{line}" if split else str(line)
            where = f"{target_path if source else source_path}, line {line}"
            yield Item(name, [composed(target)], where, split, line, composed(source))
