"""The checksum of named arrays: the CRC-32 of each name and then its bytes, one after another.

A CRC is linear in the bytes. So each process takes that of its own shards as if zeros lay around
them, and the processes exchange one number an array. The result is the same on any mesh.
"""

import functools
import math
import zlib
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

# A remainder is a polynomial over bits, with the highest bit for x⁰.
_ONES, _DIVISOR, _UNIT = 0xFFFFFFFF, 0xEDB88320, 1 << 31


def checksum(tree: Any) -> int:
    """For arrays that span processes, all of those must call it together."""
    leaves = jax.tree.leaves_with_path(tree)
    spread = {i: x for i, (_, x) in enumerate(leaves) if isinstance(x, jax.Array)}
    parts = np.array(list(map(_of_own_shards, spread.values())), np.uint32)
    is_shared = np.array([not x.is_fully_addressable for x in spread.values()])
    if is_shared.any():
        joined = np.bitwise_xor.reduce(multihost_utils.process_allgather(parts))
        parts = np.where(is_shared, joined, parts)
    remainders, value = dict(zip(spread, parts.tolist(), strict=True)), 0
    for number, (path, leaf) in enumerate(leaves):
        if number in remainders:
            value = _after_zeros(_with_name(value, path) ^ _ONES, leaf.nbytes) ^ _ONES
            value ^= remainders[number]
        else:
            value = with_array(value, path, leaf)
    return value


def with_array(value: int, path: Any, array: np.ndarray) -> int:
    """The checksum so far, with one more array."""
    return zlib.crc32(np.ascontiguousarray(array).data, _with_name(value, path))


def _with_name(value: int, path: Any) -> int:
    return zlib.crc32(jax.tree_util.keystr(path, simple=True, separator="/").encode(), value)


def _of_own_shards(array: jax.Array) -> int:
    """A shard is cut along one axis at most, so its bytes lie in evenly spaced runs."""
    found = 0
    for shard in (x for x in array.addressable_shards if x.replica_id == 0 and x.data.size):
        # An array keeps what the host has read of it, so the host reads a copy.
        data, axis, first = np.asarray(shard.data.copy()), 0, 0
        for axis in np.flatnonzero(np.not_equal(data.shape, array.shape)).tolist():
            first = shard.index[axis].start * math.prod(data.shape[axis + 1 :]) * data.itemsize
        runs = np.ascontiguousarray(data).reshape(math.prod(data.shape[:axis]), -1).view(np.uint8)
        gap, remainder = array.nbytes // len(runs) - runs.shape[1], 0
        for run in runs:
            remainder = zlib.crc32(run.data, _after_zeros(remainder, gap) ^ _ONES) ^ _ONES
        found ^= _after_zeros(remainder, gap - first)
    return found


def _after_zeros(remainder: int, count: int) -> int:
    return _times(remainder, _power(8 * count))


@functools.lru_cache(maxsize=4096)
def _power(exponent: int) -> int:
    """Of x."""
    if exponent < 32:
        return _UNIT >> exponent
    return _times(_power(exponent // 2), _power(exponent - exponent // 2))


def _times(a: int, b: int) -> int:
    product = 0
    for bit in range(32):
        product ^= b if a & _UNIT >> bit else 0
        b = b >> 1 ^ (_DIVISOR if b & 1 else 0)
    return product
