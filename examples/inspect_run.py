"""Loads a run, samples from it, and shows what scheduled sampling would feed it.

Run it cell by cell in an editor that knows `# %%`, or whole:

  ssjax train --config=walk --workdir=runs/walk
  RUN=runs/walk python examples/inspect_run.py

For a model with a source, also set INPUT to a picture's path or a sentence.
"""

# %% Load the best checkpoint. The dataset is not needed.
import os

import jax
import numpy as np

import ssjax
from ssjax import lab

run = lab.load(os.environ.get("RUN", "runs/walk"))
source, tokeniser = os.environ.get("INPUT"), run.tokeniser
print(f"step {run.step}, {sum(x.size for x in run.parameters.values()):,} parameters")

# %% Draw a few outputs, and ask the model how likely each was.
texts = run.generate(source, samples=4, seed=0)
for text, log_prob in zip(texts, run.log_prob(source, texts), strict=True):
    print(f"{log_prob:8.2f}  {text}")

# %% Take the longest as a reference, and flip a coin for each input, in four rows.
reference = max(texts, key=len)
tokens = np.array([[*tokeniser.encode(reference), tokeniser.end]] * 4)
decoder = run.decoder(source, rows=4, length=tokens.shape[1])
feed = ssjax.coin_flip("sample")
result = ssjax.rollout(jax.random.key(0), decoder, tokens, feed=feed, epsilon=0.5)

# %% Show what was fed after the start token. Brackets mark the model's own picks.
print("reference:", reference)
for fed, kept in zip(result.fed[:, 1:].tolist(), result.kept.tolist(), strict=True):
    names = [tokeniser.names[token] for token in fed]
    print("      fed:", *(name if k else f"[{name}]" for name, k in zip(names, kept, strict=True)))
