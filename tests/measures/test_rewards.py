import collections
import dataclasses

import numpy as np
import pytest
import sacrebleu

from ssjax._src.errors import UserError
from ssjax._src.measures.rewards import open_reward
from tests.methods.corpora import corpus_of

WORDS = ["a", "dog", "cat", "runs", "with", "ball"]
RANDOM = np.random.RandomState(0)
CAPTIONS = [
    [" ".join(RANDOM.choice(WORDS, RANDOM.randint(1, 9))) for _ in range(RANDOM.randint(1, 5))]
    for _ in range(12)
]
CORPUS = corpus_of(CAPTIONS, WORDS, length=7)
# Other items' references, the items' own, an empty text, and one that never ends.
TOKENS = np.concatenate([CORPUS.split("train").tokens] * 2 + [[[2] + [0] * 6, [3, 4] * 3 + [5]]])
ITEMS = np.concatenate([CORPUS.split("train").items[::-1], CORPUS.split("train").items, [3, 0]])
DRAWN = [["END" if t == 2 else WORDS[t - 3] for t in row if t] for row in TOKENS]
ENDED = [[[*text.split(), "END"] for text in item] for item in CAPTIONS]


def ngrams(words, n):
    return collections.Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))


def cider_d(candidate, references):
    """As in Vedantam et al. 2015, with dense vectors."""
    cosines = []
    for n in (1, 2, 3, 4):
        for reference in references:
            keys = list(ngrams(candidate, n) | ngrams(reference, n))
            items = [sum(any(g in ngrams(r, n) for r in item) for item in ENDED) for g in keys]
            idf = np.log(len(ENDED) / np.maximum(items, 1))
            c, r = (idf * [ngrams(text, n)[g] for g in keys] for text in (candidate, reference))
            norms = np.linalg.norm(c) * np.linalg.norm(r)
            penalty = np.exp(-((len(candidate) - len(reference)) ** 2) / 72)
            cosines.append(penalty * np.minimum(c, r) @ r / norms if norms else 0)
    return 10 * np.mean(cosines)


def test_the_cider_reward_is_cider_d_with_the_training_frequencies_and_the_end_as_a_word():
    assert any("END" not in words for words in DRAWN)
    expected = [cider_d(words, ENDED[item]) for words, item in zip(DRAWN, ITEMS, strict=True)]
    reward = open_reward("reward", "cider", CORPUS, "13a")
    np.testing.assert_allclose(reward(TOKENS, ITEMS), expected, atol=1e-12)
    # Unlike the score of a split, it does not depend on what else is being scored.
    np.testing.assert_allclose(reward(TOKENS[-2:-1], ITEMS[-2:-1]), expected[-2], atol=1e-12)


def test_the_bleu_reward_is_sacrebleu_s_with_one_added():
    scorer = sacrebleu.BLEU(tokenize="none", smooth_method="add-k", effective_order=True)
    expected = [
        scorer.sentence_score(" ".join(words), [" ".join(r) for r in ENDED[item]]).score / 100
        for words, item in zip(DRAWN, ITEMS, strict=True)
    ]
    found = open_reward("reward", "bleu", CORPUS, "13a")(TOKENS, ITEMS)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def own(tmp_path, compute, better='"higher"', corpus=CORPUS):
    path = tmp_path / "mine.py"
    path.write_text(f'from ssjax import lab\nM = lab.Measure("m", "m", {better}, {compute})\n')
    return open_reward("reward", f"{path}:M", corpus, "13a")(TOKENS, ITEMS)


def test_a_measure_sees_each_sample_with_its_item_and_is_negated_if_lower_is_better(tmp_path):
    compute = (
        "lambda s: s.sources + [len(r) / len(o + ' ') for o, r in zip(s.outputs, s.references)]"
    )
    texts = [" ".join(word for word in words if word != "END") for words in DRAWN]
    expected = [10 * i + len(CAPTIONS[i]) / (len(t) + 1) for t, i in zip(texts, ITEMS, strict=True)]
    np.testing.assert_allclose(own(tmp_path, compute, '"lower"'), np.negative(expected))


def test_a_measure_sees_the_columns_of_each_sample_s_item(tmp_path):
    split = dataclasses.replace(CORPUS.split("train"), columns=[{"n": n * n} for n in range(12)])
    corpus = dataclasses.replace(CORPUS, loaders={"train": lambda: split})
    found = own(tmp_path, "lambda s: [row['n'] for row in s.columns]", corpus=corpus)
    np.testing.assert_array_equal(found, ITEMS**2)


@pytest.mark.parametrize(
    ("compute", "better", "complaint"),
    [
        ("lambda s: 1.0", '"higher"', "a number for each output"),
        ("lambda s: [1.0] * len(s.ids)", "None", 'needs better="higher"'),
        ("lambda s: [float('nan')] * len(s.ids)", '"higher"', "must be finite"),
        ("lambda s: s.samples", '"higher"', "cannot run a model"),
        ("len, applies=lambda on: on.judged", '"higher"', "needs a judge"),
    ],
)
def test_a_measure_that_cannot_be_a_reward_is_refused(tmp_path, compute, better, complaint):
    with pytest.raises(UserError, match=complaint):
        own(tmp_path, compute, better)


def test_a_score_against_references_is_refused_where_it_says_nothing():
    with pytest.raises(UserError, match="this data has no source"):
        open_reward("reward", "bleu", corpus_of([["a"], ["b"]], source_kind="none"), "13a")
    with pytest.raises(UserError, match="always 0 with one training item"):
        open_reward("reward", "cider", corpus_of([["a", "b"]]), "13a")


def test_a_score_of_a_corpus_rewards_each_sample_as_a_corpus_of_its_own():
    corpus = dataclasses.replace(CORPUS, source_kind="source")
    texts = [" ".join(word for word in words if word != "END") for words in DRAWN]
    expected = [
        sacrebleu.sentence_chrf(text, CAPTIONS[item]).score
        for text, item in zip(texts, ITEMS, strict=True)
    ]
    chrf, wer = (open_reward("reward", x, corpus, "13a")(TOKENS, ITEMS) for x in ("chrf", "wer"))
    np.testing.assert_allclose(chrf, expected, atol=1e-9)
    assert (wer.max(), wer[-2]) == (0, -1)
