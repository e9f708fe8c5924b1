"""The DINOv2 vision transformer (Oquab et al. 2023), for inference."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shape:
    """The sizes of one model. `side` is the number of patches along an edge of a picture."""

    width: int
    layers: int
    heads: int
    hidden: int
    patch: int
    side: int
    swiglu: bool
    norm_epsilon: float


def _norm(shape: Shape, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(
        shape.width, epsilon=shape.norm_epsilon, use_fast_variance=False, rngs=rngs
    )


class Block(nnx.Module):
    """Self-attention, then an MLP, each with a norm before it and a learnt scale after."""

    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        self.shape = shape
        width, hidden = shape.width, shape.hidden
        self.attention_norm = _norm(shape, rngs)
        self.query = nnx.Linear(width, width, rngs=rngs)
        self.key = nnx.Linear(width, width, rngs=rngs)
        self.value = nnx.Linear(width, width, rngs=rngs)
        self.output = nnx.Linear(width, width, rngs=rngs)
        self.attention_scale = nnx.Param(jnp.ones(width))
        self.mlp_norm = _norm(shape, rngs)
        self.up = nnx.Linear(width, 2 * hidden if shape.swiglu else hidden, rngs=rngs)
        self.down = nnx.Linear(hidden, width, rngs=rngs)
        self.mlp_scale = nnx.Param(jnp.ones(width))

    def __call__(self, x: Float[Array, "batch token width"]) -> Float[Array, "batch token width"]:
        x += self.attention_scale[...] * self._attend(self.attention_norm(x))
        return x + self.mlp_scale[...] * self._mlp(self.mlp_norm(x))

    def _attend(self, x: Array) -> Array:
        query, key, value = (
            linear(x).reshape(*x.shape[:2], self.shape.heads, -1).swapaxes(1, 2)
            for linear in (self.query, self.key, self.value)
        )
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        # A softmax whose division waits for the smaller array, after the product.
        weights = jnp.exp(scores - scores.max(-1, keepdims=True))
        mixed = (weights @ value) / weights.sum(-1, keepdims=True)
        return self.output(mixed.swapaxes(1, 2).reshape(x.shape))

    def _mlp(self, x: Array) -> Array:
        if self.shape.swiglu:
            gate, hidden = jnp.split(self.up(x), 2, axis=-1)
            return self.down(jax.nn.silu(gate) * hidden)
        hidden = self.up(x)
        return self.down(0.5 * hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)))


class Dinov2(nnx.Module):
    """Normalised pixels in; the class token and then the patch tokens, row by row, out."""

    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        self.shape = shape
        self.embed = nnx.Linear(shape.patch**2 * 3, shape.width, rngs=rngs)
        self.class_token = nnx.Param(jnp.zeros(shape.width))
        self.positions = nnx.Param(jnp.zeros((1 + shape.side**2, shape.width)))
        self.blocks = nnx.List([Block(shape, rngs) for _ in range(shape.layers)])
        self.norm = _norm(shape, rngs)

    def __call__(self, pixels: Float[Array, "batch y x 3"]) -> Float[Array, "batch token width"]:
        batch, side, patch = len(pixels), self.shape.side, self.shape.patch
        patches = pixels.reshape(batch, side, patch, side, patch * 3).swapaxes(2, 3)
        x = self.embed(patches.reshape(batch, side * side, -1))
        first = jnp.broadcast_to(self.class_token[...], (batch, 1, self.shape.width))
        x = jnp.concatenate([first, x], axis=1) + self.positions[...]
        for block in self.blocks:
            x = block(x)
        return self.norm(x)
