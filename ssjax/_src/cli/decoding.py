"""The decoding flags, which `evaluate` and `generate` share."""

from typing import Any

from absl import flags as absl_flags

_NAMES = ("beams", "length_penalty", "temperature", "top_k", "top_p")


def define_flags(flags: absl_flags.FlagValues) -> None:
    description = "The beam width, by default the run's eval.beams. 1 is greedy."
    absl_flags.DEFINE_integer("beams", None, description, 1, 1024, flag_values=flags)
    description = "Rank the beams by log-probability / tokens**this. By default the run's."
    absl_flags.DEFINE_float("length_penalty", None, description, flag_values=flags)
    description = "Draw the outputs, with the logits divided by this. 0 is greedy."
    absl_flags.DEFINE_float("temperature", None, description, flag_values=flags)
    description = "Draw each token from this many of the likeliest. 0 keeps all."
    absl_flags.DEFINE_integer("top_k", None, description, flag_values=flags)
    description = "Draw each token from the fewest that hold this share of the mass."
    absl_flags.DEFINE_float("top_p", None, description, flag_values=flags)


def given(flags: absl_flags.FlagValues) -> dict[str, Any]:
    """The options on the command line, as overrides for `Decoding.of`."""
    return {name: flags[name].value for name in _NAMES if flags[name].value is not None}
