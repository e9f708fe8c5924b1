"""Text files as editors and spreadsheets save them, compressed or not."""

import logging
import os
import re

import chardet
import xopen

from ssjax._src.errors import UserError

MAX_LINE = 2**24
MAX_JSON_LINE = 2**29  # COCO's files are one line each.
MAX_EXPANDED = 2**30
_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # A byte-order mark overrides --encoding.
_ENCODINGS = ("ascii", "utf-8", *_MARKED, "utf-16-le", "utf-16-be", "cp1252")
# Damaged UTF-8 and other scripts decode as Windows-1252 too, but to nonsense.
_NOT_WESTERN = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|[\x80-\xff]{5}")
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"PAR1\x15": "a Parquet file, and this flag takes text; export it",
}

_log = logging.getLogger("ssjax")


def check_expansion(path: str, size: int, stored: int) -> None:
    """Refuses a file of `stored` bytes that has given `size` of them, if that is too many."""
    if size > max(MAX_EXPANDED, stored):
        raise UserError(f"{path} expands past the limit of {MAX_EXPANDED:,} bytes; save it as text")


def read_bytes(path: str) -> bytes:
    """Returns the file's content, decompressed. Stops reading as soon as a limit is passed."""
    data, start, whole_path = bytearray(), 0, os.path.expanduser(path)
    try:
        # Opened by its number, so that xopen goes by the content and not by the name.
        raw = open(os.open(whole_path, os.O_RDONLY), "rb")  # noqa: SIM115
        with raw, xopen.xopen(raw, "rb", threads=0) as file:
            while block := file.read(2**16):
                data += block
                limit = MAX_JSON_LINE if re.match(rb"\W{0,99}[\[{]|PAR1", data) else MAX_LINE
                ends = [len(data) - len(block) + i for i in map(block.find, b"\r\n") if i >= 0]
                if min(ends, default=len(data)) - start > limit:
                    line = data.count(b"\n", 0, start) + 1
                    raise UserError(f"{path}, line {line}: the limit is {limit:,} bytes; split it")
                start = max([start, *(data.rfind(data[end], end) + 1 for end in ends)])
                check_expansion(path, len(data), os.path.getsize(whole_path))
    except UserError:
        raise
    except Exception as error:  # Each decompressor raises its own types on damaged data.
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{path}: cannot read the file: {cause}") from None
    return bytes(data)


def read_text(path: str, encoding: str | None = None) -> str:
    """Returns the file's text with `\\n` line ends and no byte-order mark."""
    return decode(read_bytes(path), path, encoding)


def decode(data: bytes, path: str, encoding: str | None) -> str:
    """As `read_text`, for bytes that were read from `path`."""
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
    return re.sub("\r{1,2}\n" if "\n" in text else "\r", "\n", text)


def _decode(data: bytes, path: str, encoding: str | None) -> str:
    rest = re.sub(rb"^(?:[ -~]{2}){,99}", b"", data)  # Or "BMX riders" would begin a bitmap.
    found = chardet.detect(rest, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    name = found if found and (not encoding or found.lower() in _MARKED) else encoding or "utf-8"
    try:
        if name == "Windows-1252" and not encoding:
            if _NOT_WESTERN.search(data):
                data.decode("utf-8")  # Raises, with the place.
            _log.warning(f"{path}: not UTF-8, so read as {name}; if that is wrong, give --encoding")
        return data.decode(name)
    except LookupError:
        raise UserError(f"--encoding={encoding} is not an encoding that Python knows") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}, line {line}: not valid {encoding or 'UTF-8'}; save the whole file as UTF-8, "
            "or give --encoding"
        ) from None
