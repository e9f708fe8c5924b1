"""Conversations, from any of the layouts that people save to the one that chat templates take."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec

from ssjax._src.data.examples import Conversation
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.prepare.items import Item, checked_split, checked_text, composed
from ssjax._src.prepare.readers import columns
from ssjax._src.prepare.readers.columns import Layout, are_turns, choose, normalise, unpacked
from ssjax._src.prepare.readers.records import read_records
from ssjax._src.prepare.readers.text import InputFile

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "function_response", "ipython"), "tool"),
}
# The names of a row's fields, `normalise`d. An earlier one wins over a later one.
_HISTORY = ("messages", "conversations", "conversation", "prompt")
_ANSWER = ("completion", "chosen", "response", "output")
_MEDIA = ("image", "images", "audio", "audios", "video", "videos")


class _Function(msgspec.Struct):
    name: str
    arguments: dict[str, Any] | str | None = None


def read_conversations(path: str, *, answered: bool) -> list[Conversation]:
    """Every conversation of a file, which may also be just one list of messages."""
    records = read_records(InputFile(path), Layout(chats=True))
    found = [conversation_of(fields, where, answered=answered) for where, fields in records]
    refuse_if(not found, f"{path} holds no conversations")
    return found


def conversation_of(value: Any, where: str, *, answered: bool) -> Conversation:
    """From a list of messages, or a row in any layout. If `answered`, the assistant must speak."""
    row = dict(value) if isinstance(value, dict) else {"messages": value}
    return _take(row, where, answered=answered)


def _first_role(value: Any) -> str | None:
    """Who speaks first, if `value` is or spells a list of messages."""
    first = turns[0] if are_turns(turns := unpacked(value)) else {}
    return _ROLES.get((first.get("role") or first.get("from") or "").strip().lower())


def is_conversation(where: str, fields: dict[str, Any], layout: Layout) -> bool:
    """Whether a record is one, and the layout does not ask for a text from it."""
    if layout.chats:
        return True
    if layout.target_column:
        return any(_first_role(fields.get(name)) for name in _named(where, fields, layout))
    row = {name: value for name, value in fields.items() if not layout.ignores(name)}
    if not columns.are_named([*row], layout):
        return columns.fitted([*row], layout).chats or any(map(are_turns, row.values()))
    has_turns = any(_first_role(row[key]) for key in row if normalise(key) in _HISTORY + _ANSWER)
    return has_turns and not (layout.text and columns.matches([*row], "", "text"))


def item_of(where: str, fields: dict[str, Any], layout: Layout) -> Item:
    """The example of a record that `is_conversation`. Flags may name its prompt and its answer."""
    source, target = _named(where, fields, layout)
    row = {k: fields[k] for k in fields if k not in (source, target) and not layout.ignores(k)}
    if target:
        is_whole = not source and _first_role(fields[target]) in ("system", "user")
        row = {k: v for k, v in row.items() if k == "prompt" or not _first_role(v)}
        row["messages" if is_whole else "completion"] = fields[target]
    # A path to the first question says nothing that the conversation does not.
    if source and (target or not any(are_turns(row.get(key)) for key in layout.in_paths)):
        row["prompt"] = fields[source]
    split = None
    for index in choose([*row], "split", layout.split_column, where, layout):
        value = row.pop(key := [*row][index])
        split = checked_split(value, where, key) if layout.has_splits else None
    chat = _take(row, where, answered=not layout.prompts)
    if layout.prompts:
        refuse_if(
            chat.messages[-1]["role"] == "assistant",
            f"{where}: the conversation ends with an answer; give the file as --chats",
        )
        chat.messages.append({"role": "assistant", "content": ""})
        return Item("", [""], where, split, None, _source(chat), [row], chat, is_prompt=True)
    answers = answers_of(chat)
    item = Item("", [a["content"] for a in answers], where, split, None, _source(chat), [row], chat)
    is_flagged = any(each.get("weight") == 0 or each.get("train") is False for each in answers)
    if is_flagged and not layout.keep_rejected:
        item.reject()
    return item


def _named(where: str, fields: dict[str, Any], layout: Layout) -> list[str]:
    """The fields that flags name as the source and the target. Each is empty if there is none."""
    names, flags = [*fields], {"source": layout.id_column, "target": layout.target_column}
    return [names[choose(names, r, c, where, layout)[0]] if c else "" for r, c in flags.items()]


def require_history(item: Item, fields: dict[str, Any], layout: Layout) -> None:
    """Refuses an answer that paths take from a conversation without the turns before it."""
    chats = (fields[key] for key in fields if key in layout.in_paths and are_turns(fields[key]))
    turns = [_message(turn, item.where) for chat in chats for turn in chat]
    said = [composed(turn["content"]) if turn["role"] == "assistant" else None for turn in turns]
    ends = [said.index(text) if text in said else len(said) for text in item.targets if text]
    for turn in turns[: max(ends, default=0)]:
        is_system = turn["role"] == "system"
        if not ((is_system and layout.ignores("system")) or turn["content"].strip() in item.id):
            raise UserError(
                f"{item.where}: the row is a conversation, and the source lacks a turn "
                "before its target; read it whole with --chats and no column flags"
                + (", or leave the turn out with --ignore_columns=system" if is_system else "")
            )


def refuse_media(row: dict[str, Any], where: str) -> None:
    """Refuses a row whose text is about a picture or a recording."""
    for key in row:
        if normalise(key) in _MEDIA and unpacked(row[key]):
            raise UserError(
                f"{where}: the row has {key!r}, and is read as text alone; if the text does not "
                f"need that, give --ignore_columns={key}"
            )


def _take(row: dict[str, Any], where: str, *, answered: bool) -> Conversation:
    """As `conversation_of`. It removes from `row` the fields that it reads."""
    refuse_media(row, where)
    names, keys = list(row), {normalise(key): key for key in row if row[key] not in (None, "")}

    def take(choices: Iterable[str]) -> Any:
        return next((row.pop(keys.pop(name)) for name in choices if name in keys), None)

    def messages_of(value: Any, role: str | None) -> list[dict[str, Any]]:
        return [_message(each, where) for each in _listed(value, role, where)]

    # A prompt may be a bare text, and its answer is in another field.
    is_prompt = keys.keys().isdisjoint(_HISTORY[:-1])
    is_named = not keys.keys().isdisjoint(_HISTORY + _ANSWER)
    unnamed = [] if is_named else [name for name, key in keys.items() if _first_role(row[key])]
    history = take(unnamed if len(unnamed) == 1 else _HISTORY)
    messages = messages_of(history, "user" if is_prompt else None)
    if is_prompt or not messages or messages[-1]["role"] != "assistant":
        answer = messages_of(take(_ANSWER), "assistant")
        # A `chosen` answer often comes with its prompt.
        is_asked = answer and answer[0]["role"] != "assistant"
        is_whole = is_asked and all(message in answer for message in messages)
        if not (messages or is_whole):
            raise UserError(
                f"{where}: no conversation among {columns.listing(names)}; put a list of messages "
                'in "messages", or read sources and targets with --pairs'
            )
        messages = answer if is_whole else messages + answer
    if messages[0]["role"] != "system" and (system := take(["system", "systemprompt"])):
        messages.insert(0, _message({"role": "system", "content": system}, where))
    if answered and not any(message["role"] == "assistant" for message in messages):
        raise UserError(f"{where}: the conversation has no assistant turn; add one, or remove it")
    tools = [_tool(tool, where) for tool in _listed(take(["tools", "functions"]), None, where)]
    return Conversation(messages, tools or None, where)


def answers_of(conversation: Conversation) -> list[dict[str, Any]]:
    return [message for message in conversation.messages if message["role"] == "assistant"]


def _source(conversation: Conversation) -> str:
    """What a conversation is known by: its messages before the last answer, as one text.

    A lone question stands for itself, so that it is the same example as a pair with that source.
    """
    roles = [message["role"] for message in conversation.messages]
    before = conversation.messages[: len(roles) - 1 - roles[::-1].index("assistant")]
    if [message["role"] for message in before] == ["user"]:
        return before[0]["content"] if before[0]["content"].strip() else ""
    return "\n".join(
        f"{message['role']}: {message['content'].strip()}"
        + "".join(json.dumps(c["function"], sort_keys=True) for c in message.get("tool_calls", ()))
        for message in before
    )


def _listed(value: Any, role: str | None, where: str) -> list[Any]:
    """A list, from its JSON or its one member. With a `role`, other text is a message of that."""
    parsed = unpacked(value)
    members = [parsed] if isinstance(parsed, dict) else parsed
    if role and isinstance(value, str) and not _first_role(members):
        return [{"role": role, "content": value}]
    if not isinstance(members, list | None):
        raise UserError(f"{where}: expected a list in JSON, found {value!r:.60}")
    return members or []


def _message(entry: Any, where: str) -> dict[str, Any]:
    if not are_turns([entry]):
        raise UserError(f'{where}: a message needs "role" and "content", found {entry!r:.80}')
    rest = {key: value for key, value in entry.items() if value is not None}
    written = rest.pop("role" if rest.get("role") else "from").strip().lower()
    if written not in _ROLES:
        raise UserError(
            f"{where}: unknown role {written!r:.40}; write system, user, assistant or tool"
        )
    content = rest.pop(next((k for k in ("content", "value", "text") if k in rest), ""), None)
    calls = rest.pop("tool_calls", None) or rest.pop("function_call", None)
    if written == "function_call":
        calls, content = content, ""
    if calls := [_call(call, where) for call in _listed(calls, None, where)]:
        rest["tool_calls"] = calls
    elif content is None:
        raise UserError(f'{where}: a message has no "content": {entry!r:.80}')
    if isinstance(content, list):
        content = "".join(_part(part, where) for part in content)
    checked_text(content, where, "message")
    return {"role": _ROLES[written], "content": content or "", **rest}


def _part(part: Any, where: str) -> str:
    text = part.get("text") if isinstance(part, dict) else part
    kind = part.get("type", "text") if isinstance(part, dict) else "text"
    if not isinstance(text, str) or kind not in ("text", "input_text", "output_text"):
        raise UserError(
            f"{where}: a message has a part that is not text, {part!r:.60}; ssjax reads "
            "conversations of text alone, so remove it or the row"
        )
    return text


def _call(call: Any, where: str) -> dict[str, Any]:
    is_wrapped = isinstance(call, dict) and "function" in call
    try:
        function = msgspec.convert(call["function"] if is_wrapped else call, _Function)
        arguments = function.arguments or {}
        if isinstance(arguments, str):
            arguments = msgspec.json.decode(arguments, type=dict)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise UserError(
            f'{where}: a tool call needs a "name", and "arguments" that are a JSON object '
            f"({error}), found {call!r:.80}"
        ) from None
    others = {k: v for k, v in call.items() if k not in ("name", "arguments") and v is not None}
    called = {"name": function.name, "arguments": arguments}
    return others | {"type": "function", "function": called}


def _tool(tool: Any, where: str) -> dict[str, Any]:
    schema = tool.get("function", tool) if isinstance(tool := unpacked(tool), dict) else None
    if not isinstance(schema, dict) or "name" not in schema:
        raise UserError(f'{where}: a tool must be a schema with a "name", found {tool!r:.80}')
    is_wrapped = schema is not tool and "type" in tool
    return tool if is_wrapped else {"type": "function", "function": schema}
