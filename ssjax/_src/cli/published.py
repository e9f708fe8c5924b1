"""The flags with which `evaluate` and `generate` take a published model in place of a run."""

from typing import TYPE_CHECKING

from absl import flags as absl_flags

from ssjax._src.errors import refuse_if
from ssjax._src.settings.fields import parse_value

if TYPE_CHECKING:
    from ssjax._src.runs.folder import RunFolder

_FIELDS = {
    "prompt": "The text that it continues, with {source} or any {column} in it.",
    "chat_template": "What writes a conversation out: auto, plain or a .jinja file.",
    "special_tokens": "Whether a special token's name in the data is that token: ids or text.",
}
_OF_RUNS = ("workdir", "step", "base", "follow", "backbone")


def define_flags(flags: absl_flags.FlagValues) -> None:
    description = "A Hugging Face OWNER/NAME[@REVISION] or a model's folder, in place of a run."
    absl_flags.DEFINE_string("model", None, description, flag_values=flags)
    for name, description in _FIELDS.items():
        absl_flags.DEFINE_string(name, None, f"With --model: {description}", flag_values=flags)
    description = (
        "With --model: put each source through the chat template. By default it is, if the model "
        "has one and there is no --prompt."
    )
    absl_flags.DEFINE_bool("as_chat", None, description, flag_values=flags)


def check(flags: absl_flags.FlagValues) -> None:
    """Before anything slow is imported."""
    refuse_if(
        not (flags.model or flags.workdir), "--workdir is required: a run's folder, or else --model"
    )
    for name in _OF_RUNS if flags.model else (*_FIELDS, "as_chat", "window"):
        fault = (
            "is for a run, not for --model" if flags.model else "is for --model; a run has its own"
        )
        refuse_if(name in flags and flags[name].present, f"--{name} {fault}")


def open_folder(flags: absl_flags.FlagValues, data: str | None = None) -> "RunFolder":
    from ssjax._src.evaluation.published import open_published
    from ssjax._src.runs.folder import RunFolder

    if not flags.model:
        return RunFolder(flags.workdir, flags.trust_code, flags.base)
    given = {f"data.{name}": flags[name].value for name in _FIELDS if flags[name].present}
    fields = {name: parse_value(name, str(text)) for name, text in given.items()}
    fields |= {} if flags.as_chat is None else {"data.as_chat": flags.as_chat}
    if "window" in flags and flags.window:
        fields["data.max_length"] = flags.window - 1
    return open_published(flags.model, fields, data, chats=bool(flags.chats))
