"""A Flax module, NNX or Linen, as a `Model`. It keeps its own initialisers."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Key

from ssjax._src.compiling import quick_options
from ssjax._src.core.decoder import Decoder, first_inputs
from ssjax._src.core.randomness import stream_keys
from ssjax._src.errors import UserError
from ssjax._src.models.seam import ModelContext, Parameters, blank_source, require_decoder
from ssjax._src.settings import user_code


def compiled_once(function: Callable, **options: Any) -> Callable:
    """`jax.jit` for an unsharded program that will hardly run, so it should compile fast."""
    device = jax.local_devices()[0]
    quick = quick_options(jax.sharding.Mesh(np.array([device]), ("one",)))
    if device.platform == "cpu":
        quick = quick | {"xla_backend_optimization_level": 0}
    return jax.jit(function, compiler_options=quick, **options)


class _FlaxModel:
    """Flax draws all weights at once, and the protocol asks for them one by one."""

    def __init__(self, draw: Callable[[Array], Parameters]) -> None:
        self._of_seed = lambda seed: draw(stream_keys(seed, "init", 0, jnp.arange(1))[0])
        self._drawn: dict[int, Parameters] = {}

    @functools.cached_property
    def _draw(self) -> Callable:
        """One program, whatever the mesh, and one compilation for all seeds."""
        return compiled_once(self._of_seed)

    def initial(self, seed: int, name: str) -> np.ndarray:
        if name not in self._drawn.get(seed, ()):
            self._drawn = {seed: jax.device_get(self._draw(np.uint32(seed)))}
        return self._drawn[seed].pop(name)


class NnxModel(_FlaxModel):
    """`build(rngs)` makes a module with a method `decoder(source, length, dropout_keys)`."""

    def __init__(self, build: Callable[[nnx.Rngs], Any]) -> None:
        super().__init__(lambda key: _by_name(nnx.to_flat_state(nnx.state(build(nnx.Rngs(key))))))
        self._build = build

    @functools.cached_property
    def _skeleton(self) -> tuple[Any, Any, list]:
        module = nnx.eval_shape(lambda: self._build(nnx.Rngs(0)))
        graph, state = nnx.split(module)
        leaves = list(nnx.to_flat_state(state))
        for path, leaf in [*leaves, *_traced_attributes(module)]:
            if not isinstance(leaf, nnx.Param):
                kind = type(leaf).__name__ if isinstance(leaf, nnx.Variable) else "an array"
                raise _not_a_parameter(path, kind)
        return module, graph, leaves

    @functools.cached_property
    def _shapes(self) -> Parameters:
        return _by_name(self._skeleton[2])

    def shapes(self) -> Parameters:
        return self._shapes

    def trains(self, name: str) -> bool:
        module = self._skeleton[0]
        return module.trains(name) if hasattr(module, "trains") else True

    def decoder(
        self,
        parameters: Parameters,
        source: Array,
        *,
        length: int,
        dropout_keys: Key[Array, " batch"] | None = None,
    ) -> Decoder:
        return _decoder_of(self.module(parameters), source, length, dropout_keys)

    def module(self, parameters: Parameters) -> Any:
        _, graph, leaves = self._skeleton
        values = {path: parameters[_name(path)] for path, _ in leaves}
        return nnx.merge(graph, nnx.from_flat_state(values))


class LinenModel(_FlaxModel):
    """`module` makes its layers in `setup`, and has the same method `decoder`."""

    def __init__(self, module: Any, context: ModelContext) -> None:
        def use_once(bound: Any) -> None:
            decoder = require_decoder(_decoder_of(bound, blank_source(context), 2, None))
            decoder.readout(decoder.step(decoder.state, first_inputs(decoder), jnp.int32(0))[1])

        def draw(key: Array) -> Parameters:
            variables = flax.linen.meta.unbox(module.init(key, method=use_once))
            flat = flax.traverse_util.flatten_dict(variables)
            for collection, *path in flat:
                if collection != "params":
                    raise _not_a_parameter(tuple(path), collection)
            return {_name(path[1:]): value for path, value in flat.items()}

        super().__init__(draw)
        self._module = module

    def shapes(self) -> Parameters:
        return jax.eval_shape(self._of_seed, np.uint32(0))

    def trains(self, name: str) -> bool:
        return self._module.trains(name) if hasattr(self._module, "trains") else True

    def decoder(
        self,
        parameters: Parameters,
        source: Array,
        *,
        length: int,
        dropout_keys: Key[Array, " batch"] | None = None,
    ) -> Decoder:
        bound = self._module.bind({"params": flax.traverse_util.unflatten_dict(parameters, "/")})
        return _decoder_of(bound, source, length, dropout_keys)


def _decoder_of(module: Any, source: Array, length: int, dropout_keys: Array | None) -> Decoder:
    of_source = functools.partial(module.decoder, source)
    return user_code.call(of_source, {}, length=length, dropout_keys=dropout_keys)


def _name(path: tuple) -> str:
    return "/".join(map(str, path))


def _traced_attributes(module: nnx.Module) -> Iterator[tuple[tuple, Any]]:
    """NNX leaves an array out of the state if it was made while tracing."""
    for path, part in nnx.iter_modules(module):
        for name, value in vars(part).items():
            if isinstance(value, jax.core.Tracer):
                yield (*path, name), value


def _by_name(leaves: Any) -> Parameters:
    return {_name(path): leaf.get_value() for path, leaf in leaves}


def _not_a_parameter(path: tuple, kind: str) -> UserError:
    """Such state would be reset at every step, and dropout would draw one mask for ever."""
    way_out = "compute a constant in `decoder`, and use LayerNorm in place of BatchNorm"
    if kind.lower().startswith("rng"):
        way_out = "keep no `rngs` in the module, and draw from `dropout_keys` in `decoder`"
    return UserError(
        f"the module holds {_name(path)} ({kind}), which is not a parameter, and the lab keeps "
        f"only parameters; {way_out}"
    )
