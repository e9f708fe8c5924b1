import json
import math
import unicodedata

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from ssjax._src.prepare.readers.columns import Layout
from ssjax._src.prepare.results import Reading, read_systems
from tests.prepare import samples
from tests.prepare.samples import run, write

REFERENCES = {"x.jpg": ["A b c d!"], "y.jpg": ["E f, g h"], "z.jpg": ["I j k\xa0l"]}
PERFECT = {100: "a b c d", 101: "e f g h", 102: "i j k l"}
GERMAN = ["Ein Hund läuft über die Wiese.", "Zwei Männer gehen, und einer winkt.", "Es regnet."]
OUTPUT = ["Ein Hund läuft über eine Wiese.", "", "Es regnet."]
_TEXTS = st.text(samples.LETTERS).map(lambda text: unicodedata.normalize("NFC", text).strip())


def _results(candidates):
    return json.dumps([{"image_id": key, "caption": text} for key, text in candidates.items()])


@pytest.fixture
def score(tmp_path):
    def score(candidates, *arguments, references=None):
        references = write(tmp_path / "references", references or samples.as_coco(REFERENCES))
        candidates = write(tmp_path / "candidates", candidates)
        return run("score", *arguments, references=references, candidates=candidates)

    return score


@pytest.mark.parametrize("ids", [(100, 101, 102), ("100", 101.0, "102"), tuple(REFERENCES)])
def test_results_name_pictures_by_number_or_by_file(score, ids):
    result = score(_results(dict(zip(ids, PERFECT.values(), strict=True)))).result
    ones = dict.fromkeys(["bleu1", "bleu2", "bleu3", "bleu4", "rouge_l"], 1)
    counts = {"scored": 3, "without_candidate": 0}
    assert result == pytest.approx(ones | counts | {"cider": 10, "tokenize": "13a"})


@pytest.mark.parametrize("form", [samples.as_csv, samples.as_tokens, samples.as_karpathy])
def test_references_may_be_any_caption_file(score, form):
    results = _results({"z.jpg": "i j k l", "x.jpg": "a b x y"})
    result = score(results, "--subset", references=form(REFERENCES)).result
    found = [result[key] for key in ("bleu1", "scored", "without_candidate")]
    assert found == pytest.approx([6 / 8, 2, 1])


@pytest.mark.parametrize("first", [{100: ""}, {100: None}, {}])
def test_a_missing_candidate_costs_as_much_as_an_empty_one(score, first):
    outcome = score(_results(first | {101: "e f g h", 102: "i j k l"}))
    found = [outcome.result[key] for key in ("scored", "without_candidate", "rouge_l", "bleu4")]
    assert found == pytest.approx([3, 1 - len(first), 2 / 3, math.exp(1 - 12 / 8)])
    assert ("x.jpg" in outcome.err and "--subset" in outcome.err) == (not first)


def test_in_a_subset_a_system_still_answers_for_what_the_other_has(tmp_path):
    sides = [write(tmp_path / str(n), _results({n: "a"})) for n in (100, 102)]
    references = write(tmp_path / "references", samples.as_coco(REFERENCES))
    known, found = read_systems(sides, Reading([references], Layout(), subset=True))
    assert list(known) == ["x.jpg", "z.jpg"]
    assert [list(side.values()) for side in found] == [["a", ""], ["", "a"]]


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        (_results({100: "a", "x.jpg": "b"}), "entry 2: 'x.jpg' has a candidate already"),
        (_results({100: "a", 5: "b", 6: "c"}), "entry 2: '5' has no reference (2 of 3"),
        (_results({True: "a"}), "got `bool` - at `$.image_id`"),
        (_results({100: ["a", "b"]}), "got `array` - at `$.caption`"),
        ('[{"image_id": 100, "text": "a"}]', "entry 1: Object missing required field `caption`"),
        ('["a cat"]', "entry 1: Expected `object`"),
        ('{"100": "a cat"}', "field `image_id`"),
        (samples.as_coco(REFERENCES), "COCO results look like"),
        ("[]", "holds no results"),
        ('[{"image_id": 100,', "not valid JSON"),
        ("a cat\na dog\n", "--translation takes one sentence a line"),
    ],
)
def test_faulty_results_are_refused_with_their_cause(score, candidates, message):
    assert message in score(candidates).refusal


@given(st.dictionaries(st.integers(0, 5), _TEXTS, min_size=1))
def test_results_round_trip(tmp_path_factory, candidates):
    folder = tmp_path_factory.getbasetemp()
    references = write(folder / "six.json", json.dumps([{"id": n, "text": "a"} for n in range(6)]))
    path = write(folder / "results.json", _results(candidates))
    _, (found,) = read_systems([path], Reading([references], Layout(), subset=True))
    assert found == {str(n): text for n, text in candidates.items()}


@pytest.mark.parametrize(
    "candidates",
    ["\n".join(OUTPUT), "\r\n".join(OUTPUT) + "\r\n\r\n", _results(dict(enumerate(OUTPUT, 1)))],
)
def test_translations_get_sacrebleus_score(score, candidates):
    result = score(candidates, "--translation", references="\n".join(GERMAN) + "\n\n").result
    assert result["sacrebleu"] == pytest.approx(sacrebleu.corpus_bleu(OUTPUT, [GERMAN]).score)
    assert result["scored"] == 3


@pytest.mark.parametrize("form", [str, lambda text: _results({1: text})])
def test_accents_match_however_they_are_encoded(score, form):
    one, two = "le petit caf\u00e9 est ferme\u0301", "le petit cafe\u0301 est ferm\u00e9"
    assert score(form(one), "--translation", references=two).result["sacrebleu"] == pytest.approx(
        100
    )


def test_a_second_reference_file_counts(score, tmp_path):
    second = ["Ein Hund rennt über eine Wiese.", "Männer.", "Regen."]
    flag = f"--references={write(tmp_path / 'second', chr(10).join(second))}"
    result = score("\n".join(OUTPUT), "--translation", flag, references="\n".join(GERMAN)).result
    expected = sacrebleu.corpus_bleu(OUTPUT, [GERMAN, second]).score
    assert result["sacrebleu"] == pytest.approx(expected)


@pytest.mark.parametrize("lines", [2, 4])
def test_translations_of_another_length_are_refused(score, lines):
    outcome = score("Es regnet.\n" * lines, "--translation", references="\n".join(GERMAN))
    assert "line-aligned files need the same number" in outcome.refusal


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--references=a", "give --references and --candidates"),
        ("--references=a --references=b --candidates=c", "only --translation takes several"),
        ("--references=a --candidates=b --candidates=c", "--candidates is given twice"),
        ("--references=a --candidates=b --translation --id_column=1", "--id_column has no effect"),
        ("--references=a --candidates=b --lowercase", "no effect without --translation"),
        ("--references=a --candidates=b --source_column=1", "no effect without --translation"),
        ("--references=nowhere --candidates=b", "nowhere: cannot read"),
    ],
)
def test_a_mistake_in_the_flags_is_named(arguments, message):
    assert message in run("score", *arguments.split()).refusal


@pytest.mark.parametrize(
    "first", ['["Hallo"] sagte er .', '["Hallo"]', "[[Berlin]] ist groß", "[] leer", '{"a"} und b']
)
def test_a_translation_that_begins_with_a_bracket_is_a_line_of_text(score, first):
    text = f"{first}\nEin Hund rennt weg .\n"
    result = score(text, "--translation", references=text).result
    assert (result["sacrebleu"], result["scored"]) == (pytest.approx(100), 2)


@pytest.mark.parametrize("text", ['[{"image_id": 1, "caption": "a"', '{"id": 1, "text": "a"}'])
def test_faulty_results_are_not_scored_as_a_line_of_text(score, text):
    assert "/candidates" in score(text, "--translation", references="a").refusal


def test_a_blank_last_reference_is_a_line_if_its_candidate_is_not_blank(score):
    result = score("a b c d e\nf g\n", "--translation", references="a b c d e\n\n").result
    expected = sacrebleu.corpus_bleu(["a b c d e", "f g"], [["a b c d e", ""]]).score
    assert (result["sacrebleu"], result["scored"], result["wer"]) == (expected, 2, 2 / 5)


def test_an_unknown_tokeniser_is_refused_with_the_choices(score):
    assert "none, zh, 13a" in score(_results(PERFECT), "--tokenize=chinese").refusal


@pytest.mark.parametrize(
    ("ours", "theirs", "name"),
    [
        ("那只猫在窗台上睡觉。", "那只狗在窗台上睡觉。", "zh"),
        ("ねこがまどで寝る。", "いぬがまどで寝る。", "char"),
    ],
)
def test_the_tokeniser_follows_the_references_script_and_is_named(score, ours, theirs, name):
    outcome = score(ours, "--translation", references=theirs)
    expected = sacrebleu.corpus_bleu([ours], [[theirs]], tokenize=name).score
    assert (outcome.result["sacrebleu"], outcome.result["tokenize"]) == (expected, name)
    forced = score(ours, "--translation", "--tokenize=13a", references=theirs)
    assert (forced.result["sacrebleu"], "zh for Chinese" in forced.err) == (0, True)


TABLE = 'mr,ref\n"a, b",x y z\nc,u v\n"a, b",x y\n7,w\n'


@pytest.mark.parametrize(
    "candidates",
    [
        "x y\n\nw\n",
        'MR\toutput\n7\tw\n"a, b"\tx y\nc\t\n',
        "source;mine\n7;w\na, b;x y\nc;\n",
        'mr,target,prediction\n"a, b",x y z,x y\nc,u v,\n"a, b",x y,x y\n7,w,w\n',
        "\n".join(
            json.dumps({"input": source, "hyp": text})
            for source, text in (("c", ""), ("7", "w"), ("a, b", "x y"))
        ),
        _results({3: "w", 1: "x y", 2: ""}),
        '[{"mr": "a, b ", "output": " x y"}, {"mr": "c"}, {"mr": "7", "output": "w"}]',
    ],
)
def test_a_table_of_references_takes_candidates_in_any_form(score, candidates):
    outcome = score(candidates, "--translation", references=TABLE)
    found = [outcome.result[key] for key in ("scored", "wer", "exact_match")]
    assert (found, outcome.err) == ([3, 2 / 5, 2 / 3], "")


def test_a_source_with_no_row_is_wholly_wrong(score):
    result = score("mr,output\n7,w\n", "--translation", references=TABLE).result
    assert [result[key] for key in ("exact_match", "wer", "without_candidate")] == [1 / 3, 4 / 5, 2]


def test_a_list_in_a_cell_is_one_reference(score):
    lists = ['["Oslo", "Rome"]', '["Bern", "Riga"]']
    references = samples.table([("source", "target"), *enumerate(lists)])
    result = score(f'{lists[0]}\n["Riga"]', "--translation", references=references).result
    assert result["exact_match"] == 1 / 2


@pytest.mark.parametrize("source", [{}, {"prompt": "Say it."}])
@pytest.mark.parametrize("is_table", [False, True])
def test_references_beside_outputs_are_one_item_a_row(tmp_path, source, is_table):
    pairs = [("a b c", "a b c"), ("a b c", "a x c"), ("d e", "")]
    rows = [source | {"gold": gold, "mine": mine} for gold, mine in pairs]
    content = (
        samples.table([rows[0], *(r.values() for r in rows)]) if is_table else json.dumps(rows)
    )
    path = write(tmp_path / "f", content)
    named = {"caption_column": "gold", "candidate_column": "mine"}
    result = run("score", "--translation", references=path, candidates=path, **named).result
    assert [result[key] for key in ("scored", "exact_match", "wer")] == [3, 1 / 3, 3 / 8]


def test_rows_in_another_order_are_not_paired_by_their_place(score):
    flags = ("--translation", "--caption_column=gold", "--candidate_column=mine")
    files = {"candidates": "id,mine\n2,b\n1,a\n", "references": "id,gold\n1,a\n2,b\n"}
    assert (
        "--source_column=id"
        in score(files["candidates"], *flags, references=files["references"]).refusal
    )
    paired = score(
        files["candidates"], *flags, "--source_column=id", references=files["references"]
    )
    assert paired.result["exact_match"] == 1


def test_answers_to_different_instructions_are_not_references_of_one_input(score):
    references = "instruction,input,output\nplural,cat,cats\nlength,cat,3\n"
    assert score("cats\n4", "--translation", references=references).result["exact_match"] == 1 / 2
    outcome = score("cats", "--translation", "--source_column=input", references=references)
    assert "'instruction'" in outcome.refusal


def test_columns_with_other_names_are_refused_until_they_are_named(score):
    table = "en\tde\tmine\nyes\tja\tja\nno\tnein\tnie\n"
    assert "--caption_column" in score(table, "--translation", references=table).refusal
    named = ("--source_column=en", "--caption_column=de", "--candidate_column=mine")
    result = score(table, "--translation", *named, references=table).result
    assert (result["scored"], result["exact_match"]) == (2, 0.5)


def test_records_with_other_keys_are_named_or_read_as_lines(score):
    records = '{"asked": "1 + 1", "said": "2"}\n{"asked": "2 + 2", "said": "4"}\n'
    assert "--lines" in score("2\n5", "--translation", references=records).refusal
    assert score(records, "--translation", "--lines", references=records).result["wer"] == 0
    named = ("--source_column=asked", "--caption_column=said")
    assert score("2\n5", "--translation", *named, references=records).result["exact_match"] == 0.5


def test_a_sentence_like_a_header_is_a_line_of_text(score):
    text = "Input, then wait\nsource, target\n"
    assert score(text, "--translation", references=text).result["scored"] == 2


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        ("x y\nu v\nx y\nw\n", "has 4 lines and the list of different sources"),
        ("x y\nu v\n", "candidates has 2;"),
        ("mr,output\nd,x\n", "line 2: 'd' has no reference"),
        ("mr,output\n1,x\n", "'1' has no reference"),
        ("mr,output\nc,x\nc,y\n", "'c' has a candidate already"),
        ("mr,target,mine\nc,u v,x\n", "choose them with --candidate_column"),
    ],
)
def test_candidates_that_do_not_fit_the_table_are_refused(score, candidates, message):
    assert message in score(candidates, "--translation", references=TABLE).refusal


def test_e2e_s_tables_give_the_texts_that_the_official_scorer_was_given(real_data):
    """The measures' tests have its scores of them."""
    official = json.loads((real_data / "scorer/e2e_tgen.json").read_bytes())["items"]
    reading = Reading([str(real_data / "e2e/testset_w_refs.csv")], Layout(pairs=True))
    known, (outputs,) = read_systems([str(real_data / "e2e/tgen_test_outputs.tsv")], reading)
    ours = [[text.split() for text in (outputs[key], *known[key])] for key in known]
    theirs = [[text.split() for text in (i["candidate"], *i["references"])] for i in official]
    assert sorted(ours) == sorted(theirs)
