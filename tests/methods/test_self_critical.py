import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssjax
from ssjax._src.data.batches import Batch
from ssjax._src.errors import UserError
from ssjax._src.measures.rewards import open_reward
from ssjax._src.methods.seam import Decoders
from tests.core import toys
from tests.core.toys import END, PAD, A, B
from tests.methods.corpora import corpus_of, loss_of, opened

CORPUS = corpus_of([["a b", "a"], ["b b"], ["b a", "b"]], "ab", length=3)
REWARD = open_reward("reward", "cider", CORPUS, "13a")
WEIGHTS = jax.tree.map(lambda x: 0.5 * x, toys.rnn_weights(vocabulary=5, batch=3, width=3))
ROWS, SAMPLES, TRIALS, TEMPERATURE = 48, 3, 60, 0.7
ITEMS = np.arange(ROWS) % 3
EVERY = np.array(
    [
        [*words, END, PAD, PAD][:3]
        for count in range(4)
        for words in itertools.product((A, B), repeat=count)
    ]
)


def model(weights, items):
    return toys.rnn(weights | {"first": jnp.asarray(weights["first"])[items]})


def flat(tree):
    return jnp.concatenate([x.reshape(-1) for x in jax.tree.leaves(tree)])


@pytest.fixture(scope="module")
def exact():
    """Each item's log-probability of every sequence, and the expected reward's gradient."""
    items, tokens = np.repeat(np.arange(3), len(EVERY)), np.tile(EVERY, (3, 1))

    def expected_reward(weights):
        tempered = weights | {"read": weights["read"] / TEMPERATURE}
        log_q = ssjax.log_probs(model(tempered, items), tokens).sum(1)
        return jnp.exp(log_q) @ REWARD(tokens, items) / 3, log_q.reshape(3, -1)

    gradient, log_q = toys.run(jax.grad(expected_reward, has_aux=True), WEIGHTS)
    np.testing.assert_allclose(np.exp(log_q).sum(1), 1, atol=1e-5)
    return log_q, flat(gradient)


@pytest.fixture(scope="module", params=["leave_one_out", "greedy"])
def trials(request):
    """The baseline, and for each of many keys the gradient, the loss and the sequences scored."""
    options = {"baseline": request.param, "samples": SAMPLES, "temperature": TEMPERATURE}
    method, blank = opened("self_critical", CORPUS, **options), np.zeros((ROWS, 3))

    @jax.jit
    def draw(seed):
        keys, decoders = (
            jax.random.split(jax.random.key(seed), ROWS),
            Decoders(model=model(WEIGHTS, ITEMS)),
        )
        return method.samples(keys, decoders, Batch(blank, None, None), method.knobs(0), {})[0]

    def total(weights, seed, **drawn):
        loss = loss_of(method, model(weights, ITEMS), blank, seed=seed, **drawn)
        return loss.total, loss

    step, results = jax.jit(jax.grad(total, has_aux=True)), []
    for seed in range(TRIALS):
        batch = method.rewarded(Batch(blank, None, None, items=ITEMS), np.asarray(draw(seed)))
        found = step(WEIGHTS, seed, samples=batch.samples, rewards=batch.rewards)
        results.append((*jax.device_get(found), batch.samples.swapaxes(0, 1).reshape(-1, 3)))
    return request.param, results


def test_the_gradient_s_mean_is_the_gradient_of_expected_reward(trials, exact):
    gradients = np.array([-flat(gradient) / (ROWS * SAMPLES) for gradient, _, _ in trials[1]])
    error = gradients.std(0, ddof=1) / np.sqrt(TRIALS)
    assert np.all(np.abs(gradients.mean(0) - exact[1]) <= 4 * error + 1e-6)
    # So a factor of (K - 1) / K, from a sample in its own baseline, would show.
    assert np.max(np.abs(exact[1]) / (error + 1e-9)) > 20


def test_the_loss_weighs_each_sample_by_its_reward_less_the_baseline(trials, exact):
    baseline, ((_, loss, rows), *_) = trials
    rewards = REWARD(rows, np.resize(ITEMS, len(rows))).reshape(-1, ROWS)[:SAMPLES]
    drawn = rows.reshape(-1, ROWS, 3)[:SAMPLES]
    log_q = exact[0][ITEMS, (drawn[:, :, None] == EVERY).all(-1).argmax(-1)]
    if baseline == "greedy":
        greedy = toys.run(lambda: ssjax.greedy_decode(model(WEIGHTS, ITEMS), length=3))
        baselines = REWARD(greedy.tokens, ITEMS)
    else:
        baselines = np.array([np.delete(rewards, k, 0).mean(0) for k in range(SAMPLES)])
    np.testing.assert_allclose(loss.total, -((rewards - baselines) * log_q).sum(), rtol=1e-4)
    assert loss.tokens == (drawn != PAD).sum()
    np.testing.assert_allclose(np.divide(*loss.extras["reward"]), rewards.mean(), rtol=1e-5)


def test_runs_on_other_data_do_not_share_a_reward():
    assert opened("self_critical", CORPUS) == opened("self_critical", CORPUS)
    assert opened("self_critical", CORPUS) != opened("self_critical", corpus_of([["a"], ["b"]]))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"samples": 1}, "leaves no other sample"),
        ({"samples": 0, "baseline": "greedy"}, "samples must be from 1"),
        ({"temperature": 0}, "temperature must be above 0"),
        ({"baseline": "mean"}, "choose from leave_one_out, greedy"),
        ({"reward": "meteor"}, "choose from cider, bleu, valid, .*accuracy, or give FILE.py:NAME"),
        ({"tokenize": "klingon"}, "tokenize cannot be 'klingon'"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, complaint):
    with pytest.raises(UserError, match=complaint):
        opened("self_critical", CORPUS, **options)
