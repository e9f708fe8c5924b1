import bz2
import gzip
import json
import lzma
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssjax._src.errors import UserError
from ssjax._src.prepare.readers import text
from ssjax._src.prepare.readers.text import InputFile, read_lines
from tests.prepare import samples
from tests.prepare.samples import CAPTIONS, write


def read_text(path, encoding=None):
    return "".join(InputFile(path, encoding).blocks)


@pytest.fixture(scope="module")
def decode(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "f"
    return lambda data, encoding=None: read_text(write(path, data), encoding)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, bytes])
@pytest.mark.parametrize("name", ["f", "f.gz"])
def test_compression_is_told_by_content_and_not_by_name(tmp_path, compress, name):
    for form in (samples.as_csv, samples.as_coco):
        path = write(tmp_path / name, compress(form(CAPTIONS).encode("utf-16")))
        assert {item.id: item.targets for item in samples.examples(path)} == CAPTIONS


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


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_a_line_past_the_limit_is_refused_by_its_number(decode, monkeypatch, end):
    monkeypatch.setattr(text, "_BLOCK", 16)
    monkeypatch.setattr(text, "MAX_LINE", 64)
    assert decode(f"a cat{end}" * 99) == "a cat\n" * 99
    with pytest.raises(UserError, match="line 2: the limit is 64 characters"):
        decode(f"first{end}" + "a" * 99)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_block_may_end_anywhere(tmp_path, monkeypatch, encoding, end):
    lines = ["é", "", "猫 and a longer line than a block", "\U0001f600" * 9, "last"]
    path = write(tmp_path / "f", end.join(lines).encode(encoding))
    records = [{"text": line} for line in lines if line]
    forms = [json.dumps(records, indent=1), "\n".join(map(json.dumps, records))]
    for size in range(10, 19):
        monkeypatch.setattr(text, "_BLOCK", size)
        assert read_lines(path) == lines
        for form in forms:
            items = samples.examples(write(tmp_path / "j", form), text=True, target_column="text")
            assert [{"text": item.targets[0]} for item in items] == records


def test_reading_stops_once_a_file_has_expanded_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_EXPANDED", 2**20)
    monkeypatch.setattr(text, "_BLOCK", 2**16)
    # The file is cut short, which a reader that went on to its end would report instead.
    path = write(tmp_path / "f", gzip.compress(b"\n" * 2**24)[:-99])
    with pytest.raises(UserError, match="expands past the limit of 1,048,576 bytes"):
        read_text(path)
    assert len(read_text(write(tmp_path / "f", b"a\n" * 2**20))) == 2**21


@given(
    line=st.text(samples.LETTERS),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_unicode_is_never_taken_for_another_encoding(decode, line, encoding):
    assert decode(f"a{line}\n".encode(encoding)) == f"a{line}\n"


@pytest.mark.parametrize("start", ["BMX riders", "ID3,caption", "GIF89a", "MZ", "%PDF-"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_that_begins_as_a_binary_format_does_is_still_text(decode, start, encoding):
    content = f"{start} at a café\nUn garçon âgé joue près de la forêt.\n"
    assert decode(content.encode(encoding)) == content


@pytest.mark.parametrize(
    ("word", "encoding"), [("soufflé", "cp1252"), ("soufflé", "mac-roman"), ("Łódź", "cp1250")]
)
def test_a_code_page_is_refused_at_its_line_until_it_is_named(decode, word, encoding):
    content = "a plain line\n" * 20_000 + f"{word}\n"
    with pytest.raises(UserError, match=r"line 20001: not valid UTF-8.*--encoding"):
        decode(content.encode(encoding))
    assert decode(content.encode(encoding), encoding) == content


def test_a_byte_order_mark_overrides_the_named_encoding(decode):
    assert decode("Собака\n".encode("utf-8-sig"), "cp1251") == "Собака\n"


def test_utf_8_with_a_stray_byte_is_refused(decode):
    with pytest.raises(UserError, match="--encoding"):
        decode("un soufflé à l'été\n".encode() * 9 + b"caf\xe9\n")
