"""A session as an application uses it, with the messages that providers' SDKs take."""

from collections.abc import Sequence
from typing import Any, Final

from tiered_memory import arguments
from tiered_memory.arguments import NameLike
from tiered_memory.conversation import caching, recording
from tiered_memory.conversation.dicts import DICTS, Message, as_dicts, is_content
from tiered_memory.conversation.open_turn import OpenTurn
from tiered_memory.conversation.placement import without_old_blocks
from tiered_memory.conversation.screening import without_secrets
from tiered_memory.conversation.session import Session
from tiered_memory.conversation.text import Content, checked_text
from tiered_memory.conversation.turns import Said, asked_in, earlier_in
from tiered_memory.entry import digest
from tiered_memory.errors import InvalidInputError
from tiered_memory.records import Record, Shown
from tiered_memory.threads import in_thread

_api: Final = arguments.Check[caching.Api](caching.Api)


class Conversation(Session, Shown):
    """Made by `TieredMemory.conversation`. It holds no state, so making one for each request is fine."""

    def messages(
        self, message: Content, *, system: str | None = None, cache: caching.Api | None = None
    ) -> list[dict[str, Any]]:
        """The messages to send to a model: `system`, the recent turns, and the user's message with its block.

        `message` may also be a list of messages. If that holds earlier turns, they take the history's place.
        `cache` names an API that caches only up to a mark, and sets the marks for it.
        """
        said = [DICTS.read(each) for each in without_old_blocks(as_dicts(message), DICTS)]
        if not (asked := asked_in(said)):
            raise InvalidInputError("The messages hold none from the user, so nothing can be recalled.")
        turn, earlier = self._turn(message, said), said[: asked.start]
        earlier = turn.revised(earlier) if turn.before else [*earlier, *turn.history()]
        turn.recall(earlier)
        opening = [Said("system", arguments.any_text("system", system))] if system else []
        sent = turn.request([*map(DICTS.write, (*opening, *earlier, *said[asked.start :]))], DICTS)
        if api := _api.optional("cache", cache):
            # The caller may hand back the marks of earlier turns, and providers take only a few.
            bare = [m if m.get("role") == "system" else caching.unmarked(m, DICTS, dict) for m in sent]
            return caching.marked(bare, DICTS, api)
        return sent

    def history(self) -> list[Message]:
        """The latest turns, within `history_budget` and oldest first. The roles always alternate."""
        return [
            {"role": "user" if said.role == "user" else "assistant", "content": said.text}
            for said in OpenTurn(self, ()).history()
        ]

    def record(self, message: Content, answer: Content | None, *, id: NameLike | None = None) -> list[Record]:
        """Store a finished turn, in one write. `message` is what `messages` was given.

        A turn with an `id` is stored once. Given again with other words, it replaces the old one.
        """
        with self._config.guard("record the turn"):
            said, key = [*map(DICTS.read, as_dicts(message))], arguments.name.optional("id", id)
            turn = self._turn(message, said)
            # The last message takes the id itself, and so does a message that is the only one.
            keys = [*(key and digest(key, number) for number in range(len(turn.asked) - 1)), key]
            turn.asked = [each._replace(id=own) for each, own in zip(turn.asked, keys, strict=False)]
            steps = said[asked_in(said).stop :] if turn.asked else ()
            return turn.record("" if answer is None else checked_text("answer", answer), steps)
        return []

    def observe(self, tool: str, result: object) -> Record | None:
        """Keep a tool's result, clipped, in working memory. An error or an empty result is not kept."""
        if result is None or isinstance(result, BaseException) or not self._config.remember:
            return None
        with self._config.guard("keep a tool's result"):
            chat, said = self._transcript(), Said("tool", str(result), arguments.name("tool", tool))
            for entry in recording.observe(chat, without_secrets(chat.engine, [said], chat=chat.key)):
                return entry.record(self.scope)
        return None

    amessages = in_thread(messages)
    acontext = in_thread(Session.context)
    arecall = in_thread(Session.recall)
    ahistory = in_thread(history)
    arecord = in_thread(record)
    aobserve = in_thread(observe)
    aend = in_thread(Session.end)

    def _turn(self, message: Content, said: Sequence[Said]) -> OpenTurn:
        """Whole messages with no earlier turn may be the first turn of a history that the caller keeps."""
        asked = asked_in(said)
        before = None if is_content(message) else earlier_in(said) or []
        return OpenTurn(self, said[asked.start : asked.stop], before)

    def __repr__(self) -> str:
        return f"Conversation(scope={self.scope!r}, session={self.session!r})"
