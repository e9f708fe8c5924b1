import numpy as np

import ssjax
from ssjax._src.core.decoder import next_token_log_probs
from tests.core.toys import END, PAD, A, run


def optimal_sets(reference, prefixes, size):
    """The optimal tokens at each position, which must share the mass equally."""
    q = np.exp(
        run(
            lambda r: next_token_log_probs(
                ssjax.optimal_completion(r, vocabulary_size=size), prefixes
            ),
            reference,
        )
    )
    np.testing.assert_allclose(q, (q > 0) / (q > 0).sum(-1, keepdims=True), atol=1e-6)
    return [[set(np.flatnonzero(step)) for step in row] for row in q]


def distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    swapped = distance(a[1:], b[1:]) + (a[0] != b[0])
    return min(swapped, distance(a[1:], b) + 1, distance(a, b[1:]) + 1)


def test_saturday_against_sunday_gives_the_published_table():
    number = {"$": END, "_": PAD} | {letter: A + n for n, letter in enumerate("SUNDAYTR")}
    reference, fed = (np.array([[number[c] for c in word]]) for word in ("SUNDAY$__", "SATURDAY$"))
    expected = ["S", "U", "UN", "UND", "N", "ND", "A", "Y", "$"]
    assert optimal_sets(reference, fed, 11) == [[{number[c] for c in step} for step in expected]]


def test_optimal_tokens_match_brute_force_edit_distances():
    random = np.random.RandomState(0)
    words = [random.randint(A, 6, row % 5).tolist() for row in range(30)]
    reference = np.array([[*y, END] + [PAD] * (4 - len(y)) for y in words])
    prefixes = random.randint(A, 6, (30, 5))
    for y, fed, found in zip(words, prefixes, optimal_sets(reference, prefixes, 6), strict=True):
        for step, tokens in enumerate(found):
            costs = [distance(fed[:step].tolist(), y[:j]) for j in range(len(y) + 1)]
            assert tokens == {[*y, END][j] for j, cost in enumerate(costs) if cost == min(costs)}
