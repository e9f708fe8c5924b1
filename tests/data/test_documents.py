"""Long texts in windows, and tokens that are kept on disk. Nothing is trained."""

import numpy as np
import pytest

from ssjax._src.data import documents, hugging_face, stored
from ssjax._src.data.batches import Batches
from ssjax._src.data.catalogue import open_corpus
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax.config import Data
from tests.chats import write_rows

TEXTS = ["abcdefghij", "kl", "mnopqrst", "uvwxyza"]


@pytest.fixture
def data(tmp_path):
    path = write_rows(tmp_path, [{"text": text} for text in TEXTS], kind="text")
    return Data(path=str(path), tokeniser="characters", max_length=3)


def test_windows_hold_each_token_once_after_the_token_before(data):
    corpus = open_corpus(data)
    split, tokeniser = corpus.split("test"), corpus.tokeniser
    assert split.rows.tokens().tolist() == [
        token for text in TEXTS for token in (*tokeniser.encode(text), tokeniser.end)
    ]
    assert split.items.tolist() == [0, 0, 0, 1, 2, 2, 2, 3, 3]
    batch = Batches(split=corpus.split("train"), seed=0, size=9, rows=np.arange(9))[0]
    before = [tokeniser.decode([source - 1]) if source else "^" for source in batch.source]
    found = {x + tokeniser.decode(row) for x, row in zip(before, batch.reference, strict=True)}
    assert found == {"^abcd", "defgh", "hij", "^kl", "^mnop", "pqrst", "t", "^uvwx", "xyza"}


def test_a_run_of_format_1_still_has_its_texts_cut(data):
    corpus = open_corpus(data, {"cuts_texts": True})
    assert corpus.split("train").rows.lengths.tolist() == [4, 3, 4, 4]
    assert corpus.split("test").rows.lengths.tolist() == [11, 3, 9, 8]


def test_a_large_split_is_tokenised_once_unless_its_cache_is_damaged(data, tmp_path, monkeypatch):
    expected = open_corpus(data).split("train").tokens
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(documents, "_CHUNK", 5)
    encode, calls = CheckedTokeniser.encode, []
    monkeypatch.setattr(CheckedTokeniser, "encode", lambda *x: calls.append(1) or encode(*x))

    def tokenised():
        stored._corpus.cache_clear(), calls.clear()
        np.testing.assert_array_equal(open_corpus(data).split("train").tokens, expected)
        return len(calls)

    assert (tokenised(), tokenised()) == (4, 0)
    (kept,) = (tmp_path / "ssjax/tokens").iterdir()
    kept.write_bytes(kept.read_bytes()[:-2])
    assert (tokenised(), tokenised()) == (4, 0)


def test_a_book_has_the_same_ids_in_parts(tmp_path, monkeypatch):
    book = "The cat sat,  and <end> the dog\n\nran. " * 20
    path = write_rows(tmp_path, [{"text": book}], kind="text")
    tokeniser = open_corpus(Data(path=str(path), tokeniser="bpe")).tokeniser
    monkeypatch.setattr(hugging_face, "_PART", 7)
    texts = [book, "", "cat"]
    assert tokeniser.own.encode_all(texts) == list(map(tokeniser.encode, texts))
