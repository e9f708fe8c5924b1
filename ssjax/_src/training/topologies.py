"""Devices that are only described, so that their compiler runs with none of them present."""

import importlib.util
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax.experimental import topologies

from ssjax._src.errors import UserError, refuse_if


class Card(NamedTuple):
    """An NVIDIA GPU in its SXM form with 80 GB, by its maker's figures."""

    capability: int
    cores: int
    units_a_core: int
    gigahertz: float
    bytes_a_second: int
    shared_kib: int
    cache_mib: int


CARDS = {
    "a100": Card(8, 108, 64, 1.41, 2_039 * 10**9, 164, 40),
    "h100": Card(9, 132, 128, 1.98, 3_352 * 10**9, 228, 50),
}
CARD_BYTES = 85 * 10**9
_MOST_CARDS = 1024
# XLA would time kernels on the card to choose among them.
GPU_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def devices_of(topology: str) -> Sequence[Any]:
    """A GPU with their number, as in h100:8, or a TPU generation with its chips, as in v5e:2x2."""
    name, _, count = topology.lower().partition(":")
    if re.fullmatch(r"v\d\w*", name):
        return _tpus(topology)
    is_count = re.fullmatch("[0-9]{1,4}", count or "1") and 1 <= int(count or 1) <= _MOST_CARDS
    refuse_if(
        name not in CARDS or not is_count,
        f"--topology={topology} is neither {' nor '.join(CARDS)}, with up to {_MOST_CARDS:,} of "
        "them as in h100:8, nor a TPU such as v5e:2x2",
    )
    refuse_if(
        not importlib.util.find_spec("jax_plugins"),
        "the fit check needs XLA's compiler for GPUs: install ssjax with its `cuda` extra",
    )
    described = {"target_config": _as_text(name), "topology": f"1x1x{int(count or 1)}"}
    return topologies.get_topology_desc(name, "cuda", **described).devices


def _as_text(name: str) -> str:
    """XLA's GpuTargetConfigProto."""
    card = CARDS[name]
    fields = {
        "core_count": card.cores,
        "fpus_per_core": card.units_a_core,
        "clock_rate_ghz": card.gigahertz,
        "device_memory_size": CARD_BYTES,
        "memory_bandwidth": card.bytes_a_second,
        "l2_cache_size": card.cache_mib << 20,
        "shared_memory_per_core": card.shared_kib << 10,
        "shared_memory_per_block_optin": card.shared_kib - 1 << 10,
        "shared_memory_per_block": 48 << 10,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": 2048,
        "block_dim_limit_x": 2**31 - 1,
        **dict.fromkeys(("block_dim_limit_y", "block_dim_limit_z"), 2**16 - 1),
        **dict.fromkeys(("registers_per_core_limit", "registers_per_block_limit"), 2**16),
        "cuda_compute_capability": f"{{major: {card.capability}}}",
    }
    listed = " ".join(f"{field}: {value}" for field, value in fields.items())
    return (
        f'gpu_device_info {{{listed}}} platform_name: "CUDA" '
        "dnn_version_info {major: 9 minor: 8} runtime_version {major: 12 minor: 9} "
        f'device_description_str: "NVIDIA {name.upper()}"'
    )


def _tpus(topology: str) -> Sequence[Any]:
    if not importlib.util.find_spec("libtpu"):
        raise UserError("the fit check needs libtpu: install ssjax with its `tpu` extra")
    # Otherwise libtpu asks a cloud metadata server which machine it is on.
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    # It then complains unless these have some value. They have no effect on the compilation.
    os.environ.setdefault("TPU_ACCELERATOR_TYPE", "v5litepod-4")
    os.environ.setdefault("TPU_WORKER_HOSTNAMES", "localhost")
    try:
        return topologies.get_topology_desc(topology, platform="tpu").devices
    except (RuntimeError, ValueError) as error:
        raise UserError(f"--topology={topology} is not one such as v5e:2x2: {error}") from None
