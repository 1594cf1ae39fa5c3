"""One session of one scope."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from tiered_memory import arguments
from tiered_memory.arguments import NameLike
from tiered_memory.conversation.history import (
    MESSAGE_TOKENS,
    Message,
    Said,
    latest_within,
    recorded,
    turns_among,
)
from tiered_memory.conversation.learning import learn_later
from tiered_memory.conversation.observations import default_importance, observation
from tiered_memory.conversation.options import ConversationConfig
from tiered_memory.conversation.text import Content, text_of, without_blocks
from tiered_memory.engine import Engine, Snapshot, operations, recalling
from tiered_memory.entry import digest
from tiered_memory.errors import MemoryRefusedError
from tiered_memory.filters import Filter
from tiered_memory.notes import Note, as_note, screen
from tiered_memory.records import Context, Hit, Record, Shown, Tier
from tiered_memory.threads import in_thread


class Conversation(Shown):
    """Made by `TieredMemory.conversation`. It holds no state, so making one for each request is fine."""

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
        config = self._config
        with config.guard("recall"):
            engine = self._engine()
            snapshot = engine.snapshot(engine.address(self.scope))
            if reuse is not None and self._still_holds(engine, snapshot, reuse):
                return reuse
            if shown is None:
                recent = self._recent(engine, snapshot)
                hidden, texts = [said.id for said in recent if said.id], [said.text for said in recent]
            else:
                texts = list(shown)
                hidden = turns_among(snapshot, self.session, texts)
            query = replace(self._query(message), lead_up="\n".join(texts[-2:]), hidden=hidden)
            return recalling.context(engine, query, config.budget, config.k, snapshot)
        return _nothing(config.budget)

    def recall(self, query: str, *, k: int | None = None) -> list[Hit]:
        """Hits instead of a block, best first: the best `k`, and if a `budget` was given, those that fit."""
        config = self._config
        k = config.k if k is None else arguments.count("k", k)
        with config.guard("recall"):
            engine, asked = self._engine(), self._query(query)
            if config.gave("budget"):
                return recalling.context(engine, asked, config.budget, k).hits[:k]
            return recalling.recall(engine, asked, engine.settings.k if k is None else k)
        return []

    def history(self) -> list[Message]:
        """The latest whole turns that fit `history_budget`, oldest first, as chat APIs take them."""
        with self._config.guard("read the history"):
            engine = self._engine()
            recent = self._recent(engine, engine.snapshot(engine.address(self.scope)))
            return [{"role": role, "content": text} for role, text, _ in recent]
        return []

    def record(self, message: Content, answer: Content, *, id: NameLike | None = None) -> list[Record]:
        """Store a finished turn, in one write. A turn with an `id` is stored once, however often given."""
        with self._config.guard("record the turn"):
            engine = self._engine()
            address = engine.address(self.scope)
            turn = uuid4().hex if id is None else arguments.name("id", id)
            both = (
                Said("user", _text("message", message)),
                Said("assistant", without_blocks(_text("answer", answer))),
            )
            spoken = [
                said._replace(id=digest(self.session, turn, said.role)) for said in both if said.text.strip()
            ]
            if not self._config.remember:
                engine.transcripts.extend((address, self.session), engine.snapshot(address).cleared, spoken)
                return []
            tier = self._config.remember_tier
            notes = self._notes(
                engine,
                [{"text": text, "speaker": role, "id": id, "tier": tier} for role, text, id in spoken],
            )
            is_new = [operations.IfAbsent(said.id) for said in spoken if said.id]
            written = engine.commit(address, [*is_new, *map(operations.Remember, notes)])
            if self._config.llm:
                learn_later(engine, self._config.llm, address, written)
            return [entry.record(self.scope) for entry in written]
        return []

    def observe(self, tool: str, result: object) -> Record | None:
        """Keep a tool's result, clipped, in working memory. An error or an empty result is not kept."""
        text = None if result is None or isinstance(result, BaseException) else observation(str(result))
        if text is None or not self._config.remember:
            return None
        with self._config.guard("keep a tool's result"):
            engine, tool = self._engine(), arguments.name("tool", tool)
            fields = {
                "text": text,
                "id": digest(self.session, tool, text),
                "tier": Tier.WORKING,
                "speaker": f"tool:{tool}",
                "metadata": {"source": tool},
                "importance": (self._config.importance or default_importance)(tool, text),
            }
            remembering = [operations.Remember(note) for note in self._notes(engine, [fields])]
            written = engine.commit(engine.address(self.scope), remembering)
            return written[0].record(self.scope) if written else None
        return None

    def end(self) -> None:
        """Start the history afresh, promote the session's important scratch and drop the rest of it.

        The turns can still be recalled.
        """
        with self._config.guard("end the session"):
            engine = self._engine()
            address = engine.address(self.scope)
            engine.commit(address, [operations.EndSession(self.session)])
            engine.transcripts.drop((address, self.session))

    acontext = in_thread(context)
    arecall = in_thread(recall)
    ahistory = in_thread(history)
    arecord = in_thread(record)
    aobserve = in_thread(observe)
    aend = in_thread(end)

    def __repr__(self) -> str:
        return f"Conversation(scope={self.scope!r}, session={self.session!r})"

    def _query(self, text: Content) -> recalling.Query:
        return recalling.Query(
            self._engine().address(self.scope),
            _text("message", text),
            Filter(self._config.tier),
            self._config.threshold,
            session=self.session,
            shared=self._config.shared,
            timezone=self._config.timezone,
        )

    def _still_holds(self, engine: Engine, own: Snapshot, block: Context) -> bool:
        shared = {hit.scope for hit in block.hits} & set(self._config.shared)
        snapshots = {scope: engine.snapshot(engine.address(scope)) for scope in shared} | {self.scope: own}
        return all(hit.scope in snapshots and _stands(snapshots[hit.scope], hit) for hit in block.hits)

    def _recent(self, engine: Engine, snapshot: Snapshot) -> list[Said]:
        budget = self._config.history_budget
        messages = recorded(snapshot, self.session, budget // MESSAGE_TOKENS)
        if not self._config.remember:
            messages += engine.transcripts.get((snapshot.address, self.session), snapshot.cleared)
        return latest_within(messages, budget, engine.options.count_tokens)

    def _notes(self, engine: Engine, items: list[dict[str, Any]]) -> list[Note]:
        """What the hook refuses is left out: that is its job, and no reason to fail the chat."""
        notes = []
        for fields in items:
            with suppress(MemoryRefusedError):
                note = as_note(fields | {"scope": self.scope, "session": self.session})
                notes.append(screen(note, engine.options.before_write))
        return notes


def _text(argument: str, content: Content) -> str:
    return arguments.any_text(argument, text_of(content) if isinstance(content, list) else content)


def _stands(snapshot: Snapshot, hit: Hit) -> bool:
    versions = snapshot.get(hit.id)
    return bool(versions) and versions[-1].text == hit.text and not versions[-1].withheld


def _nothing(budget: int) -> Context:
    return Context("", 0, budget, list, _nothing)
