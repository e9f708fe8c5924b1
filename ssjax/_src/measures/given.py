"""Goes once other folders import from `scoring`."""

# ruff: noqa
from ssjax._src.measures.scoring import score_texts as score_given
