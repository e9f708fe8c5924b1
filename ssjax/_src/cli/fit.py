"""Compiles training and evaluation for a TPU topology, and prints the memory that a device needs.

It needs the `tpu` extra, but no TPU. A pretrained model needs no weights, and no dataset.

Example:
  ssjax fit --config=scenes --config.mesh.fsdp=2 --topology=v5e:2x2
"""

import json
from collections.abc import Sequence

from ssjax._src.cli import options
from ssjax._src.settings.fields import changed

FLAGS: options.FlagTable = {
    **options.CONFIG,
    "topology": (str, "A TPU generation and its chips, such as v6e:2x4 or v5p:2x2x2.", "v5e:2x2"),
}


def run(flags: options.Flags, inputs: Sequence[str]) -> None:
    import jax

    from ssjax._src.training.fit import memory_needed, plan_for_topology

    # On a TPU host, the check must not take the chips from a job that is using them.
    jax.config.update("jax_platforms", "cpu")
    plan = plan_for_topology(changed(flags.config.config, flags.config.overrides), flags.topology)
    print(json.dumps({"topology": flags.topology, **memory_needed(plan)}))
