"""What a model does after damage to its prefix, by kind of damage and distance from it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ssjax._src.core.decoder import Decoder, next_token_log_probs
from ssjax._src.core.randomness import host_random
from ssjax._src.measures import programs
from ssjax._src.measures.corruption import KINDS, Damage, WrongWord, corrupt
from ssjax._src.measures.ensembles import references, sample_of_truth
from ssjax._src.measures.runner import Runner
from ssjax._src.measures.seam import Estimate, Measure, Subject

DISTANCES = 3

# The headline, which is the step after one substitution, and every kind's means by distance.
Profile = tuple[Estimate, dict[str, list[float]]]


def _recovery(subject: Subject) -> Profile:
    """The mass on valid tokens, after words that are impossible where they stand.

    After a substitution, valid means under the slip rule. After an insertion or a deletion, it
    means valid after the same prefix without the damage.
    """
    assert subject.judge is not None
    runner, model, oracle = subject.runner, subject.model, subject.judge
    tokeniser, data = subject.tokeniser, subject.once(sample_of_truth)
    clean = np.pad(data.tokens, [(0, 0), (0, 1)], constant_values=tokeniser.pad)

    def impossible_words(items: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return runner(_impossible, [oracle], items, tokens)[..., tokeniser.ordinary]

    open_to_error = impossible_words(data.items, clean).sum(-1) > 0

    def wrong_word(
        rows: np.ndarray, tokens: np.ndarray, at: np.ndarray, chance: np.ndarray
    ) -> np.ndarray:
        counts = impossible_words(data.items[rows], tokens)[np.arange(len(rows)), at].cumsum(1)
        place = (counts > (chance * counts[:, -1])[:, None]).argmax(1)
        return np.where(counts[:, -1] > 0, tokeniser.ordinary[place], tokeniser.pad)

    def valid_mass(damage: Damage) -> np.ndarray:
        judged = clean[damage.rows] if damage.shift else damage.tokens
        shifts = np.full(len(judged), damage.shift)
        items = data.items[damage.rows]
        return runner(_valid_mass, [model, oracle], items, damage.tokens, judged, shifts)

    return _profile(runner, clean, open_to_error, wrong_word, valid_mass)


def _corruption_loss(subject: Subject) -> Profile:
    """The extra loss on the reference, after words drawn uniformly from the vocabulary."""
    runner, model = subject.runner, subject.model
    tokeniser, data = subject.tokeniser, references(runner, subject.settings.samples)
    clean = np.pad(data.tokens, [(0, 0), (0, 1)], constant_values=tokeniser.pad)
    before = runner.along(programs.losses, [model], data.items, clean)
    words = tokeniser.ordinary
    places = np.full(tokeniser.size, len(words))
    places[words] = np.arange(len(words))

    def wrong_word(
        rows: np.ndarray, tokens: np.ndarray, at: np.ndarray, chance: np.ndarray
    ) -> np.ndarray:
        place = (chance * (len(words) - 1)).astype(int)
        return words[place + (place >= places[tokens[np.arange(len(rows)), at]])]

    def extra_loss(damage: Damage) -> np.ndarray:
        after = runner.along(programs.losses, [model], data.items[damage.rows], damage.tokens)
        return after - np.roll(before[damage.rows], damage.shift, 1)

    return _profile(runner, clean, np.full(clean.shape, len(words) > 1), wrong_word, extra_loss)


def _profile(
    runner: Runner,
    clean: np.ndarray,
    open_to_error: np.ndarray,
    wrong_word: WrongWord,
    measure: Callable[[Damage], np.ndarray],
) -> Profile:
    headline, by_distance = Estimate(np.nan, np.nan), {}
    specials = runner.split.specials
    for number, kind in enumerate(KINDS):
        random = host_random(runner.seed, "eval", number)
        damage = corrupt(random, kind, clean, open_to_error, wrong_word, specials)
        if not len(damage.rows):
            continue
        values = measure(damage).astype(np.float64)
        distance = np.arange(clean.shape[1]) - damage.first[:, None]
        real = damage.tokens != specials.pad
        found = [values[(distance == d) & real] for d in range(DISTANCES)]
        by_distance[kind] = [each.mean() if len(each) else np.nan for each in found]
        if kind == "substitute":
            headline = Estimate(found[0].mean(), found[0].std() / np.sqrt(len(found[0])))
    return headline, by_distance


def _impossible(keys: programs.Keys, oracle: Decoder, tokens: jax.Array) -> jax.Array:
    return jnp.isneginf(next_token_log_probs(oracle, tokens))


def _valid_mass(
    keys: programs.Keys,
    model: Decoder,
    oracle: Decoder,
    fed: jax.Array,
    judged: jax.Array,
    shifts: jax.Array,
) -> jax.Array:
    valid = jnp.roll(jnp.isfinite(next_token_log_probs(oracle, judged)), shifts[0], axis=1)
    return jnp.where(valid, jnp.exp(next_token_log_probs(model, fed)), 0).sum(-1)


RECOVERY = Measure(
    "recovery",
    "recovery",
    "higher",
    lambda subject: subject.once(_recovery)[0],
    note="the mass on valid tokens after a corrupted prefix.",
    applies=lambda on: on.exact,
    details={"recovery_by_distance": lambda subject: subject.once(_recovery)[1]},
)
CORRUPTION_LOSS = Measure(
    "corruption_loss",
    "corruption loss",
    "lower",
    lambda subject: subject.once(_corruption_loss)[0],
    note="the extra nats after a corrupted prefix.",
    applies=lambda on: not on.exact,
    details={"corruption_loss_by_distance": lambda subject: subject.once(_corruption_loss)[1]},
)
