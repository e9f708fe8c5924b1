"""A run opened in Python, and `ssjax generate`, on the first release's folders and a tiny run."""

import collections
import json
import logging
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import ssjax
from ssjax._src.data.prepared import open_prepared
from ssjax._src.evaluation.loaded import load
from ssjax._src.evaluation.pictures import PictureInputs
from ssjax._src.prepare.images import load_image
from tests import commands
from tests.compatibility.test_formats import EXPECTED, FOLDER
from tests.core import toys
from tests.tuning import measure_only

TEXT, FEATURES = "transformer_on_text", "attention_on_features"


@pytest.fixture(scope="module")
def translator():
    return load(FOLDER / TEXT)


@pytest.fixture(scope="module")
def source():
    return open_prepared(str(FOLDER / "text")).texts("train").sources[0]


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("walk")
    assert commands.train(workdir).status == 0
    return workdir


@pytest.mark.parametrize(("name", "data"), [(TEXT, "text"), (FEATURES, "features")])
def test_log_probabilities_add_up_to_the_loss_that_the_release_measured(name, data):
    run, prepared = load(FOLDER / name), open_prepared(str(FOLDER / data))
    texts = prepared.texts("test")
    sources = texts.sources or prepared.arrays("test").load()
    pairs = [(x, text) for x, item in zip(sources, texts.captions, strict=True) for text in item]
    tokens = sum(len(run.tokeniser.encode(text)) + 1 for _, text in pairs)
    nll = -run.log_prob(*zip(*pairs, strict=True)).sum() / tokens
    assert nll == pytest.approx(EXPECTED[name]["nll"], abs=1e-4)


def test_evaluate_gives_the_commands_scores_and_generate_its_outputs(tmp_path, monkeypatch):
    measure_only(monkeypatch, "chrf")
    workdir, data = shutil.copytree(FOLDER / TEXT, tmp_path / "run"), FOLDER / "text"
    run = load(workdir)
    scores = run.evaluate("test", data=data, temperature=2)
    (saved,) = workdir.glob("evaluations/*/captions.json")
    texts = run.generate(open_prepared(str(data)).texts("test").sources, temperature=2)
    assert texts == [each["caption"] for each in json.loads(saved.read_text())]
    flags = (f"--workdir={workdir}", f"--data={data}", "--temperature=2")
    assert scores == commands.ssjax("evaluate", *flags).json


def test_samples_come_as_often_as_log_prob_says(translator, source):
    counts = collections.Counter(translator.generate(source, samples=4000))
    texts, seen = zip(*counts.most_common(3), strict=True)
    expected = 4000 * np.exp(translator.log_prob(source, texts))
    assert (abs(seen - expected) < 4 * np.sqrt(expected)).all()


def test_samples_follow_their_inputs_and_their_seed(translator, source):
    def draw(*flags):
        return commands.ssjax("generate", f"--workdir={FOLDER / TEXT}", *flags, " ", source).lines

    lines = draw("--samples=3", "--seed=1")
    assert [(x["input"], x["sample"]) for x in lines] == [
        (name, number) for name in (" ", source) for number in range(3)
    ]
    texts = [line["caption"] for line in lines]
    assert texts[:3] == [""] * 3
    assert texts == translator.generate([" ", source], samples=3, seed=1)
    assert texts != translator.generate([" ", source], samples=3, seed=2)


def test_the_decoder_is_the_model_that_generates_and_scores(translator, source):
    tokeniser = translator.tokeniser
    tokens = np.array([[*tokeniser.ordinary[1:3], tokeniser.end]] * 2)

    def use(parameters):
        decoder = translator.decoder(source, rows=2, parameters=parameters)
        found = ssjax.greedy_decode(decoder, length=translator.length)
        return found.tokens, ssjax.log_probs(decoder, tokens).sum(1)

    found, scores = toys.run(use, translator.parameters)
    assert [tokeniser.decode(row) for row in found] == translator.generate(source) * 2
    toys.assert_close(scores, translator.log_prob(source, list(map(tokeniser.decode, tokens))))


def test_a_decoder_gives_no_number_past_its_length(translator, source):
    tokens = np.array([[*translator.tokeniser.ordinary[:2], translator.tokeniser.end]])

    def logits():
        decoder = translator.decoder(source, length=2)
        with pytest.raises(ValueError, match="build it with length=3"):
            ssjax.log_probs(decoder, tokens)
        return ssjax.rollout(toys.KEY, decoder, tokens, feed=ssjax.coin_flip(), epsilon=1).logits

    assert np.isnan(toys.run(logits)[0]).any(1).tolist() == [False, False, True]


def test_a_model_with_no_source_takes_no_input(walk):
    lines = commands.ssjax("generate", f"--workdir={walk}", "--samples=4").lines
    assert [line["input"] for line in lines] == [None] * 4
    assert len({line["caption"] for line in lines}) > 1
    refused = commands.ssjax("generate", f"--workdir={walk}", "1 2")
    assert (refused.status, "takes no input" in refused.err) == (2, True)
    with pytest.raises(ValueError, match="no word 'seven'"):
        load(walk).log_prob(None, "1 seven")


def test_a_picture_is_read_alike_from_a_file_and_from_an_array(tmp_path):
    reader = PictureInputs({"source_kind": "image", "source_shape": [8, 8, 3], "backbone": None})
    picture = np.random.RandomState(0).randint(256, size=(40, 30, 3), dtype=np.uint8)
    Image.fromarray(picture).save(path := tmp_path / "new.png")

    def read(inputs):
        inputs = reader.listed(inputs)
        return reader.sources(inputs, None)["arrays"](np.arange(len(inputs))).tolist()

    as_prepared = load_image(path, 8).tolist()
    assert read(path) == read(str(path)) == read(picture) == [as_prepared]
    assert read([path, picture]) == read(np.stack([picture] * 2)) == [as_prepared] * 2
    with pytest.raises(ValueError, match=r"uint8 arrays .* got float64 \[40, 30, 3\]"):
        read(picture / 255)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda run: run.generate(), "there is no input"),
        (lambda run: run.generate([["a"]]), "sentence 1 must be a str"),
        (lambda run: run.generate("a", samples=0), "samples must be"),
        (lambda run: run.generate("a", samples=2, beams=2), "samples=2 draws .* beams=2"),
        (lambda run: run.generate("a", samples=2, temperature=0), "temperature=0 searches"),
        (lambda run: run.generate("a", max_length=-1), "max_length must be"),
        (lambda run: run.generate("a", seed=-1), "seed must be"),
        (lambda run: run.log_prob(["a", "b"], ["a"] * 3), "2 inputs and 3 texts"),
        (lambda run: run.decoder([]), "at least one input"),
        (lambda run: run.evaluate("dev"), "give val or test"),
        (lambda run: load(FOLDER / TEXT, "last"), "give best, latest or a number"),
    ],
)
def test_a_mistake_is_named(translator, call, complaint):
    with pytest.raises(ValueError, match=complaint):
        call(translator)


def test_an_unknown_word_and_an_idle_seed_are_warned_of(translator, source, caplog):
    translator.generate("", seed=1)
    assert "no effect on greedy decoding" in caplog.text
    assert np.isnan(translator.log_prob(source, ["", "xylophone"])).tolist() == [False, True]
    assert "1 of 2 texts hold something" in caplog.text


def test_loading_and_generating_change_no_file_and_no_setting(walk):
    def everything():
        loggers = [logging.getLogger(name) for name in ("", "ssjax", "absl")]
        return commands.contents(walk), dict(jax.config.values), [x.level for x in loggers]

    before = everything()
    assert len(load(walk).generate(samples=4)) == 4
    assert everything() == before
