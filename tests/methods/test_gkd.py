import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from etils import epath

import ssjax
from ssjax._src.core.decoder import next_token_log_probs
from ssjax._src.errors import UserError
from ssjax._src.methods.divergences import at_sample, divergence, on_top_k
from ssjax._src.runs import migrate
from ssjax._src.runs.identity import Identity, differences
from tests.core import toys
from tests.methods.corpora import loss_of, opened

P, Q = np.array([[0.7, 0.2, 0.1]]), np.array([[0.1, 0.3, 0.6]])
TABLE = {0.0: 1.101868, 0.1: 0.092674, 0.5: 0.230645, 0.9: 0.086497, 1.0: 1.002104}
REFERENCE = toys.references([6, 2, 4, 1], 6)
STUDENT = toys.rnn_weights()
TEACHER = jax.tree.map(lambda x: x[::-1].copy(), STUDENT)

of_one_step = jax.jit(jax.value_and_grad(lambda *arguments: divergence(*arguments).sum()))


def plain(q, p, beta):
    def kl(a, b):
        return (a[a > 0] * np.log(a[a > 0] / b[a > 0])).sum()

    m = beta * p + (1 - beta) * q
    if beta in (0, 1):
        return kl(q, p) if beta else kl(p, q)
    return beta * kl(p, m) + (1 - beta) * kl(q, m)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


@pytest.mark.parametrize("beta", TABLE)
def test_the_divergence_has_its_known_values(beta):
    value, _ = of_one_step(np.log(Q) + 3, np.log(P) - 2, beta)
    assert value == pytest.approx(TABLE[beta], abs=1e-6)


@pytest.mark.parametrize("beta", TABLE)
def test_its_gradient_equals_finite_differences_where_tokens_are_ruled_out(beta):
    logits, wanted = np.array([[[0.3, -np.inf, -1, 2, 0]], [[1, -np.inf, 0.5, -1, 0]]])
    if beta < 1:
        wanted[0, 4] = -np.inf
    if beta > 0:
        logits[0, 0] = -np.inf
    value, gradient = of_one_step(logits, wanted, beta)
    above, below = (
        np.array([plain(softmax(logits + h), softmax(wanted), beta) for h in step * np.eye(5)])
        for step in (1e-5, -1e-5)
    )
    assert value == pytest.approx(plain(softmax(logits), softmax(wanted), beta), abs=1e-6)
    np.testing.assert_allclose(gradient[0], (above - below) / 2e-5, atol=1e-6)


def test_a_divergence_that_is_not_finite_is_not_hidden():
    even, narrow = np.zeros((1, 3)), np.array([[0, 0, -np.inf]])
    assert of_one_step(even, narrow, 1.0)[0] == of_one_step(narrow, even, 0.0)[0] == np.inf
    assert np.isnan(of_one_step(even, even * np.nan, 0.5)[0])


@jax.jit
def step(lmbda, beta, seed):
    def total(student, teacher):
        loss = loss_of(
            opened("gkd"),
            toys.rnn(student),
            REFERENCE,
            teacher=toys.rnn(teacher),
            seed=seed,
            knobs={"lmbda": lmbda, "beta": beta},
        )
        return loss.total, loss

    return jax.grad(total, (0, 1), has_aux=True)(STUDENT, TEACHER)


@pytest.mark.parametrize("lmbda", [0.0, 1.0])
def test_at_beta_0_it_is_the_checkpoint_target_less_the_teacher_s_entropy(lmbda):
    keys = jax.random.split(jax.random.key(0), len(REFERENCE))

    def existing(student):
        feeding = {"feed": ssjax.coin_flip("sample"), "epsilon": 1 - lmbda}
        model, teacher = toys.rnn(student), toys.rnn(TEACHER)
        loss = ssjax.sequence_loss(keys, model, REFERENCE, **feeding, target=teacher)
        fed = ssjax.rollout(keys, model, REFERENCE, **feeding, open_ended=True)
        tokens = jnp.where(fed.mask, jnp.roll(fed.fed, -1, 1), toys.PAD)
        tokens = tokens.at[:, -1].set(jnp.where(fed.mask[:, -1], toys.END, toys.PAD))
        own = ssjax.sequence_loss(
            keys, teacher, tokens, feed=ssjax.teacher_forcing(), epsilon=1, target=teacher
        )
        return loss.total, (loss, own.total)

    expected, (other, entropy) = toys.run(jax.grad(existing, has_aux=True), STUDENT)
    (gradient, of_teacher), loss = step(lmbda, 0.0, 0)
    toys.assert_close(gradient, expected)
    toys.assert_close((loss.total, loss.tokens), (other.total - entropy, other.tokens))
    assert (loss.kept, loss.choices) == (other.kept, other.choices)
    assert not any(x.any() for x in of_teacher.values())


def test_lambda_is_each_row_s_chance_of_being_a_sample():
    kept = np.array([step(0.25, 0.5, seed)[1].kept for seed in range(400)])
    choices = np.array([5, 1, 3, 0])
    assert kept.mean() == pytest.approx(0.75 * choices.sum(), abs=0.4)
    assert kept.var() == pytest.approx(0.25 * 0.75 * (choices**2).sum(), rel=0.25)


@pytest.mark.parametrize("tail", [False, True])
def test_the_top_k_are_the_student_s_with_the_rest_lumped_or_left_out(tail):
    q, p = np.array([[[0.1, 0.4, 0, 0.3, 0.2]], [[0.5, 0.1, 0, 0.15, 0.25]]])
    kept = [np.array([[*x[0, [1, 3]], *[x[0, 0] + x[0, 4]] * tail]]) for x in (q, p)]
    with np.errstate(divide="ignore"):
        value, slope = jax.value_and_grad(
            lambda x: divergence(*on_top_k(x, jnp.log(p), 2, tail=tail), 0.3).sum()
        )(np.log(q))
    assert value == pytest.approx(plain(*(x / x.sum() for x in kept), 0.3), abs=1e-6)
    assert (np.abs(slope[0]) > 1e-6).tolist() == [tail, True, False, True, tail]


def test_the_sampled_token_s_gradient_is_on_average_that_of_the_reverse_kl():
    def expected(logits):
        return Q[0] @ at_sample(logits.repeat(3, 0), np.log(P).repeat(3, 0), np.arange(3))

    np.testing.assert_allclose(
        jax.grad(expected)(np.log(Q)), of_one_step(np.log(Q), np.log(P), 1.0)[1], atol=1e-6
    )


def test_the_log_has_the_entropy_and_the_overlap_along_the_rows():
    _, loss = step(0.0, 0.5, 0)
    q, p = (np.exp(next_token_log_probs(toys.rnn(x), REFERENCE)) for x in (STUDENT, TEACHER))
    real = REFERENCE != toys.PAD
    assert loss.extras["entropy"] == pytest.approx(scipy.special.entr(q)[real].sum(), rel=1e-5)
    assert loss.extras["teacher_overlap"] == pytest.approx(np.minimum(p, q)[real].sum(), rel=1e-5)
    assert loss.extras["sample_length"] == (0, 0)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"estimator": "sampled"}, "set method.options.lmbda=1 and method.options.beta=1"),
        ({"teacher": "start"}, "learns nothing from itself"),
        ({"teacher_update_rate": 0.1}, "set method.options.teacher=start"),
        ({"top_k": 1, "add_tail": False}, "top_k must be at least 2"),
        ({"teacher_prompt": "{target}"}, "needs a pretrained model"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, complaint):
    with pytest.raises(UserError, match=complaint):
        opened("gkd", **options)


def test_a_released_result_of_gkd_has_the_options_that_were_added_since(tmp_path):
    fields = {"method.kind": "gkd", "method.options.lmbda": 0.5, "method.options.beta": 0.5}
    old = {"format": 1, "config": fields, "scores": {}}
    was = migrate.result(old, epath.Path(tmp_path / "results/gkd/seed0.json"))["config"]
    now = Identity(config=opened("gkd").read)
    assert not differences(Identity(config=was), now)
    assert differences(Identity(config=fields), now)
