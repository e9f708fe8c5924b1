import bz2
import gzip
import lzma
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssjax._src.errors import UserError
from ssjax._src.prepare.captions import read_captions
from ssjax._src.prepare.readers import text
from ssjax._src.prepare.readers.text import read_bytes, read_text
from tests.prepare import samples
from tests.prepare.samples import CAPTIONS, write


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, bytes])
@pytest.mark.parametrize("name", ["f", "f.gz"])
def test_compression_is_told_by_content_and_not_by_name(tmp_path, compress, name):
    for form in (samples.as_csv, samples.as_coco):
        path = write(tmp_path / name, compress(form(CAPTIONS).encode("utf-16")))
        assert {item.id: item.captions for item in read_captions(path)} == CAPTIONS


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_download_that_was_cut_short_is_refused(tmp_path, compress):
    path = write(tmp_path / "f", compress(b"a cat\n" * 99)[:-6])
    with pytest.raises(UserError, match="f: cannot read the file"):
        read_text(path)


def test_a_pipe_is_read():
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(b"a cat\n"))
    os.close(writing)
    assert read_text(f"/dev/fd/{reading}") == "a cat\n"
    os.close(reading)


def test_a_line_may_have_16_mebibytes_and_no_more(tmp_path):
    longest = b"first\n" + b"a" * 2**24
    assert read_bytes(write(tmp_path / "f", longest + b"\n")) == longest + b"\n"
    with pytest.raises(UserError, match="line 2: the limit is 16,777,216 bytes"):
        read_bytes(write(tmp_path / "f", longest + b"a\n"))


def test_carriage_returns_end_lines_for_the_limit_too(tmp_path):
    content = b"a cat\r" * 2**22
    assert read_bytes(write(tmp_path / "f", content)) == content


def test_a_line_of_json_has_a_limit_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_JSON_LINE", 2**25)
    assert len(read_bytes(write(tmp_path / "f", b"[" + b" " * 2**24))) == 2**24 + 1
    with pytest.raises(UserError, match="line 1: the limit is 33,554,432 bytes"):
        read_bytes(write(tmp_path / "f", b"[" + b" " * 2**25))


def test_reading_stops_once_a_file_has_expanded_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_EXPANDED", 2**20)
    # The file is cut short, which a reader that went on to its end would report instead.
    path = write(tmp_path / "f", gzip.compress(b"\n" * 2**24)[:-99])
    with pytest.raises(UserError, match="expands past the limit of 1,048,576 bytes"):
        read_bytes(path)
    assert len(read_bytes(write(tmp_path / "f", b"\n" * 2**21))) == 2**21


@given(
    line=st.text(samples.LETTERS),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_unicode_is_never_taken_for_another_encoding(line, encoding):
    assert text.decode(f"a{line}\n".encode(encoding), "f", None) == f"a{line}\n"


def test_one_western_letter_at_the_end_of_a_long_file_is_read_with_a_warning(caplog):
    content = "a plain line\n" * 20_000 + "soufflé\n"
    assert text.decode(content.encode("cp1252"), "f", None) == content
    assert "--encoding" in caplog.text


@pytest.mark.parametrize("start", ["BMX riders", "ID3,caption", "GIF89a", "MZ", "%PDF-"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le", "utf-16-be"])
def test_text_that_begins_as_a_binary_format_does_is_still_text(start, encoding):
    content = f"{start} at a café\nanother line\n"
    assert text.decode(content.encode(encoding), "f", None) == content


def test_a_byte_order_mark_overrides_the_named_encoding():
    assert text.decode("Собака\n".encode("utf-8-sig"), "f", "cp1251") == "Собака\n"


def test_utf_8_with_a_stray_byte_is_refused():
    with pytest.raises(UserError, match="--encoding"):
        text.decode("un soufflé à l'été\n".encode() * 9 + b"caf\xe9\n", "f", None)
