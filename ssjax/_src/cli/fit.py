"""Compiles training and evaluation for GPUs or TPUs, and prints the memory that a device needs.

It needs the `cuda` or the `tpu` extra, but no such device. A pretrained model needs no weights, and
no dataset.

Example:
  ssjax fit --config=scenes --config.mesh.fsdp=2 --topology=h100:2
"""

import json
from collections.abc import Sequence

from ssjax._src.cli import options
from ssjax._src.settings.fields import changed

FLAGS: options.FlagTable = {
    **options.CONFIG,
    "topology": (
        str,
        "a100 or h100, with their number as in h100:8; or TPUs, as in v6e:2x4.",
        "v5e:2x2",
    ),
}


def run(flags: options.Flags, inputs: Sequence[str]) -> None:
    import jax

    from ssjax._src.training.fit import memory_needed, plan_for_topology

    # The check must not take the devices from a job that is using them.
    jax.config.update("jax_platforms", "cpu")
    plan = plan_for_topology(changed(flags.config.config, flags.config.overrides), flags.topology)
    print(json.dumps({"topology": flags.topology, **memory_needed(plan)}))
