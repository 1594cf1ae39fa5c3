"""A turn from the user's message to its answer, during which the model may be called several times."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Final, Generic, Self, TypeAlias, TypeVar

from tiered_memory.conversation import placement, recording
from tiered_memory.conversation.placement import Format, M
from tiered_memory.conversation.text import own_words
from tiered_memory.conversation.turns import Said, Turn, asked_in, with_words
from tiered_memory.entry import digest
from tiered_memory.records import Context, Record

if TYPE_CHECKING:
    from tiered_memory.conversation.conversation import Conversation

T = TypeVar("T")
Tracer: TypeAlias = Callable[[str, Callable[[], Context]], object]
"""Runs a recall, given with its query, so that the framework's tracing sees it."""

_MOST_OPEN_TURNS: Final = 1_000  # a turn that fails or is abandoned never says so


class OpenTurn:
    """Recalls once, arranges each request, and records the answer. It lives in RAM, and may be lost.

    `before` is what comes ahead of the question, if the caller keeps the history.
    """

    def __init__(
        self, conversation: "Conversation", asked: Sequence[Said], before: Sequence[Said] | None = None
    ) -> None:
        self.conversation, self.asked, self.before = conversation, asked, before
        self._config = conversation._config
        self._recalled: Context | None = None
        self._replaced: Turn | None = None
        self._prefix: int | None = None
        self._replies_to_prefix: set[int] = set()
        if before is None and not any(said.id for said in asked):
            return
        with self._config.guard("read the history"):
            chat = conversation._transcript()
            self._replaced = recording.answered_before(chat, self._keyed(), before)
            if before and not self._replaced:
                recording.follow_edit(chat, before)

    @property
    def question(self) -> str:
        return "\n".join(said.text for said in with_words(self.asked))

    @property
    def block(self) -> str:
        return self._recalled.text if self._recalled else ""

    def history(self) -> list[Turn]:
        """The session's recent turns, without the one that this turn answers again."""
        with self._config.guard("read the history"):
            return self.conversation._transcript().recent(self._replaced.ids if self._replaced else ())
        return []

    def ids_of(self, turns: Sequence[Turn]) -> list[list[str]]:
        """For each turn of a history that the caller keeps, the memories that hold it."""
        with self._config.guard("read the history"):
            stored = {turn.pair(): turn.ids for turn in self.conversation._transcript().all()}
            return [stored.get(turn.cleaned().pair(), []) for turn in turns]
        return [[] for _ in turns]

    def forgotten(self, ids: Iterable[str]) -> set[str]:
        """Those of the memories that have been deleted or withheld."""
        with self._config.guard("read the history"):
            chat = self.conversation._transcript()
            return {id for id in ids if (entry := chat.entry(id)) is None or entry.withheld}
        return set()

    def recall(self, shown: Iterable[Said], trace: Tracer | None = None) -> Context:
        """The block, without what the prompt shows. It stays the same, unless a memory in it has changed."""
        replaced = self._replaced.pair() if self._replaced else ()
        texts = [said.cleaned().text for said in (*replaced, *shown) if said.role != "system"]
        question, earlier = self.question, self._recalled
        recall = cache(partial(self.conversation.context, question, shown=texts, reuse=earlier))
        if trace and (earlier is None or recall() is not earlier):
            trace(question, recall)
        self._recalled = recall()
        return self._recalled

    def request(self, messages: Sequence[M], format: Format[M], *, with_block: bool = True) -> list[M]:
        """The messages for the next call of the model."""
        self.note_call([format.read(message) for message in messages])
        return self.arranged(messages, format, with_block=with_block)

    def note_call(self, messages: Sequence[Said]) -> None:
        """Note what the model's next reply will have come after."""
        asked = self._asked_in(messages)
        prefix = hash((self.block, *(said.text for said in messages[: asked.stop])))
        if prefix != self._prefix:
            self._prefix, self._replies_to_prefix = prefix, set()
        self._replies_to_prefix.add(len(_replies(messages, asked.stop)))

    def arranged(self, messages: Sequence[M], format: Format[M], *, with_block: bool = True) -> list[M]:
        """With the block, unless they hold it, and without the thinking that is no longer valid.

        Claude refuses a thinking block if anything before it has changed. Earlier turns have lost their
        blocks, so their thinking is left out. This turn's is kept if it came after this very prefix.
        """
        said = [format.read(message) for message in messages]
        asked, block = self._asked_in(said), self.block
        valid = {at for n, at in enumerate(_replies(said, asked.stop)) if n in self._replies_to_prefix}
        sent = [placement.sendable(message, format) for message in messages]
        for at in {*_replies(said, 0)} - valid:
            sent[at] = placement.without_thinking(sent[at], format)
        if not (block and with_block) or any(block in each.text for each in said[: asked.stop]):
            return sent
        if self._config.placement == "system":
            return placement.in_system(sent, format, block)
        if not asked:
            return [*sent[: asked.stop], format.write(Said("user", block)), *sent[asked.stop :]]
        # Last, so that the user's words are cached too. But a template may end in a cue, such as "Answer:".
        words = own_words(self.asked[-1].text).rstrip() if self.asked else ""
        is_template = not own_words(said[asked[-1]].text).rstrip().endswith(words)
        sent[asked[-1]] = placement.joined(sent[asked[-1]], format, block, first=is_template)
        return sent

    def record(self, answer: str, observations: Iterable[tuple[str, str]] = ()) -> list[Record]:
        """`observations` are the name and result of each tool call that succeeded."""
        for tool, result in observations:
            self.conversation.observe(tool, result)
        return self.conversation._record(self._keyed(), answer, self.before)

    def _keyed(self) -> list[Said]:
        """Callers may reuse a message's id, so its text counts too."""
        return [said._replace(id=said.id and digest(said.id, said.text)) for said in self.asked]

    def _asked_in(self, said: Sequence[Said]) -> range:
        """Middleware may add messages in the user's role after the question, or summarise it away."""
        key = self.asked[-1].id if self.asked else None
        stop = next((at + 1 for at, each in enumerate(said) if key and each.id == key), len(said))
        if asked := asked_in(said[:stop]):
            return asked
        start = next((at for at, each in enumerate(said) if each.role != "system"), len(said))
        return range(start, start + (start < len(said) and said[start].role == "aside"))


class OpenTurns(Generic[T]):
    """What an adapter that serves many users keeps about each turn in progress."""

    def __init__(self) -> None:
        self._turns: dict[Hashable, T] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        return self._turns.get(key)

    def add(self, key: Hashable, turn: T) -> T:
        with self._lock:
            self._turns[key] = turn
            if len(self._turns) > _MOST_OPEN_TURNS:
                del self._turns[next(iter(self._turns))]
        return turn

    def drop(self, key: Hashable) -> None:
        with self._lock:
            self._turns.pop(key, None)

    def __deepcopy__(self, memo: object) -> Self:
        """A copy of an adapter may be handed a turn that the original began."""
        return self


def _replies(messages: Sequence[Said], start: int) -> list[int]:
    return [at for at in range(start, len(messages)) if messages[at].role in ("call", "assistant")]
