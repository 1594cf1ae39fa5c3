"""The `memory=` of chat engines and agents."""

import asyncio
from typing import Any, Final, Self, Unpack

from llama_index.core.llms import ChatMessage, MessageRole
from llama_index.core.memory import Memory
from pydantic import PrivateAttr

from llama_index_tiered_memory import turns
from llama_index_tiered_memory.block import TieredMemoryBlock, refuse_other_user
from llama_index_tiered_memory.chat import Chat
from llama_index_tiered_memory.internals import Run
from tiered_memory import InvalidInputError, TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation import ConversationOptions
from tiered_memory.conversation.binding import Binding
from tiered_memory.conversation.turns import Said
from tiered_memory.threads import in_thread

_EXPENDABLE: Final = "Memories follow."


class TieredChatMemory(Memory):
    """Supplies the recalled block and the recent turns, and stores each turn when its answer arrives.

    One object is one chat. It is cheap: with the same `session`, a new one carries on where another stopped.
    """

    store: Any  # a field, so that an agent's `Context.to_dict` sees that this cannot be serialized
    _chat: Chat = PrivateAttr()

    def __init__(
        self,
        store: TieredMemory,
        *,
        scope: NameLike | None = None,
        session: NameLike | None = None,
        session_id: NameLike | None = None,
        **options: Unpack[ConversationOptions],
    ) -> None:
        if session is not None and session_id is not None:
            raise InvalidInputError("session_id is LlamaIndex's name for session. Pass only one of them.")
        binding = Binding(store, scope, session_id if session is None else session, options)
        chat = Chat(binding)
        conversation, config = chat.conversation, binding.config
        options.pop("placement", None)  # this class places the block itself
        block = TieredMemoryBlock(
            store,
            scope=conversation.scope,
            session=conversation.session,
            accept_short_term_memory=False,
            **options,
        )
        super().__init__(  # type: ignore[call-arg]
            store=store,
            session_id=conversation.session,
            memory_blocks=[block],
            token_limit=max(config.budget + config.history_budget, 1),
        )
        self._chat = chat

    @classmethod
    def class_name(cls) -> str:
        return "TieredChatMemory"

    @classmethod
    def from_defaults(cls, store: TieredMemory, **arguments: Any) -> Self:  # type: ignore[override]
        """The same as calling the class."""
        return cls(store, **arguments)

    def get(self, input: str | ChatMessage | None = None, **block_kwargs: Any) -> list[ChatMessage]:
        refuse_other_user(self._chat.conversation, block_kwargs)
        return self._chat.prompt(self._message(input))

    def get_all(self, status: object = None) -> list[ChatMessage]:
        """The recent turns, without the block."""
        return self._chat.messages()

    def put(self, message: ChatMessage) -> None:
        self.put_messages([message])

    def put_messages(self, messages: list[ChatMessage]) -> None:
        self._chat.put(messages)

    def set(self, messages: list[ChatMessage]) -> None:
        """Show these in place of the session's recorded turns. They are not stored; later turns are."""
        self._chat.set(messages)

    def end_session(self) -> None:
        """Start the history afresh, keep the important scratch and drop the rest. Turns stay in memory."""
        self._chat.end()

    def reset(self) -> None:
        """Ends the session. Nothing lasting is deleted: that is the store's `clear`."""
        self.end_session()

    async def aget(self, input: str | ChatMessage | None = None, **block_kwargs: Any) -> list[ChatMessage]:
        refuse_other_user(self._chat.conversation, block_kwargs)
        if (run := await Run.using(self)) is None:
            return await asyncio.to_thread(self.get, input)
        scratchpad = await run.scratchpad()
        messages, valid = await asyncio.to_thread(self._chat.agent_prompt, self._message(input), scratchpad)
        if valid != scratchpad:
            await run.set_scratchpad(valid)
        if messages and turns.is_system(messages[0]) and await run.drops_system_message():
            return [ChatMessage(role=MessageRole.SYSTEM, content=_EXPENDABLE), *messages]
        return messages

    async def aput(self, message: ChatMessage) -> None:
        await self.aput_messages([message])

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        run = await Run.using(self)
        results = [Said("tool", text, tool) for tool, text in await run.observations()] if run else None
        await asyncio.to_thread(self._chat.put, messages, results)

    async def aset(self, messages: list[ChatMessage]) -> None:
        self.set(messages)

    async def areset(self, status: object = None) -> None:
        await self.aend_session()

    def _message(self, input: str | ChatMessage | None) -> str | None:
        if self.memory_blocks[1:]:
            raise InvalidInputError(
                "To combine blocks, put a TieredMemoryBlock beside them in a stock Memory."
            )
        return turns.text(input) if isinstance(input, ChatMessage) else input

    aget_all = in_thread(get_all)
    aend_session = in_thread(end_session)
