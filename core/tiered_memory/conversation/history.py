"""A session's stored turns, and the recent ones that go into a prompt."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Final
from weakref import WeakKeyDictionary
from zlib import crc32

from tiered_memory.conversation.observations import MAX_OBSERVATION
from tiered_memory.conversation.options import ConversationConfig
from tiered_memory.conversation.turns import Said, Turn, as_turns
from tiered_memory.engine import Engine
from tiered_memory.entry import Entry
from tiered_memory.models.tokens import TokenCounter
from tiered_memory.recall.prompt import escape_placeholders

MESSAGE_TOKENS: Final = 4  # what a chat format adds to each message
CUT: Final = " […]"

_KEPT_BY_A_STEP: Final = 1 / 3  # of the budget
_LEAST_READ: Final = 256  # messages
_LEAST_CLIPPED: Final = 200  # tokens; less of a long turn is of no use
_CHARACTERS_A_TOKEN: Final = 8
_MOST_CHARACTERS_A_TOKEN: Final = 64  # a text with more is too long, without being counted
_MOST_COUNTS: Final = 100_000


class Costs:
    """What messages cost in a history. Every call walks the same turns, so each text is counted once."""

    def __init__(self, count_tokens: TokenCounter) -> None:
        self._count_tokens = count_tokens
        self._counted: dict[int, int] = {}  # by the text's hash, so that a deleted text is not held on to

    def count(self, text: str) -> int:
        return self._count_tokens(escape_placeholders(text)) + MESSAGE_TOKENS

    def total(self, texts: Iterable[str], budget: int) -> int:
        """Exact, unless it is over the budget."""
        if len(self._counted) >= _MOST_COUNTS:
            self._counted = {}
        total, counted = 0, self._counted
        for text in texts:
            if len(text) > budget * _MOST_CHARACTERS_A_TOKEN:
                return budget + 1
            if hash(text) not in counted:
                counted[hash(text)] = self.count(text)
            total += counted[hash(text)]
        return total


_costs: Final[WeakKeyDictionary[Engine, Costs]] = WeakKeyDictionary()


class Transcript:
    """One session, as the store holds it at one moment."""

    def __init__(
        self, engine: Engine, scope: str | None, session: str, config: ConversationConfig, *, fresh: bool
    ) -> None:
        self.engine, self.session, self.config = engine, session, config
        self.address = engine.address(scope)
        self.snapshot = engine.snapshot(self.address, fresh=fresh)

    @cached_property
    def turns(self) -> list[Turn]:
        """The latest turns, and more of them than the history can hold."""
        most = max(self.config.history_budget // MESSAGE_TOKENS, _LEAST_READ)
        entries = self.snapshot.session(self.session, most)
        messages = _spoken(entry for entry in entries if not entry.withheld)
        if not self.config.remember:
            messages += self.engine.transcripts.get((self.address, self.session), self.snapshot.cleared)
        turns = as_turns(messages)
        if len(entries) >= most and len(turns) > 2:
            # Steps are counted from the first turn, so that must seldom change. The least hash seldom does.
            older = range(1, len(turns) // 2 + 1)
            return turns[min(older, key=lambda at: crc32("".join(turns[at].ids).encode())) :]
        return turns

    def all(self) -> list[Turn]:
        """Every stored turn since the session was last ended, withheld or not."""
        return as_turns(_spoken(self.snapshot.session(self.session)))

    def recent(self, without: Collection[str] = ()) -> list[Turn]:
        """Whole turns within `history_budget`. If even the last is too long, the start of it."""
        budget = self.config.history_budget
        turns = [turn for turn in self.turns if not any(id in without for id in turn.ids)]
        prices = _costs.setdefault(self.engine, Costs(self.engine.options.count_tokens))
        costs = [prices.total((said.text for said in turn.pair()), budget) for turn in turns]
        if turns and costs[-1] > budget >= _LEAST_CLIPPED:
            return _clipped(turns[-1], budget, prices.count)
        return turns[first_kept(costs, budget) :]

    def among(self, texts: Iterable[str]) -> list[str]:
        """The ids of the session's memories that one of the texts already holds."""
        held = {text.strip() for text in texts}
        # An observation may be only the start of its tool's result.
        held |= {text[: MAX_OBSERVATION - 1] + "…" for text in held if len(text) > MAX_OBSERVATION}
        longest = 2 * max(map(len, held), default=0) + MAX_OBSERVATION  # room for spaces at the ends
        entries = [entry for entry in self.snapshot.session(self.session) if len(entry.text) <= longest]
        scratch = (versions[-1] for versions in self.snapshot.scratch.values())
        ids = [entry.id for entry in (*entries, *scratch) if entry.text.strip() in held]
        joined = (turn for turn in as_turns(_spoken(entries)) if turn.question.strip() in held)
        return [*ids, *(said.id for turn in joined for said in turn.asked if said.id)]

    def entry(self, id: str | None) -> Entry | None:
        versions = self.snapshot.get(id) if id else ()
        return versions[-1] if versions else None


def first_kept(costs: Sequence[int], budget: int) -> int:
    """Where a history starts, given what each of its turns costs.

    Providers cache the start of a prompt. So a history grows until it is over its budget, and then drops
    many turns in one step. Replaying that from the first turn gives every worker the same answer.
    """
    start = total = 0
    for last, cost in enumerate(costs):
        total += cost
        if total > budget:
            while start < last and total > budget * _KEPT_BY_A_STEP:
                total -= costs[start]
                start += 1
    return start if total <= budget else len(costs)


def as_said(entry: Entry) -> Said | None:
    """None if the memory is not a message of a chat."""
    if (voice := entry.voice) is None or entry.origin != "chat":
        return None
    return Said(voice, entry.text, None if entry.speaker == voice else entry.speaker, entry.id)


def _spoken(entries: Iterable[Entry]) -> list[Said]:
    return list(filter(None, map(as_said, entries)))


def _clipped(turn: Turn, budget: int, cost: TokenCounter) -> list[Turn]:
    """The shorter message gets its share first. A clipped one loses its id, so its rest can be recalled."""
    for done, said in enumerate(sorted(turn.pair(), key=lambda said: len(said.text))):
        text = _start_of(said.text, budget // (2 - done), cost)
        budget -= cost(text)
        if text != said.text:
            cut = Said(said.role, text)
            turn = turn._replace(asked=[cut]) if said.role == "user" else turn._replace(answer=cut)
    return [turn] if budget >= 0 else []


def _start_of(text: str, limit: int, cost: TokenCounter) -> str:
    longest = limit * _CHARACTERS_A_TOKEN
    if len(text) <= longest and cost(text) <= limit:
        return text
    sizes = range(1, min(len(text), longest))
    return text[: bisect_left(sizes, True, key=lambda size: cost(text[:size] + CUT) > limit)] + CUT
