import jax
import pytest

from ssjax._src.cli import score
from tests.commands import ssjax


def failing_with(error, monkeypatch):
    def run(flags, inputs):
        raise error

    monkeypatch.setattr(score, "run", run)
    return ssjax("score")


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes.\nmore"),
        ValueError("RESOURCE_EXHAUSTED: Error allocating device buffer"),
    ],
)
def test_running_out_of_memory_names_the_settings_to_lower(error, monkeypatch):
    done = failing_with(error, monkeypatch)
    assert done.status == 1
    (line,) = done.err.splitlines()
    assert all(name in line for name in ("out of memory", "train.batch_size", "eval.beams"))


def test_another_error_of_xla_is_not_called_a_lack_of_memory(monkeypatch):
    with pytest.raises(jax.errors.JaxRuntimeError):
        failing_with(jax.errors.JaxRuntimeError("INTERNAL: something else"), monkeypatch)
