"""The scores for text, and their options, in a sweep and its run."""

import json
import pathlib
import shutil

import pytest

from ssjax._src.measures.validation import merit
from ssjax._src.reports import drawing
from ssjax._src.reports.comparisons import item_values
from ssjax._src.reports.quantities import LISTED
from ssjax._src.reports.results import conform_run
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.logs import read_metrics
from tests.commands import flags, ssjax, train

STORED = pathlib.Path(__file__).parents[1] / "compatibility/format1"
TEXT = STORED / "text"
# A stored run's settings, whose programs the tests of its format compile too.
FIELDS = json.loads((STORED / "transformer_on_text/run.json").read_text())["config"] | {
    "data.path": TEXT,
    "train.eval_every": 1,
    "train.select": "cer",
    "eval.lowercase": True,
}
KEYS = ("sacrebleu", "sacrebleu_tokenised", "chrf", "wer", "cer", "exact_match", "rouge_l", "cider")
RUN = "runs/teacher_forcing/seed0"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawing, "draw", lambda figure, labels: (b"%PDF", b"<svg/>"))
        done = ssjax("sweep", *flags(folder, **FIELDS), "--methods=teacher_forcing", "--seeds=1")
    assert done.status == 0, done.err
    return folder


@pytest.fixture
def result(swept):
    return json.loads((swept / "results/teacher_forcing/seed0.json").read_text())


def test_a_run_has_the_scores_that_score_gives_its_saved_lines(swept, result, tmp_path):
    captions = json.loads((TEXT / "texts-test.json").read_text())["captions"]
    (tmp_path / "references").write_text("".join(f"{text}\n" for (text,) in captions))
    (outputs,) = (swept / RUN).glob("evaluations/*/outputs.txt")
    files = f"--references={tmp_path / 'references'}", f"--candidates={outputs}"
    given = ssjax("score", "--translation", "--lowercase", *files).json
    for key in (*KEYS, "sacrebleu_signature", "chrf_signature"):
        assert result["scores"][key] == given[key], key


def test_a_sweep_s_result_has_each_item_s_part_in_every_score(result):
    for key in (*KEYS, "perplexity", "bits_per_byte"):
        assert len(item_values(conform_run(result), LISTED[key], "")) == 2, key


def test_the_lowest_error_rate_chooses_the_checkpoint_and_joins_the_main_table(swept):
    lines = [line for line in read_metrics(swept / RUN) if "loss" not in line]
    assert [line["step"] for line in lines if "cer" in line] == [1, 2]
    config = RunFolder(swept / RUN).config
    assert merit({"cer": 0.1}, config, "source") > merit({"cer": 0.2}, config, "source")
    header = (swept / "report.md").read_text().split("\n\n")[1].splitlines()[0]
    assert header.startswith("| arm | seeds | SacreBLEU | tokenised BLEU | chrF | NLL |")
    assert header.endswith("| CER |")


def test_other_options_get_their_own_evaluation_and_cannot_resume_the_run(swept, result, tmp_path):
    run = shutil.copytree(swept / RUN, tmp_path / "run")
    other = ssjax("evaluate", f"--workdir={run}", "--nolowercase", "--tokenize=char").json
    assert "case:mixed|eff:no|tok:char" in other["sacrebleu_signature"]
    saved = [json.loads(path.read_text()) for path in sorted(run.glob("evaluations/*/scores.json"))]
    options = [[each["depends_on"].get(n) for n in ("lowercase", "tokenize")] for each in saved]
    assert options == [[True, None], [None, "char"]]
    for name, value in (("lowercase", False), ("tokenize", "char")):
        assert f"eval.{name} was" in train(run, **FIELDS | {f"eval.{name}": value}).err


def test_an_unknown_tokeniser_is_refused_before_training(tmp_path):
    done = train(tmp_path / "run", **FIELDS, eval__tokenize="chinese")
    assert (done.status, (tmp_path / "run").exists()) == (2, False)
    assert "tokenize cannot be 'chinese'" in done.err
