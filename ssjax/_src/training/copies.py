"""Earlier values of the weights that train, which some methods need. Checkpoints hold them.

Frozen weights are never copied, so an adapter's start costs only a second adapter.
"""

import functools
from typing import Any

import jax
import optax

from ssjax._src.methods.building import OpenMethod
from ssjax._src.models.architecture import Parameters

START, DRAWER = "start", "drawer"


def shapes_of(method: OpenMethod, trained: Parameters) -> dict[str, Parameters]:
    """The run's `START`, or its moving average; and the `DRAWER` of the samples that are in use.

    A resumed run draws those samples again, so no checkpoint depends on which host had them.
    """
    wanted = {START: "start" in method.needs, DRAWER: method.reuse > 1}
    return {name: trained for name in wanted if wanted[name]}


def copy_of(parameters: Parameters, like: Parameters) -> Parameters:
    """The step overwrites the weights where they lie."""
    return {name: parameters[name].copy() for name in like}


def moved(average: Parameters, parameters: Parameters, rate: float) -> Parameters:
    found = _moved(average, {name: parameters[name] for name in average}, rate)
    return jax.device_put(found, {name: parameters[name].sharding for name in average})


@functools.partial(jax.jit, donate_argnums=0)
def _moved(average: Parameters, parameters: Parameters, rate: float) -> Any:
    return optax.incremental_update(parameters, average, rate)
