"""Random operations on a real store, and on a plain model of the design's rules, must agree."""

import io
import tempfile
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import uuid4

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.support import Clock, bag_of_words, texts
from tiered_memory import ALL_SCOPES, MemoryNotFoundError, Settings, Tier, TieredMemory

SCOPES = ["ana", "ben"]
HEIGHT = {"working": 0, "short_term": 1, "semantic": 2, "episodic": 2, "procedural": 2}

scopes, ids = st.sampled_from(SCOPES), st.sampled_from("abc")
words = st.sampled_from(["red", "green", "blue"])
importances = st.sampled_from([None, 0.1, 0.6, 0.9])


class Value(NamedTuple):
    start: datetime
    text: str
    last_said: datetime


@dataclass
class Modelled:
    values: list["Value"] = field(default_factory=list)
    tier: str = "working"
    importance: float = 0.3
    recalls: int = 0
    ttl_end: datetime | None = None
    stay_end: datetime | None = None

    def deserves_promotion(self):
        if self.tier == "working":
            return self.importance >= 0.5
        return self.tier == "short_term" and (self.importance >= 0.8 or self.recalls >= 3)

    def move(self, tier, now):
        self.tier, self.stay_end = tier, now + timedelta(hours=24) if tier == "short_term" else None

    def promote(self, now):
        if HEIGHT[self.tier] < 2:
            self.move("short_term" if self.tier == "working" else "semantic", now)

    def is_alive(self, now):
        ends = [self.ttl_end, None if self.deserves_promotion() else self.stay_end]
        return all(end is None or now < end for end in ends)

    def text_at(self, moment):
        return next((text for start, text, _ in reversed(self.values) if start <= moment), None)


class Machine(RuleBasedStateMachine):
    def __init__(self, url, shards):
        super().__init__()
        self.folder, self.clock, self.model = tempfile.TemporaryDirectory(), Clock(), {}
        self.url, self.shards, self.namespace, self.size = url, shards, uuid4(), 128
        self.memory = self.open()
        # On a server, a second worker must see every lasting change. Its own timeout gives it its own cache.
        self.observer = self.open(timeout=11) if url else None

    def open(self, **settings):
        settings = Settings(shards=self.shards, consolidation_interval=None, **settings)
        options = {"namespace": self.namespace, "clock": self.clock, "embedder": self.embedder()}
        return TieredMemory(self.url or self.folder.name, settings=settings, verify=not self.url, **options)

    def embedder(self):
        return lambda batch, size=self.size: bag_of_words(batch, size)

    def teardown(self):
        for memory in filter(None, [self.memory, self.observer]):
            memory.close()
        self.folder.cleanup()

    @rule(
        scope=scopes,
        id=ids,
        word=words,
        tier=st.sampled_from(Tier),
        importance=importances,
        days_ago=st.sampled_from([None, 1, 30]),
        ttl=st.sampled_from([None, None, timedelta(hours=30)]),
    )
    def remember(self, scope, id, word, tier, importance, days_ago, ttl):
        now, text = self.clock.now, f"{ord(id)} {word}"  # the number keeps two ids from being near-repeats
        at = days_ago and now - timedelta(days=days_ago)
        self.memory.remember(text, scope=scope, id=id, tier=tier, importance=importance, at=at, ttl=ttl)

        memory, start = self.model.setdefault((scope, id), Modelled()), at or now
        earlier = sum(began <= start for began, _, _ in memory.values)
        position = max(earlier - 1, 0)
        held = memory.values[position] if memory.values else None
        if held and held.text == text:
            memory.values[position] = Value(min(start, held.start), text, max(start, held.last_said))
        else:
            if held and held.start <= start < held.last_said:
                memory.values[position] = held._replace(last_said=held.start)
                memory.values.insert(earlier, held._replace(start=held.last_said))
            memory.values.insert(position := earlier, Value(start, text, start))
        if position == len(memory.values) - 1:  # a backdated value changes nothing current but the tier
            memory.importance = importance or memory.importance
            memory.ttl_end = now + ttl if ttl else memory.ttl_end
        memory.move(tier if HEIGHT[tier] >= HEIGHT[memory.tier] else memory.tier, now)

    @rule(scope=scopes, id=ids, word=words, importance=importances)
    def update(self, scope, id, word, importance):
        text = f"{ord(id)} {word}"
        if memory := self.existing(self.memory.update, scope, id, text=text, importance=importance):
            memory.importance = importance or memory.importance
            if text != memory.values[-1][1]:
                memory.values.append(Value(self.clock.now, text, memory.values[-1].last_said))

    @rule(scope=scopes, id=ids)
    def promote(self, scope, id):
        if memory := self.existing(self.memory.promote, scope, id):
            memory.promote(self.clock.now)

    def existing(self, call, scope, id, **fields):
        if (scope, id) in self.model:
            call(id, scope=scope, **fields)
        else:
            with pytest.raises(MemoryNotFoundError):
                call(id, scope=scope, **fields)
        return self.model.get((scope, id))

    @rule(scope=scopes, days_ago=st.sampled_from([None, None, 2]), times=st.integers(1, 3))
    def recall(self, scope, days_ago, times):
        as_of = days_ago and self.clock.now - timedelta(days=days_ago)
        own = [memory for (owner, _), memory in self.model.items() if owner == scope]
        held = [(memory, text) for memory in own if (text := memory.text_at(as_of or self.clock.now))]
        for _ in range(times):
            hits = self.memory.recall("red green blue", scope=scope, k=30, threshold=-1, as_of=as_of)
            assert sorted(texts(hits)) == sorted(text for _, text in held)
        for memory, _ in held:
            memory.recalls += times

    @rule(scope=scopes, id=ids)
    def forget(self, scope, id):
        assert self.memory.forget(id, scope=scope) == bool(self.model.pop((scope, id), None))

    @rule(scope=st.sampled_from([*SCOPES, ALL_SCOPES]), tier=st.none() | st.sampled_from(Tier))
    def clear(self, scope, tier):
        doomed = [
            key for key, m in self.model.items() if scope in (key[0], ALL_SCOPES) and tier in (None, m.tier)
        ]
        assert self.memory.clear(tier, scope=scope) == len(doomed)
        self.keep(lambda key, memory: key not in doomed)

    @rule(hours=st.sampled_from([1, 13, 25]))
    def wait(self, hours):
        self.clock.advance(hours=hours)

    @rule()
    def consolidate(self):
        self.memory.consolidate()
        for memory in self.model.values():
            while memory.deserves_promotion():
                memory.promote(self.clock.now)

    @rule()
    def reopen(self):
        self.consolidate()
        self.memory.close()
        self.keep(lambda key, memory: memory.tier != "working")
        self.memory = self.open()

    @rule(reembed=st.booleans())
    def rebuild(self, reembed):
        if self.url:  # other tests share this server
            return
        if reembed:
            self.size += 1
            self.memory.reembed(self.embedder())
        else:
            self.consolidate()
            self.memory.compact()

    @rule(clear_first=st.booleans())
    def export_and_import(self, clear_first):
        self.memory.export_jsonl(export := io.StringIO(), scope=ALL_SCOPES)
        if clear_first:
            self.memory.clear(scope=ALL_SCOPES)
        assert self.memory.import_jsonl(io.StringIO(export.getvalue())) == len(self.model) * clear_first

    def keep(self, condition):
        self.model = {key: memory for key, memory in self.model.items() if condition(key, memory)}

    @invariant()
    def agrees(self):
        self.keep(lambda key, memory: memory.is_alive(self.clock.now))
        records = [record for scope in SCOPES for record in self.memory.records(scope=scope)]
        assert len(records) == len(self.model)
        for record in records:
            memory = self.model[record.scope, record.id]
            values = [value.text for value in memory.values]
            assert (record.tier, record.importance, record.access_count) == (
                memory.tier,
                memory.importance,
                memory.recalls,
            )
            assert texts(self.memory.history(record.id, scope=record.scope)) == values
        if self.observer:
            seen = {
                (r.scope, r.id, r.text, r.tier)
                for scope in SCOPES
                for r in self.observer.records(scope=scope)
            }
            lasting = {(r.scope, r.id, r.text, r.tier) for r in records if r.tier != "working"}
            # Unsaved recalls keep a short-term memory alive only for the worker that made them.
            assert seen <= lasting
            assert {tier for *_, tier in lasting - seen} <= {"short_term"}


@pytest.mark.parametrize(("served", "shards", "runs"), [(False, 16, 8), (False, None, 3), (True, 16, 3)])
def test_the_store_agrees_with_the_model(request, served, shards, runs):
    url = request.getfixturevalue("server").url if served else None
    examples = settings(max_examples=runs, stateful_step_count=50, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Machine(url, shards), settings=examples)
