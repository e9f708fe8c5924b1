"""Encoders of feature vectors, pixels and sentences. No feed touches them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, Key, UInt8

from ssjax._src.models.dropout import Drop, Dropout
from ssjax._src.models.lstm import LSTM

# Dropout sites from here on are the encoders'; those below are the decoders'.
_SITE = 2048


class Encoded(NamedTuple):
    """A summary that every step is given, and vectors for a decoder that attends."""

    summary: Float[Array, "batch width"]
    vectors: Float[Array, "batch places width"] | None = None
    mask: Bool[Array, "batch places"] | None = None


class Encoder(nnx.Module):
    """`summary` is the summary's width, and `width` the vectors', or 0 if none are wanted."""

    rate = 0.0

    def __call__(self, source: Array, dropout_keys: Key[Array, " batch"] | None = None) -> Encoded:
        return self.encode(source, Dropout.of(self.rate, dropout_keys))

    def encode(self, source: Array, dropout: Dropout) -> Encoded:
        raise NotImplementedError


class NoSource(Encoder):
    def __init__(self, width: int, precision: str) -> None:
        self.width, self.precision = width, precision

    def encode(self, source: Array, dropout: Dropout) -> Encoded:
        return Encoded(jnp.zeros((len(source), self.width), self.precision))


def _drop_places(dropout: Dropout, batch: int, places: int) -> Drop:
    return dropout.at(jnp.arange(batch)[:, None], jnp.arange(places))


class _Places(nnx.Module):
    """Projects a fixed number of vectors, and marks each with its place."""

    def __init__(self, places: int, depth: int, width: int, rngs: nnx.Rngs) -> None:
        self.project = nnx.Linear(depth, width, rngs=rngs)
        self.place = nnx.Embed(places, width, rngs=rngs)

    def __call__(self, summary: Array, vectors: Array) -> Encoded:
        vectors = self.project(vectors) + self.place.embedding[...]
        return Encoded(summary, vectors, jnp.ones(vectors.shape[:2], bool))


class FeatureEncoder(Encoder):
    """Normalises each vector. The summary reads the first (a class token) and the mean."""

    def __init__(self, shape: tuple[int, ...], summary: int, width: int, rngs: nnx.Rngs) -> None:
        places, depth = shape
        self.summarise = nnx.Linear(2 * depth, summary, rngs=rngs)
        self.places = _Places(places, depth, width, rngs) if width else None

    def encode(self, features: Float[Array, "batch places depth"], dropout: Dropout) -> Encoded:
        vectors = features.astype(jnp.float32)
        vectors = jax.nn.standardize(vectors, variance=vectors.var(-1, keepdims=True))
        vectors = vectors.astype(self.summarise.kernel.dtype)
        vectors = _drop_places(dropout, *vectors.shape[:2])(vectors, _SITE)
        summary = self.summarise(jnp.concatenate([vectors[:, 0], vectors.mean(1)], axis=-1))
        return self.places(summary, vectors) if self.places else Encoded(summary)


class PixelEncoder(Encoder):
    """Strided convolutions, down to a grid of at most 4 by 4."""

    def __init__(self, shape: tuple[int, ...], summary: int, width: int, rngs: nnx.Rngs) -> None:
        rows, columns, depth = shape
        self.convolutions: nnx.List = nnx.List()
        while not self.convolutions or max(rows, columns) > 4:
            wider = min(16 << len(self.convolutions), 128)
            self.convolutions.append(nnx.Linear(9 * depth, wider, rngs=rngs))
            rows, columns, depth = -(-rows // 2), -(-columns // 2), wider
        self.summarise = nnx.Linear(rows * columns * depth, summary, rngs=rngs)
        self.places = _Places(rows * columns, depth, width, rngs) if width else None

    def encode(self, pictures: UInt8[Array, "batch rows columns 3"], dropout: Dropout) -> Encoded:
        grid = pictures.astype(self.summarise.kernel.dtype) / 128 - 0.25
        for convolution in self.convolutions:
            grid = jax.nn.relu(convolution(_windows(grid)))
        flat = jax.nn.standardize(grid.reshape(len(grid), -1).astype(jnp.float32))
        flat = flat.astype(grid.dtype)
        summary = self.summarise(flat)
        vectors = flat.reshape(len(grid), -1, grid.shape[-1])
        return self.places(summary, vectors) if self.places else Encoded(summary)


def _windows(grid: Float[Array, "batch rows columns depth"]) -> Array:
    """Every second 3 by 3 window. On a CPU, a product on these trains far faster than `conv`."""
    batch, rows, columns, depth = grid.shape
    grid = jnp.pad(grid, [(0, 0), (0, 2 + rows % 2), (0, 2 + columns % 2), (0, 0)])
    cells = grid.reshape(batch, -1, 2, grid.shape[2] // 2, 2, depth)
    taps = ((slice(-1), 0), (slice(-1), 1), (slice(1, None), 0))
    return jnp.concatenate([cells[:, r, i, c, j] for r, i in taps for c, j in taps], axis=-1)


class SentenceEncoder(Encoder):
    """A bidirectional LSTM. The result does not depend on how much padding follows."""

    def __init__(self, vocabulary: int, pad: int, width: int, summary: int, rngs: nnx.Rngs) -> None:
        self.pad = pad
        self.embed = nnx.Embed(vocabulary, width, rngs=rngs)
        self.forwards = LSTM(width, width // 2, rngs)
        self.backwards = LSTM(width, width - width // 2, rngs)
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.summarise = nnx.Linear(width, summary, rngs=rngs)

    def encode(self, tokens: Int[Array, "batch places"], dropout: Dropout) -> Encoded:
        drop = _drop_places(dropout, *tokens.shape)
        mask = tokens != self.pad
        words = drop(self.embed.embedding[...][tokens] * self.embed.features**0.5, _SITE)
        inputs = words.swapaxes(0, 1)
        forwards = self.forwards.masked(inputs, mask.T)
        backwards = self.backwards.masked(inputs[::-1], mask.T[::-1])[::-1]
        context = jnp.concatenate([forwards, backwards], axis=-1).swapaxes(0, 1)
        # An LSTM's outputs start at about a quarter of the embeddings' scale.
        vectors = self.norm(words + drop(4 * context, _SITE + 1))
        return Encoded(self.summarise(vectors.mean(1, where=mask[..., None])), vectors, mask)
