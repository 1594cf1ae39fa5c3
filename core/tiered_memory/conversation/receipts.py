"""Keeping what was forgotten out of a history that the caller keeps.

A deleted turn leaves no trace in the store, and looks like one that was never stored, such as an example. So
each recorded turn gets a receipt. The process keeps the latest, and an adapter may checkpoint them.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Final, NamedTuple
from weakref import WeakKeyDictionary

from tiered_memory.conversation.history import Transcript, is_form_of
from tiered_memory.conversation.observations import without_recalls
from tiered_memory.conversation.turns import Said, Turn, as_turns
from tiered_memory.entry import digest
from tiered_memory.threads import Latest

_MOST_KEYS: Final = 60_000  # three for each turn


class Receipt(NamedTuple):
    """Hashes of the words as the caller has them, and the memories that they went to."""

    question: str
    turn: str
    asked: Sequence[str]
    answer: str | None

    @property
    def keys(self) -> list[str]:
        return [self.question, self.turn, self.asked[-1] if self.asked else self.answer or self.turn]


_issued: Final[WeakKeyDictionary[object, Latest[Receipt]]] = WeakKeyDictionary()


class Receipts:
    def __init__(self, chat: Transcript, saved: Iterable[Receipt] = ()) -> None:
        self._chat, self._issued = chat, _issued.setdefault(chat.engine.store, Latest(_MOST_KEYS))
        self._saved = {key: receipt for receipt in saved for key in receipt.keys}

    def latest(self, stored: Turn) -> Receipt:
        """For the words that were last recorded in these memories. It is blank if there is none."""
        blank = self._receipt(("", ""), stored)
        return self._get(blank.keys[-1]) or blank

    def hashes(self, turn: Turn) -> tuple[str, str]:
        """Of a cleaned turn's question, and of all of it. A question with no words tells nothing."""
        question, address = turn.question.strip(), self._chat.address
        whole = digest(*address, question, turn.reply.strip())
        return digest(*address, question) if question else whole, whole

    def issue(self, typed: Turn, stored: Turn) -> Receipt:
        receipt = self._receipt(self.hashes(typed), stored)
        for key in receipt.keys:
            self._issued.add((self._chat.address, key), receipt)
        return receipt

    def knows(self, typed: Turn) -> bool:
        stored = (*self._chat.turns, *(was for was, _ in self._altered))
        return bool(self._get(self.hashes(typed)[1])) or any(_is(turn, typed) for turn in stored)

    def revised(self, messages: Sequence[Said]) -> list[Said]:
        """Finished turns as they are stored now. A message that is unchanged is the same object."""
        return [said for turn in as_turns(messages) for said in self._revised(turn)]

    def _revised(self, turn: Turn) -> list[Said]:
        question, whole = hashes = self.hashes(typed := turn.cleaned())
        receipt = self._get(whole) or self._get(question)
        if receipt is None:  # the store may still hold its words, and not show them
            alike = (self._receipt(hashes, now) for was, now in self._altered if _is(was, typed))
            receipt = next(alike, None)
        if receipt is None:
            return _without_recalls(turn, typed.reply)
        now = Turn([*filter(None, map(self._chat.said, (*receipt.asked, receipt.answer)))])
        if not (now.asked if receipt.asked else now.answer):
            return _replaced(turn, [])
        if (now.question, now.reply) != (typed.question, typed.reply):  # the caller may keep what we send
            self._issued.add((self._chat.address, self.hashes(now)[1]), receipt)
        # Where the caller's words are not those that were last recorded, it is the caller who changed them.
        latest, (asked, answer) = self._get(receipt.keys[-1]) or receipt, now.pair()
        if latest.question == question and now.question.strip() != typed.question.strip():
            return _replaced(turn, [asked._replace(id=turn.asked[0].id), answer])
        is_stale = now.reply.strip() != typed.reply.strip() and (latest.turn == whole or not now.answer)
        if receipt.answer and is_stale:
            return _replaced(turn, [*turn.asked, answer])
        return _without_recalls(turn, typed.reply)

    @cached_property
    def _altered(self) -> list[tuple[Turn, Turn]]:
        return self._chat.altered()

    def _get(self, key: str) -> Receipt | None:
        return self._issued.get((self._chat.address, key)) or self._saved.get(key)

    @staticmethod
    def _receipt(hashes: tuple[str, str], stored: Turn) -> Receipt:
        return Receipt(*hashes, Turn(stored.asked).ids, stored.answer and stored.answer.id)


def _is(stored: Turn, typed: Turn) -> bool:
    return is_form_of(stored.question, typed.question) and is_form_of(stored.reply, typed.reply)


def _replaced(turn: Turn, messages: Sequence[Said]) -> list[Said]:
    """Tool calls and results may repeat what went, so they go too. What stands around the turn stays."""
    own = [at for at, said in enumerate(turn.messages) if said.role not in ("system", "aside")]
    last = next((at for at in own if turn.messages[at] is turn.answer), own[-1])
    inside = [said for said in turn.messages[own[0] : last] if said.role == "system"]
    new = [*messages[:-1], *(said._replace(id=turn.messages[last].id) for said in messages[-1:])]
    return [*turn.messages[: own[0]], *inside, *new, *turn.messages[last + 1 :]]


def _without_recalls(turn: Turn, reply: str) -> list[Said]:
    kept = without_recalls(turn.messages)
    if len(kept) < len(turn.messages) and reply and not turn.reply.strip():  # the call held the answer
        return _replaced(turn, [*turn.asked, Said("assistant", reply)])
    return kept
