"""How arrays lie on a mesh: rows over every device, and parameters over the `fsdp` axis.

A program runs in one of three ways. Each device gathers the weights and takes its own rows, so that
no loop holds a collective. Or it gathers them a layer at a time. Or the weights stay *split*: the
devices that share them take the same rows, and the compiler divides each product among them.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils, multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ssjax._src.errors import UserError

AXES = ("data", "fsdp")


def make_mesh(fsdp: int = 1, devices: Sequence[Any] | None = None) -> Mesh:
    """Devices that share a parameter lie in one process if they fit, or else in one slice.

    A slice is the devices that fast links join: a TPU slice, or the GPUs of one host.
    """
    devices = jax.devices() if devices is None else devices
    if len(devices) % fsdp:
        raise UserError(f"mesh.fsdp={fsdp} does not divide the {len(devices)} devices")
    # With nothing to share, a slice stays whole, so that JAX can order it as one ring.
    choices = [_grouped(devices, "process_index")] if fsdp > 1 else []
    choices += [_grouped(devices, "slice_index"), [devices]]
    groups = next(each for each in choices if not any(len(group) % fsdp for group in each))
    # `jax.make_mesh` refuses several slices, and any axis that is part of a TPU's physical one.
    blocks = [
        mesh_utils.create_device_mesh((len(g) // fsdp, fsdp), g, allow_split_physical_axes=True)
        for g in groups
    ]
    return Mesh(np.concatenate(blocks), AXES, axis_types=(AxisType.Auto, AxisType.Auto))


def nearest_mesh(fsdp: int) -> Mesh:
    """For a run that was trained on other devices."""
    return make_mesh(math.gcd(fsdp, jax.device_count()))


def _grouped(devices: Sequence[Any], attribute: str) -> list[Sequence[Any]]:
    groups: dict[int, list[Any]] = {}
    for device in devices:
        groups.setdefault(getattr(device, attribute, 0), []).append(device)
    return [groups[index] for index in sorted(groups)]


def row_axes(mesh: Mesh, *, split: bool) -> tuple[str, ...]:
    """The axes along which a program's copies have different rows."""
    return AXES[:1] if split and mesh.shape["fsdp"] > 1 else AXES


def copies(mesh: Mesh, *, split: bool) -> int:
    return math.prod(mesh.shape[axis] for axis in row_axes(mesh, split=split))


def on_rows(
    program: Callable[[Any, Any], Any], mesh: Mesh, *, split: bool, summed: bool = False
) -> Callable[[Any, Any], Any]:
    """`program(shared, rows)` on each copy's rows. Its results are rows too, or are `summed`."""
    axes = row_axes(mesh, split=split)

    def run(shared: Any, rows: Any) -> Any:
        results = program(shared, rows)
        # Over one copy, a sum would still copy the results.
        return jax.lax.psum(results, axes) if summed and copies(mesh, split=split) > 1 else results

    whole, rows = PartitionSpec(), PartitionSpec(axes)
    specs: Any = {"in_specs": (whole, rows), "out_specs": whole if summed else rows}
    return jax.shard_map(run, mesh=mesh, axis_names=set(axes), **specs, check_vma=False)


def on_shards(
    gradient: Callable[[Any, Any], tuple[Any, Any]], mesh: Mesh
) -> Callable[[Any, Any], tuple[Any, Any]]:
    """`gradient(shared, rows)` on each device's rows and shards, which it `gathered` as it needs.

    It gives the gradient of `shared[0]`, and further sums.
    """

    def call(shared: Any, rows: Any) -> Any:
        specs = jax.tree.map(lambda x: by_parameter(mesh, x.shape).spec, shared)

        def summed(x: jax.Array, spec: PartitionSpec) -> jax.Array:
            """The gradient of gathering has added up those that share a weight."""
            return jax.lax.psum(x, tuple(axis for axis in AXES if axis not in spec))

        def run(shared: Any, rows: Any) -> Any:
            slopes, sums = gradient(shared, rows)
            return jax.tree.map(summed, slopes, specs[0]), jax.lax.psum(sums, AXES)

        given, found = (specs, PartitionSpec(AXES)), (specs[0], PartitionSpec())
        mapped = jax.shard_map(run, mesh=mesh, in_specs=given, out_specs=found, check_vma=False)
        return mapped(shared, rows)

    return call


def gathered(array: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """A weight whose first axes have this shape, from a device's shard of it or from all of it."""
    for axis in np.flatnonzero(np.less(array.shape[: len(shape)], shape)).tolist():
        array = jax.lax.all_gather(array, "fsdp", axis=axis, tiled=True)
    return array


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_rows(mesh: Mesh, axis: int = 0) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, AXES))


def by_parameter(mesh: Mesh, shape: tuple[int, ...]) -> NamedSharding:
    """Splits the longest axis that `fsdp` divides. An array with none is replicated."""
    fitting = [axis for axis, size in enumerate(shape) if size % mesh.shape["fsdp"] == 0]
    if not fitting or mesh.shape["fsdp"] == 1:
        return replicated(mesh)
    return NamedSharding(mesh, PartitionSpec(*[None] * max(fitting, key=shape.__getitem__), "fsdp"))


def local_rows(mesh: Mesh, size: int) -> np.ndarray:
    """The rows of a global batch that lie on this process's devices."""
    parts = by_rows(mesh).addressable_devices_indices_map((size,)).values()
    return np.unique(np.concatenate([np.arange(size)[part] for part in parts if part]))


def place_parameters(mesh: Mesh, tree: Any) -> Any:
    """Shards arrays that every process holds whole. Those that are placed already stay."""

    def place(array: np.ndarray | jax.Array) -> jax.Array:
        if isinstance(array, jax.Array):
            return array
        # Copied, because a CPU device may share the host's memory, which a step then overwrites.
        sharding = by_parameter(mesh, array.shape)
        return jax.make_array_from_callback(array.shape, sharding, lambda at: np.array(array[at]))

    return jax.tree.map(place, tree)


def parameter_shapes(mesh: Mesh, tree: Any) -> Any:
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=by_parameter(mesh, x.shape)), tree
    )


def place_local(sharding: NamedSharding, tree: Any) -> Any:
    """Makes global arrays out of each process's share."""
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), tree)


def local_part(rows: jax.Array) -> np.ndarray:
    """This process's share of an array that lies `by_rows`."""
    shards = sorted(rows.addressable_shards, key=lambda shard: shard.index[0].start or 0)
    return np.concatenate([shard.data for shard in shards])


def to_host(tree: Any) -> Any:
    """Copies of whole arrays, in every process. All processes must call it together."""

    def fetch(array: Any) -> np.ndarray:
        if not isinstance(array, jax.Array) or array.is_fully_addressable:
            return np.array(array)
        return np.array(multihost_utils.process_allgather(array, tiled=True))

    return jax.tree.map(fetch, tree)


def quick_options(mesh: Mesh, *, tiny: bool = False) -> dict[str, Any]:
    """For a CPU. A `tiny` model runs no faster for LLVM's costly passes, which double the wait."""
    if mesh.devices.flat[0].platform != "cpu":
        return {}
    fewer_passes = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
    is_asked_for_less = jax.config.values["jax_disable_most_optimizations"]
    return _earlier_generator() | (fewer_passes if tiny and not is_asked_for_less else {})


@functools.cache
def _earlier_generator() -> dict[str, Any]:
    """It compiles in half the time. Not every version of XLA has it."""
    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda x: x, compiler_options=options).lower(0).compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options
