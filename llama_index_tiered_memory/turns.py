"""LlamaIndex's messages as the core reads them, and grouped into turns."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, Final

from llama_index.core.llms import ChatMessage, MessageRole, TextBlock

from llama_index_tiered_memory import internals
from tiered_memory.conversation.open_turn import OpenTurn
from tiered_memory.conversation.text import Content
from tiered_memory.conversation.turns import NO_ANSWER, Part, Said, Turn, speaker_of


class _Format:
    def read(self, message: ChatMessage) -> Said:
        role = _role(message)
        name = speaker_of(message.additional_kwargs.get("name")) if role == "user" else None
        return Said(role, text(message), name, None, tuple(call[1] for call in tool_calls(message)), message)

    def write(self, said: Said) -> ChatMessage:
        return said.raw or ChatMessage(role=said.role, content=said.text)

    def content(self, message: ChatMessage) -> Content:
        if [block.block_type for block in message.blocks] == ["text"]:
            return text(message)
        return [
            block.text if isinstance(block, TextBlock) else {"type": block.block_type, "block": block}
            for block in message.blocks
        ]

    def with_content(self, message: ChatMessage, content: Content) -> ChatMessage:
        given: list[Any] = [content] if isinstance(content, str) else content
        parts = [{"text": part} if isinstance(part, str) else part for part in given]
        blocks = [part["block"] if "block" in part else TextBlock(text=part["text"]) for part in parts]
        return message.model_copy(update={"blocks": blocks})


FORMAT: Final = _Format()


def read(messages: Iterable[ChatMessage]) -> list[Said]:
    """An agent's trace is read as its answer, and a message that has a result as a call."""
    said = list(map(FORMAT.read, messages))
    for at, each in enumerate(said):
        if each.role == "assistant" and at + 1 < len(said) and said[at + 1].role == "tool":
            said[at] = each._replace(role="call")
        elif each.role == "assistant" and (answer := internals.react_answer(each.text)) is not None:
            said[at] = Said("assistant", answer)
    return said


def split(messages: Iterable[Said]) -> list[Turn]:
    """Without system messages. Messages are put one by one, so each answer ends its turn."""
    found: list[list[Said]] = []
    for said in (each for each in messages if each.role != "system"):
        last = found[-1][-1].role if found else "assistant"
        if last == "assistant" or (said.role == "user" and last != "user"):
            found.append([])
        found[-1].append(said)
    return list(map(Turn, found))


def succeeded(turn: Turn) -> bool:
    return turn.answer is not None and turn.reply != internals.EMPTY_RESPONSE


def question(turn: Turn) -> ChatMessage:
    """All that was asked as one message, with its pictures."""
    asked = list(map(FORMAT.write, turn.asked))
    if len(asked) == 1 and asked[0].blocks:
        return asked[0]
    others = [block for message in asked for block in message.blocks if block.block_type != "text"]
    return ChatMessage(blocks=[*others, TextBlock(text=turn.pair()[0].text)])


def written(turn: Turn, *, steps: bool = True) -> list[ChatMessage]:
    """As a finished turn, whose roles alternate."""
    answer = turn.answer if turn.answer and turn.reply.strip() else Said("assistant", NO_ANSWER)
    return [question(turn), *map(FORMAT.write, [*(turn.steps if steps and turn.answer else ()), answer])]


def results(turn: Turn) -> list[Said]:
    """For when no agent says which of them succeeded."""
    steps = list(map(FORMAT.write, turn.steps))
    names = {id: name for step in steps for id, name, _ in tool_calls(step)}
    found = (step for step in steps if step.role == MessageRole.TOOL)
    return [Said("tool", text(step), names.get(step.additional_kwargs.get("tool_call_id"))) for step in found]


def record(open_turn: OpenTurn, turn: Turn, known: Sequence[Said] | None = None) -> None:
    """`known` are the results of the tool calls that succeeded."""
    found = results(turn) if known is None else known
    open_turn.record(turn.reply, turn.steps, [said for said in found if said.speaker != internals.HANDOFF])


def copies(messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    """Agents edit the messages that they hold, to add their state, and models do so to mark a cache."""
    return [
        message.model_copy(
            update={
                "blocks": [block.model_copy() for block in message.blocks],
                "additional_kwargs": dict(message.additional_kwargs),
            }
        )
        for message in messages
    ]


def with_calls(message: ChatMessage) -> str:
    """All of its text that a model is sent."""
    calls = (f"{id} {name} {given}" for id, name, given in tool_calls(message))
    return " ".join(filter(None, (text(message), *calls)))


def text(message: ChatMessage | None) -> str:
    return (message.content or "") if message else ""


def is_system(message: ChatMessage) -> bool:
    return message.role in (MessageRole.SYSTEM, MessageRole.DEVELOPER)


def tool_calls(message: ChatMessage) -> list[tuple[Any, Any, str]]:
    """Each call's id, tool and arguments. They are blocks, or else in the shape of the model's own API."""
    calls = [block for block in message.blocks if block.block_type == "tool_call"]
    found = []
    for call in calls or message.additional_kwargs.get("tool_calls") or ():
        outer = call if isinstance(call, dict) else vars(call)
        inner = outer.get("function") or outer
        fields = outer | (inner if isinstance(inner, dict) else vars(inner))
        given = _first(fields, "tool_kwargs", "arguments", "input", "args")
        found.append(
            (
                _first(fields, "tool_call_id", "tool_id", "id"),
                _first(fields, "tool_name", "name"),
                given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=str),
            )
        )
    return found


def _first(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _role(message: ChatMessage) -> Part:
    if is_system(message):
        return "system"
    if message.role == MessageRole.USER:
        return "tool" if internals.is_code_result(text(message)) else "user"
    if message.role in (MessageRole.TOOL, MessageRole.FUNCTION):
        return "tool"
    return "call" if tool_calls(message) else "assistant"
