"""The shape that every text score expects of its input."""

from collections.abc import Sequence

from ssjax._src.errors import UserError


def check_references(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> None:
    """Refuses anything but one candidate and a list of at least one reference for each item."""
    if len(candidates) != len(references):
        raise UserError(
            f"{len(candidates)} candidates but {len(references)} lists of references; "
            "give one list for each candidate"
        )
    if not len(candidates):
        raise UserError("there is nothing to score; give at least one candidate")
    for index, texts in enumerate(references):
        if isinstance(texts, str):
            raise UserError(f"the references of item {index} are one string; put it in a list")
        if not len(texts):
            raise UserError(f"item {index} has no references; give it one, or leave it out")
