"""A sweep or a report in a folder that holds other files."""

import json

import pytest

from ssjax._src.evaluation import samples
from tests.commands import ssjax
from tests.compatibility.test_work_in_progress import unpack
from tests.reports.invented_sweeps import plain_runs, write_sweep
from tests.reports.pages import unpacked
from tests.sweeps.real_sweeps import snapshot, sweep

pytestmark = pytest.mark.usefixtures("no_figures")
TEXTS = ("report.tex", "report.md", "report.html", "report.csv", "runs.csv", "differences.csv")


def report(folder, values=None):
    if values:
        write_sweep(folder, {"a": plain_runs("kl", values)})
    finished = ssjax("report", f"--workdir={folder}")
    assert finished.status == 0, finished.err
    return finished


def test_a_sweep_leaves_the_user_s_files_and_writes_its_own_beside_them(tmp_path):
    (tmp_path / "figures").mkdir()
    for name in (*TEXTS, "pictures.json", "figures/corruption_loss.pdf", "figures/learning.pdf"):
        (tmp_path / name).write_text("mine")
    mine = snapshot(tmp_path)
    for _ in range(2):
        assert "see report.ssjax.tex" in sweep(tmp_path, "teacher_forcing").err
        assert mine.items() <= snapshot(tmp_path).items()
    assert "teacher_forcing" in (tmp_path / "runs.ssjax.csv").read_text()
    assert (tmp_path / "figures/learning.ssjax.pdf").exists()


def test_a_sweep_s_pictures_go_beside_the_user_s(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "pictures_of", lambda *_: {"sample 1": "iVBORw0KGgo="})
    (tmp_path / "pictures.json").write_text('["mine"]')
    sweep(tmp_path, "teacher_forcing")
    assert json.loads((tmp_path / "pictures.json").read_text()) == ["mine"]
    assert "iVBORw0KGgo=" in str(unpacked((tmp_path / "report.html").read_text("utf-8")))


def test_a_sweep_json_of_the_user_s_is_refused_and_kept(tmp_path):
    (tmp_path / "sweep.json").write_text('{"method": "bayes"}')
    before = snapshot(tmp_path)
    assert "not ssjax's" in sweep(tmp_path, "teacher_forcing", status=2).err
    assert snapshot(tmp_path) == before


def test_an_edited_file_is_kept_until_it_is_moved(tmp_path):
    report(tmp_path, [1, 2, 3])
    path = tmp_path / "report.tex"
    path.write_bytes(edited := path.read_bytes().replace(b"arm", b"Method"))
    assert "was edited" in report(tmp_path, [4, 5, 6]).err
    assert path.read_bytes() == edited
    for name in ("report.ssjax.tex", "report.md"):
        assert "5.000" in (tmp_path / name).read_text("utf-8")
    path.unlink()
    report(tmp_path, [7, 8, 9])
    assert "8.000" in path.read_text("utf-8")
    assert not (tmp_path / "report.ssjax.tex").exists()


def test_a_link_to_a_file_of_the_user_s_is_not_written_through(tmp_path):
    (tmp_path / "paper.md").write_text("mine")
    (tmp_path / "report.md").symlink_to("paper.md")
    report(tmp_path, [1])
    assert (tmp_path / "report.md").read_text() == "mine"


def test_the_report_of_format_1_is_replaced_and_a_copy_is_kept(tmp_path):
    folder = unpack("sweep", tmp_path)
    old = {
        path: path.read_bytes() for path in (*map(folder.joinpath, TEXTS), *folder.glob("*/*.pdf"))
    }
    assert "WARNING" not in report(folder).err
    assert not list(folder.rglob("*.ssjax.*"))
    assert "Setting" in (folder / "report.md").read_text("utf-8")
    copies = [path.read_bytes() for path in folder.glob("set_aside/reports/*")]
    assert all(content in (path.read_bytes(), *copies) for path, content in old.items())
