"""All that the timings need of ssjax's private modules: a trainer to step, and made-up inputs."""

import contextlib
import dataclasses
import functools
import json
import pathlib
import tempfile
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
import timing
from tokenizers import Tokenizer, models, pre_tokenizers

from ssjax._src import sharding
from ssjax._src.core.packing import Packing
from ssjax._src.core.sampling import sample_decode
from ssjax._src.data.batches import Batch, Batches
from ssjax._src.data.catalogue import open_corpus
from ssjax._src.data.corpus import Corpus, Split, describe_data
from ssjax._src.data.prepared import open_prepared
from ssjax._src.data.rows import Rows
from ssjax._src.data.vocabulary import Vocabulary
from ssjax._src.inference.decoding import Decoding, decode
from ssjax._src.inference.runner import Runner, Trained
from ssjax._src.models import attention, long_attention
from ssjax._src.models.catalogue import open_model
from ssjax._src.models.pretrained.files import resolve
from ssjax._src.models.pretrained.layout import read_layout
from ssjax._src.models.pretrained.model import PretrainedModel
from ssjax._src.models.pretrained.tensors import stored_name
from ssjax._src.models.seam import ModelContext
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings.fields import changed, load_config
from ssjax._src.training import loop, runtime
from ssjax._src.training.fit import bytes_of, trace_training
from ssjax._src.training.plan import Plan
from ssjax._src.training.step import OF_START
from ssjax._src.training.trainer import Trainer
from ssjax.config import Config, Data

Fields = dict[str, Any]
# The commands' settings of the allocator, from which PyTorch gains too. It must come before JAX
# looks for its devices.
set_up = runtime.set_up
_ENDLESS = {
    "optimizer.warmup_steps": 0,
    "train.steps": 10**6,
    "train.checkpoint_every": 10**6,
    "train.eval_every": 0,
}


def config_of(fields: Fields, shipped: str = "") -> Config:
    return changed(load_config(shipped) if shipped else Config(), fields)


class Round(NamedTuple):
    """The seconds that some steps took, less compilation, and each one's loss and tokens."""

    seconds: float
    losses: np.ndarray
    tokens: np.ndarray

    @property
    def a_step(self) -> float:
        return self.seconds / len(self.losses)


class Run:
    """A run that never ends, validates or saves. With a `corpus` of its own, it is on one device.

    `batch`, `feed` and `loss` are all that know how the trainer takes its batches.
    """

    def __init__(
        self,
        fields: Fields,
        stack: contextlib.ExitStack,
        corpus: Corpus | None = None,
        *,
        ahead: bool = False,
    ) -> None:
        config = config_of(_ENDLESS | fields)
        if corpus:
            model = open_model(config, describe_data(corpus))
            self.plan = Plan(config, corpus, model, sharding.make_mesh(1, jax.devices()[:1]))
        else:
            self.plan = Plan.of(config)
        folder = RunFolder(stack.enter_context(tempfile.TemporaryDirectory()))
        # Compiling in the background would slow whatever is being timed.
        with contextlib.nullcontext() if ahead else mock.patch.object(Trainer, "_compile_ahead"):
            self._trainer = Trainer(self.plan, folder, stack)

    @functools.cached_property
    def _batches(self) -> Batches:
        return self.plan.batches(self.plan.split)

    def batch(self, step: int) -> Batch:
        return self._batches[step]

    def feed(self, batches: Iterable[Batch]) -> None:
        """The run takes these from now on, in place of its own."""
        self._trainer.batches = iter(batches)

    def loss(self, epsilon: float) -> float:
        """On the first batch, with exact products and no update."""
        now, trainer = self._trainer.numbers(0), self._trainer
        now.knobs["epsilon"] = epsilon
        objective = jax.jit(trainer.step.objective)
        with jax.default_matmul_precision("highest"):
            return float(objective(trainer.state.parameters, {}, now, self._batches[0]).mean)

    def on_samples(
        self, rows: list[list[int]], weights: dict, rewards: Any = None, **earlier: dict
    ) -> tuple[float, dict[str, np.ndarray]]:
        """The mean loss and its gradient, if the first batch's prompts had these samples.

        The adapter's `weights`, and those of the `start` and the `drawer`, are as `adapter`'s.
        """
        trainer, batch, model = self._trainer, self.batch(0), self.plan.architecture
        fixed, now, objective = trainer.state.parameters, trainer.numbers(0), trainer.step.objective
        names = {stored_name(model.model.layout, n): n for n in filter(model.trains, fixed)}
        start = {OF_START + names[name]: x for name, x in earlier.get("start", {}).items()}
        tokens = Rows.of(rows, model.pad).padded(self.plan.corpus.length)
        samples = jnp.asarray(tokens.reshape(len(batch.rows), -1, tokens.shape[1]))

        def given(weights: dict) -> tuple:
            own = {names[name]: x for name, x in weights.items()}
            return objective._given(fixed | own, trainer.frozen | start, now, batch)

        def mean(weights: dict) -> jax.Array:
            keys, decoders, _, knobs = given(weights)
            if rewards is None:
                is_drawn = jnp.ones(len(keys), bool)
                return self.method.along(decoders, samples[:, 0], is_drawn, knobs["beta"]).mean
            drawn: Any = {
                "samples": samples,
                "rewards": jnp.reshape(jnp.array(rewards), (len(keys), -1)),
            }
            then = self.method.as_drawn(given(earlier["drawer"])[1], samples, knobs)
            scored = dataclasses.replace(batch, **drawn, sample_log_probs=then)
            return self.method.loss(keys, decoders, scored, knobs).mean

        return jax.device_get(jax.jit(jax.value_and_grad(mean))(weights))

    def round(self) -> Round:
        """Takes `train.log_every` steps through the trainer's own loop, input pipeline included."""
        (losses,), seconds, *_ = loop.stretch([self._trainer], lambda step: False)
        self._trainer.end_stretch(losses, seconds, 1, must_save=False)
        return Round(seconds, np.asarray(losses.total / losses.tokens), np.asarray(losses.tokens))

    @property
    def steps(self) -> int:
        return self._trainer.progress.step

    @property
    def method(self) -> Any:
        """The object that `method.kind` made."""
        return self._trainer.method.given

    def weights(self) -> dict[str, np.ndarray]:
        return sharding.to_host(self._trainer.state.parameters)

    def go_on_from(self, other: "Run") -> None:
        """Takes a copy of the other run's weights and moments, as `train.continue_from` would."""
        own, theirs = self._trainer.state, jax.tree.map(jnp.copy, other._trainer.state)
        mu, nu = own.moments.mu | theirs.moments.mu, own.moments.nu | theirs.moments.nu
        moments = theirs.moments._replace(mu=mu, nu=nu)
        self._trainer.state = own._replace(
            parameters=own.parameters | theirs.parameters, moments=moments
        )

    def adapter(self) -> dict[str, np.ndarray]:
        """The weights that train, under the names that they have in `transformers`."""
        owner, model = self._trainer.state, self.plan.architecture
        trained = filter(model.trains, owner.parameters)
        return {stored_name(model.model.layout, n): np.array(owner.parameters[n]) for n in trained}

    def unpadded(self, rows: np.ndarray) -> list[list[int]]:
        return [row[row != self.plan.architecture.pad].tolist() for row in rows]

    def decoder(self, split: Split, beams: int = 1) -> tuple[Callable[[np.ndarray], Any], int]:
        """A function from a split's items to their outputs, and how many it takes at once."""
        plan, length = self.plan, self.plan.corpus.length
        runner = Runner(mesh=plan.mesh, split=split, seed=0, batch_size=plan.config.eval.batch_size)
        model = [Trained(plan.architecture, self._trainer.state.parameters)]
        search = functools.partial(
            runner, decode, model, length=length, decoding=Decoding(beams=beams)
        )
        return search, runner.rows_at_once(model, len(split.ids), length)

    def sampler(self, wrapped: bool) -> Callable[[np.ndarray], Any]:
        """From training items to what `sample_decode` gives, through the method or without it."""
        plan, size = self.plan, self.plan.config.eval.batch_size
        runner = Runner(mesh=plan.mesh, split=plan.corpus.split("train"), seed=0, batch_size=size)
        model = Trained(
            plan.decoded if wrapped else plan.architecture, self._trainer.state.parameters
        )
        return functools.partial(runner, sample_decode, [model], length=plan.corpus.length)

    def several(self, split: Split, seed: int, **options: Any) -> np.ndarray:
        """What `sample_decode` draws for a whole split at once, as `[items, draws, time]`."""
        plan, items = self.plan, np.arange(len(split.ids))
        options.setdefault("length", plan.corpus.length)
        size = len(items) * max(options["length"], 64)  # So that no batch is cut.
        runner = Runner(mesh=plan.mesh, split=split, seed=seed, batch_size=size)
        model = Trained(plan.architecture, self._trainer.state.parameters)
        return runner(_several, [model], items, **options)

    def bytes_of_step(self) -> dict[str, int]:
        """On the largest batch."""
        return bytes_of(trace_training(self.plan)[-1].lower().compile())


def _several(keys: jax.Array, model: Any, **options: Any) -> jax.Array:
    return sample_decode(keys, model, **options).tokens.swapaxes(0, 1)


def kernel_error() -> float | None:
    """Between cuDNN's attention after a prompt and ours, in values and gradients, if it is used."""

    def normal(seed: int, *shape: int) -> jax.Array:
        return jax.random.normal(jax.random.key(seed), shape, jnp.bfloat16)

    heads = attention.Heads(*(normal(i, 3000, x, 64) for i, x in enumerate((8, 2, 2))))
    cache = attention.Cache(normal(3, 2, 2, 50, 64), normal(4, 2, 2, 50, 64))
    if not long_attention.has_kernel(heads.queries):
        return None

    def found() -> list[np.ndarray]:
        def mixed(heads: attention.Heads, cache: attention.Cache) -> jax.Array:
            prompt = attention.Memory(cache, jnp.arange(50) < jnp.array([[50], [7]]))
            return attention.attend_in_pass(heads, Packing.of(jnp.ones((1500, 2), bool)), prompt)[0]

        values, pull_back = jax.vjp(jax.jit(mixed), heads, cache)
        arrays = jax.tree.leaves((values, pull_back(normal(5, *values.shape))))
        return [np.asarray(x, np.float32) for x in arrays]

    with mock.patch.object(long_attention, "has_kernel", return_value=False):
        wanted = found()
    return max(float(abs(x - y).max() / abs(y).max()) for x, y in zip(found(), wanted, strict=True))


def always_vmap() -> contextlib.AbstractContextManager:
    """A CPU would take threads in its place."""
    return mock.patch.object(loop, "_vmap_pays")


def always_split() -> contextlib.AbstractContextManager:
    return mock.patch.object(Plan, "_gathers_layers", return_value=False)


def seconds_trained(run: pathlib.Path) -> float:
    folder = RunFolder(run)
    return folder.progress(folder.find_step("latest")).seconds


def sources_of(path: str, split: str) -> list[str]:
    return list(open_prepared(path).texts(split).sources or ())


def prepared_captions(path: str) -> Corpus:
    return open_corpus(Data(path=path, min_count=1, max_length=19))


def random_captions(vocabulary: int = 9488, length: int = 20) -> Corpus:
    """Captions of 3 to `length` tokens. In 20 positions, a batch of 64 has 736 on average."""
    random, count = np.random.RandomState(0), 4096
    lengths = random.randint(3, length + 1, (count, 1))
    tokens = random.randint(3, vocabulary, (count, length)).astype(np.int32)
    tokens = np.select([np.arange(length) < lengths - 1, np.arange(length) < lengths], [tokens, 2])
    ids, features = [""] * count, random.randn(count, 5, 384).astype(np.float16)
    split = Split(
        ids=ids,
        result_ids=ids,
        captions=[[""]] * count,
        encoded=Rows.unpadded(tokens, 0),
        arrays=features.__getitem__,
    )
    return Corpus(
        vocabulary=Vocabulary([str(word) for word in range(vocabulary - 3)]),
        source_kind="features",
        source_shape=(5, 384),
        length=length,
        fingerprint="",
        exact=False,
        loaders={"train": lambda: split},
        hashes=lambda name: np.zeros(0, "<u8"),
    )


_LLAMA_KEYS = (
    "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads "
    "num_key_value_heads"
)
# The larger ones have the shapes of Qwen3-0.6B, TinyLlama and Llama 3.
LLAMAS = {
    "tiny": (64, 16, 32, 1, 4, 2),
    "0.6b": (151_936, 1_024, 3_072, 28, 16, 8),
    "1b": (32_000, 2_048, 5_632, 22, 32, 4),
    "8b": (128_256, 4_096, 14_336, 32, 32, 8),
}
LLAMA_CASES: dict[str, Fields] = {
    "forcing": {"model.lora_rank": 0},
    "pass": {"model.lora_rank": 0, "method.feed": "coin_flip", "method.passes": 1},
    "lora": {"model.lora_rank": 8},
    "lora_scan": {"model.lora_rank": 8, "method.feed": "coin_flip"},
}
LARGE_MODEL = {"model.kind": "pretrained", "train.precision": "bfloat16", "train.remat": True}


def write_numbers(scratch: pathlib.Path, size: str, rows: int, tokens: int) -> pathlib.Path:
    """A dataset of random text in the words of that Llama."""
    words = np.random.default_rng(0).integers(1, LLAMAS[size][0], (max(rows, 32), tokens - 1))
    np.savetxt(scratch / "text.txt", words, "%d")
    timing.command("prepare", f"--text={scratch / 'text.txt'}", f"--out={scratch / 'data'}")
    return scratch / "data"


def write_pairs(
    scratch: pathlib.Path, tokens: int, rows: int = 20, words: int = 60, prompt: Any = (64,)
) -> pathlib.Path:
    """The same, of targets of so many tokens, after prompts with any of these lengths."""
    random = np.random.default_rng(0)

    def text(length: int) -> str:
        return " ".join(map(str, random.integers(1, words, length)))

    pairs = [
        {"source": text(random.choice(prompt)), "target": text(tokens - 1)} for _ in range(rows)
    ]
    (path := scratch / "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    timing.command("prepare", f"--pairs={path}", f"--out={scratch / 'data'}")
    return scratch / "data"


def write_model(
    folder: pathlib.Path,
    size: str,
    family: str = "llama",
    *,
    weights: bool = False,
    spread: float = 0.02,
) -> pathlib.Path:
    """A random one, whose words are the numbers from 1 up. With no `weights`, it only compiles."""
    folder.mkdir()
    config: dict[str, Any] = dict(zip(_LLAMA_KEYS.split(), LLAMAS[size], strict=True))
    config |= {"model_type": family, "max_position_embeddings": 16_384, "dtype": "bfloat16"}
    config |= {"head_dim": 128, "tie_word_embeddings": True} if size == "0.6b" else {}
    if family == "gpt2":
        config |= dict(
            zip(("n_embd", "n_inner", "n_layer", "n_head"), LLAMAS[size][1:], strict=False)
        )
        config |= {"n_positions": 16_384, "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": 0}))
    words = {"<end>": 0} | {str(word): word for word in range(1, config["vocab_size"])}
    tokeniser = Tokenizer(models.WordLevel(words, "<end>"))
    tokeniser.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokeniser.save(str(folder / "tokenizer.json"))
    if weights:
        _write_weights(folder, spread)
    return folder


def _write_weights(folder: pathlib.Path, spread: float) -> None:
    name, rows = str(folder), read_layout(resolve(str(folder))).rows
    model = PretrainedModel(ModelContext(vocabulary=rows, name=name, lora_rank=0))
    layout, shapes = model.layout, model.by_layer

    def draw(name: str) -> tuple[str, np.ndarray]:
        shape, random = shapes[name].shape, np.random.default_rng(zlib.crc32(name.encode()))
        values = (len(shape) == 1) + spread * random.standard_normal(shape, np.float32)
        return stored_name(layout, name), values.astype(jnp.bfloat16)

    with ThreadPoolExecutor(8) as pool:
        safetensors.numpy.save_file(dict(pool.map(draw, shapes)), folder / "model.safetensors")
