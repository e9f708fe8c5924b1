import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

import ssjax
from ssjax._src.errors import UserError
from tests.core import toys
from tests.core.toys import END, KEY, PAD, START, A, B, Z, assert_close, bigram, chances, run

ROWS, LENGTH = 12, 4
WEIGHTS = toys.rnn_weights(batch=ROWS)


def every_sentence(row):
    """Each possible result for a row of the toy RNN, with its log-probability, in NumPy."""
    found = {}
    for words in itertools.product(range(END, 6), repeat=LENGTH):
        words = words[: words.index(END) + 1] if END in words else words
        state, total = WEIGHTS["first"][row], 0.0
        for last, token in zip((START, *words), words, strict=False):
            state = np.tanh(state @ WEIGHTS["recur"] + WEIGHTS["embed"][last])
            logits = (state @ WEIGHTS["read"])[END:]
            total += logits[token - END] - np.log(np.exp(logits).sum())
        found[words] = total
    return found


def sentences(decoded):
    return [tuple(np.trim_zeros(row, "b")) for row in decoded.tokens.tolist()]


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_equals_brute_force(penalty):
    decoder = toys.rnn(WEIGHTS)
    found = run(
        lambda: ssjax.beam_search(decoder, length=LENGTH, beams=121, length_penalty=penalty)
    )
    for row, sentence in enumerate(sentences(found)):
        scores = every_sentence(row)
        assert sentence == max(scores, key=lambda words: scores[words] / len(words) ** penalty)
        assert found.log_prob[row] == pytest.approx(scores[sentence], abs=1e-4)


def test_a_batch_gives_each_row_its_own_result():
    @jax.jit
    def search(first):
        return ssjax.beam_search(toys.rnn({**WEIGHTS, "first": first}), length=LENGTH, beams=2)

    together = sentences(search(WEIGHTS["first"]))
    assert together == [sentences(search(first[None]))[0] for first in WEIGHTS["first"]]
    assert len(set(together)) > 2


def test_one_beam_is_greedy():
    decoder = toys.rnn(WEIGHTS)
    greedy = run(lambda: ssjax.greedy_decode(decoder, length=LENGTH))
    assert_close(run(lambda: ssjax.beam_search(decoder, length=LENGTH, beams=1)), greedy)


def test_when_no_beam_ends_the_best_full_length_caption_wins():
    table = chances({START: {A: 0.6, B: 0.4}, A: {A: 0.5, B: 0.5}, B: {Z: 1}, Z: {Z: 1}})
    table[:, END] = -np.inf
    found = run(lambda: ssjax.beam_search(bigram(table, 1), length=3, beams=3))
    assert found.tokens.tolist() == [[B, Z, Z]]
    assert found.log_prob[0] == pytest.approx(np.log(0.4), abs=1e-5)


def test_greedy_decoding_skips_pad_and_start_and_pads_after_the_end():
    table = chances({START: {PAD: 0.5, START: 0.3, A: 0.15, B: 0.05}, A: {END: 1}, END: {Z: 1}})
    found = run(lambda: ssjax.greedy_decode(bigram(table, 1), length=4))
    assert found.tokens.tolist() == [[A, END, PAD, PAD]]
    assert found.log_prob[0] == pytest.approx(np.log(0.75), abs=1e-5)


def test_samples_follow_the_model():
    count, scores = 5000, every_sentence(0)
    weights = {**WEIGHTS, "first": WEIGHTS["first"][[0] * count]}
    found = run(lambda w: ssjax.sample_decode(KEY, toys.rnn(w), length=LENGTH), weights)
    drawn = sentences(found)
    assert_close(found.log_prob, np.array([scores[sentence] for sentence in drawn]))
    seen = np.array([drawn.count(sentence) for sentence in scores])
    expected = count * special.softmax(np.float64(list(scores.values())))
    common = expected > 5
    pooled = ([*x[common], x[~common].sum()] for x in (seen, expected))
    assert stats.chisquare(*pooled).pvalue > 0.01


def test_no_beams_is_refused():
    with pytest.raises(UserError, match="beams must be at least 1"):
        ssjax.beam_search(toys.rnn(WEIGHTS), length=3, beams=0)


def test_an_ended_hypothesis_wins_even_after_it_was_pushed_out_of_the_beam():
    # "z end" has 0.3. Two prefixes of 0.35 displace it, and then split into sentences of 0.0875.
    rows = {START: {Z: 1}, Z: {END: 0.3, A: 0.7}, A: {6: 0.5, 7: 0.5}}
    rows |= {last: dict.fromkeys(range(8, 12), 0.25) for last in (6, 7)}
    rows |= {last: {END: 1} for last in range(8, 12)}
    found = run(lambda: ssjax.beam_search(bigram(chances(rows, 12), 1), length=6, beams=2))
    assert sentences(found) == [(Z, END)]
    assert found.log_prob[0] == pytest.approx(np.log(0.3), abs=1e-5)


@pytest.mark.parametrize(("penalty", "length"), [(100.0, LENGTH), (1e6, LENGTH), (-100.0, 1)])
def test_a_huge_penalty_gives_the_likeliest_sentence_of_the_length_it_favours(penalty, length):
    decoder = toys.rnn(WEIGHTS)
    found = run(
        lambda: ssjax.beam_search(decoder, length=LENGTH, beams=200, length_penalty=penalty)
    )
    for row, sentence in enumerate(sentences(found)):
        scores = {words: p for words, p in every_sentence(row).items() if len(words) == length}
        assert sentence == max(scores, key=scores.get)
        assert found.log_prob[row] == pytest.approx(scores[sentence], abs=1e-4)


@jax.jit
def search_table(table):
    return ssjax.beam_search(bigram(table, 1), length=3, beams=20, length_penalty=1.0)


def test_a_prefix_with_no_way_on_is_dropped_from_the_beam():
    table = chances({START: {A: 0.9, B: 0.1}, B: {END: 1}})
    table[A] = -np.inf
    found = search_table(table)
    assert sentences(found) == [(B, END)]
    assert found.log_prob[0] == pytest.approx(np.log(0.1), abs=1e-5)


@pytest.mark.parametrize(("last", "logit"), [(A, np.nan), (START, -np.inf)])
def test_a_search_with_nan_logits_or_nothing_possible_has_a_log_prob_of_nan(last, logit):
    table = chances({START: {A: 0.9, END: 0.1}})
    table[last] = logit
    assert np.isnan(search_table(table).log_prob[0])
