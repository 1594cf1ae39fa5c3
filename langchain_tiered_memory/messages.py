"""Reading a turn out of LangChain's inputs and outputs, and writing memory into its messages."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any, Final

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.prompt_values import PromptValue
from pydantic import BaseModel

from tiered_memory import Conversation, InvalidInputError
from tiered_memory.conversation.text import text_of
from tiered_memory.conversation.tools import is_memory_tool
from tiered_memory.entry import digest

_INPUT_KEYS: Final = ("input", "question", "query", "message", "human_input", "user_input", "messages")
_OUTPUT_KEYS: Final = ("answer", "output", "text", "response", "result", "parsed", "messages")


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
    return isinstance(value, dict) and value.keys() == {"role", "content"}


def question_at(messages: Sequence[BaseMessage]) -> int | None:
    """Where the user's last message is. A summary of the thread has the user's role, but is not theirs."""
    for at, message in reversed(list(enumerate(messages))):
        if (
            isinstance(message, HumanMessage)
            and message.additional_kwargs.get("lc_source") != "summarization"
        ):
            return at
    return None


def texts(messages: Sequence[BaseMessage]) -> list[str]:
    return [text_of(message.content) for message in messages if not isinstance(message, SystemMessage)]


def turn_id(message_id: str | None, question: str) -> str | None:
    """Callers may reuse a message's id, so the text counts too."""
    return digest(message_id, question) if message_id else None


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
    if isinstance(answer, AIMessage) and (answer.tool_calls or answer.invalid_tool_calls):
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


def observe(conversation: Conversation, tool: str | None, result: ToolMessage) -> None:
    if tool and result.status != "error" and not is_memory_tool(tool):
        conversation.observe(tool, text_of(result.content))


def with_block(system: SystemMessage | None, block: str) -> SystemMessage:
    """The block goes last, so that the start of the prompt stays the same and can be cached."""
    if system is None or not system.content:
        return SystemMessage(block)
    if isinstance(system.content, str):
        return system.model_copy(update={"content": f"{system.content}\n\n{block}"})
    return system.model_copy(update={"content": [*system.content, {"type": "text", "text": block}]})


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
