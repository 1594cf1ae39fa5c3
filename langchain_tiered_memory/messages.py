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

from langchain_tiered_memory.internals import is_summary
from tiered_memory import InvalidInputError
from tiered_memory.conversation.text import Content, text_of
from tiered_memory.conversation.tools import is_memory_tool
from tiered_memory.conversation.turns import Part, Said, Turn, speaker_of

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
        return Said(
            role, text_of(message.content), speaker_of(message.name) if role == "user" else None, message.id
        )

    def write(self, said: Said) -> BaseMessage:
        return convert_to_messages([(said.role, said.text)])[0]

    def content(self, message: BaseMessage) -> Content:
        return message.content

    def with_content(self, message: BaseMessage, content: Content) -> BaseMessage:
        return message.model_copy(update={"content": content})


FORMAT: Final = _Format()


def read(messages: Iterable[BaseMessage]) -> list[Said]:
    return list(map(FORMAT.read, messages))


def written(turns: Iterable[Turn]) -> list[BaseMessage]:
    return [FORMAT.write(said) for turn in turns for said in turn.pair()]


def as_messages(value: Any) -> list[BaseMessage]:
    """Anything that a chat model takes, or one message's list of content parts."""
    if isinstance(value, PromptValue):
        return value.to_messages()
    if isinstance(value, list) and any(map(_is_part, value)):
        return [HumanMessage(value)]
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
    return text_of(answer)


def observations(turn: Iterable[BaseMessage], tools: Mapping[str | None, str]) -> list[tuple[str, str]]:
    """The results that are worth keeping. `tools` has the name of each call's tool, by the call's id."""
    results = (said for said in turn if isinstance(said, ToolMessage) and said.status != "error")
    named = ((tools.get(result.tool_call_id), text_of(result.content)) for result in results)
    return [(tool, text) for tool, text in named if tool and not is_memory_tool(tool)]


def _role(message: BaseMessage) -> Part:
    if isinstance(message, HumanMessage):
        return "aside" if is_summary(message) else "user"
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
