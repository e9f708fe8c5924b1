"""A model that retries, on a tree small enough to work out every text's chance by hand."""

import itertools

import jax.numpy as jnp
import numpy as np
from scipy.special import log_expit

import ssjax
from tests.core.toys import END, PAD, A, B

LENGTH, PROMPTS = 4, 2
PREFIXES = [p for count in range(LENGTH) for p in itertools.product((A, B), repeat=count)]
# Those that end in time, and those that are cut.
TEXTS = [(*p, END) for p in PREFIXES] + list(itertools.product((A, B), repeat=LENGTH))
# For each prompt and prefix: 5 logits of tokens, and 2 of keeping the attempt.
TABLE = np.random.RandomState(0).randn(PROMPTS, 15, 7) + np.r_[0, 0, -1, 0, 0, 1, 1]


def padded(texts):
    return np.array([(*text, *[PAD] * LENGTH)[:LENGTH] for text in texts], np.int32)


def log_qw(table, text, first=0):
    """ln q·w of the tokens from `first` on, for one prompt."""
    total = 0.0
    for place in range(first, len(text)):
        row = table[PREFIXES.index(text[:place])]
        total += row[text[place]] - np.log(np.exp(row[END : B + 1]).sum())
        if text[place] == END:
            total += log_expit(row[6])
        elif place + 1 < LENGTH:
            total += log_expit(table[PREFIXES.index(text[: place + 1])][5])
    return total


def log_z(table, prefix, block):
    stop = len(prefix) + (block or LENGTH)
    attempts = {text[:stop] for text in TEXTS if text[: len(prefix)] == prefix}
    return np.log(sum(np.exp(log_qw(table, each, len(prefix))) for each in attempts))


def starts(text, block):
    return [text[:start] for start in range(0, len(text), block or LENGTH)]


def log_pi(table, text, block):
    return log_qw(table, text) - sum(log_z(table, prefix, block) for prefix in starts(text, block))


def tree(table, prompts, estimates=None, *, moves=True, **options):
    """`estimates` has the head's ln Z for each prompt and prefix."""
    estimates = np.zeros(TABLE.shape[:2]) if estimates is None else estimates
    rows = jnp.append(table, jnp.asarray(estimates)[..., None], 2)

    def proposal(prompts):
        def step(node, tokens, position):
            node = jnp.where(position > 0, 2 * node + 1 + (tokens == B), 0)
            return node, rows[prompts, node]

        state = jnp.zeros(len(prompts), int)
        return ssjax.Decoder(state=state, embed=jnp.asarray, step=step, readout=lambda x: x[:, :5])

    prompts = jnp.asarray(prompts)
    of_rows = (lambda rows: proposal(prompts[rows])) if moves else None
    heads = (lambda x: x[:, 5:7], lambda x: x[:, 7])
    return ssjax.retrying(proposal(prompts), *heads, of_rows=of_rows, **options)
