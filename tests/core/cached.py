"""A toy model with a cache, in JAX and in NumPy, and searches by brute force to set against it."""

import itertools

import jax.numpy as jnp
import numpy as np
from scipy import special

import ssjax

ROWS, WIDTH, CACHE = 2, 5, 8
# The lab's ids, and a pretrained model's: padding past the vocabulary, and one start and end.
LAYOUTS = {"lab": (6, 0, 1, 2), "pretrained": (4, 4, 3, 3)}


class Cached:
    """Its output depends on the row, and on every input and the place at which it was stored."""

    def __init__(self, layout):
        self.size, self.pad, self.start, self.end = LAYOUTS[layout]
        self.words = [v for v in range(self.size) if v not in (self.pad, self.start, self.end)]
        random = np.random.RandomState(0)
        shapes = [(ROWS, WIDTH), (self.size, WIDTH), (CACHE, WIDTH, WIDTH), (WIDTH, self.size)]
        self.source, self.table, self.places, self.read = (
            random.randn(*shape).astype(np.float32) for shape in shapes
        )

    def decoder(self):
        def step(cache, inputs, position):
            cache = cache.at[:, position].set(inputs)
            return cache, jnp.tanh(self.source + jnp.einsum("btw,twf->bf", cache, self.places) / 3)

        return ssjax.Decoder(
            state=jnp.zeros((ROWS, CACHE, WIDTH)),
            embed=lambda tokens: jnp.asarray(self.table)[tokens],
            step=step,
            readout=lambda features: features @ self.read,
            pad=self.pad,
            start=self.start,
            end=self.end,
        )

    def after_inputs(self, row, inputs):
        """The next token's probabilities, after the start and then these vectors."""
        cache = np.array([self.table[self.start], *inputs], np.float64)
        mixed = np.einsum("tw,twf->f", cache, self.places[: len(cache)])
        logits = np.tanh(self.source[row] + mixed / 3) @ self.read
        allowed = np.isin(np.arange(self.size), [*self.words, self.end])
        return special.softmax(np.where(allowed, logits, -np.inf))

    def after(self, row, tokens):
        return self.after_inputs(row, self.table[list(tokens)])

    def outputs(self, length):
        """All that a search of `length` steps can return, without its padding."""
        for count in range(length + 1):
            for words in itertools.product(self.words, repeat=count):
                yield (*words, self.end)[:length]

    def padded(self, tokens, length):
        return [*tokens, *[self.pad] * (length - len(tokens))]


def log_prob(predict, tokens):
    """`predict` maps a prefix to the next token's probabilities."""
    return sum(np.log(predict(tokens[:at])[token]) for at, token in enumerate(tokens))


def greedy(predict, end, length):
    tokens = ()
    while len(tokens) < length and end not in tokens:
        tokens += (int(predict(tokens).argmax()),)
    return tokens


def assert_searches_agree(model, wrap, predict, run, length=3):
    """Each search and `log_probs` on `wrap(decoder)`, against `predict(row, prefix)`."""

    def search(key):
        decoder = wrap(model.decoder())
        drawn = ssjax.sample_decode(key, decoder, length=length, temperature=5.0)
        return (
            ssjax.greedy_decode(decoder, length=length),
            ssjax.beam_search(decoder, length=length, beams=16, length_penalty=1.0),
            drawn,
            ssjax.log_probs(decoder, drawn.tokens).sum(1),
        )

    first, best, drawn, rescored = run(search, jnp.array([0, 3], jnp.uint32))
    for row in range(ROWS):

        def of_row(prefix, row=row):
            return predict(row, prefix)

        scores = {tokens: log_prob(of_row, tokens) for tokens in model.outputs(length)}
        winner = max(scores, key=lambda tokens: scores[tokens] / len(tokens))
        sample = tuple(token for token in drawn.tokens[row] if token != model.pad)
        for found, tokens in ((first, greedy(of_row, model.end, length)), (best, winner)):
            assert list(found.tokens[row]) == model.padded(tokens, length)
            np.testing.assert_allclose(found.log_prob[row], scores[tokens], atol=1e-4)
        np.testing.assert_allclose([drawn.log_prob[row], rescored[row]], scores[sample], atol=1e-4)
