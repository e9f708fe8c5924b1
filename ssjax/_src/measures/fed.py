"""Goes once other folders import from `audit`."""

# ruff: noqa
from ssjax._src.measures.audit import EXAMPLES, fed_examples
