import json
import pathlib
import shutil

import numpy as np
import pytest

from tests.commands import flags, ssjax, train, updates

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples" / "focal.py"


def focal(workdir, file=EXAMPLE, **fields):
    return train(workdir, method__kind=f"{file}:Focal", **fields)


def test_with_gamma_zero_it_trains_as_teacher_forcing_does(tmp_path):
    assert focal(tmp_path / "a", method__options__gamma=0).json["step"] == 10
    assert train(tmp_path / "b", method__feed="teacher_forcing").json["step"] == 10
    ours, plain = ([line["loss"] for line in updates(tmp_path / name)] for name in "ab")
    np.testing.assert_allclose(ours, plain, rtol=1e-4)


def test_its_extra_is_logged_and_no_dose_is_invented(tmp_path):
    focal(tmp_path / "a", method__options__gamma=2, train__steps=1)
    focal(tmp_path / "b", method__options__gamma=0, train__steps=1)
    (line,), (plain,) = updates(tmp_path / "a"), updates(tmp_path / "b")
    assert line.keys() == {"step", "loss", "learning_rate", "cross_entropy"}
    assert line["loss"] < line["cross_entropy"] == pytest.approx(plain["loss"])


def test_the_file_may_move_but_neither_it_nor_an_option_may_change(tmp_path):
    run, copy = tmp_path / "run", pathlib.Path(shutil.copy(EXAMPLE, tmp_path / "mine.py"))
    focal(run, train__steps=4)
    assert focal(run, copy, train__steps=6).json["resumed_from"] == 4
    assert "method.options.gamma was 1.0 and is now 2.0" in focal(run, method__options__gamma=2).err
    copy.write_text(copy.read_text().replace("1e-6", "1e-5"))
    refused = focal(run, copy)
    assert refused.status == 2
    assert "method.kind=Focal, or a module that it imports, has changed" in refused.err
    assert "the run was trained with" not in refused.err


@pytest.mark.slow
def test_a_sweep_varies_its_option_and_results_hold_no_path(tmp_path):
    done = ssjax(
        "sweep",
        *flags(tmp_path),
        f"--methods=teacher_forcing,{EXAMPLE}:Focal",
        "--vary=method.options.gamma=0,2",
        "--seeds=1",
    )
    assert done.status == 0, done.err
    texts = {p.parent.name: p.read_text() for p in tmp_path.glob("results/*/seed0.json")}
    nll = {name: json.loads(text)["scores"]["nll"] for name, text in texts.items()}
    assert nll.keys() == {"teacher_forcing", "Focal,options.gamma=0", "Focal,options.gamma=2"}
    assert nll["Focal,options.gamma=0"] == pytest.approx(nll["teacher_forcing"], abs=1e-4)
    assert nll["Focal,options.gamma=2"] != pytest.approx(nll["teacher_forcing"], abs=1e-4)
    assert "Focal, gamma = 2.0" in (tmp_path / "report.md").read_text("utf-8")
    assert str(EXAMPLE.parent) not in "".join(
        [*texts.values(), (tmp_path / "sweep.json").read_text()]
    )
