import atexit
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

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("SSJAX_TEST_DATA")
    if not folder:
        pytest.skip("SSJAX_TEST_DATA does not name a folder of real data")
    return pathlib.Path(folder).resolve()


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes longer than a tiny sweep does."""
    from ssjax._src.reports import drawing

    monkeypatch.setattr(drawing, "draw", lambda figure, labels: (b"%PDF", b"<svg/>"))
