"""Runs that are added to a sweep later have the tokens and the revisions of its earlier ones."""

import json
import shutil

import pytest

from ssjax._src import files
from ssjax._src.data import stored
from ssjax._src.data.bpe import Bpe
from ssjax._src.errors import UserError
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.identity import tokens_digest
from ssjax._src.settings.fields import changed
from ssjax.config import Config, Data
from tests.sweeps.real_sweeps import jobs_of
from tests.tuning import Hub, config_of, tune, write_base, write_pairs


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"), {"ab ab": "xy xy", "cd cd": "zz zz"})


def begin(job):
    job.folder.write(job.run.plan.config, job.run.plan.corpus, None, None)
    return job.folder.manifest["data"]


@pytest.fixture
def upgrade(monkeypatch):
    """Afterwards `bpe` learns other merges from the same text."""

    def forget():
        stored._learnt.cache_clear()
        stored._corpus.cache_clear()

    def change():
        learn = Bpe.learn
        other = staticmethod(lambda texts, vocabulary_size: learn(["qq qq"], vocabulary_size))
        monkeypatch.setattr(Bpe, "learn", other)
        forget()

    yield change
    forget()


def test_a_later_seed_takes_the_tokeniser_of_an_earlier_one(tmp_path, data, upgrade):
    config = Config(data=Data(path=str(data), tokeniser="bpe"))
    first = begin(*jobs_of(tmp_path / "sweep", config, 1))
    upgrade()
    assert begin(jobs_of(tmp_path / "sweep", config, 2)[1]) == first
    assert begin(*jobs_of(tmp_path / "fresh", config, 1)) != first


def test_runs_that_already_differ_in_their_tokens_are_refused(tmp_path, data, upgrade):
    config = Config(data=Data(path=str(data), tokeniser="bpe"))
    begin(*jobs_of(tmp_path / "sweep", config, 1))
    upgrade()
    (other,) = jobs_of(tmp_path / "other", changed(config, {"seed": 1}), 1)
    begin(other)
    shutil.move(other.folder.path, tmp_path / "sweep/runs/teacher_forcing")
    with pytest.raises(UserError, match="has other tokens than"):
        jobs_of(tmp_path / "sweep", config, 2)


def test_a_result_whose_run_is_deleted_still_guards_its_tokens(tmp_path, data, upgrade):
    config = Config(data=Data(path=str(data), tokeniser="bpe"))
    (job,) = jobs_of(tmp_path, config, 1)
    files.write_json(job.result_file, {"format": 2, "implied": {}, **job.wanted.record()})
    later = changed(config, {"seed": 1})
    assert jobs_of(tmp_path, later, 1)
    upgrade()
    with pytest.raises(UserError, match=r"seed0\.json has other tokens than"):
        jobs_of(tmp_path, later, 1)


def test_a_sweep_has_one_commit_of_each_model(tmp_path, data, monkeypatch):
    hub, config = (
        Hub(tmp_path / "hub", monkeypatch),
        config_of(data, Hub.NAME, eval__judge=Hub.NAME),
    )
    first = hub.commit(0)
    begin(*jobs_of(tmp_path / "sweep", config, 1))
    second = hub.commit(1)
    for workdir, commit in (("sweep", first), ("fresh", second)):
        added = jobs_of(tmp_path / workdir, config, 2)[1].config
        assert (added.model.revision, added.eval.judge) == (commit, f"{Hub.NAME}@{commit}")


@pytest.mark.slow
def test_a_sweep_tunes_a_pretrained_model_from_a_shared_start(tmp_path, data, no_figures):
    base, workdir = write_base(tmp_path / "base"), tmp_path / "sweep"
    arguments = (workdir, data, base, "--methods=teacher_forcing")
    done = tune(*arguments, command="sweep", sweep__pretrain_steps=2)
    assert done.status == 0, done.err
    text = (workdir / "results/teacher_forcing/seed0.json").read_text()
    assert str(tmp_path) not in text
    result, run = json.loads(text), RunFolder(workdir / "runs/teacher_forcing/seed0")
    assert result["config"]["model.revision"] == run.config.model.revision != ""
    assert result["tokens"] == tokens_digest(run.manifest["data"])
    assert run.origin.earlier_steps == 2
