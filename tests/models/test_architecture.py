import dataclasses
import functools

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec

import ssjax
from ssjax._src.core.decoder import next_token_log_probs
from ssjax._src.core.fast import products
from ssjax._src.errors import UserError
from ssjax._src.models import stack
from ssjax._src.models.architecture import Architecture
from tests.core import toys
from tests.core.toys import KEY, PAD, START, Z, assert_close, run

LENGTH = 5
REFERENCE = toys.references([5, 1, 4, 3], LENGTH)
KEYS = jax.random.split(KEY, 4)
COIN = ssjax.coin_flip()
RANDOM = np.random.RandomState(0)
SOURCES = {
    "none": ((), np.zeros(4, np.int32)),
    "features": ((3, 6), RANDOM.randn(4, 3, 6).astype(np.float16)),
    "image": ((6, 6, 3), RANDOM.randint(256, size=(4, 6, 6, 3)).astype(np.uint8)),
    "source": ((), toys.references([2, 4, 1, 3], 4)),
}
# Each kind with a source and a depth, so that few compilations reach every part.
KINDS = {"lstm": ("image", 2), "attention_lstm": ("features", 1), "transformer": ("features", 1)}
every_kind = pytest.mark.parametrize("kind", KINDS)


def plan_of(kind, source_kind=None, **changes):
    source_kind = source_kind or KINDS[kind][0]
    plan = Architecture(
        kind=kind,
        width=8,
        layers=KINDS.get(kind, (None, 1))[1],
        heads=2,
        dropout=0.25,
        tie_embeddings=kind == "transformer",
        vocabulary=7,
        source_kind=source_kind,
        source_shape=SOURCES[source_kind][0],
        source_vocabulary=6,
    )
    return dataclasses.replace(plan, **changes)


def decoder_of(plan, parameters, keys=KEYS, source=None):
    source = SOURCES[plan.source_kind][1] if source is None else source
    parameters, source = jax.device_put((parameters, source))
    return plan.decoder(parameters, source, length=LENGTH, dropout_keys=keys)


@functools.cache
def plain_scan(plan):
    def total(parameters, epsilon):
        decoder = decoder_of(plan, parameters)
        result = ssjax.rollout(KEY, decoder, REFERENCE, feed=COIN, epsilon=epsilon)
        return toys.step_losses(result, REFERENCE).sum(), result

    return jax.jit(jax.value_and_grad(total, has_aux=True))


def library_loss(plan, **settings):
    def total(parameters, epsilon):
        decoder = decoder_of(plan, parameters)
        return ssjax.sequence_loss(KEY, decoder, REFERENCE, epsilon=epsilon, **settings).total

    return jax.value_and_grad(total)


@every_kind
@pytest.mark.parametrize(("is_large", "capacity"), [(False, None), (True, 14)])
def test_the_fast_path_equals_the_plain_scan_with_dropout(kind, is_large, capacity, monkeypatch):
    plan = plan_of(kind)
    parameters, epsilons = plan.initial_parameters(0), (0.0, 0.5, 1.0)
    expected = [plain_scan(plan)(parameters, epsilon) for epsilon in epsilons]
    if is_large:  # Moving the thresholds lets both routes share one compiled scan.
        monkeypatch.setattr(products, "LARGE", 0)
        monkeypatch.setattr(products, "TILE", 1)
    fast = jax.jit(library_loss(plan, feed=COIN, capacity=capacity))
    for epsilon, ((total, _), gradient) in zip(epsilons, expected, strict=True):
        assert_close(fast(parameters, epsilon), (total, gradient))
    assert all(np.any(leaf) for leaf in jax.device_get(gradient).values())


@pytest.mark.parametrize("kind", ["lstm", "residual_attention_lstm"])
def test_a_modulated_lstm_s_fast_path_equals_its_scan_and_uses_every_weight(kind):
    plan = plan_of(kind, "features", layers=1, modulation=12)
    parameters = plan.initial_parameters(0)
    (total, _), gradient = plain_scan(plan)(parameters, 0.5)
    assert_close(
        run(library_loss(plan, feed=COIN, capacity=14), parameters, 0.5), (total, gradient)
    )
    assert np.abs(gradient["network/modulation/kernel"]).sum(0).min() > 0
    assert all(np.any(leaf) for leaf in jax.device_get(gradient).values())


@pytest.mark.parametrize(
    ("source_kind", "modulation"), [("features", 12), ("image", 12), ("source", 0)]
)
def test_residual_attention_that_reads_nothing_is_the_plain_lstm(source_kind, modulation):
    plain, attending = (
        plan_of(kind, source_kind, layers=1, modulation=modulation)
        for kind in ("lstm", "residual_attention_lstm")
    )

    def likelihood(plan, parameters):
        return run(lambda x: ssjax.log_probs(decoder_of(plan, x), REFERENCE), parameters)

    shared = plain.initial_parameters(0)
    weights = attending.initial_parameters(0) | shared
    expected, output = likelihood(plain, shared), "network/attention/output/kernel"
    assert not np.allclose(likelihood(attending, weights), expected, atol=1e-3)
    assert_close(likelihood(attending, weights | {output: 0 * weights[output]}), expected)


@every_kind
def test_epsilon_one_equals_teacher_forcing(kind):
    plan = plan_of(kind)
    parameters = plan.initial_parameters(0)
    (total, _), gradient = plain_scan(plan)(parameters, 1.0)
    forced = library_loss(plan, feed=ssjax.teacher_forcing(), capacity=13)
    assert_close(run(forced, parameters, 0.0), (total, gradient))


@every_kind
def test_a_model_that_always_says_z_is_fed_start_z_z_z(kind):
    plan = plan_of(kind)
    parameters = plan.initial_parameters(0)
    parameters["bias"][Z] = 100
    (_, result), _ = plain_scan(plan)(parameters, 0.0)
    assert np.asarray(result.fed)[0].tolist() == [START, Z, Z, Z, Z]


@every_kind
def test_as_many_passes_as_steps_equal_the_scan(kind):
    plan = plan_of(kind)
    parameters, settings = plan.initial_parameters(0), {"epsilon": 0.2, "passes": LENGTH}
    passed = run(
        lambda p: ssjax.rollout(KEY, decoder_of(plan, p), REFERENCE, feed=COIN, **settings),
        parameters,
    )
    assert_close(passed, plain_scan(plan)(parameters, 0.2)[0][1])


@pytest.mark.parametrize(("source_kind", "layers"), [("none", 2), ("source", 1)])
def test_the_cached_transformer_step_equals_the_parallel_pass(source_kind, layers):
    plan = plan_of("transformer", source_kind, layers=layers)

    def both(parameters):
        decoder, feed = decoder_of(plan, parameters), ssjax.teacher_forcing()
        stepped = ssjax.rollout(KEY, decoder, REFERENCE, feed=feed, epsilon=1.0).logits
        return jax.nn.log_softmax(stepped), next_token_log_probs(decoder, REFERENCE)

    assert_close(*run(both, plan.initial_parameters(0)))


@pytest.mark.parametrize("remat", [False, True])
def test_scanned_layers_equal_those_written_out(remat, monkeypatch):
    plan = plan_of("transformer", layers=2)
    parameters = plan.initial_parameters(0)
    (total, _), gradient = plain_scan(plan)(parameters, 0.5)
    monkeypatch.setattr(stack, "UNROLLED", 2 if remat else 1)

    def scanned(parameters):
        source = SOURCES["features"][1]
        decoder = plan.decoder(parameters, source, length=LENGTH, dropout_keys=KEYS, remat=remat)
        assert decoder.state[0].shape[:2] == (4, 2)
        return ssjax.sequence_loss(KEY, decoder, REFERENCE, feed=COIN, epsilon=0.5).total

    assert_close(run(jax.value_and_grad(scanned), parameters), (total, gradient))


@every_kind
def test_soft_mix_gradients_match_a_finite_difference(kind):
    plan, step = plan_of(kind, layers=1), 1e-3
    parameters, function = (
        plan.initial_parameters(0),
        jax.jit(library_loss(plan, feed=ssjax.soft_mix())),
    )
    gradient = jax.device_get(function(parameters, 0.3)[1])
    norm = np.sqrt(sum((leaf**2).sum() for leaf in gradient.values()))
    up, down = (
        function({name: x + h * gradient[name] / norm for name, x in parameters.items()}, 0.3)[0]
        for h in (step, -step)
    )
    assert (float(up) - float(down)) / (2 * step) == pytest.approx(norm, rel=2e-3)


@every_kind
def test_the_checker_accepts_the_model(kind):
    plan = plan_of(kind, "features", layers=1)
    assert ssjax.check_decoder(decoder_of(plan, plan.initial_parameters(0))) is None


@every_kind
def test_beam_search_gives_each_row_its_own_result_and_its_true_score(kind):
    plan = plan_of(kind, "features", layers=1)
    parameters, source = plan.initial_parameters(0), SOURCES["features"][1]
    parameters["bias"][toys.END] = -2

    @jax.jit
    def search(source):
        decoder = decoder_of(plan, parameters, None, source)
        found = ssjax.beam_search(decoder, length=LENGTH, beams=3)
        return found, next_token_log_probs(decoder, found.tokens)

    found, log_q = jax.device_get(search(source))
    scores = np.take_along_axis(log_q, found.tokens[..., None], -1)[..., 0]
    assert_close(found.log_prob, scores.sum(1, where=found.tokens != PAD))
    for row in range(4):
        alone, _ = jax.device_get(search(source[[row] * 4]))
        assert_close(*jax.tree.map(lambda x, row=row: x[row], (alone, found)))


def test_padding_after_a_source_sentence_changes_nothing():
    plan, source = plan_of("attention_lstm", "source"), SOURCES["source"][1]
    parameters = plan.initial_parameters(0)
    short, long = (
        run(lambda s: next_token_log_probs(decoder_of(plan, parameters, source=s), REFERENCE), each)
        for each in (source, np.pad(source, [(0, 0), (0, 3)]))
    )
    assert_close(short, long)


@every_kind
def test_bfloat16_computes_in_bfloat16_and_scores_in_float32(kind):
    plan = plan_of(kind, "source", layers=1, precision="bfloat16")

    def first_step(parameters):
        decoder = decoder_of(plan, parameters)
        _, features = decoder.step(decoder.state, decoder.embed(REFERENCE[:, 0]), 0)
        return features, next_token_log_probs(decoder, REFERENCE)

    features, log_q = jax.eval_shape(first_step, plan.shapes())
    assert (features.dtype.name, log_q.dtype.name) == ("bfloat16", "float32")


def test_bfloat16_under_shard_map_is_close_to_float32():
    plan = plan_of("attention_lstm")
    parameters = plan.initial_parameters(0)
    half = library_loss(dataclasses.replace(plan, precision="bfloat16"), feed=COIN, capacity=14)
    mesh, whole = jax.make_mesh((1,), ("data",), (AxisType.Auto,)), PartitionSpec()
    mapped = jax.shard_map(half, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
    (total, _), gradient = plain_scan(plan)(parameters, 1.0)
    assert_close(run(mapped, parameters, 1.0), (total, gradient), 0.1)


def test_initial_parameters_depend_only_on_the_seed_and_the_name():
    shallow, deep = plan_of("lstm", layers=1), plan_of("lstm", layers=2)
    first, other = deep.initial_parameters(0), deep.initial_parameters(1)
    for name, values in shallow.initial_parameters(0).items():
        np.testing.assert_array_equal(values, first[name])
    assert (first["embed/embedding"] != other["embed/embedding"]).all()
    assert (first["embed/embedding"] != first["unembed/embedding"]).all()


def test_a_senseless_architecture_is_refused_by_name():
    with pytest.raises(UserError, match="attention_lstm needs a source"):
        plan_of("attention_lstm", "none")
    with pytest.raises(UserError, match="heads=3 must divide"):
        plan_of("transformer", heads=3)
