"""One session of one scope: recalling for it, and ending it."""

from collections.abc import Callable, Iterable
from typing import Any, Final
from uuid import uuid4

from tiered_memory import arguments
from tiered_memory.conversation import obeying
from tiered_memory.conversation.history import Transcript
from tiered_memory.conversation.options import ConversationConfig
from tiered_memory.conversation.screening import without_secrets
from tiered_memory.conversation.text import Content, checked_text, own_words
from tiered_memory.conversation.turns import Said
from tiered_memory.engine import Engine, Snapshot, operations, recalling
from tiered_memory.filters import Filter
from tiered_memory.reading import secrets
from tiered_memory.records import Context, Hit

_LEAD_UP: Final = 4_000  # characters from each end of a message


class Session:
    def __init__(
        self, engine: Callable[[], Engine], scope: str | None, session: str | None, config: ConversationConfig
    ) -> None:
        self._engine, self._config = engine, config
        self.scope = scope
        self.session = session or uuid4().hex

    def context(
        self, message: Content, *, shown: Iterable[str] | None = None, reuse: Context | None = None
    ) -> Context:
        """The memories for the user's message, without the turns that the prompt already holds.

        Those are taken to be `history()`. If your prompt holds other messages instead, give their texts,
        oldest first, as `shown`. An agent calls its model several times in a turn: give the turn's earlier
        result as `reuse`, and it comes back unless one of its memories has been changed or forgotten.
        """
        return self._context(message, shown, reuse, None)

    def _context(
        self,
        message: Content,
        shown: Iterable[str] | None,
        reuse: Context | None,
        foresee: Callable[[Transcript], obeying.Foreseen] | None,
    ) -> Context:
        config = self._config
        with config.guard("recall"):
            chat = self._transcript()
            if reuse is not None and _still_holds(chat, reuse):
                return reuse
            if shown is None:
                recent = chat.recent()
                hidden = [id for turn in recent for id in turn.ids]
                texts = [text for turn in recent[-1:] for text in (turn.question, turn.reply)]
            else:
                hidden = chat.among(texts := list(shown))
            # The embedder may be another company's, so it sees no secret either.
            earlier = [Said("assistant", text) for text in texts[-2:]]
            earlier = without_secrets(chat.engine, earlier, chat=chat.key)
            before = earlier[-1].text if earlier else ""
            asked = Said("user", own_words(checked_text("message", message)))
            [asked] = without_secrets(chat.engine, [asked], before, chat.key)
            notice, going = foresee(chat) if foresee else obeying.foreseen(chat, [asked], before)
            lead_up = "\n".join(_ends(said.text) for said in earlier)
            query = self._query(
                asked.text, lead_up=lead_up, hidden=hidden, in_chat=True, notice=notice, going=going
            )
            return recalling.context(chat.engine, query, config.budget, config.k, chat.snapshot)
        return _nothing(config.budget)

    def recall(self, query: str, *, k: int | None = None) -> list[Hit]:
        """Hits instead of a block, best first: the best `k`, and if a `budget` was given, those that fit."""
        config = self._config
        k = config.k if k is None else arguments.count("k", k)
        with config.guard("recall"):
            engine, text = self._engine(), own_words(checked_text("message", query))
            snapshot = engine.snapshot(address := engine.address(self.scope))
            # A program that only retrieves its notes must not have to load the reader.
            said = Said("user" if snapshot.profile.chat else "tool", text)
            asked = self._query(without_secrets(engine, [said], chat=(address, self.session))[0].text)
            if config.gave("budget"):
                return recalling.context(engine, asked, config.budget, k, snapshot).hits[:k]
            return recalling.recall(engine, asked, engine.settings.k if k is None else k, snapshot=snapshot)
        return []

    def end(self) -> None:
        """Start the history afresh, promote the important scratch and drop the rest. Turns stay in memory."""
        with self._config.guard("end the session"):
            engine = self._engine()
            address = engine.address(self.scope)
            engine.commit(address, [operations.EndSession(self.session)])
            engine.transcripts.drop((address, self.session))

    def _transcript(self, *, fresh: bool = True) -> Transcript:
        return Transcript(self._engine(), self.scope, self.session, self._config, fresh=fresh)

    def _query(self, text: str, **more: Any) -> recalling.Query:
        config, engine = self._config, self._engine()
        where = engine.address(self.scope), text, Filter(config.tier), config.threshold
        more |= dict(session=self.session, shared=config.shared, timezone=config.timezone)
        return recalling.Query(*where, **more)


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _LEAD_UP else f"{text[:_LEAD_UP]} {text[-_LEAD_UP:]}"


def _still_holds(chat: Transcript, block: Context) -> bool:
    shared = {hit.scope for hit in block.hits} & set(chat.config.shared)
    snapshots = {scope: chat.engine.snapshot(chat.engine.address(scope)) for scope in shared}
    snapshots[chat.address.scope] = chat.snapshot
    return all(hit.scope in snapshots and _stands(snapshots[hit.scope], hit) for hit in block.hits)


def _stands(snapshot: Snapshot, hit: Hit) -> bool:
    return any(not e.withheld and hit.text in (e.text, secrets.shown(e)) for e in snapshot.get(hit.id)[-1:])


def _nothing(budget: int) -> Context:
    return Context("", 0, budget, list, _nothing)
