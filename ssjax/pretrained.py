"""A pretrained language model as a `Decoder`, for your own training loop."""

from ssjax._src.models.standalone import Pretrained, load

__all__ = ["Pretrained", "load"]
