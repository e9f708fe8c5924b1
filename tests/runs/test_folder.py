import errno
import fcntl
import json
import shutil

import pytest

from ssjax._src import files
from tests.commands import contents, ssjax, train, updates

WRONG_SHAPES = ["[]", "null", '"text"', "{}"]


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("begun")
    assert train(workdir, train__steps=4).status == 0
    return workdir


@pytest.fixture
def workdir(tmp_path, begun):
    return shutil.copytree(begun, tmp_path / "run")


@pytest.mark.parametrize("name", ["lr[0.01]", "[a]/run", "a\\b", "a.__lock", "a\udcff", "gs:/b"])
def test_a_path_that_cannot_hold_checkpoints_is_refused_before_training(tmp_path, name):
    result = train(tmp_path / name)
    assert result.status == 2
    assert "symbolic link" in result.err
    assert not list(tmp_path.iterdir())


def test_a_link_with_an_odd_name_to_a_folder_with_brackets_trains_and_resumes(tmp_path):
    link = tmp_path / "a b é#1 %20 ?* ][ |"
    (tmp_path / "lr[0.01]").mkdir()
    link.symlink_to(tmp_path / "lr[0.01]")
    train(link, train__steps=2)
    assert train(link, train__steps=3).json["resumed_from"] == 2


@pytest.mark.parametrize(
    "name", ["status.json", "teacher.safetensors", "tensorboard/mine", "evaluations/mine"]
)
def test_a_run_does_not_begin_among_the_user_s_files_of_the_same_names(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before, result = contents(tmp_path), train(tmp_path)
    assert result.status == 2
    assert name.split("/")[0] in result.err
    assert contents(tmp_path) == before


def test_a_manifest_of_the_wrong_shape_is_named_with_a_way_out(workdir):
    whole = json.loads((workdir / "run.json").read_text())
    wrong = [whole | {key: []} for key in ("format_version", "config", "data", "teacher")]
    wrong += [whole | {key: {}} for key in ("config", "data")]
    wrong += [whole | {"config": whole["config"] | {name: "x"}} for name in ("model.width", "x")]
    wrong += [whole | {"data": whole["data"] | {"vocabulary": x}} for x in (3, [[]])]
    for text in (*WRONG_SHAPES, *map(json.dumps, wrong)):
        (workdir / "run.json").write_text(text)
        for result in (train(workdir), ssjax("evaluate", f"--workdir={workdir}")):
            assert result.status == 2
            assert "run.json is damaged" in result.err and f"move {workdir} away" in result.err


def test_a_status_of_the_wrong_shape_is_named_and_training_mends_it(workdir):
    follow = ("evaluate", f"--workdir={workdir}", "--follow", "--patience=0")
    for text in (*WRONG_SHAPES, '{"status": []}'):
        (workdir / "status.json").write_text(text)
        assert "status.json is damaged; run the command that trained it" in ssjax(*follow).err
    train(workdir, train__steps=4)
    assert ssjax(*follow).json["step"] == 4


def test_a_record_of_the_wrong_shape_is_damage(workdir):
    for text in (*WRONG_SHAPES, '{"checksum": 2745614147}'):  # The CRC-32 of "{}".
        (workdir / "checkpoints/4/progress/metadata").write_text(text)
        result = ssjax("evaluate", f"--workdir={workdir}")
        assert result.status == 2
        assert "is damaged" in result.err and "run the command that trained it" in result.err


def test_the_user_s_lines_in_the_log_are_kept_and_not_read(workdir):
    mine = ['{"note": "mine"}', '{"step": "two", "loss": 1}', '{"step": 99}', *WRONG_SHAPES, "# hm"]
    with open(workdir / "metrics.jsonl", "a") as log:
        log.write("\n".join(mine))
    result = train(workdir, train__steps=6)
    assert result.status == 0
    assert "metrics.jsonl, line 5" in result.err
    assert (workdir / "metrics.jsonl").read_text().splitlines()[4:-2] == mine
    assert [line["step"] for line in updates(workdir)] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524])
def test_with_no_locks_a_run_warns_and_goes_on(workdir, monkeypatch, code):
    def flock(*_):
        raise OSError(code, "no locks")

    monkeypatch.setattr(fcntl, "flock", flock)
    assert (workdir / ".lock").exists()  # As a killed run leaves it.
    result = train(workdir, train__steps=4)
    assert result.json["resumed_from"] == 4
    assert "has no locks" in result.err


def test_a_file_is_written_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to("real")
    files.write_text(files.absolute(tmp_path / "link"), "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


def test_a_warm_up_past_the_decay_and_a_penalty_with_one_beam_are_warned_of(tmp_path):
    result = train(tmp_path, optimizer__warmup_steps=10, eval__length_penalty=2)
    assert result.status == 0
    assert "optimizer.decay_steps=10 is not past optimizer.warmup_steps=10" in result.err
    assert "eval.length_penalty has no effect" in result.err


def test_a_folder_whose_path_begins_with_two_slashes_holds_checkpoints(tmp_path):
    """A local /gs/a is spelt //gs/a, so that it is not taken for a bucket."""
    train(f"/{tmp_path}", train__steps=2)
    assert train(f"/{tmp_path}", train__steps=3).json["resumed_from"] == 2
