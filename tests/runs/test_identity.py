"""What counts as the same run, with no training."""

import pytest

from ssjax._src.data.catalogue import open_corpus
from ssjax._src.runs import identity
from ssjax._src.runs.identity import Identity, Remedy
from ssjax._src.settings.fields import build

FILE, MODULES, OTHER = "a" * 16, "b" * 16, "c" * 16
SMALL = {"data.task": "scenes", "data.train_size": 4, "data.eval_size": 4}


def remedies(before, now, chose=()):
    return {each.name: each.remedy for each in identity.differences(before, now, chose)}


@pytest.mark.parametrize(
    ("fields", "change", "is_free"),
    [
        ({}, {"eval.samples": 9}, True),
        ({}, {"eval.beams": 3}, False),
        ({}, {"eval.max_length": 3}, True),
        ({}, {"eval.guard": 0.1}, True),
        ({}, {"eval.length_penalty": 1.0}, True),
        ({"eval.beams": 2}, {"eval.length_penalty": 1.0}, False),
        ({"train.select": "nll"}, {"eval.beams": 3}, True),
        ({"train.select": "kl"}, {"eval.samples": 9}, False),
        ({"train.eval_every": 0}, {"eval.beams": 3}, True),
        ({"data.task": "walk"}, {"eval.beams": 3}, True),
    ],
)
def test_fields_under_eval_may_change_unless_they_chose_a_checkpoint(fields, change, is_free):
    before, now = build(SMALL | fields), build(SMALL | fields | change)
    corpus = open_corpus(before.data)
    sides = [identity.of_settings(config, corpus) for config in (before, now)]
    (name,) = change
    chose = identity.choosing(now, corpus.source_kind)
    assert remedies(*sides, chose) == {name: Remedy.RESCORE if is_free else Remedy.REFUSE}
    assert remedies(*sides) == {name: Remedy.RESCORE}


@pytest.mark.parametrize(
    ("was", "now", "is_same"),
    [
        ({}, {"method.options.a": None}, True),
        ({"method.options.a": None}, {"method.options.a": 0}, False),
        ({}, {"model.options.a": 0}, False),
        ({"method.options.a": 0}, {}, False),
        ({}, {"train.label_smoothing": 0.0}, True),
        ({}, {"train.label_smoothing": 0.1}, False),
        ({"data.prompt": "a\nb"}, {"data.prompt": "a b"}, False),
        ({"method.kind": f"M@{FILE}"}, {"method.kind": f"M@{FILE}_{MODULES}"}, True),
        ({"method.kind": f"M@{FILE}"}, {"method.kind": f"M@{OTHER}_{MODULES}"}, False),
        ({"method.kind": f"M@{FILE}_{MODULES}"}, {"method.kind": f"M@{FILE}_{OTHER}"}, False),
        ({"method.kind": f"M@{FILE}_{MODULES}"}, {"method.kind": f"M@{FILE}"}, False),
    ],
)
def test_options_defaults_and_code_are_compared(was, now, is_same):
    found = remedies(Identity(config=was), Identity(config=now))
    assert set(found.values()) == (set() if is_same else {Remedy.REFUSE})


def scores(**depends_on):
    usual = {"vocabulary": "v", "tokens": "t", "samples": 8, "max_length": 30, "judge": None}
    return {"nll": 1, "chrf": 1, "mine": 1, "cut_outputs": 0.5, "depends_on": usual | depends_on}


@pytest.mark.parametrize(
    ("other", "left_out", "kept"),
    [
        ({"vocabulary": "w"}, "nll perplexity corruption_loss", "bits_per_byte chrf"),
        ({"tokens": "other prompts"}, "", "nll chrf"),
        ({"references": 4}, "nll bits_per_byte exposure_gap", "chrf corruption_loss"),
        ({"samples": 4}, "diversity corruption_loss kl", "nll chrf"),
        ({"max_length": 60}, "", "nll chrf"),
        ({"max_length": 5, "below_references": True}, "chrf repetition", "nll cut_outputs"),
        ({"lowercase": True}, "chrf exact_match", "cider nll"),
        ({"tokenize": "zh"}, "sacrebleu cider", "chrf nll"),
        ({"judge": 7}, "regret", "nll"),
        ({"measures": {"mine": f"M@{FILE}", "nll": f"N@{FILE}"}}, "mine nll", "chrf"),
    ],
)
def test_two_results_share_only_the_measures_that_mean_the_same(other, left_out, kept):
    for found in (
        identity.unshared(scores(), scores(**other)),
        identity.unshared(scores(**other), scores()),
    ):
        assert set(left_out.split()) <= found.keys()
        assert not found.keys() & set(kept.split())


def test_what_neither_sampling_nor_the_limit_touched_is_shared():
    exact = {"estimates": {"kl": {"method": "enumerated"}}, "cut_outputs": 0.0}
    short = scores(samples=4, max_length=5, below_references=True)
    assert not identity.unshared(scores() | exact, short | exact).keys() & {"kl", "chrf"}


def test_bits_per_byte_is_not_shared_with_another_tokeniser_that_loses_text():
    lossy = scores() | {"lost_text": 0.05}
    assert "bits_per_byte" in identity.unshared(lossy, scores(vocabulary="w"))
    assert not identity.unshared(lossy, lossy)
