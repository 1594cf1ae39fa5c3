"""Where in a chain the recalled block and the recent turns go."""

from collections.abc import Sequence
from typing import Any, Final

from langchain_core.messages import BaseMessage, get_buffer_string
from langchain_core.prompt_values import ChatPromptValue, PromptValue
from langchain_core.prompts import BasePromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnableLambda

from langchain_tiered_memory import messages
from langchain_tiered_memory.caching import with_cache_marks
from langchain_tiered_memory.messages import FORMAT
from langchain_tiered_memory.splicing import Step, as_prompt, find, is_model, rewrite, rewrite_routes
from tiered_memory import InvalidInputError
from tiered_memory.conversation.open_turn import OpenTurn
from tiered_memory.conversation.placement import Placement, ending, in_system
from tiered_memory.conversation.turns import asked_in

_MEMORY_KEYS: Final = ("memory", "memories")
_HISTORY_KEYS: Final = ("history", "chat_history")


class Placing:
    """Each goes in the prompt's variable for it, if there is one, and otherwise straight to the model."""

    def __init__(
        self, chain: Step, memory_key: str | None, history_key: str | None, placement: Placement
    ) -> None:
        prompts = [prompt for step in find(chain, as_prompt) if (prompt := as_prompt(step))]
        variables = {name for prompt in prompts for name in _variables(prompt)}
        for argument, key in (("memory_key", memory_key), ("history_key", history_key)):
            if key and prompts and key not in variables:
                raise InvalidInputError(
                    f"{argument} is {key!r}, but the prompt's variables are {sorted(variables)}."
                )
        self.memory_key = memory_key or next((key for key in _MEMORY_KEYS if key in variables), None)
        self.history_key = history_key or next((key for key in _HISTORY_KEYS if key in variables), None)
        self.slots = {key for key in (self.memory_key, self.history_key) if key}
        self._placement = placement
        self._lists = set().union(*map(_placeholders, prompts)) if prompts else {self.history_key}
        self._is_open = bool(prompts or find(chain, is_model))

    def place(
        self, chain: Step, input: Any, input_key: str | None, turn: OpenTurn, history: list[BaseMessage]
    ) -> tuple[Step, Any]:
        """The chain and its input for one call. `input_key` is the message's, if the input is a dict."""
        taken = input.keys() if input_key else ()
        memory_key, history_key = (
            None if key in taken else key for key in (self.memory_key, self.history_key)
        )
        delivery = _Delivery(turn, history, memory_key, history_key, self._placement)
        if self._is_open:
            chain = delivery.to(chain)
        elif input_key is None and not (memory_key or history_key):
            return chain, delivery.among(messages.as_messages(input))
        elif input_key == "messages" and not (memory_key or history_key):
            return chain, input | {input_key: delivery.among(messages.as_messages(input[input_key]))}
        elif input_key is None or not (memory_key or history_key):
            raise InvalidInputError(
                "Memory could not reach the prompt: no prompt or model was found in this chain. Give it a "
                "dict, and name the key that should carry memory: memory_key= for text, or history_key=."
            )
        elif history_key and not memory_key:
            return chain, input | {history_key: ending(history, FORMAT, turn.block, self._placement)}
        if input_key:  # for the steps before the prompt, too
            input = input | delivery.values(self._lists)
        return chain, input


class _Delivery:
    """One call's memory. Whatever no prompt has taken on the way goes to the model."""

    def __init__(
        self,
        turn: OpenTurn,
        history: list[BaseMessage],
        memory_key: str | None,
        history_key: str | None,
        placement: Placement,
    ) -> None:
        self._turn, self._history, self._placement = turn, history, placement
        self._memory_key, self._history_key = memory_key, history_key
        self._filled: set[str | None] = set()

    def values(self, lists: set[str | None]) -> dict[str, Any]:
        """For the prompt's variables, of which those in `lists` take messages, and the others text."""
        block, values = self._turn.block, dict[str, Any]()
        if key := self._memory_key:
            values[key] = ending([], FORMAT, block, self._placement) if key in lists else block
        if key := self._history_key:
            values[key] = self._history if key in lists else get_buffer_string(self._history)
        return values

    def to(self, chain: Step) -> Step:
        filled = rewrite(rewrite_routes(chain, self.to), self._filling)
        return rewrite(filled, self._inserting, last_only=True)

    def among(self, given: list[BaseMessage]) -> list[BaseMessage]:
        """For a function or a graph. It may search with the user's message, so the block is kept apart."""
        at, block = _question_at(given), self._turn.block
        if self._placement == "system":
            inserted = [*given[:at], *self._history, *given[at:]]
            inserted = in_system(inserted, FORMAT, block) if block else inserted
        else:
            inserted = [*given[:at], *ending(self._history, FORMAT, block, "user"), *given[at:]]
        return self._turn.request(inserted, FORMAT, with_block=False)

    def _filling(self, step: Step) -> Step:
        """The steps before a prompt may drop our variables, or the input may be a bare message."""
        if (prompt := as_prompt(step)) is None:
            return step
        lists, variables = _placeholders(prompt), _variables(prompt)
        if not (ours := {key: value for key, value in self.values(lists).items() if key in variables}):
            return step
        others = [name for name in prompt.input_variables if name not in ours]

        def fill_memory(given: Any, **_: Any) -> Any:
            self._filled.update(ours)
            if isinstance(given, dict):
                return ours | given
            if len(others) != 1:
                raise InvalidInputError(f"The prompt needs {others}, so the chain's input must be a dict.")
            said = messages.as_messages(given)
            texts = (each.text for each in messages.read(said) if each.role != "system")
            return ours | {others[0]: said if others[0] in lists else "\n".join(texts)}

        return RunnableLambda(fill_memory) | step

    def _inserting(self, step: Step) -> Step:
        def insert_memory(prompt: Any) -> Any:
            given = messages.as_messages(prompt)
            at, history = _question_at(given), [] if self._history_key in self._filled else self._history
            sent = [*given[:at], *history, *given[at:]]
            sent = self._turn.request(sent, FORMAT, with_block=self._memory_key not in self._filled)
            sent = with_cache_marks(sent, step, {})
            if sent == given:
                return prompt
            return ChatPromptValue(messages=sent) if isinstance(prompt, PromptValue) else sent

        if is_model(step):
            return RunnableLambda(insert_memory) | step
        return step | RunnableLambda(insert_memory) if as_prompt(step) else step


def _question_at(prompt: Sequence[BaseMessage]) -> int:
    """Where the recent turns go: before the user's message."""
    asked = asked_in(messages.read(prompt))
    return asked.start if asked else len(prompt)


def _variables(prompt: BasePromptTemplate[Any]) -> set[str]:
    return {*prompt.input_variables, *prompt.optional_variables}


def _placeholders(prompt: BasePromptTemplate[Any]) -> set[str | None]:
    """The variables that take messages rather than text."""
    parts = getattr(prompt, "messages", ())
    return {part.variable_name for part in parts if isinstance(part, MessagesPlaceholder)}
