import pathlib
import runpy
import shutil
import subprocess
import sys
import zipfile

import pytest

from ssjax._src.reports import results
from ssjax._src.reports.report import write_report
from tests.reports.invented_sweeps import write_full_sweep

pytestmark = pytest.mark.usefixtures("no_figures")
SCRIPT = pathlib.Path(__file__).parents[2] / "scripts/archive_sweep.py"


def test_an_archive_gives_its_sweep_s_tables_and_none_of_its_text(tmp_path):
    folder = write_full_sweep(tmp_path / "sweep")
    subprocess.run([sys.executable, SCRIPT, folder, tmp_path / "study.zip"], check=True)
    assert write_report(str(tmp_path / "study.zip")) == write_report(str(folder))
    assert (tmp_path / "study-report/report.html").exists()
    with zipfile.ZipFile(tmp_path / "study.zip") as packed:
        assert not any(b"big" in packed.read(name) for name in packed.namelist())


def test_an_archive_can_hold_the_runs_outputs(tmp_path):
    folder, name = write_full_sweep(tmp_path / "sweep"), "runs/a/seed0/evaluations/test/outputs.txt"
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_text("red green\n")
    subprocess.run(
        [sys.executable, SCRIPT, folder, tmp_path / "study.zip", "--outputs"], check=True
    )
    with zipfile.ZipFile(tmp_path / "study.zip") as packed:
        assert packed.read(name) == b"red green\n"


def test_the_page_on_retry_has_the_numbers_of_its_committed_results(monkeypatch):
    root = SCRIPT.parents[1]
    monkeypatch.syspath_prepend(root / "studies/retry")
    script, page = runpy.run_module("retry_page"), root / "studies/retry/README.md"
    assert "<!-- table: criteria -->" in (text := page.read_text())
    assert script["filled"](text) == text


def test_a_zip_file_of_a_sweep_s_folder_is_read_too(tmp_path):
    folder = write_full_sweep(tmp_path / "sweep")
    packed = shutil.make_archive(tmp_path / "by hand", "zip", tmp_path, "sweep")
    assert write_report(packed) == write_report(str(folder))


def test_a_bad_archive_is_refused_by_its_own_name(tmp_path, monkeypatch):
    path = tmp_path / "bad.zip"
    with zipfile.ZipFile(path, "w") as packed:
        packed.writestr("sweep.json", "{ ")
    with pytest.raises(ValueError, match=r"bad\.zip/sweep\.json is damaged"):
        write_report(str(path))
    monkeypatch.setattr(results, "_MOST_BYTES", 1)
    with pytest.raises(ValueError, match="unpack it"):
        write_report(str(path))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="cannot be read as a zip file"):
        write_report(str(path))
    assert list(tmp_path.iterdir()) == [path]
