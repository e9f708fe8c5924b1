"""Meshes of stand-ins, which have the attributes that JAX reads of real devices."""

import dataclasses
import itertools

import pytest

from ssjax._src.sharding import make_mesh


@dataclasses.dataclass(frozen=True)
class Device:
    id: int
    platform: str
    device_kind: str
    process_index: int
    slice_index: int
    host: int
    coords: tuple = ()
    core_on_chip: int = 0


def gpus(hosts, each, *, in_a_process):
    """Each host is a slice of its own."""
    return [
        Device(n, "gpu", "NVIDIA H100", n // in_a_process, n // each, host=n // each)
        for n in range(hosts * each)
    ]


def tpus(kind, x, y, z, slices=1):
    """Each host has one process, and a 2 by 2 square of chips."""
    corners = itertools.product(range(slices), range(z), range(0, y, 2), range(0, x, 2))
    return [
        Device(4 * host + n, "tpu", kind, host, part, host, (i + n % 2, j + n // 2, k))
        for host, (part, k, j, i) in enumerate(corners)
        for n in range(4)
    ]


CLUSTERS = {
    "two GPU hosts": gpus(2, 8, in_a_process=8),
    "two GPU hosts under Slurm": gpus(2, 4, in_a_process=1),
    "three GPU hosts": gpus(3, 4, in_a_process=4),
    "v6e 4x4": tpus("TPU v6 lite", 4, 4, 1),
    "v5e 4x4": tpus("TPU v5 lite", 4, 4, 1),
    "v5p 4x4x4": tpus("TPU v5p", 4, 4, 4),
    "v4 4x4x4": tpus("TPU v4", 4, 4, 4),
}


@pytest.mark.parametrize(
    ("name", "fsdp"),
    [
        (name, fsdp)
        for name, devices in CLUSTERS.items()
        for fsdp in range(1, len(devices) + 1)
        if len(devices) % fsdp == 0
    ],
)
def test_a_mesh_has_each_device_once_and_shares_parameters_within_a_host_if_it_can(name, fsdp):
    devices = CLUSTERS[name]
    mesh = make_mesh(fsdp, devices)
    assert dict(mesh.shape) == {"data": len(devices) // fsdp, "fsdp": fsdp}
    assert sorted(mesh.devices.flat, key=lambda device: device.id) == devices
    if sum(device.host == 0 for device in devices) % fsdp == 0:
        assert all(len({device.host for device in row}) == 1 for row in mesh.devices)


@pytest.mark.parametrize("fsdp", [1, 2, 8, 16])
def test_parameters_are_not_shared_between_two_tpu_slices(fsdp):
    mesh = make_mesh(fsdp, tpus("TPU v6 lite", 4, 4, 1, slices=2))
    assert len(set(mesh.devices.flat)) == 32
    assert all(len({device.slice_index for device in row}) == 1 for row in mesh.devices)
