"""Renumbering the tokens changes no measure."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssjax
from ssjax._src import sharding
from ssjax._src.core.decoder import Specials
from ssjax._src.data.corpus import Corpus, Split, Truth
from ssjax._src.data.rows import Rows
from ssjax._src.data.vocabulary import Vocabulary
from ssjax._src.inference.runner import Oracle, Runner, Trained
from ssjax._src.measures import ensembles
from ssjax._src.measures.audit import audit
from ssjax._src.tasks.automaton import Automaton
from tests.measures.subjects import OF_THE_DISTRIBUTION, scores_of, subject_of
from tests.methods.replays import coin_replay

WORDS, LENGTH = ["a", "b", "c"], 5
RANDOM = np.random.RandomState(0)


def moves(state):
    """One to four words, none the same as the one before. After "c" only the end is wrong."""
    count, last = state
    following = [word for word in WORDS if word != last or last == "c"] if count < 4 else []
    following += [None] * (count == 4 or (count > 0 and last != "c"))
    return [(word, 1 / len(following), (count + 1, word)) for word in following]


AUTOMATON = Automaton(ssjax.Task(start=(0, None), moves=moves))
SENTENCES = [AUTOMATON.sample(RANDOM) for _ in range(64)]
TABLE = RANDOM.randn(LENGTH + 1, 6, 6).astype(np.float32)
TABLE[:, 1] = TABLE[:, 2]  # So that the start and the end can share an id.
LAYOUTS = {
    "permuted": (Specials(4, 5, 0), tuple(RANDOM.permutation(WORDS))),
    "the start is the end, and padding is past it": (Specials(4, 3, 3), ("c", "a", "b")),
}


@dataclasses.dataclass(frozen=True)
class Table:
    """A model that looks up its logits by position and last token. Other ids give NaN."""

    specials: Specials

    def steps_after(self, prompt):
        return 10**6

    def decoder(self, table, source, *, length):
        return ssjax.Decoder(
            state=jnp.zeros(len(source)),
            embed=lambda tokens: jnp.take(table, tokens, axis=1).swapaxes(0, 1),
            step=lambda state, inputs, position: (state, inputs[:, position]),
            readout=lambda features: features,
            **self.specials._asdict(),
        )


def setting(specials, words):
    vocabulary = Vocabulary(words, specials)
    split = Split(
        ids=range(64),
        result_ids=range(64),
        captions=[[" ".join(sentence)] for sentence in SENTENCES],
        encoded=Rows.unpadded(vocabulary.encode(SENTENCES, words=LENGTH - 1), specials.pad),
        truth=Truth(lambda: [AUTOMATON], vocabulary),
        specials=specials,
    )
    corpus = Corpus(
        vocabulary=vocabulary,
        source_kind="none",
        source_shape=(),
        length=LENGTH,
        fingerprint="",
        exact=True,
        loaders={"test": lambda: split},
    )
    # Damage picks a word by its place in this list, so every layout lists them alike.
    corpus.tokeniser.ordinary = np.array([vocabulary.numbers[word] for word in WORDS])
    usual = [Vocabulary(WORDS).names.index(name) for name in vocabulary.names]
    model = Trained(Table(specials), TABLE[:, usual][:, :, usual])
    runner = Runner(mesh=sharding.make_mesh(), split=corpus.split("test"), seed=0, batch_size=512)
    return corpus, runner, model


@functools.cache
def measures(specials, words):
    """What must agree to rounding, and what rests on draws, whose noise goes by id."""
    corpus, runner, model = setting(specials, words)
    vocabulary, oracle = corpus.vocabulary, Oracle(corpus.vocabulary.size)
    data, names = ensembles.references(runner, 64), OF_THE_DISTRIBUTION
    search = {"beams": 3, "length_penalty": 2.0}
    subject = subject_of(corpus, runner, model, samples=64, enumerate_limit=1000, **search)
    plain = ("nll", "exposure_gap", "length", "valid", *names)
    # A sample of the truth would differ between layouts, so the references are damaged.
    subject._kept[ensembles.sample_of_truth] = data
    whole = scores_of(subject, *plain, "recovery", "corruption_loss")
    exact = {name: whole[name] for name in plain}
    exact |= {name: whole[f"{name}_by_distance"] for name in ("recovery", "corruption_loss")}
    texts = list(subject.outputs)
    for target, judge in (("optimal_completion", oracle), ("reference", model)):
        replay = coin_replay("argmax", 0.5, target)
        found = audit(runner, model, judge, vocabulary, replay, presented=data, clean=data)
        exact[target] = [found[key] for key in ("contradictory", "threshold", "by_position")]
    texts += sorted(f"{pair['prefix']}: {pair['target']}" for pair in found["worst"])
    drawn = scores_of(subject_of(corpus, runner, model, samples=2048, enumerate_limit=0), *names)
    errors = {name: drawn["estimates"][name]["standard_error"] for name in names}
    return exact, texts, {name: (drawn[name], errors[name]) for name in names}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.slow
def test_other_ids_give_the_same_measures(layout):
    exact, texts, drawn = measures(*LAYOUTS[layout])
    usual, usual_texts, _ = measures(Specials(), tuple(WORDS))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), exact, usual)
    assert np.isfinite(usual["recovery"]["burst"][0] + usual["corruption_loss"]["burst"][0])
    assert texts == usual_texts
    for name, (value, error) in drawn.items():
        assert value == pytest.approx(usual[name], abs=4 * error + 0.01), name


def test_a_model_or_a_split_with_other_ids_than_the_vocabulary_s_is_refused():
    corpus, runner, _ = setting(*LAYOUTS["permuted"])
    with pytest.raises(ValueError, match="the model has pad=0 where pad=4 is in use"):
        scores_of(subject_of(corpus, runner, Trained(Table(Specials()), TABLE)), "nll")
    with pytest.raises(ValueError, match="the test split has"):
        dataclasses.replace(corpus, vocabulary=Vocabulary(WORDS)).split("test")


@pytest.mark.parametrize("specials", [Specials(2, 1, 2), Specials(0, 1, 9), Specials(0, -1, 2)])
def test_a_vocabulary_refuses_padding_that_is_the_end_and_ids_with_gaps(specials):
    with pytest.raises(ValueError, match="do not fit 3 words"):
        Vocabulary(WORDS, specials)
