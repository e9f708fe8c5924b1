import json
import shutil

import numpy as np
import pytest

from ssjax._src import sharding
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.lineage import teacher_of
from tests.commands import newest_state, ssjax, train

FORCED = {"method__feed": "teacher_forcing"}


def teach(root, name="teacher", **fields):
    assert train(root / name, **FORCED | {"train__steps": 4} | fields).status == 0


def learn(root, teacher="teacher", **fields):
    frozen = {"method__target": "checkpoint", "method__checkpoint": root / teacher}
    return train(root / "student", **frozen, **fields)


def audit(root):
    return ssjax("audit", f"--workdir={root / 'student'}")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    root = tmp_path_factory.mktemp("unbroken")
    teach(root)
    assert learn(root).status == 0
    return root


@pytest.fixture
def root(tmp_path, unbroken):
    """A teacher of four steps, and its student after six of ten."""
    shutil.copytree(unbroken / "teacher", tmp_path / "teacher")
    assert learn(tmp_path, train__steps=6).status == 0
    return tmp_path


@pytest.mark.parametrize("fate", ["trained on", "gone", "moved and trained on"])
def test_a_student_resumes_and_is_audited_with_the_teacher_that_it_began_with(root, unbroken, fate):
    name = "moved" if "moved" in fate else "teacher"
    (root / "teacher").rename(root / name)
    if fate == "gone":
        shutil.rmtree(root / name)
    else:
        teach(root, name, train__checkpoint_every=5, train__steps=10)
        assert 4 not in RunFolder(root / name).checkpoints.steps()
    result = learn(root, name)
    assert result.json["resumed_from"] == 6
    assert "its own copy of the teacher" in result.err
    assert newest_state(root / "student") == newest_state(unbroken / "student")
    assert audit(root).json == audit(unbroken).json


def test_another_teacher_is_refused(root):
    before = (root / "student/run.json").read_text()
    teach(root, "longer", train__steps=6)
    refusals = [learn(root, "longer"), learn(root, "mistyped")]
    shutil.rmtree(root / "teacher")
    teach(root, seed=1)
    for result in (*refusals, learn(root)):
        assert result.status == 2
        assert "is not the one that" in result.err
    assert (root / "student/run.json").read_text() == before


@pytest.mark.parametrize("copy", [None, b"torn"], ids=["as in the first release", "damaged"])
def test_with_no_whole_copy_the_teacher_is_found_by_its_checksum_and_then_copied(root, copy):
    file, teacher = root / "student/teacher.safetensors", RunFolder(root / "teacher")
    file.write_bytes(copy) if copy else file.unlink()
    weights = teacher.parameters(4)
    manifest = json.loads((root / "student/run.json").read_text())
    assert manifest["teacher"] == teacher.model_checksum(4)
    teach(root, train__steps=6)

    def is_kept():
        kept = teacher_of(RunFolder(root / "student"), sharding.make_mesh()).parameters
        return all(np.array_equal(kept[name], array) for name, array in weights.items())

    assert is_kept()
    (root / "teacher").rename(root / "moved")
    refused = audit(root)
    assert refused.status == 2 and "its place in method.checkpoint" in refused.err
    assert learn(root, "moved", train__steps=6).status == 0
    shutil.rmtree(root / "moved")
    assert is_kept()
