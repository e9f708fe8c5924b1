"""Refuses sizes that cannot fit in memory, by arithmetic alone.

Every figure is a lower bound. What is refused could not have run here, and what passes may still
run out of memory.
"""

import decimal
import math
import os
import pathlib
import re
import resource
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh

from ssjax._src.data.corpus import Corpus, Split
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.methods.building import OpenMethod, open_method
from ssjax._src.models.architecture import Architecture
from ssjax._src.models.catalogue import fewest_parameters, model_fields
from ssjax._src.runs.base import is_pretrained
from ssjax._src.settings.fields import flatten
from ssjax.config import Config

# Less than Python's objects take: a generated item's id, text and words, and a layer's modules,
# traced operations and compiled code.
_BYTES_AN_ITEM = 200
_BYTES_A_LAYER = 500_000
# Far more than any device has, and few enough for XLA's sizes not to overflow.
_ANY_DEVICE = 2**50


class Need(NamedTuple):
    """Bytes that are held at one time, on the host and on each device, and the fields to lower."""

    what: str
    fields: str
    host: int = 0
    device: int = 0
    also: str = ""


def check_sizes(config: Config, corpus: Corpus, mesh: Mesh, *, compile_only: bool = False) -> None:
    """With `compile_only`, the mesh's devices are only described, and no step will be taken."""
    host = host_bytes()
    if compile_only:
        for need in _of_compiling(config, corpus):
            _require(config, need, need.host, host, "this host has")
        state = _of_state(config, corpus)
        _require(config, state, state.device, _ANY_DEVICE, "no device has")
        return
    for need in needs(config, corpus, mesh):
        _require_room(config, need, mesh)


def _require_room(config: Config, need: Need, mesh: Mesh) -> None:
    device = mesh.local_devices[0]
    room = (device.memory_stats() or {}).get("bytes_limit", _ANY_DEVICE)
    on_host = need.host + need.device * (device.platform == "cpu")
    _require(config, need, on_host, host_bytes(), "this host has")
    _require(config, need, need.device, room, "a device has")


def check_pretrained(config: Config, model: Architecture, mesh: Mesh) -> None:
    """Before any weight is read. Only those that train have moments, or are saved."""
    sizes = {name: math.prod(x.shape) * x.dtype.itemsize for name, x in model.shapes().items()}
    trained = sum(size for name, size in sizes.items() if model.trains(name))
    state = (sum(sizes.values()) + 2 * trained) // config.mesh.fsdp
    way_out = "raise mesh.fsdp, or choose a smaller model.name"
    if not config.model.lora_rank:
        way_out = f"tune an adapter with model.lora_rank=8, {way_out}"
    what = f"the weights of {config.model.name} and their moments"
    _require_room(
        config, Need(what, "", _for_a_save(config, 3 * trained), state, also=way_out), mesh
    )


def check_positions(model: Architecture, split: Split, length: int, method: OpenMethod) -> None:
    """Refuses training that would take a model, or its teacher, past its last position."""
    prompts = np.ones(1, int) if split.prompts is None else split.prompts.lengths[split.items]
    prompts = prompts if split.teacher_prompts is None else split.teacher_prompts.lengths
    steps = split.rows.lengths if method.follows_reference else np.full(1, length)
    prompts, steps = np.broadcast_arrays(prompts, steps * method.stretch)
    row = np.argmax(prompts + steps)
    room = model.steps_after(int(prompts[row]))
    refuse_if(
        steps[row] > room,
        f"{model.name} has positions for {max(room, 0):,} tokens after a training prompt of "
        f"{prompts[row]:,}, and the method {method.label} may take {steps[row]:,}; shorten the "
        f"prompts, or set data.max_length={max(room // method.stretch - 1, 1)} or less",
    )


def check_weights(shapes: Mapping[str, Any]) -> None:
    """For a user's model or method, whose size only its shapes can tell."""
    size, room = 4 * sum(math.prod(x.shape) for x in shapes.values()), host_bytes()
    if size > room:
        raise UserError(
            f"the model's weights would take {_gigabytes(size)}, and this host has "
            f"{_gigabytes(room)}; lower its size in model.options, or model.width"
        )


def host_bytes() -> int:
    """Memory and swap, or the limit on the address space (`ulimit -v`) if that is lower."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    table = pathlib.Path("/proc/meminfo")
    swap = table.exists() and re.search(r"SwapTotal:\s*(\d+) kB", table.read_text())
    # macOS has no fixed swap, and adds some as it is needed.
    total = memory + 1024 * int(swap[1]) if swap else 4 * memory
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return total if limit == resource.RLIM_INFINITY else min(total, limit)


def needs(config: Config, corpus: Corpus, mesh: Mesh) -> Iterator[Need]:
    """The training split is loaded only for the last, so stop at the first that is too large."""
    yield from _of_compiling(config, corpus)
    yield _of_state(config, corpus)
    train, settings = config.train, config.eval
    # A pretrained model has sizes of its own, which `check_pretrained` takes.
    units = 1 if is_pretrained(config) else config.model.width * config.model.layers
    row = 4 * corpus.length
    number = 2 if train.precision == "bfloat16" else 4
    for field, count in open_method(config).held_sequences.items():
        yield Need("the method's sequences", field, count * (row + 8))

    if corpus.exact:
        yield Need("the generated data", "data.eval_size", config.data.eval_size * _item(corpus))
    yield Need("the sampled measures", "eval.samples", settings.samples * (row + 16))
    rows = -(-max(settings.batch_size * 64 // max(corpus.length, 64), 1) // mesh.size)
    hypothesis = row + number * (len(corpus.vocabulary) + 2 * units)
    yield Need("decoding", "eval.batch_size eval.beams", device=rows * settings.beams * hypothesis)

    # The backward pass needs at least one vector for each token and layer.
    rows = train.batch_size // (mesh.size * train.accumulate)
    tokens = rows * int(corpus.split("train").rows.lengths.mean())
    yield Need(
        "a step",
        "train.batch_size" + " model.width model.layers" * (not is_pretrained(config)),
        device=tokens * number * units,
        also=", or raise train.accumulate",
    )


def _of_compiling(config: Config, corpus: Corpus) -> Iterator[Need]:
    """What the host needs merely to find the step's shapes, and to compile it."""
    if corpus.exact:
        yield Need("the generated data", "data.train_size", config.data.train_size * _item(corpus))
    yield Need("compiling the model", "model.layers", config.model.layers * _BYTES_A_LAYER)
    yield Need("numbering a batch's rows", "train.batch_size", 16 * config.train.batch_size)


def _of_state(config: Config, corpus: Corpus) -> Need:
    state = 12 * fewest_parameters(config, corpus.vocabulary.size)
    fields = "model.width model.layers" + " model.modulation" * _is_modulated(config)
    host = _for_a_save(config, state)
    return Need("the weights and their moments", fields, host, state // config.mesh.fsdp)


def _for_a_save(config: Config, state: int) -> int:
    """A state that is not sharded is copied to the host whole."""
    return state if config.mesh.fsdp == 1 else 0


def _item(corpus: Corpus) -> int:
    return _BYTES_AN_ITEM + 4 * corpus.length + math.prod(corpus.source_shape)


def _is_modulated(config: Config) -> bool:
    return bool(model_fields(config).get("model.modulation"))


def _require(config: Config, need: Need, wanted: int, room: int, owner: str) -> None:
    if wanted > room:
        flat = flatten(config)
        settings = " or ".join(f"{name}={flat[name]}" for name in need.fields.split())
        way_out = f"lower {settings}" * bool(settings) + need.also
        raise UserError(
            f"{need.what} would take at least {_gigabytes(wanted)}, and {owner} "
            f"{_gigabytes(room)}; {way_out}"
        )


def _gigabytes(size: int) -> str:
    count = decimal.Decimal(size) / 10**9  # A product of settings can be too large for a float.
    return f"{count:,.1f} GB" if count < 10**9 else f"{count:.1e} GB"
