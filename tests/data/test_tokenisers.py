"""A user's tokeniser, from its file to rows of ids, and back from a run's description."""

import json
import shutil

import pytest

from ssjax._src.core.decoder import Specials
from ssjax._src.data.catalogue import open_corpus
from ssjax._src.data.corpus import describe_data, other_tokens
from ssjax._src.data.tokenisers import stored_tokenisers, tokeniser_fields, unknown_warning
from ssjax._src.data.unseen import encoding_warnings
from ssjax._src.errors import UserError
from ssjax._src.settings.fields import build
from tests.commands import ssjax

PAIRS = {"train": [("x", "ab"), ("yx", "abb"), ("xy", "ab, ba")], "val": [("x??", "b")]}
# With the targets above: " " is 0, "," 1, "a" 2, "b" 3, the unknown 4, a spare id 5, and the end 6.
CODE = """
class Mine:
    @staticmethod
    def learn(texts):
        return sorted(set("".join(texts)))

    def __init__(self, letters):
        self.letters = [*letters, "?"]
        self.unknown, self.size = len(letters), len(letters) + 3
        self.ordinary = range(len(letters) + 1)
        self.pad = self.start = self.end = self.size - 1

    def encode(self, text):
        return [self.letters.index(x if x in self.letters else "?") for x in text]

    def decode(self, ids):
        return "".join(self.letters[i] for i in ids)
"""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    rows = [f"{s}\t{t}\t{split}" for split, pairs in PAIRS.items() for s, t in pairs]
    (folder / "pairs.tsv").write_text("\n".join(["source\ttarget\tsplit", *rows]))
    result = ssjax("prepare", f"--pairs={folder / 'pairs.tsv'}", f"--out={folder / 'data'}")
    assert result.status == 0, result.err
    return folder / "data"


@pytest.fixture
def configure(dataset, tmp_path):
    def configure(old="", new="", **fields):
        assert old in CODE
        (tmp_path / "mine.py").write_text(CODE.replace(old, new))
        data = {"path": str(dataset), "tokeniser": f"{tmp_path / 'mine.py'}:Mine"}
        data |= {"max_length": 3, "min_count": 1} | fields
        return build({f"data.{name}": value for name, value in data.items()})

    return configure


def described(config):
    return json.loads(json.dumps(describe_data(open_corpus(config.data))))


@pytest.mark.parametrize("pad", ["self.pad = ", "", "self.pad = -100; "])
def test_padding_gets_an_id_of_its_own_and_a_cut_target_no_end(configure, pad):
    corpus = open_corpus(configure("self.pad = ", pad).data)
    train = corpus.split("train")
    assert Specials.of(corpus.tokeniser) == train.specials == (7, 6, 6)
    assert train.tokens.tolist() == [[2, 3, 6, 7], [2, 3, 3, 6], [2, 3, 1, 0]]
    assert train.sources([0, 1]).tolist() == [[0, 4, 5], [1, 0, 4]]
    assert (train.prompts.lengths.tolist(), corpus.source_shape) == ([2, 3, 3], (6,))
    assert corpus.tokeniser.decode([2, 5, 3, 6, 2]) == "ab"


def test_words_ends_a_cut_target_only_for_a_run_that_was_trained_so(configure):
    config = configure(tokeniser="words", max_length=2)
    corpus, data = open_corpus(config.data), described(config)
    assert corpus.split("train").tokens[2].tolist() == corpus.tokeniser.encode("ab, ba")
    assert not any("tokeniser" in key for key in data)
    earlier = open_corpus(config.data, data | {"cuts_texts": True})
    assert earlier.split("train").tokens[2].tolist() == [*corpus.tokeniser.encode("ab,"), 2]


def test_cut_targets_and_unknown_sources_are_counted(configure):
    corpus = open_corpus(configure().data)
    cut, unknown = encoding_warnings(corpus)
    assert cut.startswith("1 of 3 training targets")
    assert cut.endswith("never sees their ends; the longest has 6 tokens")
    assert unknown.endswith("0.0% in train, 66.7% in val")
    assert unknown_warning(corpus.source_tokeniser, ["xy", "xz"]).startswith("1 of 4 source tokens")
    assert unknown_warning(corpus.source_tokeniser, ["xy"]) is None


@pytest.mark.parametrize("fields", [{}, {"tokeniser": "words"}])
def test_a_run_s_tokenisers_open_with_no_dataset(configure, dataset, tmp_path, fields):
    config = configure(path=str(shutil.copytree(dataset, tmp_path / "data")), **fields)
    corpus, data = open_corpus(config.data), described(config)
    shutil.rmtree(tmp_path / "data")
    target, source = stored_tokenisers(config, data)
    assert target.encode("ba, ab") == corpus.tokeniser.encode("ba, ab")
    assert source.encode("xy") == corpus.source_tokeniser.encode("xy")
    assert target.decode(target.encode("ba, ab")) == "ba, ab"


def test_ids_that_do_not_follow_from_the_state_are_refused_on_opening(configure):
    data = described(configure())
    with pytest.raises(UserError, match="gives other ids than it did in training"):
        stored_tokenisers(configure("[*letters,", "[*letters[::-1],"), data)


def test_an_exact_task_keeps_its_own_words(configure):
    config = configure(path="", task="copy")
    target, source = stored_tokenisers(config, described(config))
    assert (target.encode("1 0"), target.decode([3, 4, 2, 0]), source) == ([4, 3], "0 1", None)
    assert "data.tokeniser" not in tokeniser_fields(config)
    with pytest.raises(UserError, match="no word '2'"):
        target.encode("2")


def test_a_tokeniser_reads_the_fields_that_it_asks_for(configure):
    plain = {"data.path", "data.tokeniser", "data.max_length", "data.memory_gb"}
    assert set(tokeniser_fields(configure())) == plain
    for config in (configure(tokeniser="words"), configure("(texts):", "(texts, min_count):")):
        assert set(tokeniser_fields(config)) == {*plain, "data.min_count"}


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ("class Mine:", "class Mine:  # Other code, and the same map.", None),
        ("join(texts)))", "join(texts)))[::-1]", "vocabulary"),
        ("self.start = self.end =", "self.start = self.size - 2; self.end =", "vocabulary"),
        ("join(texts)))", "join(texts)), reverse='x' in texts)", "source vocabulary"),
    ],
)
def test_two_runs_share_their_tokens_only_if_the_maps_are_equal(configure, old, new, differs):
    assert other_tokens(described(configure()), described(configure(old, new))) == differs


def test_maps_are_told_apart_where_tokens_decode_alike(configure):
    blind = ("self.letters[i] for", "'?' for")
    ours, theirs = described(configure(*blind)), described(configure(*blind))
    assert other_tokens(ours, theirs) is None
    theirs["tokeniser"]["state"] = json.dumps(list("ba, "))
    assert other_tokens(ours, theirs) == "vocabulary"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("def learn", "def fit", "a static method `learn"),
        ("@staticmethod\n    def learn(", "def learn(self, ", "must be a static method"),
        ("return sorted(", "return (", "a state that JSON holds"),
        ("def decode", "def undo", "has no `decode`"),
        ("self.size - 1", "self.size", "`start` and `end` below `size`"),
        ("range(len(letters) + 1)", "range(self.size)", "not its padding, start or end"),
        ("range(len(letters) + 1)", "[True] * self.size", "some ids below `size`"),
        ("for x in text]", "for x in text] + [self.end]", "'x' with the id 4"),
    ],
)
def test_a_tokeniser_that_breaks_the_protocol_is_refused(configure, old, new, complaint):
    with pytest.raises(UserError, match=complaint):
        open_corpus(configure(old, new).data).split("train")
