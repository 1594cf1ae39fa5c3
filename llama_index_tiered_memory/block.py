"""Recall as one block of a stock `Memory`."""

import asyncio
import re
from typing import Any, Final, Self, Unpack

from llama_index.core.llms import ChatMessage
from llama_index.core.memory import BaseMemoryBlock
from llama_index.core.utils import get_tokenizer
from pydantic import PrivateAttr

from llama_index_tiered_memory import internals, turns
from llama_index_tiered_memory.retriever import trace
from tiered_memory import Context, Conversation, InvalidInputError, TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation import ConversationOptions
from tiered_memory.conversation.binding import Binding
from tiered_memory.conversation.open_turn import OpenTurn
from tiered_memory.conversation.placement import without_thinking
from tiered_memory.conversation.turns import NO_ANSWER, NO_TEXT, Said, Turn, asked_in
from tiered_memory.threads import in_thread

# Like any tag that starts with "memory", this one is escaped in stored text, which so cannot close it.
_NAME: Final = "memory_recall"
_MADE_UP_ID: Final = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


class _Recalled(str):
    """The block's text, which still knows its memories when it comes back to be truncated."""

    context: Context

    @classmethod
    def of(cls, context: Context) -> Self:
        recalled = cls(internals.escaped(context.text))
        recalled.context = context
        return recalled


class TieredMemoryBlock(BaseMemoryBlock[str]):
    """Recalls for the last user message. It stores each turn of its `Memory` when the next one begins.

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
        conversation, count = (
            self._conversation(block_kwargs.get("session_id")),
            self._binding.store.count_tokens,
        )
        refuse_other_user(conversation, block_kwargs)
        context = await asyncio.to_thread(self._recall, conversation, messages or [])
        wrapper = f"<memory>\n<{self.name}>\n", f"\n</{self.name}>\n</memory>"
        return _Recalled.of(
            internals.escaped_within(context, context.budget - sum(map(count, wrapper)), count)
        )

    async def aput(
        self, messages: list[ChatMessage], from_short_term_memory: bool = False, session_id: str | None = None
    ) -> None:
        given = turns.split(turns.read(messages))
        if not from_short_term_memory:
            conversation = self._conversation(session_id)
            for turn in (each for each in given if turns.succeeded(each) or each.answer is None):
                await asyncio.to_thread(turns.record, OpenTurn(conversation, turn.asked), turn)
        elif self.accept_short_term_memory:
            await asyncio.to_thread(_store_new, self._conversation(session_id), given)

    async def _aput(self, messages: list[ChatMessage]) -> None:
        await self.aput(messages)

    async def atruncate(self, content: str, tokens_to_truncate: int) -> str | None:
        """Drops the weakest memories, counting as LlamaIndex does, which would otherwise drop the rest."""
        if not isinstance(content, _Recalled):
            return None
        tokenize, context = get_tokenizer(), content.context
        room = len(tokenize(content)) - tokens_to_truncate
        while context.text and len(tokenize(internals.escaped(context.text))) > room:
            context = context.within(context.tokens - 1)
        return _Recalled.of(context) or None

    def _recall(self, conversation: Conversation, messages: list[ChatMessage]) -> Context:
        """The buffer's finished turns are stored, and those that have been forgotten are blanked in it."""
        said = turns.read(messages)
        span = asked_in(said)
        turn, earlier = OpenTurn(conversation, said[span.start : span.stop]), turns.split(said[: span.start])
        if self.accept_short_term_memory:
            _store_new(conversation, earlier)
        held = [message for message in messages if not turns.is_system(message)]
        for each in earlier:
            own, held = held[: len(each.messages)], held[len(each.messages) :]
            _show_as(own, each, Turn(turn.revised(_answered(each).messages)))
        now = turns.read(messages)
        return turn.recall([*now[: span.start], *now[span.stop :]], trace)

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


def refuse_other_user(conversation: Conversation, keywords: dict[str, Any]) -> None:
    """A `Memory` passes its caller's keywords on when it reads, and not when it stores."""
    user = keywords.get("user_id")
    if user is not None and conversation.scope == f"session:{conversation.session}":
        raise InvalidInputError(
            "This call has a user_id, but the memory has only a session, which other users may share. "
            "Make it with scope= set to the user."
        )


def _answered(turn: Turn) -> Turn:
    """In a buffer, the messages before a turn's last question are what failed turns left."""
    return Turn(turn.messages[max(len(turn.asked) - 1, 0) :])


def _store_new(conversation: Conversation, buffered: list[Turn]) -> None:
    finished = [_answered(turn) for turn in buffered if turns.succeeded(turn)]
    for turn in OpenTurn(conversation, ()).unrecorded(finished):
        turns.record(OpenTurn(conversation, turn.asked), turn)


def _show_as(messages: list[ChatMessage], turn: Turn, now: Turn) -> None:
    """A block cannot take messages out of the buffer, so one that must go is left with no words."""
    if list(now.messages) == list(_answered(turn).messages):
        shown = [without_thinking(message, turns.FORMAT) for message in messages]
    else:
        said = [
            Said("user", NO_TEXT) if each.role in ("user", "tool") else Said("assistant", NO_ANSWER)
            for each in turn.messages
        ]
        said[0], said[-1] = now.pair()
        shown = list(map(turns.FORMAT.write, said))
    for message, other in zip(messages, shown, strict=True):
        internals.overwrite(message, other)
