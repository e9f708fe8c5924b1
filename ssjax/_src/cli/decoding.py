"""The decoding flags, which `evaluate` and `generate` share."""

from typing import Any

from absl import flags as absl_flags

_WRAPPERS = {
    "guard": "Feed the model its belief in place of a token whose probability is below this / the "
    "vocabulary's size. Try 0.01. 0 turns the run's guard off.",
    "guard_top_k": "The guard's belief blends this many of the likeliest tokens. 0 blends all.",
    "noisy_channel": "Allow for this chance that a fed token stands for another. Try 0.01.",
    "channel_insertion": "Allow for this chance that a fed token was inserted.",
    "channel_deletion": "Allow for this chance that a token was left out.",
    "channel_hypotheses": "The noisy channel keeps this many hypotheses about the true prefix.",
}
_COUNTS = ("guard_top_k", "channel_hypotheses")
_NAMES = ("beams", "length_penalty", "temperature", "top_k", "top_p", "max_length", *_WRAPPERS)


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
    description = "The most tokens in an output, with its end, by default the run's. 0 fits all."
    absl_flags.DEFINE_integer("max_length", None, description, flag_values=flags)
    for name, description in _WRAPPERS.items():
        define = absl_flags.DEFINE_integer if name in _COUNTS else absl_flags.DEFINE_float
        define(name, None, description, flag_values=flags)


def given(flags: absl_flags.FlagValues) -> dict[str, Any]:
    """The options on the command line, as overrides for `Decoding.of`."""
    return {name: flags[name].value for name in _NAMES if flags[name].value is not None}
