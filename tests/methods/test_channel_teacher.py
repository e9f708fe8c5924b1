import collections
import functools

import jax
import numpy as np
import pytest

from ssjax._src.data.batches import Batch
from ssjax._src.methods.building import open_method
from ssjax._src.methods.channel_teacher import damaged
from ssjax._src.methods.seam import Decoders
from ssjax._src.settings.fields import build
from tests.core.cached import Cached
from tests.core.test_channel import MIXED, posterior
from tests.core.toys import END, KEY, PAD, A, B, Z, bigram, run


def showings(true, turns):
    """The chance of all that `turns` turns of the damage can show of `true`."""
    if not turns:
        return {(): 1.0}
    hide, insert, delete = MIXED.values()
    first, rest = true[0], true[1:]
    outcomes = [(insert / 3, word, true) for word in (A, B, Z)]
    if first == END:
        outcomes.append((1 - insert, END, ()))
    else:
        outcomes += [(hide / 2, word, rest) for word in {A, B, Z} - {first}]
        outcomes += [(delete, rest[0], rest[1:]), (1 - hide - insert - delete, first, rest)]
    found = collections.Counter()
    for chance, shown, left in outcomes:
        for then, onward in showings(left, (turns - 1) * (shown != END)).items():
            found[shown, *then] += chance * onward
    return found


def test_references_are_damaged_as_the_channel_assumes():
    rows, model = 40_000, bigram(np.zeros((6, 6)), 1)
    reference, keys = np.tile([B, A, END, PAD], (rows, 1)), jax.random.split(KEY, rows)
    shown = run(lambda k, y: damaged(k, model, y, 4, **MIXED), keys, reference)
    found = collections.Counter(tuple(row[row != PAD].tolist()) for row in shown)
    expected = showings((B, A, END), 4)
    assert found.keys() <= expected.keys()
    for tokens, chance in expected.items():
        assert abs(found[tokens] - rows * chance) < 4.5 * np.sqrt(rows * chance) + 1, tokens


def test_each_label_is_the_posterior_on_the_damaged_prefix():
    teacher, table = Cached("lab"), np.random.RandomState(0).randn(6, 6).astype(np.float32)
    options = {f"method.options.{name}": x for name, x in (MIXED | {"hypotheses": 343}).items()}
    method = open_method(build({"method.kind": "channel_teacher", **options}))
    reference, keys = np.array([[A, B, Z, END], [Z, Z, END, PAD]]), jax.random.split(KEY, 2)

    def compute():
        decoders = Decoders(model=bigram(table, 2), teacher=teacher.decoder())
        loss = method.loss(keys, decoders, Batch(reference, None, None), {})
        return loss, damaged(keys, decoders.model, reference, 8, **MIXED)

    loss, shown = run(compute)
    assert (shown[:, :4] != reference).any() and (shown[:, 4:] == PAD).all()
    log_q = table[:, END:] - np.log(np.exp(table[:, END:]).sum(1, keepdims=True))
    label = functools.partial(posterior, teacher, **MIXED)
    losses = [
        -label(row, tokens[:at])[END:] @ log_q[tokens[at - 1] if at else teacher.start]
        for row, tokens in enumerate(shown)
        for at in np.flatnonzero(tokens != PAD)
    ]
    assert (loss.total, loss.tokens) == pytest.approx((sum(losses), len(losses)), rel=1e-5)


@pytest.mark.parametrize(
    ("option", "value", "complaint"),
    [("deletion", 0.96, "sum below 1"), ("hypotheses", 0, "at least 1")],
)
def test_options_that_make_no_sense_are_refused(option, value, complaint):
    with pytest.raises(ValueError, match=complaint):
        open_method(build({"method.kind": "channel_teacher", f"method.options.{option}": value}))
