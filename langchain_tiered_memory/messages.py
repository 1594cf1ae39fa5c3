"""LangChain's messages as the core reads them, and finding a turn in a chain's inputs and outputs."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any, Final

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.prompt_values import PromptValue
from pydantic import BaseModel

from langchain_tiered_memory.internals import is_injected
from tiered_memory import InvalidInputError
from tiered_memory.conversation.text import Content, text_of
from tiered_memory.conversation.turns import Part, Said, Turn, asked_in, earlier_in, speaker_of

_INPUT_KEYS: Final = ("input", "question", "query", "message", "human_input", "user_input", "messages")
_OUTPUT_KEYS: Final = ("answer", "output", "text", "response", "result", "parsed", "messages")
_ROLES: Final[dict[str, Part]] = {
    "human": "user",
    "user": "user",
    "ai": "assistant",
    "assistant": "assistant",
    "system": "system",
    "developer": "system",
}


class _Format:
    def read(self, message: BaseMessage) -> Said:
        role = _role(message)
        name = speaker_of(message.name) if role == "user" else None
        tools = tuple(call["name"] for call in message.tool_calls) if isinstance(message, AIMessage) else ()
        return Said(role, text_of(message.content), name, message.id, tools, message)

    def write(self, said: Said) -> BaseMessage:
        return said.raw or convert_to_messages([(said.role, said.text)])[0]

    def content(self, message: BaseMessage) -> Content:
        return message.content

    def with_content(self, message: BaseMessage, content: Content) -> BaseMessage:
        return message.model_copy(update={"content": content})


FORMAT: Final = _Format()


def read(messages: Iterable[BaseMessage]) -> list[Said]:
    return list(map(FORMAT.read, messages))


def written(messages: Iterable[Said]) -> list[BaseMessage]:
    return list(map(FORMAT.write, messages))


def as_messages(value: Any) -> list[BaseMessage]:
    """Anything that a chat model takes, or one message's list of content parts."""
    if isinstance(value, PromptValue):
        return value.to_messages()
    if isinstance(value, list) and any(map(_is_part, value)):
        return [HumanMessage(value)]
    if isinstance(value, dict) and _is_part(value) and "type" in value:  # one part, which is not in a list
        return [HumanMessage([value])]
    if isinstance(value, list | tuple):
        return convert_to_messages(value)
    return convert_to_messages(
        [value if isinstance(value, BaseMessage) or is_message_dict(value) else str(value)]
    )


def is_message_dict(value: object) -> bool:
    return isinstance(value, dict) and value.keys() - {"name"} == {"role", "content"}


def input_in(inputs: Mapping[str, Any], input_key: str | None, ignored: Collection[str | None]) -> str:
    """The key that holds the user's message."""
    keys = [key for key in inputs if key not in ignored]
    if input_key is None and (key := _obvious(keys, _INPUT_KEYS)):
        return key
    if input_key is None or input_key not in inputs:
        raise InvalidInputError(f"Which of the inputs {keys} is the user's message? Name it with input_key=.")
    return input_key


def answer_in(output: Any, output_key: str | None, ignored: Collection[str]) -> str | None:
    """The text of a final answer. None if the model is still at work, calling tools."""
    if isinstance(output, Mapping) and (output_key is None or output_key in output):
        keys = [key for key in output if key not in ignored]
        key = output_key or _obvious(keys, _OUTPUT_KEYS)
        if key is not None:
            return answer_text(output[key])
        if all(_is_plain(output[key]) for key in keys):  # structured output
            return answer_text({key: output[key] for key in keys})
    if isinstance(output, Mapping):
        raise InvalidInputError(
            f"Which of the outputs {list(output)} is the answer? Name it with output_key=."
        )
    return answer_text(output)


def answer_text(answer: Any) -> str | None:
    if isinstance(answer, list) and answer and isinstance(answer[-1], BaseMessage):
        answer = answer[-1]
    if isinstance(answer, BaseMessage) and _role(answer) == "call":
        return None
    if isinstance(answer, BaseMessage):
        return text_of(answer.content)
    if isinstance(answer, BaseModel):
        return answer.model_dump_json()
    if is_dataclass(answer) and not isinstance(answer, type):
        answer = asdict(answer)
    if isinstance(answer, dict | list):
        return json.dumps(answer, ensure_ascii=False, default=str)
    return "" if answer is None else str(answer)


def results(turn: Sequence[BaseMessage]) -> list[Said]:
    """Of the tool calls that succeeded."""
    calls = (call for message in turn if isinstance(message, AIMessage) for call in message.tool_calls)
    tools = {call["id"]: call["name"] for call in calls}
    return [
        Said("tool", text_of(message.content), tools[message.tool_call_id])
        for message in turn
        if isinstance(message, ToolMessage) and message.status != "error" and message.tool_call_id in tools
    ]


def opening(thread: Sequence[Said]) -> range:
    """Where the question is. There is none if a notice, and no user, has followed the last answer."""
    asked = asked_in(thread)
    is_notice = thread and thread[-1].role == "aside" and Turn(thread[asked.stop :]).answer
    return range(len(thread), len(thread)) if is_notice else asked


def before(thread: Sequence[Said]) -> list[Said] | None:
    """The caller's history. A system message alone may open one, whose first turn is then sent again."""
    return earlier_in(thread) or ([] if thread and thread[0].role == "system" else None)


def _role(message: BaseMessage) -> Part:
    if isinstance(message, HumanMessage):
        return "aside" if is_injected(message) else "user"
    if isinstance(message, AIMessage):
        return "call" if message.tool_calls or message.invalid_tool_calls else "assistant"
    if isinstance(message, ToolMessage | FunctionMessage):
        return "tool"
    return (
        "system" if isinstance(message, SystemMessage) else _ROLES.get(getattr(message, "role", ""), "aside")
    )


def _obvious(keys: Sequence[str], usual: Sequence[str]) -> str | None:
    return keys[0] if len(keys) == 1 else next((key for key in usual if key in keys), None)


def _is_part(item: object) -> bool:
    return isinstance(item, dict) and "role" not in item and "content" not in item


def _is_plain(value: object) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True
