"""Settings of the whole process, which the commands make before they compile anything."""

import ctypes
import functools
import importlib.util
import logging
import os
import platform
import sys
from typing import Any

import jax

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def set_up(*, distributed: bool = False) -> None:
    """Call it before JAX looks for its devices, which starts its threads."""
    _keep_freed_memory()
    # XLA shares out the tuning of GPU kernels among a job's processes, and only process 0 writes
    # the cache. With a cache of its own it would skip its share, and the others would wait for it.
    if not (distributed and importlib.util.find_spec("jax_plugins")):
        _use_compilation_cache()
    _hush_abandoned_work()
    # Orbax logs a traceback for each error that it then raises, and the commands report those.
    logging.getLogger("absl").setLevel(logging.CRITICAL)


def _keep_freed_memory() -> None:
    """On a CPU, XLA allocates a step's scratch memory afresh each time.

    Left alone, glibc hands it back to the system, and every step faults all its pages in again.
    """
    has_accelerator = any(map(importlib.util.find_spec, ("libtpu", "jax_plugins")))
    on_cpu = jax.config.values["jax_platforms"] == "cpu" or not has_accelerator
    if on_cpu and platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)


def _use_compilation_cache() -> None:
    """Keeps compiled programs in the user's cache folder, unless JAX was given another."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folder = os.path.join(home, "ssjax")
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError:
            return
        jax.config.update("jax_compilation_cache_dir", folder)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@functools.cache
def _hush_abandoned_work() -> None:
    """After one array fails, Orbax closes its event loop, and the others each print a traceback."""
    report = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = hook
