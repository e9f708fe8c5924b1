"""Chat templates: from a conversation to the text before each answer, and the answer's."""

import contextlib
import dataclasses
import datetime
import functools
import itertools
import json
import operator
import pathlib
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ssjax._src import files
from ssjax._src.data.examples import Conversation
from ssjax._src.data.hugging_face import read_file
from ssjax._src.errors import UserError

PLAIN = """\
{% if tools %}Tools:
{{ tools | tojson }}

{% endif %}
{% for message in messages %}{{ message.role | capitalize }}:
{{ message.content }}
{%- for call in message.tool_calls %}{{ call.function | tojson }}{% endfor %}
{{- eos_token if message.role == "assistant" }}

{% endfor %}
{% if add_generation_prompt %}Assistant:
{% endif %}"""
_WAY_OUT = "give another template in data.chat_template: a .jinja file, or plain"
# So many characters at the end of a prompt are looked for, to find where its answer begins.
_TAIL = 16
_SANDBOX, _SECONDS = pathlib.Path(__file__).with_name("sandbox.py"), 10


def own_templates(folder: str) -> dict[str, str]:
    """A model's templates by name. `default` is the usual one."""
    stated = read_file(folder, "tokenizer_config.json").get("chat_template") or []
    stated = [{"name": "default", "template": stated}] if isinstance(stated, str) else stated
    root = pathlib.Path(folder)
    paths = {path.stem: path for path in root.glob("additional_chat_templates/*.jinja")}
    paths |= {"default": usual} if (usual := root / "chat_template.jinja").is_file() else {}
    found = {name: path.read_text("utf-8") for name, path in paths.items()}
    return found or {each["name"]: each["template"] for each in stated}


def find_template(folder: str, asked: str) -> dict[str, Any]:
    """What `ChatTemplate` needs, as JSON. `asked` is `data.chat_template`."""
    if asked in ("auto", "plain"):
        found = own_templates(folder) if asked == "auto" else {}
    elif text := text_in_file(asked):
        found = {"default": text}
    else:
        raise UserError(f"data.chat_template={asked} is not auto, plain or a file with a template")
    named = read_file(folder, "special_tokens_map.json") | read_file(
        folder, "tokenizer_config.json"
    )
    names = {key: x.get("content") if isinstance(x, dict) else x for key, x in named.items()}
    texts = {"default": PLAIN} | {n: found[n] for n in ("default", "tool_use") if n in found}
    is_dated = any("strftime_now" in text for text in texts.values())
    return {
        "texts": texts,
        "tokens": {n: x for n, x in names.items() if n.endswith("_token") and isinstance(x, str)},
        # A run keeps its first day, so that its prompts stay the same when it is resumed.
        "date": datetime.date.today().isoformat() if is_dated else "",
    }


def text_in_file(asked: str) -> str:
    """Nothing, unless `data.chat_template` names a file that is there."""
    if asked in ("auto", "plain") or not files.size(path := files.absolute(asked)):
        return ""
    return path.read_text("utf-8-sig").replace("\r\n", "\n")


def require_unedited(asked: str, kept: Mapping[str, Any]) -> None:
    """A run goes on with the template that it `kept`, so its file may go, but not change."""
    if text_in_file(asked) not in ("", kept["texts"]["default"]):
        raise UserError(
            f"data.chat_template: {asked} has changed since training began with it; undo that, or "
            "use a new --workdir"
        )


class ChatTemplate:
    """`found` is a result of `find_template`. By default it is the plain template."""

    def __init__(self, found: Mapping[str, Any] | None = None) -> None:
        found = found or {"texts": {"default": PLAIN}, "tokens": {}, "date": ""}
        self._tokens = found["tokens"]
        self._renderers = {n: _renderer(x, found["date"]) for n, x in found["texts"].items()}
        self.is_plain = found["texts"]["default"] == PLAIN
        self._shown: set[str] = set()

    def render(self, conversation: Conversation, *, open_ended: bool) -> str:
        """With `open_ended`, it ends by asking for an answer."""
        name = "tool_use" if conversation.tools and "tool_use" in self._renderers else "default"
        variables = {
            "messages": conversation.messages,
            "tools": conversation.tools,
            "documents": None,
            "add_generation_prompt": open_ended,
        }
        answer = self._renderers[name](self._tokens | variables)
        if "fault" in answer:
            raise _fault(conversation, f"fails: {answer['fault']}")
        return answer["text"]

    def prompt(self, conversation: Conversation) -> str:
        self._require_shown(conversation)
        return self.render(conversation, open_ended=True)

    def turns(self, conversation: Conversation) -> Iterator[tuple[int, str, str]]:
        """For each assistant's turn: its place, its prompt, and what the template writes next.

        Each prompt is rendered for itself, since a template may rewrite earlier turns.
        """
        self._require_shown(conversation)
        for place, message in enumerate(conversation.messages):
            if message["role"] != "assistant":
                continue
            prompt = self.render(conversation.first(place), open_ended=True)
            whole = self.render(conversation.first(place + 1), open_ended=False)
            end = len(prompt)
            if not whole.startswith(prompt):  # Some move the system's text to the last question.
                tail, same = prompt[-_TAIL:], shared_length(prompt, whole)
                if (found := whole.find(tail, max(same - _TAIL, 0))) < 0:
                    cause = f"asks for an answer with {tail!r}, and writes turn {place + 1} without"
                    raise _fault(conversation, cause)
                end = found + len(tail)
            yield place, prompt, whole[end:]

    def _require_shown(self, conversation: Conversation) -> None:
        """Many templates pass over what they do not know. Each kind of part is tried once."""
        for part, other in _altered(conversation):
            if part not in self._shown:
                if self._renderings(conversation) == self._renderings(other):
                    raise _fault(conversation, f"would leave out its {part}")
                self._shown.add(part)

    def _renderings(self, conversation: Conversation) -> list[str]:
        """As it is, and as the prompt of its last answer."""
        is_answered = conversation.messages[-1]["role"] == "assistant"
        asked = conversation.first(-1) if is_answered else conversation
        return [self.render(conversation, open_ended=False), self.render(asked, open_ended=True)]


def _altered(conversation: Conversation) -> Iterator[tuple[str, Conversation]]:
    """For each part that it has, the conversation with a change to that part alone."""
    messages = conversation.messages

    def renamed(call: dict[str, Any]) -> dict[str, Any]:
        return call | {"function": call["function"] | {"name": "another"}}

    if conversation.tools:
        yield "tools", dataclasses.replace(conversation, tools=[*map(renamed, conversation.tools)])
    for place, message in enumerate(messages):
        changes: dict[str, dict[str, Any]] = {}
        if message["role"] in ("system", "tool"):
            changes[f"{message['role']} turn"] = {"content": "Another text."}
        if message.get("tool_calls"):
            changes["tool calls"] = {"tool_calls": [*map(renamed, message["tool_calls"])]}
        for part, change in changes.items():
            others = [*messages[:place], message | change, *messages[place + 1 :]]
            yield part, dataclasses.replace(conversation, messages=others)


def shared_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    """That of the beginning which they have in common."""
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


def _fault(conversation: Conversation, cause: str) -> UserError:
    where = conversation.where and f"{conversation.where}: "
    return UserError(f"{where}the chat template {cause}; {_WAY_OUT}")


class _Renderer:
    """Talks to a process that runs `sandbox.py`, and starts another after that has ended."""

    def __init__(self, template: str, date: str) -> None:
        self._first, self._lock = json.dumps([_SECONDS, template, date]), threading.Lock()
        self._process: Any = None

    def __call__(self, variables: Mapping[str, Any]) -> dict[str, str]:
        with self._lock:
            lines, answer = [json.dumps(variables)], ""
            if self._process is None:
                command, pipe = [sys.executable, "-P", str(_SANDBOX)], subprocess.PIPE
                self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
                self._close = weakref.finalize(self, _close, self._process)
                lines.insert(0, self._first)
            try:
                with contextlib.suppress(BrokenPipeError):
                    print(*lines, sep="\n", file=self._process.stdin, flush=True)
                    answer = self._process.stdout.readline()
            finally:
                if not answer:  # After an interruption, the next answer would be this one's.
                    self._process = self._close()
            return json.loads(answer or f'{{"fault": "it runs for over {_SECONDS} seconds"}}')


def _close(process: subprocess.Popen) -> None:
    process.kill()
    process.communicate()


_renderer = functools.lru_cache(maxsize=4)(_Renderer)
