"""A reader that knows only the sentences which the tests declare, so that they test rules and not a model."""

from collections import Counter
from typing import NamedTuple

from tiered_memory import Comparison, Needs, Statement


class Meaning(NamedTuple):
    said: Statement
    slot: str  # what it gives a value for, or what a request is about
    value: str  # sentences with the same one say the same
    replaces: float  # the chance that it ends its slot's other values


SCRIPT: dict[str, Meaning] = {}
TOPICS: dict[str, str] = {}
NEEDS: dict[str, Needs] = {}


def line(text, kind, slot="", *keys, value=None, replaces=0.0, **fields):
    """Declares a sentence, and returns it. Its first key is its value, unless that is given."""
    said = Statement(0, len(text), kind, keys=keys, **fields)
    meaning = Meaning(said, slot, value or (keys[0] if keys else text), replaces)
    assert SCRIPT.setdefault(text, meaning) == meaning, f"{text!r} has another meaning already"
    return text


def fact(text, subject, *keys, slot=None, **fields):
    return line(text, "fact", slot or subject, *keys, subjects=((subject, 1.0),), **fields)


def request(text, topic, slot):
    """A request to forget a topic, which covers the sentences of one slot."""
    TOPICS[topic] = slot
    return line(text, "forget", "", topic)


def question(text, **needs):
    NEEDS[text] = Needs(**needs)
    return text


def found_in(text):
    """The declared sentences in a text, by where they start. One that is part of a longer one is not."""
    found, done = [], 0
    for start, _, sentence in sorted((text.find(each), -len(each), each) for each in SCRIPT if each in text):
        if start >= done:
            found.append((start, SCRIPT[sentence]))
            done = start + len(sentence)
    return found


def meanings(text):
    return [meaning for _, meaning in found_in(text) if meaning.slot]


class ScriptedReader:
    def __init__(self):
        self.calls = Counter()

    def read(self, message, before):
        self.calls["read"] += 1
        return tuple(
            said.moved(start)._replace(question=before if said.question else "")
            for start, (said, *_) in found_in(message)
        )

    def compare(self, earlier, later):
        self.calls["compare"] += 1
        for old in meanings(earlier):
            for new in meanings(later):
                if old.slot == new.slot:
                    return Comparison(repeats=1) if old.value == new.value else Comparison(new.replaces)
        return Comparison()

    def concerns(self, topic, text):
        """A text with no declared sentence is about whatever its key words belong to."""
        self.calls["concerns"] += 1
        told = meanings(text) or [m for m in SCRIPT.values() if any(key in text for key in m.said.keys)]
        if values := {meaning.value for meaning in meanings(topic)}:
            return float(any(meaning.value in values for meaning in told))
        is_named = topic.removeprefix("my ").lower() in text.lower()
        return float(is_named or any(meaning.slot == TOPICS.get(topic) for meaning in told))

    def needs(self, request):
        return NEEDS.get(request, Needs())

    def subjects(self, note):
        self.calls["subjects"] += 1
        return {subject: 1.0 for meaning in meanings(note) for subject, _ in meaning.said.subjects}
