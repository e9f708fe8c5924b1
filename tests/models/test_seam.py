"""A user's model, from its file to a checked decoder."""

import contextlib
import dataclasses
import textwrap

import jax
import numpy as np
import pytest

from ssjax._src.core.decoder import Specials, next_token_log_probs
from ssjax._src.data.corpus import Corpus, Split, describe_data
from ssjax._src.data.rows import Rows
from ssjax._src.data.vocabulary import Vocabulary
from ssjax._src.errors import UserError
from ssjax._src.models.catalogue import abilities_of, model_fields, open_model
from ssjax._src.models.checks import check_model
from ssjax._src.models.seam import ALL_FIELDS, FIELDS
from ssjax._src.settings.fields import build
from tests.core.toys import run

SPECIALS = Specials(pad=5, start=4, end=4)
TOKENS = np.array([[0, 1, 4], [2, 4, 5], [3, 3, 4]])
FEATURES = np.random.RandomState(0).randn(3, 1, 4).astype(np.float16)
SPLIT = Split(
    ids="abc",
    result_ids="abc",
    captions=[[""]] * 3,
    encoded=Rows.unpadded(TOKENS, SPECIALS.pad),
    arrays=FEATURES.__getitem__,
    specials=SPECIALS,
)
CORPUS = Corpus(
    vocabulary=Vocabulary("wxyz", SPECIALS),
    source_kind="features",
    source_shape=(1, 4),
    length=3,
    fingerprint="",
    exact=False,
    loaders={"train": lambda: SPLIT},
)
DATA = describe_data(CORPUS) | {"tokeniser": {"specials": list(SPECIALS)}}

IMPORTS = "import jax, jax.numpy as jnp, numpy as np, ssjax; from flax import linen, nnx"
# Three spellings of one model: a running sum of the source and the inputs, read out linearly.
PLAIN = """
class Mine:
    def __init__(self, context, scale=1.0):
        self.size, self.scale = context.vocabulary, scale

    def shapes(self):
        shapes = {"embed/embedding": (self.size, 4), "readout/kernel": (4, self.size)}
        return {name: jax.ShapeDtypeStruct(shape, "float32") for name, shape in shapes.items()}

    def initial(self, seed, name):
        shape = self.shapes()[name].shape
        return np.random.RandomState(seed).randn(*shape) * (name == "embed/embedding")

    def decoder(self, weights, source, *, length, dropout_keys=None):
        first = source[:, 0].astype("float32")
        return ssjax.Decoder(
            state=first,
            embed=lambda tokens: weights["embed/embedding"][tokens],
            step=lambda total, inputs, position: (total + inputs, total + inputs),
            sequence=lambda inputs: first[:, None] + inputs.cumsum(1),
            readout=lambda features: self.scale * features @ weights["readout/kernel"],
        )
"""
DECODER = """
    def decoder(self, source):
        step = lambda total, inputs, position: (total + inputs, total + inputs)
        first = source[:, 0].astype("float32")
        return ssjax.Decoder(state=first, embed=self.embed, step=step, readout=self.readout)
"""
NNX = f"""
class Mine(nnx.Module):
    def __init__(self, context, rngs, fill=0.5):
        self.embed = nnx.Embed(context.vocabulary, 4, rngs=rngs)
        start = {{"kernel_init": nnx.initializers.constant(fill), "use_bias": False}}
        self.readout = nnx.Linear(4, context.vocabulary, **start, rngs=rngs)
{DECODER}"""
LINEN = f"""
class Mine(linen.Module):
    context: object
    fill: float = 0.5

    def setup(self):
        self.embed = linen.Embed(self.context.vocabulary, 4)
        start = linen.initializers.constant(self.fill)
        self.readout = linen.Dense(self.context.vocabulary, use_bias=False, kernel_init=start)
{DECODER}"""


@pytest.fixture
def configure(tmp_path):
    def configure(code, old="", new="", *, name="mine.py", **fields):
        assert old in code
        (tmp_path / name).write_text(IMPORTS + textwrap.dedent(code.replace(old, new)))
        fields = {f"model.{field.replace('__', '.')}": x for field, x in fields.items()}
        return build({"model.kind": f"{tmp_path / name}:Mine"} | fields)

    return configure


@pytest.mark.parametrize("code", [PLAIN, NNX, LINEN], ids=["plain", "nnx", "linen"])
def test_each_spelling_of_a_model_gives_the_distribution_that_numpy_gives(configure, code):
    model, random = open_model(configure(code), DATA), np.random.RandomState(1)
    check_model(model, CORPUS)
    table, kernel = random.randn(5, 4), random.randn(4, 5)
    weights = {"embed/embedding": table, "readout/kernel": kernel}
    found = run(
        lambda w: next_token_log_probs(model.decoder(w, FEATURES, length=3), TOKENS), weights
    )
    fed = np.concatenate([np.full((3, 1), 4), TOKENS[:, :2]], axis=1)
    # Under the usual ids, which the user's file leaves in place, 0 and 1 would have no mass.
    logits = (FEATURES + table[fed].cumsum(1)) @ kernel
    expected = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("code", [NNX, LINEN], ids=["nnx", "linen"])
def test_a_flax_module_keeps_its_initialisers_under_the_run_s_seed(configure, code):
    model = open_model(configure(code, options__fill="0.25"), DATA)
    first, other, again = (model.initial_parameters(seed) for seed in (0, 1, 0))
    assert (first["readout/kernel"] == 0.25).all()
    assert (first["embed/embedding"] == again["embed/embedding"]).all()
    assert (first["embed/embedding"] != other["embed/embedding"]).all()


def test_a_linen_module_can_use_the_built_in_encoder(configure):
    code = LINEN.replace('source[:, 0].astype("float32")', "self.encoder(source).summary")
    line = "def setup(self):\n        self.encoder = nnx.bridge.to_linen(self.context.encoder, 4)"
    model = open_model(configure(code, "def setup(self):", line), DATA)
    check_model(model, CORPUS)
    assert model.shapes()["encoder/summarise/kernel"].shape == (8, 4)


def test_equal_code_fields_and_options_make_one_model_wherever_the_file_lies(configure):
    model = open_model(configure(NNX), DATA)
    same = open_model(configure(NNX, name="copy.py", options__fill="0.5", lora_rank=7), DATA)
    assert len({model, same}) == 1
    assert model != open_model(configure(NNX, options__fill=1), DATA)
    assert model != open_model(configure(NNX, "4, rngs", "4,  rngs"), DATA)


@pytest.mark.parametrize(
    ("old", "new", "read"),
    [
        ("", "", FIELDS),
        ("self, context, rngs", "self, rngs", []),
        ("    def decoder", "    has_base = True\n    def decoder", ALL_FIELDS),
        ("    def decoder", "    reads = ('layers',)\n    def decoder", ["layers"]),
    ],
)
def test_a_model_s_fields_are_those_that_it_lists_or_else_all_that_it_is_shown(
    configure, old, new, read
):
    fields = model_fields(configure(NNX, old, new, options__fill="2", options__other=1))
    assert fields.pop("model.kind").endswith("mine.py:Mine")
    assert repr(fields.pop("model.options.fill")) == "2.0"
    assert list(fields) == [f"model.{name}" for name in read]


ABLE = """
    can_remat = packs_sources = casts_weights = stays_split = True
    max_positions = 6

    def decoder(self, source, remat, source_capacity, shared_sources):
        stored = self.readout.kernel.dtype == "float32"
        told = jnp.array([remat, source_capacity, shared_sources, stored], "float32")
        return ssjax.Decoder(
            state=jnp.tile(told, (len(source), 1)),
            embed=self.embed,
            step=lambda state, inputs, position: (state, inputs),
            readout=self.readout,
        )
"""


def test_a_user_s_model_is_given_what_it_declares(configure):
    text = DATA | {"source_kind": "source", "source_shape": [5], "source_vocabulary": ["a", "b"]}
    config = configure(NNX, DECODER, ABLE)
    config.train.precision = "bfloat16"
    model, plain = open_model(config, text), open_model(configure(NNX, name="plain.py"), text)
    assert abilities_of(config) == model.abilities == (True, True, True, True, False)
    assert model.stays_split and not (plain.stays_split or plain.can_remat or plain.packs_sources)
    assert model.steps_after(3) == 4 < plain.steps_after(3)

    def state(length):
        options = {"remat": True, "source_capacity": 7, "shared_sources": True}
        return lambda weights: model.decoder(weights, TOKENS, length=length, **options).state[0]

    weights = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), model.shapes())
    assert run(state(4), weights).tolist() == [1, 7, 1, 1]
    with pytest.raises(UserError, match="need 7 positions, and the model has 6"):
        jax.eval_shape(state(7), weights)


def test_frozen_weights_are_named_by_the_module(configure):
    method = "    def trains(self, name): return 'embed' not in name\n    def decoder"
    model = open_model(configure(NNX, "    def decoder", method), DATA)
    assert [name for name in model.shapes() if model.trains(name)] == ["readout/kernel"]


def test_bfloat16_reaches_a_user_s_model_as_its_weights(configure):
    config = configure(PLAIN)
    config.train.precision = "bfloat16"
    model = open_model(config, DATA)
    table = jax.eval_shape(
        lambda w: model.decoder(w, FEATURES, length=3).embed(TOKENS[0]), model.shapes()
    )
    assert table.dtype.name == "bfloat16"
    assert {x.dtype.name for x in model.initial_parameters(0).values()} == {"float32"}


FAULTS = {
    "sequence must give the features that step gives": (PLAIN, "inputs.cumsum(1)", "inputs"),
    r"logits of shape \(3, 6\) .* 5 tokens": (PLAIN, "(4, self.size)", "(4, self.size + 1)"),
    "reach other rows": (PLAIN, ", total + inputs)", ", total + inputs.mean(0))"),
    "readout mixes its rows": (
        PLAIN,
        "* features @",
        "* (features - features.mean(0)) @",
    ),
    "^the model Mine: a row's .* other rows": (
        PLAIN,
        "source[:, 0]",
        "(source - source.mean(0))[:, 0]",
    ),
    "with dropout keys, .* other rows": (
        PLAIN,
        '"float32")\n        return ssjax',
        '"float32") + (0 if dropout_keys is None else jax.random.normal(dropout_keys[0], (3, 4)))'
        "\n        return ssjax",
    ),
    "depend on `length`": (PLAIN, "source[:, 0]", "(source[:, 0] * length)"),
    "must keep the state's layout": (PLAIN, '.astype("float32")', ""),
    "must take all 5 ids": (PLAIN, "(self.size, 4)", "(3, 4)"),
    "the logits hold NaN": (PLAIN, "scale=1.0", "scale=np.float32('nan')"),
    "`embed` must take all": (NNX, "Embed(context.vocabulary", "Embed(3"),
    r"`initial` gives embed/embedding the shape \(\)": (PLAIN, "randn(*shape)", "randn()"),
    "no method `initial`": (PLAIN, "def initial", "def first"),
    "must return an ssjax.Decoder, not dict": (NNX, "ssjax.Decoder(", "dict("),
    r"mine.py, line 15: NameError: name 'sauce'": (PLAIN, "source[:, 0]", "sauce"),
    r"mine.py, line 4: ZeroDivisionError": (PLAIN, "context.vocabulary", "1 / 0"),
    r"line 5: .* `reads = \('width', 'layers'\)`": (
        PLAIN,
        "    def __init__(self, context, scale=1.0):",
        "    reads = ('width',)\n    def __init__(self, context, scale=1):\n        context.layers",
    ),
    "model.options.scale has no default": (PLAIN, "scale=1.0", "scale"),
    r"norm/mean \(BatchStat\)": (
        NNX,
        "start =",
        "self.norm = nnx.BatchNorm(4, rngs=rngs); start =",
    ),
    "drop/rngs.*dropout_keys": (NNX, "start =", "self.drop = nnx.Dropout(0.5, rngs=rngs); start ="),
    "holds clock": (NNX, "start =", "self.clock = jnp.arange(3.0); start ="),
    r"seen \(counts\)": (
        LINEN,
        "start =",
        "self.variable('counts', 'seen', jnp.zeros, 1); start =",
    ),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_model_that_would_give_wrong_numbers_or_none_is_refused_by_name(configure, complaint):
    with pytest.raises(UserError, match=complaint):
        check_model(open_model(configure(*FAULTS[complaint]), DATA), CORPUS)


@pytest.mark.parametrize("is_masked", [True, False])
def test_a_model_must_ignore_the_padding_of_a_text_source(configure, is_masked):
    text = dataclasses.replace(SPLIT, prompts=Rows.of([[3, 2], [4, 3, 2], [2]], 0))
    corpus = dataclasses.replace(CORPUS, loaders={"train": lambda: text})
    data = DATA | {"source_kind": "source", "source_shape": [5], "source_vocabulary": ["a", "b"]}
    pooled = f"jnp.ones(4) * source.mean(1, keepdims=True, where=(source > 0) | {not is_masked})"
    model = open_model(configure(PLAIN, 'source[:, 0].astype("float32")', pooled), data)
    with contextlib.nullcontext() if is_masked else pytest.raises(UserError, match="padding of"):
        check_model(model, corpus)
