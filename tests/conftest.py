import atexit
import gc
import importlib.metadata
import os
import pathlib
import shutil
import tempfile

import pytest
from hypothesis import settings

# Set before JAX is imported, and inherited by every subprocess: no test may ask a cloud host.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="ssjax-tests-")
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")

# Most tests run tiny programs a few times each, so optimising those costs far more than it saves.
# With these two variables at 0 and at nothing, the tests compile as a user's commands do.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
QUICK_COMPILER = [
    "--xla_backend_optimization_level=1",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
]
if importlib.metadata.version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it lacks.
    QUICK_COMPILER.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILER))
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
# JAX's caches hold millions of objects, which every full collection walks.
gc.set_threshold(50_000, 20, 100)

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("SSJAX_TEST_DATA")
    if not folder:
        pytest.skip("SSJAX_TEST_DATA does not name a folder of real data")
    return pathlib.Path(folder).resolve()


@pytest.fixture
def optimised(monkeypatch):
    """For a test whose programs take longer to run than to compile."""
    import jax

    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0")
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes longer than a tiny sweep does."""
    from ssjax._src.reports import drawing

    monkeypatch.setattr(drawing, "draw", lambda figure, labels: (b"%PDF", b"<svg/>"))


@pytest.fixture(scope="module")
def few_measures():
    """For tests of what a sweep does with its results, whichever scores those have."""
    from ssjax._src.measures import catalogue

    every, kept = catalogue.evaluated, {"nll", "length", "valid", "kl", "invalid_mass", "regret"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalogue, "evaluated", lambda *x: [m for m in every(*x) if m.key in kept])
        yield
