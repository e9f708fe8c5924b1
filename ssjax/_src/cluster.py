"""The processes of a job: joining them, waiting for them, and hearing that they must stop."""

import contextlib
import itertools
import os
import signal
import threading
from collections.abc import Callable, Iterator

import jax
from jax.experimental import multihost_utils

from ssjax._src.errors import UserError

_HEARTBEAT = "SSJAX_HEARTBEAT_SECONDS"
# One count for the process, as JAX keeps one, which stands at 0 before the first call.
_polls = itertools.count(1)


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Starts `jax.distributed`. With no coordinator, it detects a Slurm, MPI or TPU cluster."""
    on_loopback = coordinator is not None and coordinator.startswith(("127.", "localhost:"))
    heartbeat = os.environ.get(_HEARTBEAT) or "100"  # JAX's default.
    if not heartbeat.isdecimal() or not 0 < int(heartbeat) <= 86_400:
        raise UserError(f"{_HEARTBEAT} must be a whole number from 1 to 86400, got {heartbeat!r}")
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if on_loopback else None,
            heartbeat_timeout_seconds=int(heartbeat),
        )
    except ValueError as error:
        raise UserError(
            f"--distributed found no cluster ({error}); give --coordinator, --num_processes and "
            "--process_id"
        ) from None


def is_primary() -> bool:
    """Whether this is the one process that writes."""
    return jax.process_index() == 0


def wait_for_all(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


@contextlib.contextmanager
def preemption() -> Iterator[Callable[[int], bool]]:
    """Gives a function to call after each dispatch. SIGTERM turns it true on all hosts at once."""
    if jax.distributed.is_initialized():
        # JAX stops at exactly the highest number that it has seen plus one, and steps can skip it.
        yield lambda step: multihost_utils.reached_preemption_sync_point(next(_polls))
        return
    asked = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            earlier = signal.signal(signal.SIGTERM, lambda *_: asked.set())
            stack.callback(signal.signal, signal.SIGTERM, earlier)
        yield lambda step: asked.is_set()
