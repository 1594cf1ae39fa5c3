"""Memory for classic chains."""

from typing import Any, Unpack

from langchain_classic.base_memory import BaseMemory
from langchain_core.messages import BaseMessage, SystemMessage, convert_to_messages, get_buffer_string

from langchain_tiered_memory import messages
from langchain_tiered_memory.scoping import EndsSessions, Scoping
from tiered_memory import Conversation, InvalidInputError, TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation import ConversationOptions
from tiered_memory.conversation.text import text_of


class TieredChatMemory(EndsSessions, BaseMemory):
    """In place of `ConversationBufferMemory`: one variable holds the recalled block, then the recent turns.

    A chain does not show its config to its memory. To serve several users, name the inputs that hold the
    scope and the session with `scope_key` and `session_key`.
    """

    memory_key: str = "history"
    input_key: str | None = None
    output_key: str | None = None
    return_messages: bool = False
    human_prefix: str = "Human"
    ai_prefix: str = "AI"
    scope_key: str | None = None
    session_key: str | None = None

    def __init__(
        self,
        store: TieredMemory,
        *,
        scope: NameLike | None = None,
        session: NameLike | None = None,
        memory_key: str = "history",
        input_key: str | None = None,
        output_key: str | None = None,
        return_messages: bool = False,
        human_prefix: str = "Human",
        ai_prefix: str = "AI",
        scope_key: str | None = None,
        session_key: str | None = None,
        **options: Unpack[ConversationOptions],
    ) -> None:
        if scope is None and session is None and not (scope_key or session_key):
            raise InvalidInputError(
                'Whose memory is this? Pass scope="user:alice", a session, or scope_key= to name the input '
                "that holds the scope."
            )
        if callable(scope):
            raise InvalidInputError("A chain has no runtime for a scope function. Use scope_key= instead.")
        super().__init__(  # type: ignore[call-arg]
            memory_key=memory_key,
            input_key=input_key,
            output_key=output_key,
            return_messages=return_messages,
            human_prefix=human_prefix,
            ai_prefix=ai_prefix,
            scope_key=scope_key,
            session_key=session_key,
        )
        self._scoping = Scoping(store, scope, session, options)

    @property
    def memory_variables(self) -> list[str]:
        return [self.memory_key]

    def load_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        conversation = self._conversation(inputs)
        block = conversation.context(self._message(inputs)).text
        history: list[BaseMessage] = convert_to_messages([dict(said) for said in conversation.history()])
        if self.return_messages:
            return {self.memory_key: [SystemMessage(block), *history] if block else history}
        turns = get_buffer_string(history, self.human_prefix, self.ai_prefix)
        return {self.memory_key: "\n".join(filter(None, (block, turns)))}

    def save_context(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        answer = messages.answer_in(outputs, self.output_key, ignored=[self.memory_key])
        if answer is not None:
            self._conversation(inputs).record(self._message(inputs), answer)

    def clear(self) -> None:
        """Ends the session. Nothing lasting is deleted: that is the store's `clear`."""
        if self.scope_key or self.session_key:
            raise InvalidInputError("This memory serves several chats. Call end_session(scope=, session=).")
        self._conversation({}).end()

    def _conversation(self, inputs: dict[str, Any]) -> Conversation:
        keys = self.scope_key, self.session_key
        if missing := [key for key in keys if key and inputs.get(key) is None]:
            raise InvalidInputError(f"The chain's inputs lack {missing[0]!r}, which says whose chat this is.")
        return self._scoping.binding.conversation(*(inputs[key] if key else None for key in keys))

    def _message(self, inputs: dict[str, Any]) -> str:
        ignored = {self.memory_key, self.scope_key, self.session_key, "stop"}
        if inputs.keys() <= ignored:  # `load_memory_variables({})` is how people look at a memory
            return ""
        given = messages.as_messages(inputs[messages.input_in(inputs, self.input_key, ignored)])
        at = messages.question_at(given)
        return "" if at is None else text_of(given[at].content)
