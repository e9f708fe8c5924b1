"""Takes a checkpoint's arrays through a host a few at a time, so that none holds a whole model."""

import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from ssjax._src import sharding

PIECE = 2**30  # Bytes. A larger array is a piece by itself.
_LEAST_SAVED_GB = 4


def checksum(tree: Any) -> int:
    """It is the same on any mesh. For sharded arrays, all processes must call it together."""
    value = 0
    for path, leaf in jax.tree.leaves_with_path(tree):
        # An array keeps what the host has read of it, so the host reads a copy.
        whole = sharding.to_host(leaf.copy()) if isinstance(leaf, jax.Array) else leaf
        value = _with_array(value, path, whole)
    return value


def _with_array(value: int, path: Any, array: np.ndarray) -> int:
    name = jax.tree_util.keystr(path, simple=True, separator="/")
    return zlib.crc32(np.ascontiguousarray(array).data, zlib.crc32(name.encode(), value))


def saving(tree: Any) -> tuple[ocp.CheckpointHandler, ocp.args.CheckpointArgs]:
    """How Orbax is to write an item. Each process writes its own shards of a device's arrays."""
    leaves = jax.tree.leaves(tree)
    if not any(isinstance(leaf, jax.Array) for leaf in leaves):
        return ocp.StandardCheckpointHandler(), ocp.args.StandardSave(tree)
    most = max(_LEAST_SAVED_GB, math.ceil(max(map(_bytes, leaves)) / 1e9))
    handler = ocp.PyTreeCheckpointHandler(save_device_host_concurrent_gb=most)
    return handler, ocp.args.PyTreeSave(tree)


def read(item: epath.Path, like: Any, keep: Callable[[np.ndarray], Any]) -> tuple[Any, int]:
    """`keep` of each whole array in an item, and their checksum. It waits for no other process."""
    leaves, structure = jax.tree.flatten_with_path(like)
    kept, value = [], 0
    for piece in _pieces([_bytes(leaf) for _, leaf in leaves]):
        if len(piece) == len(leaves):
            target = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), like)
            found = ocp.StandardCheckpointHandler().restore(
                item, args=ocp.args.StandardRestore(target)
            )
        else:
            wanted = [
                np.empty(x.shape, x.dtype) if number in piece else ocp.PLACEHOLDER
                for number, (_, x) in enumerate(leaves)
            ]
            target = jax.tree.unflatten(structure, wanted)
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), like)
            found = ocp.PyTreeCheckpointHandler().restore(
                item, args=ocp.args.PyTreeRestore(target, as_numpy)
            )
        arrays = jax.tree.leaves(found)
        for number in piece:
            value = _with_array(value, leaves[number][0], arrays[number])
            kept.append(keep(arrays[number]))
    return jax.tree.unflatten(structure, kept), value


def _bytes(array: Any) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _pieces(sizes: list[int]) -> Iterator[range]:
    first, total = 0, 0
    for number, size in enumerate(sizes):
        if total and total + size > PIECE:
            yield range(first, number)
            first, total = number, 0
        total += size
    yield range(first, len(sizes))
