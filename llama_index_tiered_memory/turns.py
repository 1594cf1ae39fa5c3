"""LlamaIndex's messages as the core reads them, and grouped into turns."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from llama_index.core.llms import ChatMessage, MessageRole, TextBlock

from llama_index_tiered_memory import internals
from tiered_memory.conversation import turns as core
from tiered_memory.conversation.text import Content
from tiered_memory.conversation.tools import is_memory_tool
from tiered_memory.conversation.turns import Part, Said

Observation = tuple[str, str]  # a tool's name and its result


class _Format:
    def read(self, message: ChatMessage) -> Said:
        role = _role(message)
        name = message.additional_kwargs.get("name") if role == "user" else None
        return Said(role, text(message), core.speaker_of(name))

    def write(self, said: Said) -> ChatMessage:
        return ChatMessage(role=said.role, content=said.text)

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


@dataclass
class Exchange:
    """A turn in LlamaIndex's own messages."""

    asked: list[ChatMessage] = field(default_factory=list)
    steps: list[ChatMessage] = field(default_factory=list)  # tool calls and their results
    answer: ChatMessage | None = None
    ids: Sequence[str] = ()  # of its memories, once it is stored

    @classmethod
    def of(cls, turn: core.Turn) -> "Exchange":
        question, answer = map(FORMAT.write, turn.pair())
        return cls([question], [], answer, turn.ids)

    @property
    def said(self) -> core.Turn:
        return core.Turn(read(self.asked), FORMAT.read(self.answer) if self.answer else None)

    @property
    def key(self) -> tuple[Said, Said]:
        """Its words, as the history will give them back."""
        return self.said.cleaned().pair()

    @property
    def succeeded(self) -> bool:
        return self.answer is not None and text(self.answer) != internals.EMPTY_RESPONSE

    @property
    def uses_memory_tools(self) -> bool:
        return any(is_memory_tool(name) for step in self.steps for _, name, _ in tool_calls(step))

    def question(self) -> ChatMessage:
        """All that was asked as one message, with its pictures."""
        if len(self.asked) == 1 and self.asked[0].blocks:
            return self.asked[0]
        others = [block for message in self.asked for block in message.blocks if block.block_type != "text"]
        return ChatMessage(blocks=[*others, TextBlock(text=self.said.pair()[0].text)])

    def messages(self, *, steps: bool = True) -> list[ChatMessage]:
        """As a finished turn, whose roles alternate."""
        answer = self.answer if self.answer and text(self.answer).strip() else None
        answer = answer or FORMAT.write(Said("assistant", core.NO_ANSWER))
        return [self.question(), *(self.steps if steps else ()), answer]

    def observations(self, known: Iterable[Observation] | None = None) -> list[Observation]:
        """`known` are the tool calls that succeeded. Without them, the results are read from the steps."""
        found = self._results() if known is None else known
        return [
            (tool, result) for tool, result in found if tool != internals.HANDOFF and not is_memory_tool(tool)
        ]

    def _results(self) -> Iterator[Observation]:
        names = {id: name for step in self.steps for id, name, _ in tool_calls(step)}
        for step in self.steps:
            if step.role == MessageRole.TOOL:
                yield names.get(step.additional_kwargs.get("tool_call_id")) or "unknown", text(step)


def split(messages: Sequence[ChatMessage], begun: Exchange | None = None) -> list[Exchange]:
    """The messages as turns, the first of which may continue `begun`. System messages are left out."""
    exchanges = [begun] if begun else []
    roles = [_role(message) for message in messages]
    for message, role, following in zip(messages, roles, [*roles[1:], None], strict=False):
        if role == "system":
            continue
        if not exchanges or exchanges[-1].answer is not None or (role == "user" and exchanges[-1].steps):
            exchanges.append(Exchange())
        if role == "user":
            exchanges[-1].asked.append(message)
        elif role != "assistant" or following == "tool":
            exchanges[-1].steps.append(message)
        elif (answer := internals.react_answer(text(message))) is not None:
            exchanges[-1].answer = ChatMessage(role=message.role, content=answer)
        else:
            exchanges[-1].answer = message
    return exchanges


def read(messages: Iterable[ChatMessage]) -> list[Said]:
    return list(map(FORMAT.read, messages))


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
