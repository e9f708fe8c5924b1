"""Compiles programs in the background, one at a time, and keeps the latest.

A program is traced in the caller's thread, where its errors and JAX's settings belong.
"""

import ctypes
import functools
import platform
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from ssjax._src.data.batches import Batch
from ssjax._src.sharding import quick_options
from ssjax._src.training.step import Step

# A method of `Step` that traces a program for batches of some shapes.
Trace = Callable[[Step, Batch], jax.stages.Traced]

_WORTH_RELEASING = 2**30  # Bytes.
_TRACING, _WORKER = threading.Lock(), ThreadPoolExecutor(1, "ssjax-compile")


@functools.lru_cache(maxsize=64)
def _place(trace: Trace, step: Step, shapes: Batch) -> list[Future]:
    return []


def begin(trace: Trace, step: Step, shapes: Batch) -> Future:
    """Unless it has begun already. One that was cancelled, or that failed, begins again."""
    with _TRACING:
        held = _place(trace, step, shapes)
        if not held or held[0].cancelled() or (held[0].done() and held[0].exception()):
            held[:] = [_WORKER.submit(_compile, trace(step, shapes).lower(), step)]
        return held[0]


def ready(trace: Trace, step: Step, given: Batch) -> tuple[jax.stages.Compiled, float]:
    """The program for these arrays, and the seconds that were spent in waiting for it."""
    began = time.perf_counter()
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), given)
    return begin(trace, step, shapes).result(), time.perf_counter() - began


def make_room(program: jax.stages.Compiled, last: jax.stages.Compiled | None) -> None:
    """On a CPU, each shape's scratch memory would stay resident beside the others'."""
    if last and program is not last and jax.default_backend() == "cpu":
        memory: Any = last.memory_analysis()
        if memory.temp_size_in_bytes > _WORTH_RELEASING:
            _release_freed_memory()


def _compile(lowered: Any, step: Step) -> jax.stages.Compiled:
    if step.is_small:
        return lowered.compile(quick_options(step.mesh, tiny=True))
    # The commands keep freed memory. Another shape's scratch, and then the compiler's own, would
    # each add to the run's peak.
    _release_freed_memory()
    program = lowered.compile()
    _release_freed_memory()
    return program


def _release_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
