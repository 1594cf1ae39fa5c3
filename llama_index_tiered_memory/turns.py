"""LlamaIndex's messages, grouped into turns."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from llama_index.core.llms import ChatMessage, MessageRole

from tiered_memory import Conversation
from tiered_memory.conversation.history import MESSAGE_TOKENS
from tiered_memory.conversation.tools import is_memory_tool
from tiered_memory.models.tokens import TokenCounter

# What a context engine says, without asking the model, when its retriever finds nothing.
_NO_ANSWER: Final = "Empty Response"
_REACT_THOUGHT: Final = re.compile(r"^Thought: ", re.MULTILINE)

Observation = tuple[str, str]  # a tool's name and its result


@dataclass
class Turn:
    question: ChatMessage | None = None
    steps: list[ChatMessage] = field(default_factory=list)  # tool calls and their results
    answer: ChatMessage | None = None

    @property
    def said(self) -> tuple[str, str]:
        return text(self.question), text(self.answer)

    @property
    def succeeded(self) -> bool:
        return self.answer is not None and text(self.answer) != _NO_ANSWER

    def messages(self, *, steps: bool = True) -> list[ChatMessage]:
        return [m for m in (self.question, *(self.steps if steps else ()), self.answer) if m is not None]

    def record(self, conversation: Conversation, observations: Iterable[Observation] | None = None) -> None:
        """`observations` are the tool calls that succeeded. If unknown, they are read from the steps."""
        for tool, result in self._observations() if observations is None else observations:
            if tool != "handoff" and not is_memory_tool(tool):
                conversation.observe(tool, result)
        conversation.record(*self.said)

    def _observations(self) -> Iterator[Observation]:
        names = {id: name for step in self.steps for id, name, _ in tool_calls(step)}
        for step in self.steps:
            if step.role == MessageRole.TOOL:
                yield names.get(step.additional_kwargs.get("tool_call_id")) or "unknown", text(step)


def split(messages: Sequence[ChatMessage], open_turn: Turn | None = None) -> list[Turn]:
    """The messages as turns, the first of which may continue `open_turn`. System messages are left out."""
    turns = [open_turn] if open_turn else []
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        if is_system(message):
            continue
        if message.role == MessageRole.USER or not turns or turns[-1].answer is not None:
            turns.append(Turn())
        if message.role == MessageRole.USER:
            turns[-1].question = message
        elif _is_result(message) or tool_calls(message) or _is_result(following):
            turns[-1].steps.append(message)
        else:
            turns[-1].answer = _without_reasoning(message)
    return turns


def fit(turns: Sequence[Turn], budget: int, count: TokenCounter) -> list[ChatMessage]:
    """The latest turns that fit. Room to spare goes to their tool calls: all of a turn's, or none."""
    kept: list[Turn] = []
    for turn in reversed(turns):
        if (price := cost(turn.messages(steps=False), count)) > budget:
            break
        kept.append(turn)
        budget -= price
    result: list[ChatMessage] = []
    for turn in kept:
        price = cost(turn.steps, count)
        if with_steps := price <= budget:
            budget -= price
        result[:0] = turn.messages(steps=with_steps)
    return result


def cost(messages: Iterable[ChatMessage], count: TokenCounter) -> int:
    """Unlike LlamaIndex's own count, this takes in the arguments of tool calls."""
    return sum(
        MESSAGE_TOKENS
        + count(text(message))
        + sum(count(f"{id} {name} {given}") for id, name, given in tool_calls(message))
        for message in messages
    )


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


def _is_result(message: ChatMessage | None) -> bool:
    return message is not None and message.role in (MessageRole.TOOL, MessageRole.FUNCTION)


def _without_reasoning(answer: ChatMessage) -> ChatMessage:
    """`ReActAgent` puts its whole trace, in which the last thought leads to the answer."""
    if _REACT_THOUGHT.match(trace := text(answer)):
        for thought in reversed(list(_REACT_THOUGHT.finditer(trace))):
            _, found, final = trace[thought.start() :].partition("\nAnswer: ")
            if found:
                return ChatMessage(role=answer.role, content=final)
    return answer
