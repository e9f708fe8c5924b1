"""Recovery KL, against values worked out by hand and against sums over every history."""

import collections
import dataclasses
import functools
import itertools
import math

import jax.numpy as jnp
import numpy as np
import pytest

import ssjax
from ssjax._src.core.decoder import Specials, next_token_log_probs
from ssjax._src.inference.runner import Trained
from ssjax._src.measures.recovery import MIXTURE, send_through, with_spare_column
from ssjax._src.tasks.automaton import Automaton
from ssjax._src.tasks.channel import Channel, posterior
from ssjax._src.tasks.oracle import oracle, tabulate
from tests.core.toys import run
from tests.measures.subjects import scores_of, subject_of
from tests.measures.test_distribution import END, Table, setting, walker

pytestmark = pytest.mark.usefixtures("optimised")
SAMPLES = 2048


def measured(task, model=None):
    corpus, runner, truth = setting(task)
    subject = subject_of(corpus, runner, model or truth, samples=SAMPLES)
    return scores_of(subject, "recovery", "recovery_kl")


@dataclasses.dataclass(frozen=True)
class Around:
    """A model that is made from a task's oracle, and from one number."""

    task: str
    make: object

    def steps_after(self, prompt):
        return 10**6

    def decoder(self, number, source, *, length):
        arcs = setting(self.task)[1].split.truth.arcs_of(np.zeros(len(source), int))
        return self.make(oracle(arcs, len(setting(self.task)[0].vocabulary)), number)


def guesser(truth, doubt):
    """Gives the oracle's likeliest token all but `doubt` for each other valid token."""

    def readout(chances):
        best = jnp.arange(chances.shape[1]) == chances.argmax(1, keepdims=True)
        others = (chances > 0).sum(1, keepdims=True) - 1
        return jnp.log(jnp.where(best, 1 - others * doubt, (chances > 0) * doubt))

    return dataclasses.replace(truth, readout=readout)


@functools.cache
def of_the_oracle():
    return measured("walk")


def test_the_oracle_scores_0_after_substitutions_and_has_no_slips_of_its_own():
    scores = of_the_oracle()
    by_distance, counts = scores["recovery_kl_by_distance"], scores["recovery_kl_counts"]
    assert scores["recovery_kl"] == 0
    assert by_distance["substitute"] == by_distance["burst"] == [0, 0, 0]
    assert counts["substitute"][0] == SAMPLES
    for kind in ("own", "own_hot"):
        assert counts[kind] == [0, 0, 0]
        assert np.isnan(by_distance[kind]).all()
    # It takes an inserted word for a slip, and so rules out the next word's first stride.
    assert by_distance["insert"][0] == math.inf


def test_a_guess_at_one_valid_token_has_full_recovery_and_a_large_recovery_kl():
    doubt = 1e-6
    scores = measured("walk", Trained(Around("walk", guesser), np.float32(doubt)))
    assert scores["recovery"] == pytest.approx(1)
    # After a slip the truth is ¼, ½, ¼. The first word of a walk cannot be wrong.
    assert scores["recovery_kl"] == pytest.approx(
        0.5 * math.log(0.5) + 0.5 * math.log(0.25 / doubt), abs=1e-4
    )


def test_a_uniform_model_s_recovery_kl_is_its_entropy_less_the_oracle_s():
    scores = measured("walk", Trained(Table(), np.ones((12, 19, 19), np.float32)))
    first = {kind: values[0] for kind, values in scores["recovery_kl_by_distance"].items()}
    # Three slips in a row and one more stride: 4 to 8 places on, as 1, 4, 6, 4, 1 in 16.
    burst = -sum(n / 16 * math.log(n / 16) for n in (1, 4, 6, 4, 1))
    entropies = {"substitute": 1.5 * math.log(2), "burst": burst}
    entropies |= {"insert": math.log(2), "delete": math.log(2)}
    for kind, entropy in entropies.items():
        assert first[kind] == pytest.approx(math.log(17) - entropy, abs=1e-5), kind


def test_a_walker_s_own_slips_are_counted_and_judged_by_the_slip_rule():
    # Its only slip is a stride of 3, after which it gives x + 4 alone of x + 2 to x + 4.
    floor, model = 1e-12, walker(0.05)
    scores = measured("walk", Trained(Table(), model.parameters + np.float32(floor)))
    after = 0.25 * math.log(0.25 / floor) + 0.5 * math.log(0.5 / floor)
    after += 0.25 * math.log(0.25 / 0.475)
    hot = math.sqrt(0.05) / (math.sqrt(0.05) + 2 * math.sqrt(0.475))
    for kind, chance in (("own", 0.05), ("own_hot", hot)):
        slips, last = 1 - (1 - chance) ** 9, (1 - chance) ** 8 * chance
        count = scores["recovery_kl_counts"][kind][0]
        assert count / SAMPLES == pytest.approx(slips, abs=0.04)
        # After a slip on the last word it ends, as the oracle does.
        value = scores["recovery_kl_by_distance"][kind][0]
        assert value == pytest.approx(after * (1 - last / slips), rel=0.04)


def test_the_channel_s_posterior_scores_0_on_mixed_damage_and_the_slip_rule_does_not():
    exact = Around("walk", lambda truth, _: posterior(truth, MIXTURE, 16))
    scores = measured("walk", Trained(exact, np.float32(0)))
    assert scores["recovery_kl_by_distance"]["mixed"] == pytest.approx([0, 0, 0], abs=1e-6)
    # A walk has ten turns, and a deletion at the last one shows the end.
    assert scores["recovery_kl_counts"]["mixed"][0] / SAMPLES == pytest.approx(0.81, abs=0.04)
    assert of_the_oracle()["recovery_kl_by_distance"]["mixed"][0] == math.inf


NUMBERS, CHANNEL, TURNS = {"a": 3, "b": 4, "c": 5}, Channel(0.2, 0.1, 0.15), 4
SENTENCES = {"": 0.05, "a": 0.1, "ab": 0.25, "abca": 0.2, "bb": 0.15, "cab": 0.25}
TREE = Automaton(
    ssjax.Task(
        start=None,
        moves=lambda rest: (
            [(text[:1] or None, chance, text[1:]) for text, chance in SENTENCES.items()]
            if rest is None
            else [(rest[:1] or None, 1.0, rest[1:])]
        ),
    )
)


def histories():
    """The chance of each run of words that can arrive, together with the next true token."""
    joint = collections.defaultdict(lambda: np.zeros(6))

    def go_on(arrived, rest, chance):
        joint[arrived][rest[0]] += chance
        if len(arrived) == TURNS:
            return
        turns = [(word, rest, CHANNEL.insertion / 3) for word in (3, 4, 5)]
        if rest[0] != END:
            turns.append((rest[0], rest[1:], 1 - sum(CHANNEL)))
            turns += [(w, rest[1:], CHANNEL.substitution / 2) for w in (3, 4, 5) if w != rest[0]]
            turns += [(rest[1], rest[2:], CHANNEL.deletion)] * (rest[1] != END)
        for word, left, share in turns:
            go_on((*arrived, word), left, chance * share)

    for text, chance in SENTENCES.items():
        go_on((), (*(NUMBERS[word] for word in text), END), chance)
    return joint


def test_the_posterior_is_the_sum_over_every_history():
    rows = np.array([(*words, 0) for words in itertools.product((3, 4, 5), repeat=TURNS)])
    truth = oracle(tabulate([TREE] * len(rows), NUMBERS), 6)
    found = np.exp(run(lambda: next_token_log_probs(posterior(truth, CHANNEL, 3), rows)))
    joint = histories()
    expected = np.array([[joint[tuple(row[:t])] for t in range(TURNS + 1)] for row in rows])
    np.testing.assert_allclose(found, expected / expected.sum(-1, keepdims=True), atol=1e-6)


def test_mixed_damage_is_drawn_from_the_channel_that_judges_it():
    random, count = np.random.RandomState(0), 200_000
    table = np.array([[*map(NUMBERS.get, text), END, 0, 0, 0, 0][:5] for text in SENTENCES])
    clean = with_spare_column(table[random.choice(6, count, p=list(SENTENCES.values()))], 0)
    damage = send_through(random, CHANNEL, clean, np.array([3, 4, 5]), Specials())
    # A row is left out if no word of it was damaged. It may still have lost its last word.
    keep, lost = 1 - sum(CHANNEL), CHANNEL.deletion
    for words, chances in histories().items():
        if not words:
            continue
        spared = 0.0
        for text, chance in SENTENCES.items():
            true, n = tuple(map(NUMBERS.get, text)), len(text)
            if true[: len(words)] == words:
                spared += chance * keep**n * (1 - CHANNEL.insertion)
                spared += chance * keep ** (n - 1) * lost * (len(words) < n)
        drawn = (damage.tokens[:, : len(words)] == words).all(1).sum() / count
        expected = chances.sum() - spared
        assert drawn == pytest.approx(expected, abs=4.5 * math.sqrt(expected / count)), words
