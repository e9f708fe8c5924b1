"""Compiles a config's real train step for a TPU topology, with no TPU present."""

import importlib.util
import os
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from ssjax._src import sharding
from ssjax._src.errors import RunError, UserError
from ssjax._src.settings.checks import check_fields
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
    return Plan.of(config, sharding.make_mesh(config.mesh.fsdp, devices), compile_only=True)


def trace_largest(plan: Plan) -> jax.stages.Traced:
    """The train step on the largest batch that the data can give."""
    split, size = plan.corpus.split("train"), plan.config.train.batch_size
    batches = plan.batches(split)
    one = batches.assemble(split.tokens[:1], np.zeros(1, int))
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((plan.slots, 1, size, *x.shape[1:]), x.dtype), one
    )
    step = plan.step(plan.teacher.architecture if plan.teacher else None)
    return step.trace(batches.shapes[-1].capacity, shapes)


def memory_needed(plan: Plan) -> dict[str, Any]:
    """Bytes on each device."""
    try:
        memory: Any = trace_largest(plan).lower().compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise RunError(f"the step does not fit: {str(error).splitlines()[0]}") from None
    parts = {
        "argument_bytes": memory.argument_size_in_bytes,
        "temporary_bytes": memory.temp_size_in_bytes,
        "output_bytes": memory.output_size_in_bytes - memory.alias_size_in_bytes,
        "code_bytes": memory.generated_code_size_in_bytes,
    }
    return {"devices": plan.mesh.size, "bytes_per_device": sum(parts.values()), **parts}
