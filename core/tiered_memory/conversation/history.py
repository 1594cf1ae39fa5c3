"""A session's stored turns, and the recent ones that go into a prompt."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Final
from zlib import crc32

from tiered_memory.conversation.options import ConversationConfig
from tiered_memory.conversation.text import CUT
from tiered_memory.conversation.turns import Said, Turn
from tiered_memory.engine import Engine
from tiered_memory.entry import Entry
from tiered_memory.models.tokens import TokenCounter
from tiered_memory.reading import secrets

MESSAGE_TOKENS: Final = 4  # what a chat format adds to each message

_KEPT_BY_A_STEP: Final = 1 / 3  # of the budget
_LAST_FEW, _LEAST_READ = 32, 256  # messages
_LEAST_CLIPPED: Final = 200  # tokens; less of a long turn is of no use
_CHARACTERS_A_TOKEN: Final = 8
_MOST_CHARACTERS_A_TOKEN: Final = 64  # a text with more is too long, without being counted


def cost(texts: Iterable[str], budget: int, count: TokenCounter) -> int:
    """Of messages in a history. Exact, unless it is over the budget."""
    longest = budget * _MOST_CHARACTERS_A_TOKEN
    return sum(MESSAGE_TOKENS + (count(text) if len(text) <= longest else budget) for text in texts)


class Transcript:
    """One session, as the store holds it at one moment."""

    def __init__(
        self, engine: Engine, scope: str | None, session: str, config: ConversationConfig, *, fresh: bool
    ) -> None:
        self.engine, self.session, self.config = engine, session, config
        self.address = engine.address(scope)
        self.key, self.snapshot = (self.address, session), engine.snapshot(self.address, fresh=fresh)
        self.going: Collection[str] = ()  # what the request in hand will take, which counts as withheld
        if fresh:
            self.snapshot = engine.known(self.address, self.snapshot, in_chat=True)

    @cached_property
    def turns(self) -> list[Turn]:
        """The latest turns, and more of them than the history can hold."""
        most = max(self.config.history_budget // MESSAGE_TOKENS, _LEAST_READ)
        turns = self._turns_of(entries := self.snapshot.session(self.session, most))
        if len(entries) >= most and len(turns) > 2:
            # Steps are counted from the first turn, so that must seldom change. The least hash seldom does.
            older = range(1, len(turns) // 2 + 1)
            return turns[min(older, key=lambda at: crc32("".join(turns[at].ids).encode())) :]
        return turns

    def last_reply(self, apart_from: Turn | None) -> str:
        turns = self._turns_of(self.snapshot.session(self.session, _LAST_FEW))
        return next((t.reply for t in reversed(turns) if not apart_from or t.ids != apart_from.ids), "")

    def altered(self) -> list[tuple[Turn, Turn]]:
        """The turns that are not shown as they were typed: each as it first was, and as it is."""
        found = []
        for turn in _paired(self._spoken(self.snapshot.session(self.session))):
            held = [(said, self.snapshot.get(said.id)) for said in turn.messages if said.id]
            if any(
                secrets.MARKER in said.text or self._is_withheld(all[-1]) or all[1:] for said, all in held
            ):
                found.append((Turn([said._replace(text=all[0].text) for said, all in held]), turn))
        return found

    def recent(self, without: Collection[str] = ()) -> list[Turn]:
        """Whole turns within `history_budget`. If even the last is too long, the start of it."""
        budget, count = self.config.history_budget, self.engine.options.count_tokens
        turns = [turn for turn in self.turns if not any(id in without for id in turn.ids)]
        costs = [cost((said.text for said in turn.pair()), budget, count) for turn in turns]
        if turns and costs[-1] > budget >= _LEAST_CLIPPED:
            return _clipped(turns[-1], budget, lambda text: count(text) + MESSAGE_TOKENS)
        return turns[first_kept(costs, budget) :]

    def among(self, texts: Iterable[str]) -> list[str]:
        """The ids of the session's memories that one of the texts already holds."""
        held = {text.strip() for text in texts}

        def is_held(text: str) -> bool:
            gapped = text.replace(CUT, secrets.MARKER)  # an observation may be only the ends of a result
            has_gaps = secrets.MARKER in gapped
            return text.strip() in held or (has_gaps and any(is_form_of(gapped, each) for each in held))

        entries = self.snapshot.session(self.session)
        scratch = (versions[-1] for versions in self.snapshot.scratch.values())
        joined = (turn for turn in _paired(self._spoken(entries)) if is_held(turn.question))
        ids = [entry.id for entry in (*entries, *scratch) if is_held(self._text(entry))]
        return [*ids, *(id for turn in joined for id in Turn(turn.asked).ids)]

    def entry(self, id: str | None) -> Entry | None:
        versions = self.snapshot.get(id) if id else ()
        return versions[-1] if versions else None

    def said(self, id: str | None, *, withheld: bool = False) -> Said | None:
        entry = self.entry(id)
        is_shown = entry and (withheld or not self._is_withheld(entry))
        return next(iter(self._spoken([entry] if entry and is_shown else [])), None)

    def without(self, going: Collection[str]) -> "Transcript":
        if going:
            self.going = going
            vars(self).pop("turns", None)
        return self

    def _turns_of(self, entries: Iterable[Entry]) -> list[Turn]:
        messages = self._spoken(entry for entry in entries if not self._is_withheld(entry))
        if not self.config.remember:
            unstored = self.engine.transcripts.get(self.key, self.snapshot.cleared)
            messages += {said.id: said for said in unstored}.values()  # an edit has the old words' id
        return _paired(messages)

    def _is_withheld(self, entry: Entry) -> bool:
        return entry.withheld or entry.id in self.going

    def _spoken(self, entries: Iterable[Entry]) -> list[Said]:
        """Those that are messages of a chat."""
        return [
            Said(voice, self._text(entry), None if entry.speaker == voice else entry.speaker, entry.id)
            for entry in entries
            if (voice := entry.voice) and entry.origin == "chat"
        ]

    def _text(self, entry: Entry) -> str:
        return secrets.shown(entry) if self.engine.settings.redact_secrets else entry.text


def is_form_of(stored: str, typed: str) -> bool:
    """Whether they are the same words, but for the secrets that were taken out."""
    if secrets.MARKER not in stored:
        return stored.strip() == typed.strip()
    (first, *rest), typed = stored.strip().split(secrets.MARKER), typed.strip()
    if not (first or any(rest)):  # which would fit any words
        return stored.strip() == secrets.redacted(typed)
    at = len(first) if typed.startswith(first) and typed.endswith(rest[-1]) else -1
    for piece in rest:
        at = found + len(piece) if at >= 0 and (found := typed.find(piece, at + 1)) >= 0 else -1
    return at >= 0


def first_kept(costs: Sequence[int], budget: int) -> int:
    """Where a history starts, given what each of its turns costs.

    Providers cache the start of a prompt. So a history grows until it is over its budget, and then drops
    many turns in one step. Replaying that from the first turn gives every worker the same answer.
    """
    start = total = 0
    for last, tokens in enumerate(costs):
        total += tokens
        if total > budget:
            while start < last and total > budget * _KEPT_BY_A_STEP:
                total -= costs[start]
                start += 1
    return start if total <= budget else len(costs)


def _paired(messages: Sequence[Said]) -> list[Turn]:
    """An answer that follows another is to a question that had no words."""
    ends = [at + 1 for at, said in enumerate(messages) if said.role == "assistant"]
    return [Turn(messages[a:b]) for a, b in pairwise([0, *ends, len(messages)]) if a < b]


def _clipped(turn: Turn, budget: int, cost: TokenCounter) -> list[Turn]:
    """The shorter message gets its share first. A clipped one loses its id, so its rest can be recalled."""
    for done, said in enumerate(sorted(turn.pair(), key=lambda said: len(said.text))):
        text = _start_of(said.text, budget // (2 - done), cost)
        budget -= cost(text)
        if text != said.text:
            cut, others = Said(said.role, text), [each for each in turn.messages if each.role != said.role]
            turn = Turn([cut, *others] if said.role == "user" else [*others, cut])
    return [turn] if budget >= 0 else []


def _start_of(text: str, limit: int, cost: TokenCounter) -> str:
    longest = limit * _CHARACTERS_A_TOKEN
    if len(text) <= longest and cost(text) <= limit:
        return text
    sizes = range(1, min(len(text), longest))
    return text[: bisect_left(sizes, True, key=lambda size: cost(text[:size] + CUT) > limit)] + CUT
