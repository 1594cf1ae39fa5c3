from dataclasses import replace

import pytest

from tiered_memory.entry import FOREVER, Entry
from tiered_memory.facts.nearby import Nearby
from tiered_memory.facts.noticing import notice
from tiered_memory.facts.profile import Profile
from tiered_memory.models.embedder import as_embedder
from tiered_memory.recall import weights
from tiered_memory.records import Tier

MINUTE = 60 * 10**6


class Chat:
    """Builds a profile as the engine does: each entry is embedded, noticed and added in turn."""

    def __init__(self, embedder=None):
        self.embedder = as_embedder(embedder)
        self.profile = Profile(self.embedder)
        self.count = 0

    def entry(self, text, **fields):
        self.count += 1
        at = self.count * MINUTE
        usual = dict(id=str(self.count), tier=Tier.EPISODIC, speaker="user", session="monday", importance=0.5)
        times = dict(seq=self.count, at=at, created_at=at, valid_from=at)
        return Entry(text=text, spans=((0, len(text)),), **{**usual, **times, **fields})

    def say(self, text, **fields):
        entry = self.entry(text, vectors=self.embedder.documents([text]), **fields)
        [entry] = notice([entry], self.embedder)
        self.profile = self.profile.changed([entry])
        return replace(entry, vectors=None, statement_vectors=None)

    def store(self, text, **fields):
        return self.say(text, **{"tier": Tier.SEMANTIC, "speaker": None, "session": None, **fields})

    def mark(self, entry, **fields):
        self.profile = self.profile.changed([replace(entry, **fields)])

    def listed(self):
        return [listed.fact.text for listed in self.profile.listing(now=0)]

    def newer(self, fact, at=FOREVER):
        nearby = Nearby(self.profile, self.read(fact.text))
        return nearby.successors(fact, at, weights.shipped().worth["newer"])

    def instructions(self, session="another"):
        return [rule.text for rule in self.profile.instructions(session)]

    def read(self, text):
        return self.profile.read(text, self.embedder.query(text))

    def most_needed_for(self, text):
        nearby = Nearby(self.profile, self.read(text))
        return nearby.facts[nearby.subjects.argmax()].text


@pytest.fixture
def new_chat():
    return Chat


@pytest.fixture
def chat():
    return Chat()
