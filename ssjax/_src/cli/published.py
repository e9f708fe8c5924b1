"""The flags with which `evaluate` and `generate` take a published model in place of a run."""

from typing import TYPE_CHECKING

from ssjax._src.cli import options
from ssjax._src.errors import refuse_if
from ssjax._src.settings.fields import parse_value

if TYPE_CHECKING:
    from ssjax._src.runs.folder import RunFolder

_FIELDS = ("prompt", "chat_template", "special_tokens")
_OF_RUNS = ("workdir", "step", "base", "follow", "backbone")


FLAGS: options.FlagTable = {
    "model": (str, "A Hugging Face OWNER/NAME[@REVISION] or a model's folder, in place of a run."),
    "prompt": (str, "With --model: the text that it continues, with {source} or any {column}."),
    "chat_template": (str, "With --model: what writes a chat out: auto, plain or a .jinja file."),
    "special_tokens": (str, "With --model: a special token's name in the data is ids, or text."),
    "as_chat": (
        bool,
        "With --model: put each source through the chat template. By default it is, if the model "
        "has one and there is no --prompt.",
        None,
    ),
}


def check(flags: options.Flags) -> None:
    """Before anything slow is imported."""
    refuse_if(
        not (flags.model or flags.workdir), "--workdir is required: a run's folder, or else --model"
    )
    for name in _OF_RUNS if flags.model else (*_FIELDS, "as_chat", "window"):
        fault = (
            "is for a run, not for --model" if flags.model else "is for --model; a run has its own"
        )
        refuse_if(name in flags and flags[name].present, f"--{name} {fault}")


def open_folder(flags: options.Flags, data: str | None = None) -> "RunFolder":
    from ssjax._src.evaluation.published import open_published
    from ssjax._src.runs.folder import RunFolder

    if not flags.model:
        return RunFolder(flags.workdir, flags.trust_code, flags.base)
    given = options.given(flags, _FIELDS).items()
    fields = {f"data.{name}": parse_value(f"data.{name}", text) for name, text in given}
    fields |= {} if flags.as_chat is None else {"data.as_chat": flags.as_chat}
    if "window" in flags and flags.window:
        fields["data.max_length"] = flags.window - 1
    return open_published(flags.model, fields, data, chats=bool(flags.chats))
