"""The points that a memory has whatever the question."""

from tiered_memory.entry import Entry
from tiered_memory.recall import weights
from tiered_memory.recall.terms import QUESTION_MARKS
from tiered_memory.records import Tier


def is_turn(entry: Entry) -> bool:
    return entry.tier is Tier.EPISODIC and entry.speaker is not None


def asks(entry: Entry) -> bool:
    """Whether there is a question near its end, which the next turn will answer."""
    return any(map(entry.text[-120:].__contains__, QUESTION_MARKS))


def is_reply(entry: Entry, before: Entry) -> bool:
    """Whether it is a brief answer, which means little without the question before it."""
    return len(entry.text) <= weights.BRIEF_REPLY and entry.speaker != before.speaker and asks(before)


def kind(entry: Entry, place: int) -> float:
    """How likely its kind is to hold a fact. `place` counts from 1 within its conversation."""
    if not is_turn(entry):
        return weights.FACT
    statement = not entry.text.rstrip().endswith(QUESTION_MARKS)
    return weights.OPENING * 3 / (2 + place) + weights.STATEMENT * statement


def role(entry: Entry) -> float:
    """An assistant's replies are long and touch every topic, but say little about the user."""
    return weights.NOT_ASSISTANT * (entry.speaker != "assistant")


def importance(entry: Entry) -> float:
    return weights.IMPORTANCE * entry.importance


def use(entry: Entry) -> float:
    repeated = weights.PRACTICE if entry.tier is Tier.PROCEDURAL else weights.REINFORCEMENT
    return weights.USE * _saturated(entry.access_count) + repeated * _saturated(entry.reinforcements)


def _saturated(count: int) -> float:
    return count / (count + 3)
