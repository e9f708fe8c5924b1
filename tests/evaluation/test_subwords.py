"""Runs on parallel text under the tokenisers besides `words`."""

import json
import shutil

import pytest
import tokenizers

from ssjax import lab
from ssjax._src.data import catalogue, stored
from ssjax._src.data.bpe import Bpe
from ssjax._src.data.corpus import describe_data
from ssjax._src.data.unseen import encoding_warnings
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings.fields import changed
from ssjax._src.training.plan import Plan
from ssjax.config import Config, Data, Train
from tests.commands import ssjax, train
from tests.data.test_built_in_tokenisers import like_bert, like_gpt2

PAIRS = {"a dog": "Un  Chien <end>", "two cats": "两只猫", "summer": "L'été !"}
HELD_OUT = {"dog": "Un Chien", "cats?": "两只狗"}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    splits = {"train": PAIRS, "test": HELD_OUT}
    rows = [f"{s}\t{t}\t{split}" for split, pairs in splits.items() for s, t in pairs.items()]
    (folder / "pairs.tsv").write_text("\n".join(["source\ttarget\tsplit", *rows]))
    result = ssjax("prepare", f"--pairs={folder / 'pairs.tsv'}", f"--out={folder / 'data'}")
    assert result.status == 0, result.err
    return str(folder / "data")


def fit(workdir, dataset, tokeniser, steps):
    fields = {"data__path": dataset, "data__tokeniser": tokeniser}
    fields |= {"optimizer__decay_steps": 0, "optimizer__learning_rate": 0.03, "train__steps": steps}
    return train(workdir, method__feed="teacher_forcing", **fields)


def forget_what_was_learnt():
    stored._learnt.cache_clear()
    stored._corpus.cache_clear()


def test_a_run_needs_its_tokeniser_s_folder_no_longer(dataset, tmp_path):
    folder, workdir = tmp_path / "tokeniser", tmp_path / "run"
    folder.mkdir()
    like_gpt2().save(str(folder / "tokenizer.json"))
    assert fit(workdir, dataset, folder, 100).status == 0
    shutil.rmtree(folder)
    forget_what_was_learnt()
    assert fit(workdir, dataset, folder, 150).json["resumed_from"] == 100

    run = lab.load(workdir)
    assert run.generate(list(PAIRS)) == list(PAIRS.values())
    assert RunFolder(workdir).corpus().tokeniser.state == run.tokeniser.state

    run.export(tmp_path / "out")
    state = json.loads((tmp_path / "out/tokeniser.json").read_text())["target"]["state"]
    outside = tokenizers.Tokenizer.from_str(json.dumps(state["tokenizer"]))
    assert outside.encode("L'été", add_special_tokens=False).ids == run.tokeniser.encode("L'été")


def test_a_run_keeps_its_own_bpe_when_training_would_give_another(dataset, tmp_path, monkeypatch):
    plan = Plan.of(Config(data=Data(path=dataset, tokeniser="bpe"), train=Train(eval_every=0)))
    folder, learn = RunFolder(tmp_path), Bpe.learn
    folder.write(plan.config, plan.corpus, None, None)
    before = folder.manifest["data"]
    monkeypatch.setattr(Bpe, "learn", lambda texts, vocabulary_size: learn([*texts] * 2, 300))
    forget_what_was_learnt()
    assert catalogue.open_corpus(folder.config.data).vocabulary.words != before["vocabulary"]

    assert folder.corpus().vocabulary.words == before["vocabulary"]
    assert describe_data(Plan.of(plan.config, folder=folder).corpus) == before
    for name, value in {"data.vocabulary_size": 300, "data.tokeniser": "characters"}.items():
        other = Plan.of(changed(plan.config, {name: value}), folder=folder)
        with pytest.raises(ValueError, match=f"holds a different run: {name} was"):
            folder.check(other.config, other.corpus)
    forget_what_was_learnt()


def test_characters_that_are_cut_or_unknown_are_counted(dataset):
    corpus = catalogue.open_corpus(Data(path=dataset, tokeniser="characters", max_length=6))
    cut, targets, sources = encoding_warnings(corpus)
    assert cut.startswith("2 of 3 training targets (66.7%) are cut")
    assert cut.endswith("the longest has 15 characters")
    assert (sources[:17], sources[-28:]) == ("source characters", "0.0% in train, 12.5% in test")
    assert (targets[:17], targets[-27:]) == ("target characters", "0.0% in train, 9.1% in test")


def test_a_tokeniser_that_alters_text_is_warned_of(dataset, tmp_path):
    like_bert().save(str(tmp_path / "tokenizer.json"))
    corpus = catalogue.open_corpus(Data(path=dataset, tokeniser=str(tmp_path)))
    assert "does not give back 3 of the 3 training targets" in encoding_warnings(corpus)[0]
