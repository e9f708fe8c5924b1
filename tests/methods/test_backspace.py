import collections

import jax
import numpy as np
import pytest

from ssjax._src.core.backspace import survivors, with_backspace
from ssjax._src.core.decoder import Specials
from ssjax._src.data.batches import Batch
from ssjax._src.inference.decoding import tempered_sample
from ssjax._src.inference.wrappers import OnlySampled
from ssjax._src.methods.backspace import typed
from ssjax._src.methods.building import open_method
from ssjax._src.methods.seam import Decoders
from ssjax._src.settings.fields import build
from tests.core.cached import Cached
from tests.core.toys import END, KEY, PAD, START, A, B, Z, bigram, chances, run

BACK, RATE, ROWS = START, 0.3, 40_000
WORDS = {A: 0.7, B: 0.25, Z: 0.05}
TABLE = chances(
    {
        START: {A: 0.6, B: 0.4},
        A: {END: 0.9, BACK: 0.1},
        B: {END: 0.5, BACK: 0.5},
    }
)


@pytest.fixture(scope="module")
def typing():
    """Texts of one word in the exact shares of `WORDS`, typed with mistakes."""
    words = np.repeat(list(WORDS), [round(ROWS * share) for share in WORDS.values()])
    reference = np.stack([words, np.full(ROWS, END), np.full(ROWS, PAD)], 1)
    keys = jax.random.split(KEY, ROWS)
    return reference, *run(lambda k, y: typed(k, bigram(TABLE, ROWS), y, RATE), keys, reference)


def surviving_texts(tokens, counted):
    """Each text's probability under the best model, which counts what followed each prefix."""
    counts = collections.defaultdict(collections.Counter)
    rows, repeats = np.unique(np.stack([tokens, counted], 1), axis=0, return_counts=True)
    for (row, scored), repeat in zip(rows.tolist(), repeats, strict=True):
        for at in np.flatnonzero(scored):
            counts[tuple(row[:at])][row[at]] += repeat
    texts, open_paths = collections.Counter(), [((), (), 1.0)]
    while open_paths:
        path, text, chance = open_paths.pop()
        for token, count in counts[path].items():
            onward = chance * count / counts[path].total()
            if token == END:
                texts[text] += onward
            else:
                open_paths.append(
                    ((*path, token), text[:-1] if token == BACK else (*text, token), onward)
                )
    return texts


def test_mistakes_come_at_their_rate_and_the_reference_survives_them(typing):
    reference, tokens, wrong = typing
    np.testing.assert_array_equal(run(lambda x: survivors(x, Specials(), 3), tokens), reference)
    np.testing.assert_array_equal(np.roll(wrong, 1, 1), tokens == BACK)
    assert wrong.sum() / (2 * ROWS) == pytest.approx(RATE, abs=0.005)
    instead_of_a = tokens[wrong[:, 0] & (reference[:, 0] == A), 0]
    assert np.bincount(instead_of_a)[A:] / len(instead_of_a) == pytest.approx(
        [0, 0.5, 0.5], abs=0.02
    )


def test_if_wrong_words_are_scored_what_survives_is_the_data(typing):
    _, tokens, _ = typing
    texts = surviving_texts(tokens, tokens != PAD)
    assert texts == pytest.approx({(word,): share for word, share in WORDS.items()})


def test_if_they_are_masked_rare_words_are_taken_back_too_often(typing):
    _, tokens, wrong = typing
    texts = surviving_texts(tokens, (tokens != PAD) & ~wrong)
    # A first word x is drawn from P. It looks like a mistake in the ratio of these two weights,
    # of which the second leaves out the masked mistakes that would have followed it.
    mistaken = {x: RATE * (1 - share) / 2 for x, share in WORDS.items()}
    meant = {x: (1 - RATE) * share * (1 - RATE) for x, share in WORDS.items()}
    erased = {x: WORDS[x] * mistaken[x] / (mistaken[x] + meant[x]) for x in WORDS}
    expected = {
        (y,): share - erased[y] + sum(erased[x] * share / (1 - WORDS[x]) for x in WORDS if x != y)
        for y, share in WORDS.items()
    }
    assert texts == pytest.approx(expected, abs=0.005)
    assert texts[Z,] < 0.6 * WORDS[Z]


@pytest.mark.parametrize("scored", [True, False])
def test_the_loss_is_that_of_the_typed_tokens_that_count(scored):
    table = np.random.RandomState(0).randn(6, 6).astype(np.float32)
    reference, keys = np.array([[A, B, END], [Z, END, PAD]] * 4), jax.random.split(KEY, 8)
    method = open_method(build({"method.kind": "backspace", "method.options.scored": scored}))

    def compute():
        model, knobs = bigram(table, 8), {"backspace_rate": 0.5}
        loss = method.loss(keys, Decoders(model=model), Batch(reference, None, None), knobs)
        return loss, typed(keys, model, reference, 0.5)

    loss, (tokens, wrong) = run(compute)
    log_q = table - np.log(np.exp(table[:, START:]).sum(1, keepdims=True))
    losses = -log_q[np.pad(tokens, [(0, 0), (1, 0)], constant_values=START)[:, :-1], tokens]
    counted = (tokens != PAD) & (scored | ~wrong)
    assert wrong.any()
    assert (loss.total, loss.tokens) == pytest.approx((losses[counted].sum(), counted.sum()))


def test_a_backspace_removes_the_last_token_that_stands_if_there_is_one():
    tokens = np.array(
        [
            [A, B, BACK, BACK, Z, END, PAD],
            [BACK, BACK, A, END, PAD, PAD, PAD],
            [A, B, Z, A, BACK, BACK, END],
            [A, B, Z, A, B, END, PAD],
        ]
    )
    expected = [[Z, END, PAD], [A, END, PAD], [A, B, END], [A, B, Z]]
    assert run(lambda: survivors(tokens, Specials(), 3)).tolist() == expected


def test_samples_are_of_the_text_that_survives():
    keys = jax.random.split(KEY, 4_000)
    outputs = open_method(build({"method.kind": "backspace"})).decode_outputs

    def sample(keys):
        model = bigram(TABLE, len(keys))
        return tempered_sample(keys, OnlySampled.of(model, model, outputs), np.ones(1), length=6)

    tokens = run(sample, keys)
    assert np.isin(tokens[:, 0], (A, B)).all()
    assert (tokens[:, 1:] == [END, PAD, PAD, PAD, PAD]).all()
    assert (tokens[:, 0] == A).mean() == pytest.approx(0.54 / (0.54 + 0.2), abs=0.02)


def test_a_model_with_no_spare_token_is_refused():
    with pytest.raises(ValueError, match="needs a spare token"):
        with_backspace(Cached("pretrained").decoder())
