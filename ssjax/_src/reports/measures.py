"""Goes once other folders import from `quantities`."""

# ruff: noqa
from ssjax._src.reports.quantities import COMPARED, Result
