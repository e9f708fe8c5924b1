"""Compiles a config's real programs for GPUs or TPUs, with none present."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ssjax._src import sharding
from ssjax._src.core.decoder import Specials
from ssjax._src.data.corpus import Corpus, Split
from ssjax._src.data.rows import Rows
from ssjax._src.errors import RunError, refuse_if
from ssjax._src.inference import programs
from ssjax._src.inference.decoding import Decoding, decode
from ssjax._src.inference.runner import Runner, Trained
from ssjax._src.runs import base
from ssjax._src.settings.fields import check_fields
from ssjax._src.training import topologies
from ssjax._src.training.plan import Plan
from ssjax.config import Config


def plan_for_topology(config: Config, topology: str) -> Plan:
    check_fields(config)
    return plan_on(config, topologies.devices_of(topology))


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


def trace_training(plan: Plan) -> list[jax.stages.Traced]:
    """An update's programs, on the largest batch that the data can give. The gradient's is last."""
    teacher = plan.teacher
    plan = plan.taught_by(teacher.manifest) if teacher else plan
    step = plan.step(teacher.decoded() if teacher else None)
    return [trace(step, shapes) for trace, shapes in plan.programs(step)]


def trace_evaluation(plan: Plan) -> dict[str, jax.stages.Traced]:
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
    *drawing, parts = (_parts("the step", x, plan) for x in trace_training(plan))
    evaluation = max(sum(_parts(*x, plan).values()) for x in trace_evaluation(plan).items())
    moments = sharding.parameter_shapes(plan.mesh, plan.shapes.moments)
    held = sum(
        math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize
        for x in jax.tree.leaves(moments)
    )
    sampling = [sum(each.values()) + held for each in drawing]
    return {
        "devices": plan.mesh.size,
        "bytes_per_device": max([sum(parts.values()), *sampling]),
        **parts,
        **({"sampling_bytes": sampling[0]} if sampling else {}),
        "evaluation_bytes": evaluation,
        "validation_bytes": evaluation + held,
    }


def compile_for(plan: Plan, program: jax.stages.Traced) -> jax.stages.Compiled:
    is_gpu = plan.mesh.devices.flat[0].platform == "gpu"
    return program.lower().compile(topologies.GPU_OPTIONS if is_gpu else None)


def _parts(name: str, program: jax.stages.Traced, plan: Plan) -> dict[str, int]:
    try:
        return bytes_of(compile_for(plan, program))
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
