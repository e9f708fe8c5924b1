"""Goes once other folders import from `validation`."""

# ruff: noqa
from ssjax._src.measures.validation import try_measures
