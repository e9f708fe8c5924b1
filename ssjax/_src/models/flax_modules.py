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

from ssjax._src.core.decoder import Decoder, first_inputs
from ssjax._src.core.randomness import stream_keys
from ssjax._src.errors import UserError
from ssjax._src.models.seam import (
    Abilities,
    ModelContext,
    Parameters,
    blank_source,
    require_decoder,
)
from ssjax._src.settings import user_code
from ssjax._src.sharding import quick_options


def compiled_once(function: Callable, **options: Any) -> Callable:
    """`jax.jit` for an unsharded program that will hardly run, so it should compile fast."""
    device = jax.local_devices()[0]
    quick = quick_options(jax.sharding.Mesh(np.array([device]), ("one",)))
    if device.platform == "cpu":
        quick = quick | {"xla_backend_optimization_level": 0}
    return jax.jit(function, compiler_options=quick, **options)


class _FlaxModel:
    """A subclass gives `module(parameters)`, and `outline`: the module with no values in it."""

    module: Callable[[Parameters], Any]
    outline: Any

    def __init__(self, draw: Callable[[Array], Parameters]) -> None:
        self._of_seed = lambda seed: draw(stream_keys(seed, "init", 0, jnp.arange(1))[0])
        self._drawn: dict[int, Parameters] = {}

    @functools.cached_property
    def _draw(self) -> Callable:
        """One program, whatever the mesh, and one compilation for all seeds."""
        return compiled_once(self._of_seed)

    def initial(self, seed: int, name: str) -> np.ndarray:
        """Flax draws all weights at once, and the protocol asks for them one by one."""
        if name not in self._drawn.get(seed, ()):
            self._drawn = {seed: jax.device_get(self._draw(np.uint32(seed)))}
        return self._drawn[seed].pop(name)

    def trains(self, name: str) -> bool:
        return self.outline.trains(name) if hasattr(self.outline, "trains") else True

    def decoder(
        self,
        parameters: Parameters,
        source: Array,
        *,
        length: int,
        dropout_keys: Key[Array, " batch"] | None = None,
        **options: Any,
    ) -> Decoder:
        of_source = functools.partial(self.module(parameters).decoder, source)
        return user_code.call(of_source, options, length=length, dropout_keys=dropout_keys)


class NnxModel(_FlaxModel):
    """`build(rngs)` makes a module with a method `decoder(source, length, dropout_keys)`."""

    def __init__(self, build: Callable[[nnx.Rngs], Any]) -> None:
        super().__init__(lambda key: _by_name(nnx.to_flat_state(nnx.state(build(nnx.Rngs(key))))))
        self._build = build

    @functools.cached_property
    def outline(self) -> Any:
        return nnx.eval_shape(lambda: self._build(nnx.Rngs(0)))

    @functools.cached_property
    def _parts(self) -> tuple[Any, list, Parameters]:
        graph, state = nnx.split(self.outline)
        leaves = list(nnx.to_flat_state(state))
        for path, leaf in [*leaves, *_traced_attributes(self.outline)]:
            if not isinstance(leaf, nnx.Param):
                kind = type(leaf).__name__ if isinstance(leaf, nnx.Variable) else "an array"
                raise _not_a_parameter(path, kind)
        return graph, [path for path, _ in leaves], _by_name(leaves)

    def shapes(self) -> Parameters:
        return self._parts[2]

    def module(self, parameters: Parameters) -> Any:
        graph, paths, _ = self._parts
        return nnx.merge(graph, nnx.from_flat_state({x: parameters[_name(x)] for x in paths}))


class LinenModel(_FlaxModel):
    """`module` makes its layers in `setup`, and has the same method `decoder`."""

    def __init__(self, module: Any, context: ModelContext) -> None:
        def use_once(bound: Any) -> None:
            of_source = functools.partial(bound.decoder, blank_source(context))
            plain = Abilities.of(module).options()
            decoder = require_decoder(user_code.call(of_source, plain, length=2, dropout_keys=None))
            decoder.readout(decoder.step(decoder.state, first_inputs(decoder), jnp.int32(0))[1])

        def draw(key: Array) -> Parameters:
            variables = flax.linen.meta.unbox(module.init(key, method=use_once))
            flat = flax.traverse_util.flatten_dict(variables)
            for collection, *path in flat:
                if collection != "params":
                    raise _not_a_parameter(tuple(path), collection)
            return {_name(path[1:]): value for path, value in flat.items()}

        super().__init__(draw)
        self.outline = module

    def shapes(self) -> Parameters:
        return jax.eval_shape(self._of_seed, np.uint32(0))

    def module(self, parameters: Parameters) -> Any:
        return self.outline.bind({"params": flax.traverse_util.unflatten_dict(parameters, "/")})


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
