"""From a user's files to scores and new outputs, on made-up pictures, features and sentences."""

import itertools
import json
import shutil
import socket

import numpy as np
import pytest
from PIL import Image

from ssjax import lab
from ssjax._src.data import batches
from ssjax._src.evaluation.inputs import TextInputs
from ssjax._src.prepare import backbone
from ssjax._src.runs.folder import RunFolder
from ssjax._src.training import plan
from ssjax.config import Config, Data
from tests.commands import flags, newest_state, ssjax, train, updates
from tests.reports.pages import unpacked
from tests.tuning import measure_only

COLOURS = ("red", "green", "blue", "yellow")
FIELDS = {
    "data__min_count": 1,
    "model__kind": "attention_lstm",
    "optimizer__learning_rate": 0.03,
    "optimizer__decay_steps": 100,
    "train__steps": 100,
    "eval__beams": 2,
    "eval__length_penalty": 0.0,
}


def captions_of(colour):
    return [f"A {colour} wall.", f"A wall that is painted {colour}, all over."]


def prepare_colours(folder, *source, extra=""):
    rows = ["image,caption,split"]
    for index in range(32):
        colour, split = COLOURS[index % 4], ("train", "train", "val", "test")[index // 8]
        Image.new("RGB", (9, 9), colour).save(folder / f"{index}.png")
        rows += [f'{index}.png,"{text}{extra}",{split}' for text in captions_of(colour)]
    rows[-1] = rows[-1].replace("all over", "all zebra")
    (folder / "captions.csv").write_text("\n".join(rows))
    given = (f"--captions={folder / 'captions.csv'}", *source, "--keep_overlap")
    result = ssjax("prepare", *given, f"--out={folder / 'data'}")
    assert result.status == 0, result.err
    return folder / "data"


def features_of(pictures):
    return np.tile(pictures.mean((1, 2))[:, None], (1, 5, 2)) + np.arange(6)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    pictures = np.stack([Image.new("RGB", (2, 2), COLOURS[index % 4]) for index in range(32)])
    np.savez(folder / "f.npz", ids=[f"{i}.png" for i in range(32)], features=features_of(pictures))
    return prepare_colours(folder, f"--features={folder / 'f.npz'}")


@pytest.fixture(scope="module")
def swept(tmp_path_factory, data):
    workdir = tmp_path_factory.mktemp("sweep")
    fields = flags(workdir, "flickr8k", data__path=data, train__eval_every=50, **FIELDS)
    fields.append("--config.method.schedule.epsilon=0.25")
    result = ssjax(
        "sweep", *fields, "--vary=method.schedule.kind=constant", f"--images={data.parent}"
    )
    assert result.status == 0, result.err
    return workdir


def test_a_sweep_on_real_text_gives_the_measures_that_need_no_oracle(swept):
    forced, coin = (json.loads(p.read_text()) for p in sorted(swept.glob("results/*/*.json"))[::-1])
    assert forced["scores"]["bleu1"] == pytest.approx(1)
    assert {"nll", "cider", "exposure_gap", "corruption_loss", "pair_error"} <= coin[
        "scores"
    ].keys()
    assert not {"kl", "invalid_mass", "recovery", "regret"} & coin["scores"].keys()
    assert forced["audit"]["contradictory"] == pytest.approx(forced["audit"]["base_rate"], abs=0.01)
    assert coin["audit"]["contradictory"] > coin["audit"]["base_rate"]
    assert all(x["picture"] for x in unpacked((swept / "report.html").read_text())["items"])


def test_the_vocabulary_is_the_training_split_s(swept):
    manifest = json.loads((swept / "runs/teacher_forcing/seed0/run.json").read_text())
    assert "painted" in manifest["data"]["vocabulary"]
    assert "zebra" not in manifest["data"]["vocabulary"]


def test_saved_captions_score_the_same_through_score_and_a_model_has_no_regret_to_itself(
    swept, data, monkeypatch
):
    measure_only(monkeypatch, "cider", "rouge_l", "regret")
    run = swept / "runs/teacher_forcing/seed0"
    scores = ssjax("evaluate", f"--workdir={run}", f"--judge={run}").json
    assert scores["regret"] == pytest.approx(0, abs=1e-5)
    saved = run / f"evaluations/test-step{scores['step']}-beams2/captions.json"
    given = (f"--references={data.parent / 'captions.csv'}", f"--candidates={saved}")
    again = ssjax("score", *given, "--subset").json
    assert (again["cider"], again["rouge_l"]) == pytest.approx((scores["cider"], scores["rouge_l"]))


def test_an_audit_of_real_text_asks_for_a_judge(swept):
    (run,) = swept.glob("runs/scheduled*/seed0")
    assert "--judge" in ssjax("audit", f"--workdir={run}").err


def test_generate_applies_the_backbone_to_new_pictures(swept, tmp_path, monkeypatch):
    Image.new("RGB", (30, 20), "blue").save(tmp_path / "new.png")
    arguments = (
        "generate",
        f"--workdir={swept / 'runs/teacher_forcing/seed0'}",
        tmp_path / "new.png",
    )
    assert "--backbone" in ssjax(*arguments).err
    monkeypatch.setattr(features_of, "image_size", 4, raising=False)
    monkeypatch.setattr(backbone, "load_backbone", lambda name, grid: features_of)
    assert "blue" in ssjax(*arguments, "--backbone=stand-in").json["caption"].split()


def test_streamed_and_tightly_padded_batches_train_as_plain_ones_with_no_network(
    tmp_path, data, monkeypatch
):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was opened"))
    fields = FIELDS | {"data__path": data, "train__steps": 10}
    train(tmp_path / "held", "flickr8k", **fields)
    for steps in (4, 10):
        train(
            tmp_path / "streamed", "flickr8k", data__memory_gb=0, **fields | {"train__steps": steps}
        )
    assert newest_state(tmp_path / "streamed") == newest_state(tmp_path / "held")
    monkeypatch.setattr(plan, "_SMALL", 0)
    monkeypatch.setattr(batches, "_COVERAGE", (0.995,))  # Each further shape is compiled too.
    train(tmp_path / "tight", "flickr8k", **fields)
    held, tight = (
        [line["loss"] for line in updates(tmp_path / name)] for name in ("held", "tight")
    )
    assert tight == pytest.approx(held, abs=1e-4)


def test_a_moved_dataset_resumes_and_a_changed_one_is_refused(tmp_path, data):
    train(tmp_path / "run", "flickr8k", data__path=data, **FIELDS | {"train__steps": 2})
    moved = shutil.copytree(data, tmp_path / "moved")
    assert train(tmp_path / "run", "flickr8k", data__path=moved, **FIELDS).json["resumed_from"] == 2
    other = prepare_colours(tmp_path, f"--features={data.parent / 'f.npz'}", extra=" wall")
    result = train(tmp_path / "run", "flickr8k", data__path=other, **FIELDS)
    assert result.status == 2
    assert f"data.path={other} is not the dataset" in result.err


@pytest.mark.slow
def test_a_captioner_of_pixels_needs_only_its_folder_to_generate(tmp_path, monkeypatch):
    data = prepare_colours(tmp_path, f"--images={tmp_path}", "--image_size=8")
    fields = {"optimizer__learning_rate": 0.005, "optimizer__decay_steps": 0, "train__steps": 500}
    fields |= {"model__kind": "lstm", "eval__beams": 1}
    train(tmp_path / "run", "flickr8k", data__path=data, **FIELDS | fields)
    shutil.rmtree(data)
    assert "--data" in ssjax("evaluate", f"--workdir={tmp_path / 'run'}").err
    lines = ssjax(
        "generate", f"--workdir={tmp_path / 'run'}", *sorted(tmp_path.glob("[0-3].png"))
    ).lines
    assert all(colour in line["caption"] for colour, line in zip(COLOURS, lines, strict=True))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert ssjax("generate", "--workdir=~/run", *(f"~/{n}.png" for n in range(4))).lines == lines


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("translator")
    words = {"one": "eins", "two": "zwei", "three": "drei"}
    sentences = [" ".join(s) for n in (1, 2, 3) for s in itertools.product(words, repeat=n)]
    (tmp_path / "en").write_text("\n".join(sentences))
    (tmp_path / "de").write_text(
        "\n".join(f"Das ist {' '.join(map(words.get, s.split()))}." for s in sentences)
    )
    sides = [f"--source={tmp_path / 'en'}", f"--target={tmp_path / 'de'}"]
    assert ssjax("prepare", *sides, f"--out={tmp_path / 'data'}").status == 0
    fields = {
        "train__steps": 400,
        "optimizer__decay_steps": 400,
        "eval__beams": 1,
        "eval__batch_size": 1,  # Any number of sentences then takes one program.
    }
    train(tmp_path / "run", "multi30k", data__path=tmp_path / "data", **FIELDS | fields)
    return tmp_path / "run"


def test_a_translator_learns_from_parallel_text_and_translates_new_sentences(translator):
    done = ssjax("generate", f"--workdir={translator}", "two one", "three")
    assert [line["caption"] for line in done.lines] == ["Das ist zwei eins.", "Das ist drei."]
    assert done.err == ""


def test_a_blank_line_gets_an_empty_translation_in_its_place(translator, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "new.txt").write_text("two one\n \nthree\n")
    for path in (tmp_path / "new.txt", "~/new.txt"):
        lines = ssjax("generate", f"--workdir={translator}", path).lines
        assert [line["caption"] for line in lines] == ["Das ist zwei eins.", "", "Das ist drei."]
    assert ssjax("generate", f"--workdir={translator}", "").json == {"input": "", "caption": ""}


@pytest.mark.parametrize(
    ("text", "warned"),
    [("no_such_file.txt", True), ("data/test", True), ("my file.en", True), ("one two.", False)],
)
def test_an_input_that_looks_like_a_missing_file_is_warned_of(caplog, text, warned):
    assert TextInputs(None).from_arguments([text, "two one"]) == [text, "two one"]
    assert (f"there is no file {text!r}" in caplog.text) == warned


def test_generate_counts_the_words_that_the_model_does_not_know(translator):
    assert (
        "1 of 3 source words" in ssjax("generate", f"--workdir={translator}", "two six", "one").err
    )


def test_with_no_length_set_no_target_is_cut_and_outputs_reach_longer_test_targets(
    tmp_path, monkeypatch
):
    """A model that has barely trained gives the commonest token, x, for as long as it may."""
    lengths = {"train": range(15, 23), "test": [48]}
    rows = [f"s{n}\t{'x ' * n}\t{split}" for split, counts in lengths.items() for n in counts]
    (tmp_path / "pairs.tsv").write_text("\n".join(["source\ttarget\tsplit", *rows]))
    data, workdir = tmp_path / "data", tmp_path / "run"
    assert ssjax("prepare", f"--pairs={tmp_path / 'pairs.tsv'}", f"--out={data}").json
    fields = {"data__min_count": 1, "method__feed": "teacher_forcing", "eval__batch_size": 1}
    assert train(workdir, data__path=data, **fields).json
    tokens = RunFolder(workdir).corpus().split("train").tokens
    assert sorted((tokens == 2).argmax(1)) == list(lengths["train"])

    measure_only(monkeypatch, "length", "cut_outputs", "exact_match")
    run = lab.load(workdir)
    assert (run.length, run.generate("s48")) == (49, [" ".join("x" * 49)])
    scores = run.evaluate()
    assert (scores["length"], scores["cut_outputs"]) == (49, 1)
    assert ssjax("evaluate", f"--workdir={workdir}", "--max_length=48").json["exact_match"] > 0
    assert len(list(workdir.glob("evaluations/*"))) == 2


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"min_count": 1}, []),
        ({"max_length": 4, "min_count": 1}, []),
        ({"max_length": 3, "min_count": 1}, ["1 of 4 training targets (25.0%) are cut"]),
        ({"min_count": 2}, ["<unk>: 12.5% in train, 50.0% in val"]),
    ],
)
def test_training_warns_of_the_share_of_cut_targets_and_unknown_sources(
    tmp_path, monkeypatch, fields, expected
):
    sides = {
        "source": "a b\na b\nb a\na c\n",
        "target": "x y\nx y x\ny y x\nx y x y\n",
        "val_source": "c a\n",
        "val_target": "x y x y x y\n",
    }
    for name, text in sides.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    assert ssjax("prepare", *(f"--{name}={name}" for name in sides), "--out=data").status == 0
    warnings = plan.Plan.of(Config(data=Data(path="data", **fields))).warnings()
    found = [line for line in warnings if "data.m" in line]
    assert all(part in line for part, line in zip(expected, found, strict=True))
