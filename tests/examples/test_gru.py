import math
import pathlib

import jax
import numpy as np
import pytest

import ssjax as library
from ssjax._src.data.catalogue import open_corpus
from ssjax._src.data.corpus import describe_data
from ssjax._src.models.catalogue import open_model
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings.fields import build
from tests.commands import flags, ssjax, train, updates

GRU = f"{pathlib.Path(__file__).parents[2] / 'examples' / 'gru.py'}:GRU"


@pytest.mark.slow
def test_in_a_sweep_the_gru_takes_its_option_and_learns_the_entropy_of_copy(tmp_path, no_figures):
    fields = {"train__steps": 150, "optimizer__decay_steps": 150, "optimizer__learning_rate": 0.03}
    fields |= {"data__train_size": 256, "train__log_every": 50, "model__dropout": 0.0}
    fields |= {"model__kind": GRU, "model__options__embedding": 6}
    grid = ["--methods=teacher_forcing", "--seeds=1"]
    result = ssjax("sweep", *flags(tmp_path, "copy", **fields), *grid)
    assert result.status == 0, result.err
    (run,) = [path.parent for path in tmp_path.rglob("run.json")]
    assert RunFolder(run).architecture.shapes()["embed/embedding"].shape == (5, 6)
    # One fair coin, in three tokens.
    assert updates(run)[-1]["loss"] == pytest.approx(math.log(2) / 3, abs=0.02)


@pytest.mark.slow
def test_the_gru_trains_on_scenes_in_bfloat16_under_a_soft_feed(tmp_path):
    fields = {"train__precision": "bfloat16", "method__feed": "soft_mix"}
    result = train(tmp_path, "scenes", model__kind=GRU, optimizer__learning_rate=0.03, **fields)
    assert result.status == 0, result.err
    losses = [line["loss"] for line in updates(tmp_path)]
    assert losses[-1] < 0.9 * losses[0]


def test_every_feed_at_epsilon_one_gives_the_gru_the_teacher_forced_loss():
    fields = {"model.kind": GRU, "model.width": 16, "model.dropout": 0.1}
    config = build(fields | {"data.task": "copy", "data.train_size": 4})
    corpus = open_corpus(config.data)
    model, keys = open_model(config, describe_data(corpus)), jax.random.split(jax.random.key(0), 4)
    feeds = [(library.teacher_forcing(), 0), (library.coin_flip(), 0), (library.coin_flip(), 1)]
    feeds += [(library.soft_mix(), 0)]

    @jax.jit
    def losses(parameters, epsilon):
        decoder = model.decoder(parameters, np.zeros(4), length=3, dropout_keys=keys)
        given = (keys, decoder, corpus.split("train").tokens)
        return [
            library.sequence_loss(*given, feed=feed, epsilon=epsilon, passes=passes).total
            for feed, passes in feeds
        ]

    parameters = model.initial_parameters(0)
    forced, *others = np.array(losses(parameters, 1.0))
    np.testing.assert_allclose(others, forced, rtol=1e-5)
    assert (np.abs(np.array(losses(parameters, 0.0))[1:] - forced) > 1e-3).all()
