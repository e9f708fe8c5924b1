"""Text files as editors and spreadsheets save them."""

import codecs
import logging
import os
import pathlib
import re

from ssjax._src.errors import UserError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16, whose mark begins this one.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"\x1f\x8b": "compressed with gzip; unpack it",
    b"PAR1\x15": "a Parquet file; export it as CSV or JSON lines",
}

_log = logging.getLogger("ssjax")


def read_text(path: str, encoding: str | None = None) -> str:
    """Returns the file's text with `\\n` line ends and no byte-order mark."""
    try:
        data = pathlib.Path(os.path.expanduser(path)).read_bytes()
    except OSError as error:
        raise UserError(f"{path}: cannot read the file: {error.strerror}") from None
    for start, what in _NOT_TEXT.items():
        if data.startswith(start):
            raise UserError(f"{path} is {what}")
    text = _decode(data, path, encoding).replace("\ufeff", "").removesuffix("\x1a")
    if "\0" in text:
        raise UserError(f"{path} is not a text file: it holds zero bytes; save it as UTF-8")
    if not text.strip():
        raise UserError(f"{path} is empty")
    # A lone carriage return ends a line only where nothing else does: inside a sentence, it
    # would shift one file of a line-aligned pair against the other.
    if "\n" not in text:
        return text.replace("\r", "\n")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n")


def _decode(data: bytes, path: str, encoding: str | None) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), encoding)
    head = data[:4096]
    if encoding is None and head.count(0) > len(head) // 4:
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    try:
        return data.decode(encoding or "utf-8")
    except LookupError:
        raise UserError(f"--encoding={encoding} is not an encoding that Python knows") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        if encoding is None and _is_western(data):
            word = data[max(error.start - 12, 0) : error.start + 12].decode("cp1252")
            _log.warning(
                f"{path}, line {line}: not UTF-8, so read as Windows-1252 ({word!r}); "
                "if that is wrong, give --encoding"
            )
            return data.decode("cp1252")
        raise UserError(
            f"{path}, line {line}: not valid {encoding or 'UTF-8'}; save the whole file as UTF-8, "
            "or give --encoding"
        ) from None


def _is_western(data: bytes) -> bool:
    """False for damaged UTF-8, for other scripts and for bytes that Windows-1252 lacks."""
    signs = rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|[\x80-\xff]{5}|[\x81\x8d\x8f\x90\x9d]"
    return not re.search(signs, data)
