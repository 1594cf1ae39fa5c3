"""Chats. Each tool's reader gives `Chat`s of plain messages, and `turns` makes memories of those."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, Final, NamedTuple

from tiered_memory.conversation.placement import step_role
from tiered_memory.conversation.text import own_words, without_reasoning
from tiered_memory.engine.operations import Remember
from tiered_memory.entry import Role, digest
from tiered_memory.importing.objects import SESSION_KEYS, TIME_KEYS, Item
from tiered_memory.importing.reading import FORMATS, Reading, refusal
from tiered_memory.records import Tier

MAX_MESSAGES: Final = 1_000_000  # in one chat, which is held in RAM whole

_ROLES: Final[Mapping[str, Role]] = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "ai", "model"], "assistant"),
}
_NOT_SPOKEN: Final = ("system", "developer", "tool", "function", "remove")
_NO_WORDS: Final = "system prompts, tools or no text"
# How ChatGPT marks citations and widgets in an answer. An entity's marker holds a name that the user saw.
_ENTITY: Final = re.compile('\ue200entity\ue202\\["[^"]*", ?"([^"]*)"[^\ue200\ue201]*\ue201')
_MARKER: Final = re.compile(" ?(\ue200[^\ue200\ue201]*\ue201|【[\\d:]+†[^【】]*】)|[\ue203-\ue206]")


class Chat(NamedTuple):
    """Its messages have a `role` and a `content`. `name` is the session's, if the file gives one."""

    messages: Iterable[Item]
    name: str | None = None


class _Said(NamedTuple):
    speaker: str
    text: str
    message: Item


def turns(chats: Iterable[Chat], reading: Reading) -> Iterator[Remember]:
    """Sessions and ids come from the content, so importing a file again stores nothing twice."""
    counts = Counter[str]()
    for chat in chats:
        spoken = _spoken(chat, reading)
        given = chat.name or reading.session
        name = given or f"import-{digest(*(f'{speaker}:{text}' for speaker, text, _ in spoken))[:12]}"
        start = counts[name]
        counts[name] += len(spoken)
        session = name if given or not start else f"{name}-{start}"  # two chats may read the same
        for position, (speaker, text, message) in enumerate(spoken, start):
            role = _ROLES.get(speaker)
            words = own_words(without_reasoning(text) if role == "assistant" else text)
            if not words.strip():
                reading.skipped[_NO_WORDS] += 1
                continue
            named = role == "user" and isinstance(message.get("name"), str) and message["name"].strip()
            fields = {
                "text": words,
                "id": digest(name, position, speaker, text),
                "scope": message.first("scope", "user_id"),
                "tier": reading.tier or Tier.EPISODIC,
                "speaker": named or speaker,
                "session": message.first(*SESSION_KEYS) or session,
                "at": message.time(*TIME_KEYS, order=reading.date_order),
                "metadata": message.get("metadata"),
            }
            yield reading.memory(message.place, fields, {"role": role})


def is_message(item: Item) -> bool:
    return "role" in _plain(item)


def message_lists(items: Iterable[Item], reading: Reading) -> Iterator[Remember]:
    """Messages as chat APIs take them, or as LangChain or LlamaIndex saves them. Each list is a chat."""
    lists = groupby(items, lambda item: item.group)
    return turns((Chat(map(_plain, messages)) for _, messages in lists), reading)


def is_chat_store(item: Item) -> bool:
    lists = _keyed(item).values()
    if not all(isinstance(each, list) for each in lists):
        return False
    firsts = [each[0] for each in lists if each]
    if not firsts:
        return item.get("class_name") == "SimpleChatStore"
    return all(isinstance(first, dict) and is_message(Item(first, item.place)) for first in firsts)


def chat_stores(items: Iterable[Item], reading: Reading) -> Iterator[Remember]:
    """Lists of messages by key, such as LlamaIndex's SimpleChatStore. Each key is a session."""
    seen = Counter[str]()
    for store in map(_keyed, items):
        for key in (key for key in store if store[key]):
            seen[key] += 1  # a key that comes again, on another line, is another chat
            name = key if seen[key] == 1 else f"{key} ({seen[key]})"
            yield from turns([Chat(map(_plain, store.each(key)), name)], reading)
    if len(seen) > 1:
        reading.warn(
            f"The chat store has {len(seen):,} keys ({', '.join(seen):.100}), which become sessions "
            "of one scope. If they are different people, save a file for each, with its own scope."
        )


def chatgpt(items: Iterable[Item], reading: Reading) -> Iterator[Remember]:
    chats = (Chat(_chatgpt_messages(chat), _name(chat, "conversation_id", "id")) for chat in items)
    return turns(chats, reading)


def claude(items: Iterable[Item], reading: Reading) -> Iterator[Remember]:
    return turns((Chat(_claude_messages(chat), _name(chat, "uuid")) for chat in items), reading)


def _chatgpt_messages(chat: Item) -> Iterator[Item]:
    mapping, at = chat.inner("mapping"), chat.get("create_time")
    nodes = {id: mapping.inner(id) for id in mapping}
    for node in _branch(nodes, "parent", chat.get("current_node")):
        if not (message := node.inner("message")):
            continue
        content, at = message.inner("content"), message.get("create_time") or at
        shown = (
            content.get("content_type") in (None, "text", "multimodal_text")
            and message.get("recipient") in (None, "all")  # anything else is a call to a tool
            and not message.inner("metadata").get("is_visually_hidden_from_conversation")
        )
        parts = content.get("parts") if shown else None
        if isinstance(parts, list):  # a picture or a recording is a part with no text
            parts = [_unmarked(part.get("text") if isinstance(part, dict) else part) for part in parts]
        yield Item({"role": message.inner("author").get("role"), "content": parts, "at": at}, chat.place)


def _claude_messages(chat: Item) -> Iterator[Item]:
    messages = chat.each("chat_messages")
    if all(message.get("parent_message_uuid") for message in messages[1:]):  # older exports are flat
        nodes = {str(message.get("uuid")): message for message in messages}
        messages = _branch(nodes, "parent_message_uuid", chat.get("current_leaf_message_uuid"))
    for message in messages:
        # `text` may also hold the model's thinking, and placeholders for its tools.
        content, at = message.get("content") or message.get("text"), message.get("created_at")
        plain = {"role": message.get("sender"), "content": content, "at": at or chat.get("created_at")}
        yield Item(plain, message.place)


def _branch(nodes: dict[str, Item], parent: str, leaf: object) -> list[Item]:
    """An edit or a regenerated answer forks a chat. Gives the way to `leaf`, or else to the last message."""
    if str(leaf) not in nodes:
        parents = {str(node.get(parent)) for node in nodes.values()}
        leaf = next((id for id in reversed(nodes) if id not in parents), None)
    branch = []
    while (node := nodes.pop(str(leaf), None)) is not None:
        branch.append(node)
        leaf = node.get(parent)
    return branch[::-1]


def _name(chat: Item, *keys: str) -> str | None:
    return None if (name := chat.first(*keys)) is None else str(name)


def _unmarked(part: object) -> object:
    if isinstance(part, str) and any(mark in part for mark in "\ue200\ue203†"):  # far quicker than the search
        return _MARKER.sub("", _ENTITY.sub(r"\1", part))
    return part


def _keyed(item: Item) -> Item:
    for key in ("chat_store", "store"):  # a saved ChatMemoryBuffer holds a chat store, which holds the lists
        item = item.inner(key) if isinstance(item.get(key), dict) else item
    return item


def _plain(message: Item) -> Item:
    """A framework's message, with a role and a content."""
    changes: dict[str, Any]
    match message:
        case {"role": role, "blocks": list(blocks)} if "content" not in message:  # LlamaIndex
            parts = [block | {"type": block.get("block_type")} for block in blocks if isinstance(block, dict)]
            changes = {"role": "assistant" if role == "chatbot" else role, "content": parts}
            changes["name"] = message.inner("additional_kwargs").get("name")
        case {"role": _, "parts": list(parts)} if "content" not in message:  # Gemini
            changes = {"content": [part for part in parts if _is_shown_text(part)]}
        case {"role": _}:
            return message
        case _ if step_role(message):
            changes = {"role": "tool", "content": None}
        case {"type": str(kind), "data": {"content": _} as fields}:  # LangChain's messages_to_dict
            changes = _from_langchain(kind, fields)
        case {"lc": 1, "id": [*_, str(kind)], "kwargs": {"content": _} as fields}:  # its dumps
            changes = _from_langchain(kind, fields)
        case {"type": str(kind), "content": _}:  # its model_dump
            changes = _from_langchain(kind, message)
        case _:
            return message
    return Item(message | changes, message.place)


def _is_shown_text(part: object) -> bool:
    return not isinstance(part, dict) or bool(part.get("text") and not part.get("thought"))


def _from_langchain(kind: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    role = fields.get("role") or kind.removesuffix("Chunk").removesuffix("Message").lower()
    return {"role": role, "content": fields["content"], "name": fields.get("name")}


def _spoken(chat: Chat, reading: Reading) -> list[_Said]:
    """Leaves out what a live conversation does not record either."""
    spoken = []
    for number, message in enumerate(chat.messages):
        if number == MAX_MESSAGES:
            raise refusal(message.place, f"the chat has more than the limit of {number:,} messages. Split it")
        role, content = message.get("role"), message.get("content")
        if not isinstance(role, str) or not message.keys() & {"content", "tool_calls", "function_call"}:
            raise refusal(message.place, f'a message needs a "role" and a "content". {FORMATS}')
        role = role.strip()
        parts = [] if role.lower() in _NOT_SPOKEN else content if isinstance(content, list) else [content]
        text = "\n".join(filter(None, (_text(message.place, part) for part in parts)))
        if text.strip():
            spoken.append(_Said(_ROLES.get(role.lower(), role), text, message))
        else:
            reading.skipped[_NO_WORDS] += 1
    return spoken


def _text(place: str, part: object) -> str | None:
    match part:
        case None | str():
            return part
        case {"type": "reasoning" | "reasoning_text" | "thinking"}:
            return None
        case {"text": str(text)}:
            return text
        case {"type": str(kind)} if kind != "text":  # an image, or a tool's call
            return None
    raise refusal(place, f"content must be text or a list of parts, not {part!r:.60}")
