"""Recall as one block of a stock `Memory`."""

import asyncio
import re
from typing import Any, Final, Self, Unpack

from llama_index.core.llms import ChatMessage
from llama_index.core.memory import BaseMemoryBlock
from llama_index.core.utils import get_tokenizer
from pydantic import PrivateAttr

from llama_index_tiered_memory import turns
from llama_index_tiered_memory.retriever import trace
from tiered_memory import Context, Conversation, InvalidInputError, TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation import ConversationOptions
from tiered_memory.conversation.binding import Binding
from tiered_memory.conversation.open_turn import OpenTurn
from tiered_memory.conversation.turns import asked_in
from tiered_memory.threads import in_thread

# Like any tag that starts with "memory", this one is escaped in stored text, which so cannot close it.
_NAME: Final = "memory_recall"
_MADE_UP_ID: Final = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


class _Recalled(str):
    """The block's text, which still knows its memories when it comes back to be truncated."""

    context: Context

    @classmethod
    def of(cls, context: Context) -> Self:
        recalled = cls(context.text)
        recalled.context = context
        return recalled


class TieredMemoryBlock(BaseMemoryBlock[str]):
    """Recalls for the last user message. A stock `Memory` hands it turns only when its buffer overflows.

    With no `scope` or `session`, each `Memory` that holds it is a user of its own, by its `session_id`.
    """

    _binding: Binding = PrivateAttr()

    def __init__(
        self,
        store: TieredMemory,
        *,
        scope: NameLike | None = None,
        session: NameLike | None = None,
        name: str = _NAME,
        description: str | None = None,
        priority: int = 1,
        accept_short_term_memory: bool = True,
        **options: Unpack[ConversationOptions],
    ) -> None:
        super().__init__(
            name=name,
            description=description,
            priority=priority,
            accept_short_term_memory=accept_short_term_memory,
        )
        self._binding = Binding(store, scope, session, options)
        if options.get("placement") == "user":
            raise InvalidInputError(
                'A stock Memory places its blocks itself. Drop placement=, and give it insert_method="user".'
            )

    def end_session(self, session: NameLike | None = None) -> None:
        """Keep the important scratch and drop the rest. `session` is the `Memory`'s `session_id`."""
        self._conversation(session).end()

    aend_session = in_thread(end_session)

    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> str:
        said = turns.read(messages or ())
        span = asked_in(said)
        turn = OpenTurn(self._conversation(block_kwargs.get("session_id")), said[span.start : span.stop])
        context = await asyncio.to_thread(turn.recall, [*said[: span.start], *said[span.stop :]], trace)
        wrapper = f"<memory>\n<{self.name}>\n", f"\n</{self.name}>\n</memory>"
        return _Recalled.of(
            context.within(context.budget - sum(map(self._binding.store.count_tokens, wrapper)))
        )

    async def aput(
        self, messages: list[ChatMessage], from_short_term_memory: bool = False, session_id: str | None = None
    ) -> None:
        if self.accept_short_term_memory or not from_short_term_memory:
            conversation = self._conversation(session_id)
            for exchange in turns.split(messages):
                # In a buffer, a message with no answer is what a failed turn left. Put by hand, it is meant.
                asked, answer = exchange.said.asked, exchange.said.reply
                if exchange.succeeded or (exchange.answer is None and not from_short_term_memory):
                    turn = OpenTurn(conversation, asked[-1:] if from_short_term_memory else asked)
                    await asyncio.to_thread(turn.record, answer, exchange.observations())

    async def _aput(self, messages: list[ChatMessage]) -> None:
        await self.aput(messages)

    async def atruncate(self, content: str, tokens_to_truncate: int) -> str | None:
        """Drops the weakest memories, counting as LlamaIndex does, which would otherwise drop the rest."""
        if not isinstance(content, _Recalled):
            return None
        tokenize, context = get_tokenizer(), content.context
        room = len(tokenize(content)) - tokens_to_truncate
        while context.text and len(tokenize(context.text)) > room:
            context = context.within(context.tokens - 1)
        return _Recalled.of(context) or None

    def _conversation(self, session_id: NameLike | None) -> Conversation:
        binding = self._binding
        if binding.session is not None:
            return binding.conversation()
        if binding.scope is None and _MADE_UP_ID.fullmatch(str(session_id)):
            raise InvalidInputError(
                "Whose memory is this? The Memory's session_id looks like the random one that it makes up. "
                'Pass scope="user:alice" or session= to TieredMemoryBlock.'
            )
        return binding.conversation(session=session_id)
