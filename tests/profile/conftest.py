from itertools import count

import pytest

from tiered_memory import TieredMemory

_scopes = count()


class User:
    """One person in a store with the real embedder, who chats a day at a time."""

    def __init__(self, memory, clock):
        self.memory, self.clock, self.scope = memory, clock, f"user{next(_scopes)}"

    def says(self, *turns, **options):
        """Each turn is a message, or a message and its answer. Returns the chat."""
        self.clock.advance(days=1)
        chat = self.memory.conversation(scope=self.scope, **options)
        for turn in turns:
            self.clock.advance(minutes=1)
            chat.record(*((turn, "Understood.") if isinstance(turn, str) else turn))
        return chat

    def block(self, message, **options):
        return self.memory.context(message, scope=self.scope, **options).text

    def profile(self):
        return self.memory.profile(scope=self.scope)

    def fact(self, word):
        [fact] = [fact for fact in self.profile() if word in fact.text]
        return fact

    def stored(self):
        return list(self.memory.records(scope=self.scope))

    def withheld(self):
        return [record.text for record in self.stored() if record.withheld]


@pytest.fixture
def events():
    return []


@pytest.fixture
def user(clock, events):
    with TieredMemory(clock=clock, on_event=events.append) as memory:
        yield User(memory, clock)
