"""One session of one scope."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Final
from uuid import uuid4

from tiered_memory import arguments
from tiered_memory.arguments import NameLike
from tiered_memory.conversation import recording
from tiered_memory.conversation.history import Transcript
from tiered_memory.conversation.observations import default_importance, observation
from tiered_memory.conversation.open_turn import OpenTurn
from tiered_memory.conversation.options import ConversationConfig
from tiered_memory.conversation.placement import Dicts, Message, as_dicts, without_old_blocks
from tiered_memory.conversation.text import Content, mended, own_words, text_of
from tiered_memory.conversation.turns import Said, asked_in
from tiered_memory.engine import Engine, Snapshot, operations, recalling
from tiered_memory.entry import digest
from tiered_memory.errors import InvalidInputError
from tiered_memory.filters import Filter
from tiered_memory.records import Context, Hit, Record, Shown, Tier
from tiered_memory.threads import in_thread

_LEAD_UP: Final = 4_000  # characters from each end of a message


class Conversation(Shown):
    """Made by `TieredMemory.conversation`. It holds no state, so making one for each request is fine."""

    def __init__(
        self, engine: Callable[[], Engine], scope: str | None, session: str | None, config: ConversationConfig
    ) -> None:
        self._engine, self._config = engine, config
        self.scope = scope
        self.session = session or uuid4().hex

    def messages(self, message: Content, *, system: str | None = None) -> list[dict[str, Any]]:
        """The messages to send to a model: `system`, the recent turns, and the user's message with its block.

        `message` may also be a list of messages. If that holds earlier turns, they take the history's place.
        """
        dicts = Dicts()
        given = without_old_blocks(as_dicts(message), dicts)
        said = [dicts.read(each) for each in given]
        if not (asked := asked_in(said)):
            raise InvalidInputError(
                "The messages hold none from the user, so there is nothing to recall for."
            )
        before = [each for each in said[: asked.start] if each.role != "system"]
        turn = OpenTurn(self, said[asked.start : asked.stop], before or None)
        history = [] if before else [each for earlier in turn.history() for each in earlier.pair()]
        turn.recall([*before, *history])
        opening = [Said("system", arguments.any_text("system", system))] if system else []
        return turn.request(
            [
                *map(dicts.write, opening),
                *given[: asked.start],
                *map(dicts.write, history),
                *given[asked.start :],
            ],
            dicts,
        )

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
            chat = self._transcript()
            if reuse is not None and self._still_holds(chat.engine, chat.snapshot, reuse):
                return reuse
            if shown is None:
                recent = chat.recent()
                hidden = [id for turn in recent for id in turn.ids]
                texts = [text for turn in recent[-1:] for text in (turn.question, turn.reply)]
            else:
                texts = list(shown)
                hidden = chat.among(texts)
            query = replace(self._query(message), lead_up="\n".join(map(_ends, texts[-2:])), hidden=hidden)
            return recalling.context(chat.engine, query, config.budget, config.k, chat.snapshot)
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
        """The latest turns, within `history_budget` and oldest first. The roles always alternate."""
        messages: list[Message] = []
        for turn in OpenTurn(self, ()).history():
            question, answer = turn.pair()
            messages += (
                {"role": "user", "content": question.text},
                {"role": "assistant", "content": answer.text},
            )
        return messages

    def record(self, message: Content, answer: Content | None, *, id: NameLike | None = None) -> list[Record]:
        """Store a finished turn, in one write. `message` is what `messages` was given.

        A turn with an `id` is stored once, however often given. A new answer to it replaces the old one.
        """
        with self._config.guard("record the turn"):
            dicts, key = Dicts(), arguments.name.optional("id", id)
            said = [dicts.read(each) for each in as_dicts(message)]
            span = asked_in(said)
            # The last message takes the id itself, and so does a message that is the only one.
            keys = [key and digest(key, at - span.start) for at in span[:-1]] + [key]
            asked = [said[at]._replace(id=own) for at, own in zip(span, keys, strict=False)]
            before = [each for each in said[: span.start] if each.role != "system"]
            return self._record(asked, "" if answer is None else _text("answer", answer), before or None)
        return []

    def observe(self, tool: str, result: object) -> Record | None:
        """Keep a tool's result, clipped, in working memory. An error or an empty result is not kept."""
        text = None if result is None or isinstance(result, BaseException) else observation(str(result))
        if text is None or not self._config.remember:
            return None
        with self._config.guard("keep a tool's result"):
            chat, tool = self._transcript(), arguments.name("tool", tool)
            note = recording.screened(
                chat,
                text=text,
                id=digest(self.session, tool, text),
                tier=Tier.WORKING,
                speaker=f"tool:{tool}",
                metadata={"source": tool},
                importance=(self._config.importance or default_importance)(tool, text),
            )
            written = chat.engine.commit(chat.address, [operations.Remember(note)] if note else [])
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

    amessages = in_thread(messages)
    acontext = in_thread(context)
    arecall = in_thread(recall)
    ahistory = in_thread(history)
    arecord = in_thread(record)
    aobserve = in_thread(observe)
    aend = in_thread(end)

    def __repr__(self) -> str:
        return f"Conversation(scope={self.scope!r}, session={self.session!r})"

    def _transcript(self, *, fresh: bool = True) -> Transcript:
        return Transcript(self._engine(), self.scope, self.session, self._config, fresh=fresh)

    def _record(self, asked: Sequence[Said], answer: str, before: Sequence[Said] | None) -> list[Record]:
        with self._config.guard("record the turn"):
            # With no id and no history, it cannot repeat a stored turn, so a server need not be asked first.
            is_new = self._config.remember and before is None and not any(said.id for said in asked)
            written = recording.record(self._transcript(fresh=not is_new), asked, answer, before)
            return [entry.record(self.scope) for entry in written]
        return []

    def _query(self, text: Content) -> recalling.Query:
        return recalling.Query(
            self._engine().address(self.scope),
            own_words(_text("message", text)),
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


def _text(argument: str, content: Content) -> str:
    text = text_of(content) if isinstance(content, list) else content
    return arguments.any_text(argument, mended(text) if isinstance(text, str) else text)


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _LEAD_UP else f"{text[:_LEAD_UP]} {text[-_LEAD_UP:]}"


def _stands(snapshot: Snapshot, hit: Hit) -> bool:
    versions = snapshot.get(hit.id)
    return bool(versions) and versions[-1].text == hit.text and not versions[-1].withheld


def _nothing(budget: int) -> Context:
    return Context("", 0, budget, list, _nothing)
