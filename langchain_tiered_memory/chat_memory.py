"""Memory for classic chains."""

from collections.abc import Sequence
from typing import Any, Unpack

from langchain_classic.base_memory import BaseMemory
from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import BaseMessage, get_buffer_string

from langchain_tiered_memory import messages
from langchain_tiered_memory.retriever import tracer
from langchain_tiered_memory.scoping import USER_ID, EndsSessions, Scoping
from tiered_memory import Conversation, InvalidInputError, TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation import ConversationOptions
from tiered_memory.conversation.open_turn import OpenTurn
from tiered_memory.conversation.placement import ending, without_old_blocks
from tiered_memory.conversation.turns import NO_ANSWER, Said, as_turns, asked_in


class TieredChatMemory(EndsSessions, BaseMemory):
    """In place of `ConversationBufferMemory`: one variable holds the recent turns and the recalled block.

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
        if callable(options.get("shared")):
            raise InvalidInputError("A chain has no runtime, so shared= must name the scopes.")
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

    @property
    def chat_memory(self) -> BaseChatMessageHistory:
        """The recent turns, without the block. Messages added to it are stored."""
        return _History(self._only_chat("Call load_memory_variables with the inputs that name one."))

    @property
    def buffer(self) -> str | list[BaseMessage]:
        return self.buffer_as_messages if self.return_messages else self.buffer_as_str

    @property
    def buffer_as_messages(self) -> list[BaseMessage]:
        return self.chat_memory.messages

    @property
    def buffer_as_str(self) -> str:
        return get_buffer_string(self.buffer_as_messages, self.human_prefix, self.ai_prefix)

    def load_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        turn, placement = self._turn(inputs), self._scoping.binding.config.placement
        recent = turn.history()
        history, block = messages.written(recent), turn.recall(recent, tracer()).text
        if self.return_messages:
            return {self.memory_key: ending(history, messages.FORMAT, block, placement)}
        text = get_buffer_string(history, self.human_prefix, self.ai_prefix)
        both = (block, text) if placement == "system" else (text, block)
        return {self.memory_key: "\n".join(filter(None, both))}

    def save_context(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        answer = messages.answer_in(outputs, self.output_key, ignored=[self.memory_key])
        if answer is not None:
            self._turn(inputs).record(answer)

    def clear(self) -> None:
        """Ends the session. Nothing lasting is deleted: that is the store's `clear`."""
        self._only_chat("Call end_session(scope=, session=).").end()

    def _only_chat(self, otherwise: str) -> Conversation:
        if self.scope_key or self.session_key:
            raise InvalidInputError(f"This memory serves several chats. {otherwise}")
        return self._conversation({})

    def _conversation(self, inputs: dict[str, Any]) -> Conversation:
        keys = self.scope_key, self.session_key
        if missing := [key for key in keys if key and inputs.get(key) is None]:
            raise InvalidInputError(f"The chain's inputs lack {missing[0]!r}, which says whose chat this is.")
        scope, session = (inputs[key] if key else None for key in keys)
        if scope is None and self._scoping.binding.scope is None:
            scope = inputs.get(USER_ID)
        return self._scoping.binding.conversation(scope, session)

    def _turn(self, inputs: dict[str, Any]) -> OpenTurn:
        ignored = {self.memory_key, self.scope_key, self.session_key, USER_ID, "stop"}
        said: list[Said] = []
        if inputs.keys() - ignored:  # `load_memory_variables({})` is how people look at a memory
            said = messages.read(
                messages.as_messages(inputs[messages.input_in(inputs, self.input_key, ignored)])
            )
        return OpenTurn(self._conversation(inputs), [said[at] for at in asked_in(said)])


class _History(BaseChatMessageHistory):
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        recent = messages.written(OpenTurn(self._conversation, ()).history())
        # A question that was added by hand may yet get its answer.
        return recent[:-1] if recent and recent[-1].content == NO_ANSWER else recent

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        for turn in as_turns(_own_words(messages)):
            OpenTurn(self._conversation, turn.asked).record(turn.reply, turn.steps)

    def clear(self) -> None:
        self._conversation.end()


def _own_words(given: Sequence[BaseMessage]) -> list[Said]:
    return messages.read(without_old_blocks(given, messages.FORMAT))
