"""A run on text with no source, from `prepare --text` to samples and continuations."""

import collections

import numpy as np
import pytest

from ssjax import lab
from ssjax._src.data.catalogue import open_corpus
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.data.unseen import encoding_warnings
from ssjax._src.data.words import Words
from ssjax._src.evaluation.inputs import Prefixes
from ssjax._src.runs.logs import read_metrics
from ssjax.config import Data
from tests.commands import ssjax, train

# After "A" there is a choice, and every other beginning has one end.
TEXTS = ["A cat!", "A cat!", "A cow.", "两只狗"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    splits = {"train": TEXTS, "val": TEXTS[1:], "test": ["A cat?"]}
    rows = [f"{text}\t{split}" for split, texts in splits.items() for text in texts]
    (folder / "texts.tsv").write_text("\n".join(["text\tsplit", *rows]))
    result = ssjax(
        "prepare", f"--text={folder / 'texts.tsv'}", f"--out={folder / 'data'}", "--keep_overlap"
    )
    assert result.status == 0, result.err
    return str(folder / "data")


def fit(workdir, dataset, **fields):
    fields |= {"data__path": dataset, "data__tokeniser": "characters", "data__max_length": 8}
    fields |= {"train__steps": 100, "train__eval_every": 25, "optimizer__decay_steps": 100}
    return train(workdir, method__feed="teacher_forcing", **fields)


@pytest.fixture(scope="module")
def workdir(dataset, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    assert fit(workdir, dataset).status == 0
    return workdir


@pytest.fixture(scope="module")
def run(workdir):
    return lab.load(workdir)


def test_likelihood_chooses_the_checkpoint_so_decoding_may_change(run, workdir, dataset):
    losses = {x["step"]: x["nll"] for x in read_metrics(workdir) if "nll" in x}
    assert (len(losses), run.step) == (4, min(losses, key=losses.get))
    tokens = sum(len(text) + 1 for text in TEXTS[1:])
    assert losses[run.step] == pytest.approx(-run.log_prob(None, TEXTS[1:]).sum() / tokens, 1e-4)
    assert fit(workdir, dataset, eval__length_penalty=1.0, eval__top_k=3).status == 0
    assert fit(workdir, dataset).status == 0


@pytest.mark.parametrize("beams", [1, 3])
def test_a_search_continues_prefixes_of_any_lengths(run, beams):
    found = run.generate(["两", "A co", "A cat!", "A ca"], beams=beams)
    assert found == ["两只狗", "A cow.", "A cat!", "A cat!"]


def test_continuations_come_as_often_as_the_model_s_conditional_distribution_says(run):
    texts = ["A cat!", "A cow."]
    counts = collections.Counter(run.generate("A c", samples=2000))
    assert all(text.startswith("A c") for text in counts)
    share = 1 / (1 + np.exp(np.diff(run.log_prob(None, texts))[0]))
    total = sum(counts[text] for text in texts)
    assert 0.2 < share < 0.9
    assert counts[texts[0]] / total == pytest.approx(share, abs=2 / total**0.5)


def test_the_command_samples_and_an_empty_prefix_changes_no_draw(run, workdir, tmp_path):
    def generate(*inputs):
        return ssjax("generate", f"--workdir={workdir}", "--samples=64", *inputs)

    free = [line["caption"] for line in generate().lines]
    assert set(TEXTS) <= set(free)
    assert [line["caption"] for line in generate("").lines] == free
    (tmp_path / "prefixes.txt").write_text("Ж c\n")
    result = generate(tmp_path / "prefixes.txt")
    assert {line["caption"][:3] for line in result.lines} == {"Ж c"}
    assert "1 of 3 prefix characters are not in the model's vocabulary" in result.err


def test_a_prefix_that_leaves_no_room_is_refused(run):
    assert run.generate([]) == []
    with pytest.raises(ValueError, match=r"prefix 2 has 9 characters.*raise max_length"):
        run.generate(["A", "A cat! A "])


def test_words_keeps_the_case_of_plain_text_and_says_what_it_does_not_know(dataset):
    corpus = open_corpus(Data(path=dataset, min_count=1))
    assert corpus.tokeniser.decode(corpus.split("train").tokens[0]) == "A cat!"
    (warning,) = encoding_warnings(corpus)
    assert warning.endswith("0.0% in val, 33.3% in test")


def test_a_prefix_of_words_stays_as_written_though_a_word_is_unknown():
    words = CheckedTokeniser(Words, Words.learn(TEXTS, source_kind="none", min_count=1))
    assert Prefixes(words, ["The "], 5).text(0, words.encode("The cat!")) == "The cat!"
