"""The refusal to give a likelihood. It imports no JAX, since `ssjax score` loads it."""

from ssjax._src.errors import UserError


class NoLikelihood(UserError):
    """A model was asked for probabilities that cannot be computed."""
