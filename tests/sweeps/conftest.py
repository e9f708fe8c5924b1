import pytest

from ssjax._src.reports import drawing


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes longer than a tiny sweep does."""
    monkeypatch.setattr(drawing, "draw", lambda figure, labels: (b"%PDF", b"<svg/>"))
