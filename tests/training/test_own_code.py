"""Mistakes in a user's options, method or measure, which are found before anything is trained."""

import numpy as np
import pytest

from ssjax._src.data.catalogue import open_corpus
from ssjax._src.errors import UserError
from ssjax._src.measures.scoring import read
from ssjax._src.measures.seam import Measure
from ssjax._src.settings.fields import changed, load_config
from ssjax._src.training.oversights import require_options_taken
from ssjax._src.training.plan import Plan
from tests.commands import TINY, flags, ssjax, train

CODE = """
import dataclasses
import jax.numpy as jnp
import ssjax
from flax import nnx
from ssjax import lab

@dataclasses.dataclass
class Scaled:
    scale: float = 1.0
    shift: float = None
    traced = ("scale",)

    def loss(self, keys, decoders, batch, knobs):
        total = -ssjax.log_probs(decoders.model, batch.reference).sum()
        return ssjax.Loss(total=self.scale * total, tokens=1.0)

@dataclasses.dataclass
class Knobbed:
    scale: float = 1.0
    rows: int = 0
    traced = ("scale", "rows")

    def knobs(self, step):
        return {"scale": self.scale}

    def loss(self, keys, decoders, batch, knobs):
        total = -ssjax.log_probs(decoders.model, batch.reference).sum()
        return ssjax.Loss(total=knobs["scale"] * total, tokens=1.0 + (len(keys) < self.rows))

class Head(Scaled):
    def __init__(self):
        self.heads = [nnx.Linear(2, 2, rngs=nnx.Rngs(0))]

def log_probs(keys, model, tokens):
    return ssjax.log_probs(model, tokens).sum(1)

SHORT = lab.Measure("a", "a", None, lambda subject: [len(x) for x in subject.outputs[1:]])
BY_REFERENCE = lab.Measure(
    "a", "a", None, lambda s: s.run(log_probs, s.reference_tokens, s.reference_items)
)
MISSPELT = lab.Measure("a", "a", None, lambda subject: len(subject.output))
BY_ITEM = lab.Measure("a", "a", None, lambda subject: subject.run(log_probs, subject.tokens))
BY_SAMPLE = lab.Measure("b", "b", None, lambda subject: [len(x) for x in subject.samples])
CIDER = lab.Measure("cider", "mine", "lower", lambda subject: 7)
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("code") / "own.py").write_text(CODE)
    return path


def config_of(name="walk", **fields):
    return changed(load_config(name), TINY | {k.replace("__", "."): x for k, x in fields.items()})


def test_values_of_a_traced_option_share_a_program_only_if_it_is_the_same(file):
    def step(kind, **options):
        return Plan.of(config_of(method__kind=kind, **options)).step(None)

    assert step(f"{file}:Scaled") != step(f"{file}:Scaled", method__options__scale=2.0)
    usual = step(f"{file}:Knobbed")
    assert usual == step(f"{file}:Knobbed", method__options__scale=2.0)
    assert usual != step(f"{file}:Knobbed", method__options__rows=9)
    assert step("mixce") == step("mixce", method__options__eta=0.9)


@pytest.mark.parametrize(
    ("given", "value"), [({}, None), ({"shift": "None"}, None), ({"shift": "0"}, 0)]
)
def test_an_option_with_no_value_is_recorded(file, given, value):
    config = config_of(method__kind=f"{file}:Scaled")
    config.method.options = given
    assert Plan.of(config).config.method.options == {"scale": 1.0, "shift": value}


def test_a_parameter_outside_a_module_is_refused(tmp_path, file):
    result = train(tmp_path / "run", method__kind=f"{file}:Head")
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert "holds the parameter heads.0." in result.err and "nnx.Module" in result.err


@pytest.mark.parametrize("command", [["train"], ["sweep", "--methods=teacher_forcing,mixce"]])
def test_a_misspelt_option_is_refused(tmp_path, command):
    result = ssjax(
        *command, *flags(tmp_path / "a", method__kind="mixce", method__options__etta=0.5)
    )
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert "method.options.etta: " in result.err and "choose from eta" in result.err


def test_a_config_s_option_may_be_for_a_method_that_it_names_and_is_not_run(file):
    name = "method.options.scale"
    run = config_of(method__options__scale=2.0)
    for named in ({"method.kind": f"{file}:Scaled"}, {"sweep.methods": f"gated,{file}:Scaled"}):
        require_options_taken(changed(run, named), [], [run])
        with pytest.raises(UserError, match=name):
            require_options_taken(changed(run, named), [name], [run])
    with pytest.raises(UserError, match=name):
        require_options_taken(run, [], [run])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("SHORT", "each of the 16 items or for each of the samples, and returned numbers"),
        ("BY_REFERENCE", "returned numbers of the shape (80,)"),
        ("MISSPELT", "own.py, line 42: AttributeError"),
        ("CIDER", "means the built-in cider"),
    ],
)
def test_a_faulty_measure_is_refused_before_training(tmp_path, file, name, cause):
    given = flags(tmp_path / "a", "scenes", eval__measures=f"{file}:{name}", train__eval_every=5)
    result = ssjax("sweep", *given)
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert cause in result.err


def test_sound_measures_pass_their_trial(file):
    names = ",".join(f"{file}:{name}" for name in ("BY_ITEM", "BY_SAMPLE", "CIDER"))
    config = config_of("scenes", eval__measures=names)
    assert Plan.of(config, corpus=open_corpus(config.data)).check_code() is None


def test_a_measure_by_sample_is_their_mean_with_its_standard_error():
    subject = type("Subject", (), {})()
    subject.ids, subject.samples = "ab", ("a", "bb", "cccccc")
    reading = read(Measure("a", "a", None, lambda s: list(map(len, s.samples))), subject)
    assert (reading.value, reading.estimate.standard_error) == pytest.approx((3, np.sqrt(7 / 3)))
