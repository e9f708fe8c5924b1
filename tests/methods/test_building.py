"""A user's method, and what the lab says when it is wrong."""

import pathlib
import re
import shutil

import pytest

import ssjax as library
from ssjax._src.methods.building import open_method
from ssjax._src.methods.catalogue import SHORT_NAMES
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.identity import effective
from ssjax._src.settings.fields import build
from ssjax._src.training.plan import Plan
from tests.commands import ssjax, start, train, updates

COIN = """import ssjax
class Coin:
    def __init__(self, epsilon=0.5, pick="sample"):
        self.epsilon, self.feed = epsilon, ssjax.coin_flip(pick)
    def knobs(self, step):
        return {"epsilon": self.epsilon}
    def loss(self, keys, decoders, batch, knobs):
        return ssjax.sequence_loss(keys, decoders.model, batch.reference, feed=self.feed, **knobs)
    def present(self, keys, decoders, batch, knobs):
        return ssjax.rollout(keys, decoders.model, batch.reference, feed=self.feed, **knobs), None
"""


def written(folder, text):
    (folder / "mine.py").write_text(text)
    return f"{folder / 'mine.py'}:Coin"


@pytest.mark.slow
def test_a_user_s_coin_has_the_built_in_one_s_log_and_audit(tmp_path):
    ours, built_in = tmp_path / "a", tmp_path / "b"
    train(ours, method__kind=written(tmp_path, COIN), method__options__epsilon=0.75)
    train(built_in)
    assert updates(ours) == [pytest.approx(line, rel=1e-5) for line in updates(built_in)]
    found, expected = (ssjax("audit", f"--workdir={each}").json for each in (ours, built_in))
    assert found["contradictory"] == pytest.approx(expected["contradictory"])

    # In another process, the folder's copy is all that there is, and it runs only on trust.
    (tmp_path / "mine.py").unlink()
    moved = shutil.move(ours, tmp_path / "moved")
    wary, trusting = (start("audit", f"--workdir={moved}", *x) for x in ([], ["--trust_code"]))
    assert "--trust_code" in wary.communicate()[1]
    assert '"contradictory"' in trusting.communicate()[0]
    assert (wary.returncode, trusting.returncode) == (2, 0)


@pytest.mark.parametrize(
    ("before", "after", "complaint"),
    [
        ("class Coin:", "class Coin", r"mine.py, line 2: SyntaxError"),
        ("import ssjax", "import ssjax, absent", r"mine.py, line 1: ModuleNotFoundError"),
        ("feed=self.feed, **knobs)\n", "feed=self.fed)\n", r"mine.py, line 8: AttributeError"),
        ("**knobs)\n", "**knobs).mean\n", "must return an ssjax.Loss"),
        ("def loss", "def cost", "needs a method loss"),
        ("class Coin", "class Dice", "defines no Coin"),
        ("epsilon=0.5", "epsilon", "method.options.epsilon has no default"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, before, after, complaint):
    done = train(tmp_path / "run", method__kind=written(tmp_path, COIN.replace(before, after)))
    assert done.status == 2
    assert re.search(complaint, done.err), done.err
    assert not (tmp_path / "run").exists()


def test_options_take_their_default_s_type_and_unknown_ones_are_not_read(tmp_path):
    given = {"method.kind": written(tmp_path, COIN), "method.options.epsilon": "1"}
    read = effective(build(given | {"method.options.other": 3, "method.feed": "soft_mix"}))
    own = {name: value for name, value in read.items() if name.startswith("method.")}
    assert re.fullmatch("Coin@[0-9a-f]{16}", own.pop("method.kind"))
    assert repr(own) == repr({"method.options.epsilon": 1.0, "method.options.pick": "sample"})
    with pytest.raises(ValueError, match="epsilon takes a value of type float, got 'high'"):
        open_method(build(given | {"method.options.epsilon": "high"}))


def test_methods_share_a_program_only_if_they_differ_in_traced_numbers(tmp_path):
    coin = {"method.feed": "coin_flip"}
    usual = open_method(build(coin))
    assert usual == open_method(build(coin | {"method.schedule.kind": "linear", "seed": 1}))
    for other in ({"method.pick": "argmax"}, {"method.gate": True}, {"train.label_smoothing": 0.1}):
        assert usual != open_method(build(coin | other))
    mine = {"method.kind": written(tmp_path, COIN)}
    assert open_method(build(mine)) != open_method(build(mine | {"method.options.epsilon": 0.1}))


def test_label_smoothing_that_a_method_ignores_draws_a_warning(tmp_path):
    kind = written(tmp_path, COIN)
    done = train(
        tmp_path / "run",
        method__kind=kind,
        method__options__epsilon=0.75,
        train__label_smoothing=0.1,
    )
    assert "train.label_smoothing has no effect on the method Coin" in done.err


def test_no_file_of_the_trainer_names_a_method():
    names = {*SHORT_NAMES, "coin_flip", "DAgger"} - {"oracle"}  # The task's truth is called so too.
    paths = list(pathlib.Path(library.__file__).with_name("_src").glob("training/*.py"))
    found = [
        (p.name, name) for p in paths for name in names if re.search(rf"\b{name}\b", p.read_text())
    ]
    assert paths
    assert found == []


def test_an_edit_does_not_reach_a_run_that_is_planned(tmp_path):
    plan = Plan.of(build({"data.task": "copy", "method.kind": written(tmp_path, COIN)}))
    before = effective(plan.config)
    written(tmp_path, COIN.replace("self.epsilon}", "0.125}"))
    assert effective(plan.config) == before
    assert plan.method.knobs(0) == {"epsilon": 0.5}
    RunFolder(tmp_path / "run").write(plan.config, plan.corpus, None, None)
    assert [path.read_text() for path in tmp_path.glob("run/code/*/mine.py")] == [COIN]
