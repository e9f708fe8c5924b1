"""Naming measures, and choosing a checkpoint by one, from the command line."""

import pathlib
import shutil

import pytest

from ssjax._src.errors import UserError
from ssjax._src.measures import catalogue, table
from ssjax._src.measures.seam import Measure
from ssjax._src.measures.validation import logged_standings
from ssjax._src.runs.logs import read_metrics
from ssjax.config import Config
from tests.commands import ssjax, train

OWN = """
from ssjax._src.inference.programs import losses
from ssjax._src.measures.seam import Measure

def surprise(subject):
    return subject.run(losses, subject.reference_tokens).sum(1)

WORST = Measure("surprise", "surprise", "higher", surprise)
BEST = Measure("surprise", "surprise", "lower", surprise)
UNRANKED = Measure("words", "words", None, lambda subject: 1.0)
UNDEFINED = Measure("undefined", "undefined", "lower", lambda subject: float("nan"))
BROKEN = Measure("surprise", "surprise", "lower", lambda subject: 1 / 0)
TAKEN = Measure("nll", "NLL", "lower", surprise)
NAMESAKE = Measure("recovery_kl", "surprise", "higher", surprise)
"""


@pytest.fixture(autouse=True)
def own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)


def validations(workdir):
    return [line for line in read_metrics(pathlib.Path(workdir)) if "loss" not in line]


@pytest.mark.parametrize(("name", "best"), [("BEST", 10), ("WORST", 5)])
def test_a_user_s_measure_chooses_the_checkpoint_in_its_direction(name, best):
    fields = {"eval__measures": f"own.py:{name}", "train__select": "surprise"}
    assert train("run", train__eval_every=5, **fields).json["best_step"] == best
    earlier, later = validations("run")
    assert list(earlier) == ["step", "nll", "surprise", "epsilon"]
    assert earlier["surprise"] == pytest.approx(11 * earlier["nll"])  # A walk has 11 tokens.
    assert later["nll"] < earlier["nll"]
    scores = ssjax("evaluate", "--workdir=run", "--split=val", "--trust_code").json
    assert scores["surprise"] == {5: earlier, 10: later}[best]["surprise"]


def test_an_edit_to_the_file_during_training_does_not_change_what_chooses():
    edits_itself = f"""{OWN}
def edit(subject):
    with open(__file__, "a") as file:
        file.write("EDITED = WORST\\n")
    return surprise(subject)

EDITED = Measure("surprise", "surprise", "lower", edit)
"""
    pathlib.Path("own.py").write_text(edits_itself)
    fields = {"eval__measures": "own.py:EDITED", "train__select": "surprise"}
    assert train("run", train__eval_every=5, **fields).json["best_step"] == 10


def test_the_table_describes_every_built_in_measure_in_words_that_it_knows():
    assert catalogue.BUILT_IN.keys() == table.DESCRIPTIONS.keys()
    for key, each in table.DESCRIPTIONS.items():
        assert all(key in getattr(table, word.upper()) for word in each.rests_on.split())


def test_a_built_in_measure_needs_only_its_place_in_the_list(monkeypatch):
    new = Measure("new", "new", "higher", lambda subject: len(subject.ids), evaluated=False)
    monkeypatch.setitem(catalogue.BUILT_IN, "new", new)
    assert train("run", train__eval_every=10, train__select="new").status == 0
    assert validations("run")[0]["new"] == 16
    assert "new" not in ssjax("evaluate", "--workdir=run").json
    asked = ssjax("evaluate", "--workdir=run", "--measures=new,kl").json
    assert (asked["new"], asked["depends_on"]["measures"]) == (16, {"new": "built in"})


def test_a_measure_that_needs_the_oracle_can_choose():
    assert train("run", train__eval_every=5, train__select="kl").json["best_step"] == 10
    scores = ssjax("evaluate", "--workdir=run", "--split=val").json
    assert validations("run")[1]["kl"] == scores["kl"] < validations("run")[0]["kl"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"eval__measures": "own.py:surprise"}, "line 5: surprise needs a parameter `output`"),
        ({"eval__measures": "own.py:TAKEN", "train__eval_every": 5}, "means the built-in nll"),
        ({"eval__measures": "own.py:BEST,own.py:WORST"}, "has the key surprise"),
        ({"eval__measures": "meteor"}, "eval.measures cannot be 'meteor'"),
        ({"eval__measures": "cider"}, "cider is not measured on this data"),
        ({"eval__measures": "own.py:UNRANKED", "train__select": "words"}, "does not rank"),
        ({"train__select": "exposure_gap"}, "does not rank"),
        ({"train__select": "surprise"}, "built in or in eval.measures; choose from nll, valid"),
        ({"eval__beams": 2, "eval__top_k": 3}, "set only one of them"),
    ],
)
def test_a_mistake_is_found_before_training(fields, named):
    result = train("run", **fields)
    assert (result.status, pathlib.Path("run").exists()) == (2, False)
    assert named in result.err


def test_a_selecting_score_that_is_not_finite_chooses_nothing():
    fields = {"eval__measures": "own.py:UNDEFINED", "train__select": "undefined"}
    result = train("run", train__eval_every=5, **fields)
    assert result.status == 2
    assert "train.select=undefined is nan on validation" in result.err
    assert "no checkpoint" in ssjax("evaluate", "--workdir=run", "--trust_code").err


def test_a_broken_measure_is_named_before_training_and_a_sound_one_can_be_added_after_it():
    failed = train("run", eval__measures="own.py:BROKEN")
    assert (failed.status, pathlib.Path("run").exists()) == (2, False)
    assert "own.py, line 12: ZeroDivisionError" in failed.err
    assert train("run").status == 0
    scores = ssjax("evaluate", "--workdir=run", "--measures=own.py:BEST").json
    assert scores["surprise"] == pytest.approx(11 * scores["nll"])
    assert scores["depends_on"]["measures"]["surprise"].startswith("BEST@")


def test_a_user_s_measure_can_take_no_key_of_a_log_or_a_result_that_is_not_a_measure_s():
    assert train("run", train__eval_every=5).status == 0
    scores = ssjax("evaluate", "--workdir=run", "--top_k=1").json
    logged = {key for line in read_metrics(pathlib.Path("run")) for key in line}
    for key in {
        *scores,
        *logged,
        "nll_sum",
        "bleu_statistics",
        "left_out",
    } - {*catalogue.BUILT_IN, "tokens_per_second"}:  # That is in no line with a measure.
        pathlib.Path("taken.py").write_text(f"{OWN}\nM = Measure({key!r}, 'mine', None, len)")
        with pytest.raises(UserError, match=f"has the key {key},"):
            catalogue.further_measures("taken.py:M")


def test_a_user_s_measure_takes_the_place_of_a_built_in_one_with_its_key():
    fields = {"eval__measures": "own.py:NAMESAKE", "train__select": "recovery_kl"}
    assert train("run", train__eval_every=5, **fields).json["best_step"] == 5
    evaluated = ssjax("evaluate", "--workdir=run", "--trust_code")
    assert evaluated.json["recovery_kl"] == pytest.approx(11 * evaluated.json["nll"])
    assert "recovery_kl_by_distance" not in evaluated.json


def test_a_number_that_a_method_logs_is_not_taken_for_a_validation():
    lines = [{"step": 5, "nll": 2.0}, {"step": 10, "loss": 1.0, "nll": 1.0}]
    assert logged_standings(lines, Config(), "none") == {5: (-2.0, 1.0)}


def test_on_real_text_regret_needs_a_judge_and_cannot_choose():
    stored = pathlib.Path(__file__).parents[1] / "compatibility" / "format1"
    judge = shutil.copytree(stored / "transformer_on_text", "judge")
    data = {"data__path": stored / "text", "data__min_count": 1}
    assert "regret needs a judge; name" in train("run", eval__measures="regret", **data).err
    chosen = train("run", eval__judge=judge, train__select="regret", **data)
    assert "validation has none on real text" in chosen.err
