"""Compiles a config's real programs for a TPU topology, with no TPU present."""

import dataclasses
import importlib.util
import math
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from ssjax._src import sharding
from ssjax._src.core.decoder import Specials
from ssjax._src.data.corpus import Corpus, Split
from ssjax._src.data.rows import Rows
from ssjax._src.errors import RunError, UserError, refuse_if
from ssjax._src.inference import programs
from ssjax._src.inference.decoding import Decoding, decode
from ssjax._src.inference.runner import Runner, Trained
from ssjax._src.runs import base
from ssjax._src.settings.fields import check_fields
from ssjax._src.training.plan import Plan
from ssjax.config import Config


def plan_for_topology(config: Config, topology: str) -> Plan:
    check_fields(config)
    if not importlib.util.find_spec("libtpu"):
        raise UserError("the fit check needs libtpu: install ssjax with its `tpu` extra")
    # Otherwise libtpu asks a cloud metadata server which machine it is on.
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    # It then complains unless these have some value. They have no effect on the compilation.
    os.environ.setdefault("TPU_ACCELERATOR_TYPE", "v5litepod-4")
    os.environ.setdefault("TPU_WORKER_HOSTNAMES", "localhost")
    try:
        devices = topologies.get_topology_desc(topology, platform="tpu").devices
    except (RuntimeError, ValueError) as error:
        raise UserError(f"--topology={topology} is not one such as v5e:2x2: {error}") from None
    return plan_on(config, devices)


def plan_on(config: Config, devices: Sequence[Any]) -> Plan:
    """A pretrained model needs no weights for this, and no dataset."""
    mesh = sharding.make_mesh(config.mesh.fsdp, devices)
    corpus = _longest_text(config) if base.is_pretrained(config) and not config.data.path else None
    return Plan.of(config, mesh, compile_only=True, corpus=corpus)


def _longest_text(config: Config) -> Corpus:
    """Stands in for a dataset: plain text, all of which has `data.max_length` tokens."""
    refuse_if(
        not config.data.max_length,
        "with no dataset, the rows' length is unknown; set data.path, or data.max_length",
    )
    corpus = base.without_data(config, "none")
    length, tokeniser = config.data.max_length + 1, corpus.tokeniser
    rows = Rows.of([[tokeniser.end] * length], tokeniser.pad)
    split = Split(
        ids=["0"], result_ids=[0], captions=[[""]], encoded=rows, specials=Specials.of(tokeniser)
    )
    loaders = dict.fromkeys(("train", "val"), lambda: split)
    return dataclasses.replace(corpus, length=length, loaders=loaders)


def trace_largest(plan: Plan) -> jax.stages.Traced:
    """The train step on the largest batch that the data can give."""
    step = plan.step(plan.teacher.decoded() if plan.teacher else None)
    return step.trace(plan.dispatches(step)[-1])


def _trace_evaluation(plan: Plan) -> dict[str, jax.stages.Traced]:
    """Decoding and the likelihood, on a full batch of rows as long as training's."""
    config, mesh, split = plan.config, plan.mesh, plan.corpus.split("train")
    runner = Runner(mesh=mesh, split=split, seed=0, batch_size=config.eval.batch_size)
    weights = sharding.parameter_shapes(mesh, plan.architecture.shapes())
    models, length = [Trained(plan.architecture, weights)], plan.corpus.length
    size, rows = runner.rows_at_once(models, config.eval.batch_size, length), np.zeros(1, np.int32)
    seed = jax.ShapeDtypeStruct((), np.uint32, sharding=sharding.replicated(mesh))

    def trace(program: Any, *inputs: np.ndarray, **options: Any) -> jax.stages.Traced:
        batch = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(
                (size, *x.shape[1:]), x.dtype, sharding=sharding.by_rows(mesh)
            ),
            (rows, split.sources(rows), None, list(inputs)),
        )
        return runner.jitted(program, models, **options).trace(([weights], seed), batch)

    return {
        "decoding": trace(decode, length=length, decoding=Decoding.of(config.eval)),
        "the likelihood": trace(programs.losses, split.rows[rows].padded(length)),
    }


def memory_needed(plan: Plan) -> dict[str, Any]:
    """Bytes on each device, in a train step and in evaluation."""
    parts = _parts("the step", trace_largest(plan))
    evaluation = max(sum(_parts(*each).values()) for each in _trace_evaluation(plan).items())
    moments = sharding.parameter_shapes(plan.mesh, plan.shapes.moments)
    held = sum(
        math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize
        for x in jax.tree.leaves(moments)
    )
    return {
        "devices": plan.mesh.size,
        "bytes_per_device": sum(parts.values()),
        **parts,
        "evaluation_bytes": evaluation,
        "validation_bytes": evaluation + held,
    }


def _parts(name: str, program: jax.stages.Traced) -> dict[str, int]:
    try:
        return bytes_of(program.lower().compile())
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise RunError(f"{name} does not fit: {str(error).splitlines()[0]}") from None


def bytes_of(program: jax.stages.Compiled) -> dict[str, int]:
    memory: Any = program.memory_analysis()
    return {
        "argument_bytes": memory.argument_size_in_bytes,
        "temporary_bytes": memory.temp_size_in_bytes,
        "output_bytes": memory.output_size_in_bytes - memory.alias_size_in_bytes,
        "code_bytes": memory.generated_code_size_in_bytes,
    }
