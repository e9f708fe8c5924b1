import dataclasses
import json
import re
import shutil

import jiwer
import numpy as np
import pytest
import sacrebleu
from scipy import stats

from ssjax._src.evaluation.evaluator import Evaluator
from ssjax._src.measures.scoring import score_texts
from ssjax._src.reports.differences import item_values, paired_difference
from ssjax._src.reports.quantities import LISTED
from ssjax.config import Eval
from tests.commands import ssjax, train
from tests.tuning import measure_only

LISTS = ("ids", "result_ids", "captions")


def table(*arguments):
    """Each measure's A, B, difference and the interval's ends, its result, and the whole text."""
    done = ssjax("compare", *arguments)
    assert done.status == 0, done.err
    rows = [re.split("  +", line) for line in done.out.split("\n\n")[1].splitlines()[2:]]
    numbers = {r[0]: [*map(float, re.findall(r"[-+]?[\d.]+", " ".join(r[1:5])))] for r in rows}
    return numbers, {row[0]: row[5] for row in rows}, " ".join(done.out.split())


def sentences(count, *skills):
    """References, and for each skill a system that keeps about that share of their words."""
    rng = np.random.default_rng(0)
    texts = [[] for _ in range(1 + len(skills))]
    for _ in range(count):
        words, ease = rng.integers(50, size=rng.integers(5, 20)), rng.uniform(-0.2, 0.2)
        texts[0].append(" ".join(f"w{n}" for n in words) + ".")
        for lines, skill in zip(texts[1:], skills, strict=True):
            kept = np.where(rng.random(len(words)) < skill + ease, words, 99)[rng.integers(2) :]
            lines.append(" ".join(f"w{n}" for n in kept) + ".")
    return texts


def as_lines(folder, references, a, b):
    for name, lines in (("references", references), ("a", a), ("b", b)):
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    return "--translation", f"--references={folder / 'references'}", folder / "a", folder / "b"


def as_captions(folder, references, a, b):
    rows = "".join(f"{i}.jpg,{text}\n" for i, text in enumerate(references))
    (folder / "references").write_text(f"image,caption\n{rows}")
    for name, texts in (("a", a), ("b", b)):
        entries = [{"image_id": f"{i}.jpg", "caption": x} for i, x in enumerate(texts) if x]
        (folder / name).write_text(json.dumps(entries[:: 1 if name == "a" else -1]))
    return f"--references={folder / 'references'}", folder / "a", folder / "b"


def test_sacrebleu_s_interval_is_that_of_a_paired_bootstrap_with_its_own_scorer(tmp_path):
    references, *systems = sentences(300, 0.7, 0.76)
    numbers, results, text = table(*as_lines(tmp_path, references, *systems))
    picks, scores, resampled = np.random.default_rng(0).integers(300, size=(2000, 300)), [], []
    for lines in systems:
        scorer = sacrebleu.BLEU()
        counts = np.array(scorer._extract_corpus_statistics(lines, [references]))
        scores.append(scorer.corpus_score(lines, [references]).score)
        resampled.append([scorer._compute_score_from_stats(counts[p].sum(0)).score for p in picks])
    ends = np.percentile(np.diff(resampled, axis=0), [2.5, 97.5])
    assert numbers["SacreBLEU"][:3] == pytest.approx([*scores, scores[1] - scores[0]], abs=0.006)
    assert numbers["SacreBLEU"][3:] == pytest.approx(ends, abs=0.05 * np.ptp(ends))
    assert results["SacreBLEU"] == results["tokenised BLEU"] == "B is higher"
    assert "Variation between seeds is not covered" in text


def test_chrf_and_the_error_rates_have_the_intervals_of_a_paired_bootstrap(tmp_path):
    references, *systems = sentences(200, 0.7, 0.76)
    numbers, results, text = table(*as_lines(tmp_path, references, *systems))
    picks, chrf = np.random.default_rng(0).integers(200, size=(2000, 200)), sacrebleu.CHRF()

    def resampled_chrf(lines):
        counts = np.array(chrf._extract_corpus_statistics(lines, [references]))
        return [chrf._compute_score_from_stats(counts[p].sum(0)).score for p in picks]

    def resampled_rate(process, lines):
        found = [process(*pair) for pair in zip(references, lines, strict=True)]
        edits = np.array([x.substitutions + x.deletions + x.insertions for x in found])
        lengths = np.array([len(x.references[0]) for x in found])
        return edits[picks].sum(1) / lengths[picks].sum(1)

    for label, resampled in (
        ("chrF", resampled_chrf),
        ("WER", lambda lines: resampled_rate(jiwer.process_words, lines)),
        ("CER", lambda lines: resampled_rate(jiwer.process_characters, lines)),
    ):
        ends = np.percentile(np.diff([*map(resampled, systems)], axis=0), [2.5, 97.5])
        assert numbers[label][3:] == pytest.approx(ends, abs=0.06 * np.ptp(ends)), label
    assert (results["chrF"], results["WER"]) == ("B is higher", "B is lower")
    assert "chrF signature: nrefs:1|case:mixed" in text


def test_the_options_apply_to_both_files_and_a_caveat_names_its_side(tmp_path):
    references = ["猫 在 台阶 上 睡觉 A", "两个 人 在 外面 等 B"]
    files = as_lines(tmp_path, references, references, ["猫在台阶上睡觉 a", "两个人在外面等 b"])
    text = table(*files, "--tokenize=13a")[2]
    assert "Warning for B: CIDEr, ROUGE-L, SacreBLEU, WER: the text has no spaces" in text
    assert "Warning for A" not in text
    numbers, _, text = table(*files, "--lowercase", "--tokenize=zh")
    assert (numbers["SacreBLEU"][:2], "Warning" in text) == ([100, 100], False)


@pytest.mark.slow
def test_sacrebleu_s_interval_covers_the_difference_on_all_items_95_times_in_100():
    references, *systems = sentences(1500, 0.7, 0.73)
    measure, rng, covered = LISTED["sacrebleu"], np.random.default_rng(1), []
    key, nested = "sacrebleu_statistics", [[text] for text in references]
    counts = [score_texts(x, nested, Eval(), translation=True).items[key] for x in systems]
    a, b = (sacrebleu.corpus_bleu(lines, [references]).score for lines in systems)
    for picks in rng.integers(1500, size=(500, 100)):
        scores, values = [], []
        for rows in (side[picks] for side in counts):
            length, wanted, *rest = rows.sum(0)
            scores.append(sacrebleu.BLEU.compute_bleu(rest[::2], rest[1::2], length, wanted).score)
            run = {"scores": {"sacrebleu": scores[-1]}, "items": {key: rows.tolist()}}
            values.append(item_values(run, measure, ""))
        low, high = paired_difference(np.diff(scores), np.diff(values, axis=0)).interval
        covered.append(low <= b - a <= high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)  # Its standard error is 0.01.


def test_unknown_words_blank_lines_and_an_order_with_no_match_keep_the_interval(tmp_path):
    references = ["a <unk> c d e", "f g h i j", "", "k l m n o"]
    a, b = ["a <unk> c d e", "f g x i j", "y", ""], ["a b c d x", "f x h i j", "", "k l x n o"]
    numbers, _, _ = table(*as_lines(tmp_path, references, a, b))
    assert {len(row) for label, row in numbers.items() if label != "exact match"} == {5}


def test_captions_are_paired_by_id_and_cider_s_interval_is_the_paired_t_test_s(tmp_path):
    references, a, b = sentences(41, 0.8, 0.5)
    numbers, results, text = table(*as_captions(tmp_path, references, a, [*b[:40], None]))
    nested = [[each] for each in references]
    scored = (score_texts(side, nested, Eval(), translation=False) for side in (a, [*b[:40], ""]))
    first, second = (each.items["cider"] for each in scored)
    ends = stats.ttest_rel(second, first).confidence_interval()
    expected = [first.mean(), second.mean(), (second - first).mean(), *ends]
    assert numbers["CIDEr"] == pytest.approx(expected, abs=6e-4)
    assert set(results.values()) == {"B is lower"}
    assert "paired over 41 items" in text
    assert "B has no output for 1 of" in text


def test_equal_outputs_are_called_equal(tmp_path):
    references, a = sentences(5, 0.8)
    assert set(table(*as_captions(tmp_path, references, a, a))[1].values()) == {"equal"}


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("a", "give two run folders"),
        ("a b", "give --references=FILE"),
        (". . --references=references", "leave out --references"),
        (". .", "is not a run folder"),
        (". . --translation", "--translation has no effect on run folders"),
        ("a b --references=references --beams=2", "--beams has no effect on files"),
        ("a b --references=references --references=a", "only --translation takes several"),
        ("a nowhere --translation --references=references", "nowhere"),
    ],
)
def test_a_mistake_is_named(tmp_path, monkeypatch, line, named):
    monkeypatch.chdir(tmp_path)
    as_lines(tmp_path, *sentences(3, 0.5, 0.5))
    done = ssjax("compare", *line.split())
    assert (done.status, done.out) == (2, "")
    assert named in done.err


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, fields in (("a", {"train__steps": 2}), ("b", {}), ("c", {"data__seed": 1})):
        assert train(folder / name, **fields).status == 0
    return folder


def test_two_runs_have_the_scores_that_evaluate_gives(runs):
    numbers, results, text = table(runs / "a", runs / "b", "--split=val")
    a, b = (ssjax("evaluate", f"--workdir={runs / name}", "--split=val").json for name in "ab")
    for key, label in (("nll", "NLL"), ("kl", "KL")):
        assert numbers[label][:3] == pytest.approx([a[key], b[key], b[key] - a[key]], abs=6e-4)
    assert numbers["NLL"][3] < numbers["NLL"][2] < numbers["NLL"][4]
    assert (results["NLL"], results["KL"]) == ("B is lower", "no interval")
    assert f"B: {runs / 'b'}, step 10, greedy decoding" in text


def test_runs_on_different_data_are_refused(runs):
    done = ssjax("compare", runs / "b", runs / "c")
    assert (done.status, "trained on different data" in done.err) == (2, True)


def test_runs_with_equal_weights_and_other_bounds_on_the_cost_are_equal(runs):
    shutil.copytree(runs / "b", runs / "d")
    assert train(runs / "d", eval__references=4, eval__samples=16).status == 0
    numbers, results, _ = table(runs / "b", runs / "d")
    assert {"NLL", "recovery"} <= numbers.keys() and set(results.values()) == {"equal"}


@pytest.fixture
def only_nll(monkeypatch):
    measure_only(monkeypatch, "nll")


def test_two_runs_interval_is_over_whole_conversations(runs, monkeypatch, only_nll):
    """Each item is made a conversation of three equal turns, which tell no more than one does."""
    before, opened = table(runs / "a", runs / "b")[0], Evaluator.open

    def in_threes(*given, **options):
        found = opened(*given, **options)
        split = found.runner.split
        picks = np.repeat(np.arange(len(split.ids)), 3)
        listed = {name: [getattr(split, name)[i] for i in picks] for name in LISTS}
        listed |= {"encoded": split.encoded[picks], "arrays": None, "groups": picks}
        split = dataclasses.replace(split, **listed)
        return dataclasses.replace(found, runner=dataclasses.replace(found.runner, split=split))

    monkeypatch.setattr(Evaluator, "open", in_threes)
    numbers, _, text = table(runs / "a", runs / "b")
    assert numbers["NLL"] == pytest.approx(before["NLL"], abs=1e-5)
    assert "over 48 items" in text and "turns of a conversation" in text


def test_runs_that_are_scored_on_other_items_are_paired_on_nothing(runs, monkeypatch, only_nll):
    opened, counts = Evaluator.open, iter([0, 5])
    monkeypatch.setattr(Evaluator, "open", lambda *x, **y: opened(*x, **y, items=next(counts)))
    numbers, _, text = table(runs / "a", runs / "b")
    assert not numbers and "No measure can be paired over these 16 and 5 items" in text
    assert "since they were scored on different items: NLL." in text
