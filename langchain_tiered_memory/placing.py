"""Where in a chain the recalled block and the recent turns go."""

from collections.abc import Sequence
from typing import Any, Final

from langchain_core.messages import BaseMessage, SystemMessage, get_buffer_string
from langchain_core.prompt_values import ChatPromptValue, PromptValue
from langchain_core.prompts import BasePromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnableLambda

from langchain_tiered_memory import messages
from langchain_tiered_memory.splicing import Step, as_prompt, find, is_model, rewrite, rewrite_routes
from tiered_memory import InvalidInputError

_MEMORY_KEYS: Final = ("memory", "memories")
_HISTORY_KEYS: Final = ("history", "chat_history")


class Placing:
    """Each goes in the prompt's variable for it, if there is one, and otherwise straight to the model."""

    def __init__(self, chain: Step, memory_key: str | None, history_key: str | None) -> None:
        prompts = [prompt for step in find(chain, as_prompt) if (prompt := as_prompt(step))]
        variables = {name for prompt in prompts for name in _variables(prompt)}
        for argument, key in (("memory_key", memory_key), ("history_key", history_key)):
            if key and prompts and key not in variables:
                raise InvalidInputError(
                    f"{argument} is {key!r}, but the prompt's variables are {sorted(variables)}."
                )
        self.memory_key = memory_key or next((key for key in _MEMORY_KEYS if key in variables), None)
        self.history_key = history_key or next((key for key in _HISTORY_KEYS if key in variables), None)
        self._lists = set().union(*map(_placeholders, prompts)) if prompts else {self.history_key}
        self._is_open = bool(prompts or find(chain, is_model))

    def place(
        self, chain: Step, input: Any, input_key: str | None, block: str, history: list[BaseMessage]
    ) -> tuple[Step, Any]:
        """The chain and its input for one call. `input_key` is the message's, if the input is a dict."""
        taken = input.keys() if input_key else ()
        memory_key, history_key = (
            None if key in taken else key for key in (self.memory_key, self.history_key)
        )
        delivery = _Delivery(block, history, memory_key, history_key)
        if self._is_open:
            chain = delivery.to(chain)
        elif input_key is None and not delivery.slots:
            return chain, _inserted(messages.as_messages(input), block, history)
        elif input_key == "messages" and not delivery.slots:
            return chain, input | {
                input_key: _inserted(messages.as_messages(input[input_key]), block, history)
            }
        elif input_key is None or not delivery.slots:
            raise InvalidInputError(
                "Memory could not reach the prompt: no prompt or model was found in this chain. Give it a "
                "dict, and name the key that should carry memory: memory_key= for text, or history_key=."
            )
        elif history_key and not memory_key:
            delivery.slots[history_key] = _inserted([], block, history)
        if input_key:  # for the steps before the prompt, too
            input = input | {key: _as(value, key in self._lists) for key, value in delivery.slots.items()}
        return chain, input


class _Delivery:
    """One call's memory. Whatever no prompt has taken on the way goes to the model."""

    def __init__(
        self, block: str, history: list[BaseMessage], memory_key: str | None, history_key: str | None
    ) -> None:
        self._block, self._history = block, history
        self._memory_key, self._history_key = memory_key, history_key
        values = (memory_key, _inserted([], block, [])), (history_key, history)
        self.slots = {key: value for key, value in values if key}
        self._filled: set[str | None] = set()

    def to(self, chain: Step) -> Step:
        filled = rewrite(rewrite_routes(chain, self.to), self._filling)
        return rewrite(filled, self._inserting, last_only=True)

    def _filling(self, step: Step) -> Step:
        """The steps before a prompt may drop our variables, or the input may be a bare message."""
        prompt = as_prompt(step)
        if prompt is None or not (keys := self.slots.keys() & _variables(prompt)):
            return step
        lists = _placeholders(prompt)
        ours = {key: _as(self.slots[key], key in lists) for key in keys}
        others = [name for name in prompt.input_variables if name not in ours]

        def fill_memory(given: Any, **_: Any) -> Any:
            self._filled.update(keys)
            if isinstance(given, dict):
                return ours | given
            if len(others) != 1:
                raise InvalidInputError(f"The prompt needs {others}, so the chain's input must be a dict.")
            said = messages.as_messages(given)
            return ours | {others[0]: said if others[0] in lists else "\n".join(messages.texts(said))}

        return RunnableLambda(fill_memory) | step

    def _inserting(self, step: Step) -> Step:
        def insert_memory(prompt: Any) -> Any:
            block = "" if self._memory_key in self._filled else self._block
            history = [] if self._history_key in self._filled else self._history
            if not block and not history:
                return prompt
            inserted = _inserted(messages.as_messages(prompt), block, history)
            return ChatPromptValue(messages=inserted) if isinstance(prompt, PromptValue) else inserted

        if not self._block and not self._history:
            return step
        if is_model(step):
            return RunnableLambda(insert_memory) | step
        return step | RunnableLambda(insert_memory) if as_prompt(step) else step


def _inserted(prompt: Sequence[BaseMessage], block: str, history: list[BaseMessage]) -> list[BaseMessage]:
    """The block joins the system message, and the recent turns go before the user's message."""
    at = messages.question_at(prompt)
    at = len(prompt) if at is None else at
    result = [*prompt[:at], *history, *prompt[at:]]
    if not block:
        return result
    if result and isinstance(result[0], SystemMessage):
        return [messages.with_block(result[0], block), *result[1:]]
    return [SystemMessage(block), *result]


def _as(value: list[BaseMessage], as_list: bool) -> list[BaseMessage] | str:
    if as_list:
        return value
    return "\n".join(
        message.text if isinstance(message, SystemMessage) else get_buffer_string([message])
        for message in value
    )


def _variables(prompt: BasePromptTemplate[Any]) -> set[str]:
    return {*prompt.input_variables, *prompt.optional_variables}


def _placeholders(prompt: BasePromptTemplate[Any]) -> set[str | None]:
    """The variables that take messages rather than text."""
    parts = getattr(prompt, "messages", ())
    return {part.variable_name for part in parts if isinstance(part, MessagesPlaceholder)}
