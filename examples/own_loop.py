"""Your own training loop: scheduled sampling on a pretrained model, with LoRA.

python examples/own_loop.py distilbert/distilgpt2
"""

import sys

import jax
import optax

import ssjax
from ssjax import pretrained

PAIRS = {"name[Aromi], food[Thai]": "Aromi serves Thai food.", "name[Zizzi]": "Try Zizzi."}
model = pretrained.load(sys.argv[1], prompt="{source}\n", lora_rank=8)
prompts, reference = model.prompts(list(PAIRS)), model.completions(list(PAIRS.values()))
optimiser, feed = optax.adam(3e-3), ssjax.coin_flip("sample")


@jax.jit
def update(key, trained, moments, frozen, prompts, reference):
    def loss(trained):
        decoder = model.decoder(trained, frozen, prompts, length=reference.shape[1])
        return ssjax.sequence_loss(key, decoder, reference, feed=feed, epsilon=0.75, passes=1).mean

    value, gradient = jax.value_and_grad(loss)(trained)
    changes, moments = optimiser.update(gradient, moments)
    return optax.apply_updates(trained, changes), moments, value


trained, moments = model.trained, optimiser.init(model.trained)
for step, key in enumerate(jax.random.split(jax.random.key(0), 40)):
    trained, moments, value = update(key, trained, moments, model.frozen, prompts, reference)
    print(f"step {step}: loss {value:.3f}")

decoder = model.decoder(trained, model.frozen, list(PAIRS), length=30)
print(model.texts(ssjax.greedy_decode(decoder, length=30).tokens))
