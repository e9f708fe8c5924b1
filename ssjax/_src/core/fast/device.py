"""The kind of device that a function is being traced for. It sets the route, never the result."""

import jax


def platform() -> str:
    """That of the mesh around the trace, or with none, that of JAX's default device."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    device = device or jax.config.values["jax_default_device"] or jax.default_backend()
    return device if isinstance(device, str) else device.platform


def is_cpu() -> bool:
    """A CPU gains by skipping work. A GPU would wait for the host to decide what to skip."""
    return platform() == "cpu"
