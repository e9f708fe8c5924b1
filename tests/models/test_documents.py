"""Plain text: short documents that share rows, and the later windows of a long one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssjax
from ssjax._src.core.decoder import Specials, TokenRules, next_token_log_probs, retold
from ssjax._src.core.packing import Packing
from ssjax._src.models.architecture import Architecture
from ssjax._src.models.flax_modules import compiled_once
from tests.core import toys
from tests.core.toys import KEY, assert_close
from tests.models.tiny import trained_looking, write_tiny

# In blocks of 8 slots, texts lie within a block, end with one, and lie across a cut.
LENGTHS = [2, 1, 3, 2, 0, 1, 8, 1, 2, 1, 0, 1]


@pytest.fixture(scope="module", params=["transformer", "llama"])
def model(request, tmp_path_factory):
    """A model of plain text, and weights for it."""
    if request.param == "transformer":
        sizes = {"width": 8, "heads": 2, "vocabulary": 6}
        architecture = Architecture(kind="transformer", dropout=0.25, **sizes)
        return architecture, architecture.initial_parameters(0)
    folder = write_tiny(tmp_path_factory.mktemp("llama"), "llama", num_hidden_layers=1)
    sizes = {"lora_rank": 2, "vocabulary": 6, "rules": TokenRules(says_start=True)}
    architecture = Architecture(kind="pretrained", name=str(folder), dropout=0.25, **sizes)
    weights = architecture.initial_parameters(0)
    adapter = trained_looking({n: x for n, x in weights.items() if architecture.trains(n)})
    return architecture, jax.tree.map(np.float32, weights | adapter)


def test_shared_rows_hold_each_example_whole_and_in_order():
    def lay_out(lengths):
        packing = Packing.of(jnp.arange(8)[:, None] < lengths, 24)
        return packing.in_shared_rows().unpack(1 + 10 * packing.rows + packing.positions).T

    random = np.random.RandomState(0)
    batches = [x for x in random.choice([0, 1, 1, 2, 3, 8], (200, 10)) if x.sum() <= 24]
    for lengths, rows in zip(batches, toys.run(jax.vmap(lay_out), np.array(batches)), strict=True):
        assert np.count_nonzero(rows) == lengths.sum()
        for example in np.flatnonzero(lengths):
            ((row, first),) = np.argwhere(rows == 1 + 10 * example)
            expected = 1 + 10 * example + np.arange(lengths[example])
            np.testing.assert_array_equal(rows[row, first : first + len(expected)], expected)


def test_a_text_s_loss_and_gradient_do_not_depend_on_the_texts_that_share_its_row(model):
    (architecture, weights), keys = model, jax.random.split(KEY, len(LENGTHS))
    tokens = toys.references(LENGTHS, 8)
    assert Packing.of(jnp.asarray(tokens.T > 0), 24).in_shared_rows().mask.shape == (8, 5)

    def loss(weights, tokens, factors, capacity):
        decoder = architecture.decoder(weights, np.zeros(12, int), length=8, dropout_keys=keys)
        options = {"feed": ssjax.teacher_forcing(), "epsilon": 1.0, "weights": factors}
        return ssjax.sequence_loss(keys, decoder, tokens, capacity=capacity, **options).total

    both = compiled_once(jax.value_and_grad(loss), static_argnums=3)
    factors = np.random.RandomState(0).randn(*tokens.shape).astype(np.float32)
    assert_close(both(weights, tokens, factors, 24), both(weights, tokens, factors, None), 1e-3)
    is_third = np.arange(12)[:, None] == 2
    others = np.where(is_third, tokens, toys.references([3, 2, 3, 1, *LENGTHS[4:]], 8))
    assert_close(*(both(weights, x, factors * is_third, 24) for x in (tokens, others)))


def test_a_later_window_reads_the_token_before_it_in_place_of_the_start(model):
    (architecture, weights), tokens = model, toys.references([3, 3, 3], 3)
    source = np.array([0, 1 + toys.Z, 1 + toys.A])

    def stepped(weights):
        """Fed by hand, in a model for which the first input is like any other."""
        options = architecture.abilities.options()
        decoder = architecture.model.decoder(weights, jnp.zeros(3, int), length=3, **options)
        fed = jnp.column_stack([np.array([toys.START, toys.Z, toys.A]), tokens[:, :-1]]).T
        _, features = jax.lax.scan(
            lambda state, now: decoder.step(state, decoder.embed(now[0]), now[1]),
            decoder.state,
            (fed, jnp.arange(3)),
        )
        return jax.vmap(decoder.readout, 1)(features)[..., toys.END :]

    def routes(weights):
        decoder = architecture.decoder(weights, source, length=3)
        other_start = retold(decoder, Specials(start=toys.END), decoder.rules)
        soft = ssjax.rollout(KEY, decoder, tokens, feed=ssjax.soft_mix(), epsilon=1.0).logits
        wrapped = ssjax.guard(decoder, threshold=1e-30), other_start
        found = [soft, *(next_token_log_probs(each, tokens) for each in (decoder, *wrapped))]
        return [jax.nn.log_softmax(x[..., toys.END :]) for x in found]

    expected = jax.nn.log_softmax(compiled_once(stepped)(weights))
    assert np.abs(expected[0, 0] - expected[1, 0]).max() > 0.01
    assert_close(compiled_once(routes)(weights), [expected] * 4, 1e-3)


def test_a_user_s_model_gets_zeros_and_its_sequence_reads_the_token_before():
    class Echo:
        """It favours the token that it was fed."""

        def shapes(self):
            return {"table": jax.ShapeDtypeStruct((6, 6), "float32")}

        def initial(self, seed, name):
            return 9 * np.eye(6)

        def decoder(self, weights, source):
            return ssjax.Decoder(
                state=source,
                embed=lambda tokens: weights["table"][tokens],
                step=lambda state, inputs, position: (state, inputs),
                sequence=lambda inputs: inputs,
                readout=lambda features: features,
            )

    def first_tokens(weights):
        decoder = architecture.decoder(weights, np.array([1 + toys.Z, 1 + toys.B]), length=2)
        by_pass = next_token_log_probs(decoder, toys.references([2, 2], 2))[:, 0].argmax(1)
        return decoder.state, by_pass, ssjax.beam_search(decoder, length=1, beams=2).tokens[:, 0]

    architecture = Architecture(kind=Echo, vocabulary=6)
    found = toys.run(first_tokens, architecture.initial_parameters(0))
    assert np.array(found).tolist() == [[0, 0], [toys.Z, toys.B], [toys.Z, toys.B]]
