"""Goes once other folders import from `table`."""

# ruff: noqa
from ssjax._src.measures.table import *
