"""Chats. Each tool's reader gives `Chat`s of plain messages, and `turns` makes memories of those."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, Final, NamedTuple

from tiered_memory.conversation.turns import Said
from tiered_memory.engine.operations import Remember
from tiered_memory.entry import Role, digest, to_micros
from tiered_memory.importing.objects import SESSION_KEYS, TIME_KEYS, Item
from tiered_memory.importing.reading import FORMATS, Reading, refusal
from tiered_memory.records import Tier

MAX_MESSAGES: Final = 1_000_000  # in one chat, which is held in RAM whole

_ROLES: Final[Mapping[str, Role]] = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "ai", "model"], "assistant"),
}
_NOT_SPOKEN: Final = ("system", "developer", "tool", "function", "remove")
_KNOWN: Final = (*_ROLES, *_NOT_SPOKEN, "chat", "AIMessageChunk", "HumanMessageChunk")
_NO_WORDS: Final = "system prompts, tools or no text"
# How ChatGPT marks citations and widgets in an answer. An entity's marker holds a name that the user saw.
_MARKER: Final = re.compile(
    '\ue200entity\ue202\\["[^"\ue200]*", ?"([^"\ue200]*)"[^\ue200\ue201]*\ue201'
    '| ?(?:\ue200(?!entity\ue202\\[")[^\ue200\ue201]*\ue201|【[\\d:]+†[^【】]*】)|[\ue203-\ue206]'
)
_PEOPLE: Final = (
    'To give each their own scope, pass --people several (people="several") and no scope. '
    'If they are one person\'s chats, pass --people one (people="one")'
)


class Chat(NamedTuple):
    """Its messages have a `role` and a `content`. The file may name its session, and whose it is."""

    messages: Iterable[Item]
    name: str | None = None
    owner: str | None = None


def turns(chats: Iterable[Chat], reading: Reading) -> Iterator[Remember]:
    """Sessions and ids come from the content, so importing a file again stores nothing twice."""
    counts = Counter[str]()
    for chat in chats:
        spoken, owner = _spoken(chat, reading), chat.owner
        given = chat.name or reading.session
        name = given or f"import-{digest(*(f'{said.speaker}:{said.text}' for said in spoken))[:12]}"
        start = counts[name]
        counts[name] += len(spoken)
        session = name if given or not start else f"{name}-{start}"  # two chats may read the same
        for position, said in enumerate(spoken, start):
            message, role, words = said.raw, _ROLES.get(said.speaker or ""), said.cleaned().text
            if not words:
                reading.skipped[_NO_WORDS] += 1
                continue
            owner = (said.role == "user" and message.owner()) or owner
            scope = message.first("scope", "user_id")
            if scope is None and owner and reading.people != "one":
                scope = reading.scope_for(message.place, owner, owner if reading.people else None, _PEOPLE)
            named = role == "user" and isinstance(message.get("name"), str) and message["name"].strip()
            fields = {
                "text": words,
                "id": digest(name, position, said.speaker, said.text),
                "scope": scope,
                "tier": reading.tier or Tier.EPISODIC,
                "speaker": named or said.speaker,
                "session": message.first(*SESSION_KEYS) or session,
                "at": message.time(*TIME_KEYS, order=reading.date_order),
                "metadata": message.get("metadata"),
            }
            yield reading.memory(message.place, fields, {"role": role})


def grouped(memories: Iterable[Remember]) -> Iterator[list[Remember]]:
    """Each memory with the replies to it."""
    turn: list[Remember] = []
    for memory in memories:
        if turn and (memory.marks.get("role") != "assistant" or memory.note.scope != turn[0].note.scope):
            yield turn
            turn = []
        turn.append(memory)
    yield from [turn] if turn else ()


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
    """Lists of messages by key, such as LlamaIndex's SimpleChatStore. Each key may be another person's."""
    seen = Counter[str]()
    for store in map(_keyed, items):
        for key in (key for key in store if store[key]):
            seen[key] += 1  # a key that comes again, on another line, is another chat
            name = key if seen[key] == 1 else f"{key} ({seen[key]})"
            yield from turns([Chat(map(_plain, store.each(key)), name, key)], reading)


def chatgpt(items: Iterable[Item], reading: Reading) -> Iterator[Remember]:
    return turns((_chat(each, _chatgpt_messages(each), "conversation_id", "id") for each in items), reading)


def claude(items: Iterable[Item], reading: Reading) -> Iterator[Remember]:
    return turns((_chat(each, _claude_messages(each), "uuid") for each in items), reading)


def _chat(chat: Item, messages: Iterable[Item], *keys: str) -> Chat:
    """Its order is that of its links. Servers' clocks differ, so a reply may be dated before its question."""
    ordered, latest = list(messages), None
    for message in ordered:
        if at := message.time("at"):
            message["at"] = latest = max(at, latest or at, key=to_micros)
    return Chat(ordered, None if (name := chat.first(*keys)) is None else str(name), chat.owner())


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


def _unmarked(part: object) -> object:
    if isinstance(part, str) and any(mark in part for mark in "\ue200\ue203†"):  # far quicker than the search
        return _MARKER.sub(r"\1", part)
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
            changes = {"content": message["text"]} if message.keys() & {"text", "content"} == {"text"} else {}
        case {"type": str(kind), "data": {"content": _} as fields}:  # LangChain's messages_to_dict
            changes = _from_langchain(kind, fields)
        case {"lc": 1, "id": [*_, str(kind)], "kwargs": {"content": _} as fields}:  # its dumps
            changes = _from_langchain(kind, fields)
        case {"type": str(kind), "content": content} if isinstance(content, str) or kind in _KNOWN:
            changes = _from_langchain(kind, message)  # its model_dump
        case _:
            return message
    return Item(message | changes, message.place)


def _is_shown_text(part: object) -> bool:
    return not isinstance(part, dict) or bool(part.get("text") and not part.get("thought"))


def _from_langchain(kind: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    role = fields.get("role") or kind.removesuffix("Chunk").removesuffix("Message").lower()
    if "lc_source" in (fields.get("additional_kwargs") or ()):  # a summary or a skill, which no user wrote
        role = "system"
    return {"role": role, "content": fields["content"], "name": fields.get("name")}


def _spoken(chat: Chat, reading: Reading) -> list[Said]:
    """Leaves out what a live conversation does not record either."""
    spoken = []
    for number, message in enumerate(chat.messages):
        if number == MAX_MESSAGES:
            raise refusal(message.place, f"the chat has more than the limit of {number:,} messages. Split it")
        if "type" in message and "role" not in message:  # reasoning, a call, or whatever a provider adds next
            message |= {"role": "tool", "content": None}
        role, content = message.get("role"), message.get("content")
        if not isinstance(role, str) or not message.keys() & {"content", "tool_calls", "function_call"}:
            raise refusal(message.place, f'a message needs a "role" and a "content". {FORMATS}')
        role = role.strip()
        parts = [] if role.lower() in _NOT_SPOKEN else content if isinstance(content, list) else [content]
        text = "\n".join(filter(None, (_text(message.place, part) for part in parts)))
        if text.strip():
            side = _ROLES.get(role.lower())
            spoken.append(Said(side or "user", text, side or role, raw=message))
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
