"""A user's own modules are a part of their file."""

import shutil
import sys

import pytest

from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.runs import code
from ssjax._src.settings.user_code import Reference, blame

LAYOUTS = {
    "module": {"main.py": "import part\ndef get(): return part.X", "part.py": "X = {}"},
    "lazy": {"main.py": "def get():\n from part import X\n return X", "part.py": "X = {}"},
    "package": {
        "main.py": "import pack.outer\ndef get(): return pack.outer.X",
        "pack/__init__.py": "",
        "pack/outer.py": "from .deep import inner\nX = inner.X",
        "pack/deep/inner.py": "import json, numpy\nX = {}",
    },
    "circle": {
        "main.py": "from one import *\ndef get(): return two.X",
        "one.py": "import two",
        "two.py": "import one\nX = {}",
    },
}


def write(folder, layout, value):
    for name, text in layout.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.format(value))
    return Reference(str(folder / "main.py"), "get")


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_an_edit_to_a_module_makes_another_program_and_spares_the_one_in_use(tmp_path, layout):
    first = write(tmp_path, layout, 1).pinned()
    second = write(tmp_path, layout, 2)
    assert first.identity != second.identity
    assert (first.load()(), second.load()()) == (1, 2)
    assert write(tmp_path / "moved", layout, 2).identity == second.identity
    assert not {"part", "pack", "one"} & sys.modules.keys()


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_run_s_copy_needs_trust_and_no_original(tmp_path, layout):
    run = files.absolute(tmp_path / "run")
    stored = code.keep({"method.kind": str(write(tmp_path / "mine", layout, 3))}, run)
    shutil.rmtree(tmp_path / "mine")

    def load(trust):
        return Reference.parse(code.opened(stored, run, trust=trust)["method.kind"]).load()

    with pytest.raises(UserError, match="trust_code"):
        load(False)
    assert load(True)() == 3
    assert len(code.copies(stored, run)) == len(layout)
    max(tmp_path.glob("run/code/*/modules/**/*.py")).write_text("X = 4")
    with pytest.raises(UserError, match="is not the file that the run was trained with"):
        load(True)


def test_a_module_on_the_path_is_followed_and_keeps_its_data_files(tmp_path, monkeypatch):
    reads = "import pathlib\nX = pathlib.Path(__file__).with_name('x.txt').read_text()"
    write(tmp_path / "lib", {"far.py": reads, "x.txt": "data"}, 0)
    monkeypatch.syspath_prepend(tmp_path / "lib")
    named = write(tmp_path / "mine", {"main.py": "from far import X as get"}, 0)
    run = files.absolute(tmp_path / "run")
    copy = code.opened(code.keep({"model.kind": str(named)}, run), run, trust=True)
    assert list(named.program.modules) == ["far.py"]
    assert Reference.parse(copy["model.kind"]).load() == "data"


def test_a_module_that_is_found_only_as_the_file_runs_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    main = f"import sys\nsys.path.append({str(tmp_path / 'lib')!r})\nimport hidden"
    named = write(tmp_path, {"main.py": main, "lib/hidden.py": ""}, 0)
    with pytest.raises(UserError, match=r"main\.py, line 3: .*hidden\.py is found only as"):
        named.load()


def test_an_error_in_a_module_names_its_file_and_line(tmp_path):
    layout = {"main.py": "from faulty import get", "faulty.py": "\ndef get(): return 1 / 0"}
    with pytest.raises(ZeroDivisionError) as caught:
        write(tmp_path, layout, 0).load()()
    assert "faulty.py, line 2: ZeroDivisionError" in str(blame(caught.value))


def test_a_library_that_pip_put_on_the_path_is_not_the_user_s_own(tmp_path, monkeypatch):
    write(tmp_path / "target", {"library.py": "", "library-1.0.dist-info/METADATA": ""}, 0)
    monkeypatch.syspath_prepend(tmp_path / "target")
    assert not write(tmp_path, {"main.py": "import library, json, pytest"}, 0).program.modules
