"""The data sets that the ranking is fitted on, each in a store in RAM."""

import functools
import math
import random
import re
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from unittest.mock import patch

import numpy as np

from benchmarks import datasets
from benchmarks.common import notes
from tiered_memory import Settings, TieredMemory, TrainedReader
from tiered_memory.engine import recalling
from tiered_memory.models.hub import EARLIER_DEFAULT
from tiered_memory.models.tokens import as_token_counter
from tiered_memory.recall import search, weights
from tiered_memory.text.passages import sentences, split
from tiered_memory.text.terms import stem_of, words
from training import marks
from training.ranking import users

UNDATED = datetime(2025, 6, 1, tzinfo=UTC)
# Messages that need no memory. The benchmark's own are kept for measuring.
UNRELATED = tuple(marks.lines(users.FOLDER.with_name("messages.txt")))
_ABOUT_YESTERDAY = ("Recap yesterday for me.", "What happened yesterday?", "What was I up to yesterday?")


class _Reader(TrainedReader):
    """Many sets share their texts."""

    read, compare = functools.cache(TrainedReader().read), functools.cache(TrainedReader().compare)
    read, compare = staticmethod(read), staticmethod(compare)


@dataclass
class DataSet:
    name: str
    scopes: list
    budget: int = 500
    weight: float = 1.0  # in solving for the weights
    embedder: object = None
    shared: bool = False  # searched as a shared scope is, where no memory counts as the user's fact
    wordless: bool = False  # as if the questions were put in other words
    faceless: bool = False  # as with another embedder and no chat, where no reader is at hand

    def __post_init__(self):
        self._now, self._loaded = UNDATED, set()
        self._memory = TieredMemory(
            embedder=self.embedder,
            reader=None if self.faceless else _Reader(),
            clock=lambda: self._now,
            settings=Settings(consolidation_interval=None, cache_bytes=2**32, shards=1),
        )

    def search(self, scope, question, fitted):
        """The source and the search for one question."""
        name, items = scope["scope"], scope["items"]
        self._now = _time(question.get("at") or max(item["at"] or "" for item in items))
        if name not in self._loaded:
            self._loaded.add(name)
            tiers = ({"id": i["id"], "tier": "episodic" if i["session"] else "semantic"} for i in items)
            self._memory.remember([a | b for a, b in zip(notes(items), tiers, strict=True)], scope=name)
        engine = self._memory._engine()
        query = recalling.Query(engine.address(name), question["q"], lead_up=question.get("lead_up", ""))
        with patch.object(weights, "shipped", lambda: fitted):
            scopes, wanted = recalling.prepare(engine, engine.snapshot(query.address), query)
        if self.wordless:
            wanted = replace(wanted, question=replace(wanted.question, terms={}, names=frozenset()))
        return replace(scopes.own, shared="team", has_facts=False) if self.shared else scopes.own, wanted


class Recaller:
    """Recall with given weights, as a system that the scorer can ask."""

    def __init__(self, data, fitted):
        self._data, self._fitted = data, fitted
        self._scopes = {scope["scope"]: scope for scope in data.scopes}

    def load(self, scope, items):
        pass

    def ask(self, scope, question, budget):
        source, wanted = self._data.search(self._scopes[scope], question, self._fitted)
        return search.fit(search.Scopes(source), wanted, budget, None, as_token_counter(None))[0].text


def load(folder):
    """Our own users, every second scope of two scored sets, and sets made from them for other cases."""
    rng, everyday, stored, friends = random.Random(0), *map(users.load, ("everyday", "notes", "friends"))
    turns, told = users.only(friends, turns=True), users.only(friends, turns=False)
    turns, told = turns + _merged(turns), told + _merged(told)
    long_chats = datasets.load("longmemeval", folder)[::2]
    filler = [_filler(scope) for scope in long_chats[:5]]
    documents = _documents(filler)
    return [
        DataSet("everyday", everyday, weight=1.5),
        DataSet("everyday, in less", everyday, 200, weight=0),
        DataSet("everyday, long", _among(everyday[::2], filler), weight=1.5),
        DataSet("everyday, long, in less", _among(everyday[::2], filler), 200, weight=0),
        DataSet("notes", stored, 150),
        DataSet("friends", turns, weight=1.5),
        DataSet("friends' facts", told, 250),
        DataSet("long chats", _abridged(long_chats, filler), 1000, weight=2),
        DataSet("task chats", datasets.load("task_chats", folder)[::2]),
        DataSet("documents", documents + _few(documents * 3, rng), weight=0.5),
        DataSet("follow-ups", _follow_ups(turns[:2], rng), weight=0),
        DataSet("notes among chats", _among(stored[:5], filler), weight=0.5),
        DataSet("a few notes", _few(stored + told, rng), weight=0.5),
        DataSet("shared notes", stored[::2], weight=0.5, shared=True),
        DataSet("another embedder", everyday[:5] + turns[:1], weight=0.5, embedder=EARLIER_DEFAULT),
        DataSet("no reader", stored + told[:1], 250, 0.5, EARLIER_DEFAULT, faceless=True),
        DataSet("no words", documents + _few(documents, rng), weight=0.5, wordless=True),
        DataSet(
            "no meaning",
            _direct(told) + _few(_direct(told * 3 + stored), rng),
            250,
            0.5,
            _noise,
            faceless=True,
        ),
        DataSet(
            "looked up", _looked_up(_among(everyday[:3], filler) + everyday[3:9] + stored[:4] + told, rng)
        ),
    ]


def _time(text):
    return datetime.fromisoformat(text) if text else UNDATED


def _noise(texts):
    return [np.random.default_rng(zlib.crc32(text.encode())).normal(size=64) for text in texts]


def _filler(scope, count=14):
    """Chats of LongMemEval's that hold no evidence, with their long messages shortened."""
    [question] = scope["questions"]
    needed = {item["session"] for item in scope["items"] if item["id"] in question["evidence"]}
    names = [name for name in dict.fromkeys(item["session"] for item in scope["items"]) if name not in needed]
    return [
        item | {"text": item["text"][:900]} for item in scope["items"] if item["session"] in names[:count]
    ]


def _merged(scopes):
    """All the friends' conversations as one pair's, which is then as crowded as a real one."""
    items, questions = [], []
    for scope in scopes:

        def renamed(text, names=scope["speakers"]):
            for name, new in zip(names, scopes[0]["speakers"], strict=True):
                text = text and text.replace(name, new)
            return text

        prefix = scope["scope"]
        items += [
            item | {"text": renamed(item["text"]), "speaker": renamed(item["speaker"])}
            for item in _renamed(scope["items"], prefix)
        ]
        questions += [
            q | {"q": renamed(q["q"]), "evidence": [f"{prefix}/{id}" for id in q["evidence"]], "at": None}
            for q in scope["questions"]
        ]
    return [{"scope": "merged", "items": items, "questions": questions}]


def _sampled(scopes, count, rng):
    return [
        scope | {"questions": rng.sample(scope["questions"], min(count, len(scope["questions"])))}
        for scope in scopes
    ]


def _direct(scopes):
    """With only the questions that share a word with their evidence, for an embedder that cannot help."""

    def shares_a_word(question, items):
        asked = {stem for stem in stem_of(words(question["q"])).values() if len(stem) > 1}
        return any(
            asked.intersection(stem_of(words(i["text"])).values())
            for i in items
            if i["id"] in question["evidence"][:3]
        )

    return [s | {"questions": [q for q in s["questions"] if shares_a_word(q, s["items"])]} for s in scopes]


def _renamed(items, prefix):
    return [
        item | {"id": f"{prefix}/{item['id']}", "session": item["session"] and f"{prefix}/{item['session']}"}
        for item in items
    ]


def _among(scopes, filler):
    """In a scope that also has many other chats, over the same months."""
    found = []
    for number, scope in enumerate(scopes):
        dates = sorted({item["at"] or UNDATED.isoformat() for item in scope["items"]})
        added = _renamed(filler[number % len(filler)], "filler")
        added = [item | {"at": dates[zlib.crc32(item["session"].encode()) % len(dates)]} for item in added]
        found.append(scope | {"items": added + scope["items"]})
    return found


def _documents(chats):
    """A knowledge base: an assistant's replies as notes, looked for by the questions that they answered."""
    found = []
    for number, items in enumerate(chats):
        notes = [i | {"speaker": None, "session": None} for i in items if i["speaker"] == "assistant"]
        questions = [
            {"q": asked["text"], "evidence": [reply["id"]]}
            for asked, reply in pairwise(items)
            if reply["speaker"] == "assistant" and asked["id"].endswith(":0") and len(asked["text"]) < 200
        ]
        found.append({"scope": f"documents/{number}", "items": notes, "questions": questions})
    return found


def _follow_ups(scopes, rng):
    """Questions that name a speaker, asked with a pronoun after a question about them, or as "go on"."""
    found = []
    for scope in _sampled(scopes, 80, rng):
        questions, last = [], {}
        for question in scope["questions"]:
            for name in sorted({i["speaker"] for i in scope["items"] if i["speaker"] in question["q"]})[:1]:
                pointing = question["q"].replace(f"{name}'s", "their").replace(name, "they")
                questions.append(question | {"q": pointing, "lead_up": last.get(name, f"Who is {name}?")})
                questions.append(question | {"q": "Can you say more about that?", "lead_up": question["q"]})
                last[name] = question["q"]
        found.append(scope | {"questions": questions})
    return found


def _few(scopes, rng):
    """Scopes of one to eight notes, as a new user has."""
    found = []
    for scope in scopes:
        for question in rng.sample(scope["questions"], min(4, len(scope["questions"]))):
            kept = {
                *question["evidence"][:3],
                *(i["id"] for i in rng.sample(scope["items"], rng.choice([0, 1, 3, 7]))),
            }
            items = [item for item in scope["items"] if item["id"] in kept]
            questions = [question | {"evidence": question["evidence"][:3]}]
            found.append({"scope": f"few/{len(found)}", "items": items, "questions": questions})
    return found


def _looked_up(scopes, rng):
    """Searches by a few words, a name or a day, and repeated questions, which want their replies too."""
    found = []
    for number, scope in enumerate(scopes):
        items, questions = scope["items"], []
        counts = Counter(stem for item in items for stem in set(stem_of(words(item["text"])).values()))
        for item in rng.sample(items, 8):
            sentence = item["text"][
                slice(
                    *max(sentences(item["text"], rng.choice(split(item["text"]))), key=lambda s: s[1] - s[0])
                )
            ]
            stems = stem_of(words(sentence))
            rare = sorted(
                (w for w in stems if w.isalpha() and len(w) > 3), key=lambda w: (counts[stems[w]], w)
            )[:5]
            if len(rare) >= 3:
                chosen = rng.sample(rare, rng.choice([1, 2, 3]))
                questions.append({"q": " ".join(chosen), "evidence": [item["id"]], "quotes": [sentence]})
        named = [
            (name, item)
            for item in items
            if len(item["text"]) < 400
            for name in re.findall(r"(?<=[a-z] )[A-Z][a-z]{3,}", item["text"])
        ]
        named = [
            (name, item)
            for name, item in named
            if [counts[stem] for stem in stem_of(words(name)).values()] == [1]
        ]
        for name, item in rng.sample(named, min(2, len(named))):
            questions.append(
                {"q": f"{rng.choice(UNRELATED[:60])} This is for {name}.", "evidence": [item["id"]]}
            )
        asked = [
            (a, b)
            for a, b in pairwise(items)
            if a["speaker"] == "user"
            and a["text"].endswith("?")
            and 30 < len(a["text"]) < 160
            and b["speaker"] == "assistant"
        ]
        for turn, reply in rng.sample(asked, min(3, len(asked))):
            questions.append(
                {
                    "q": turn["text"],
                    "evidence": [turn["id"], reply["id"]],
                    "quotes": [turn["text"], reply["text"][:100]],
                }
            )
        days = sorted({item["at"][:10] for item in items if item["at"]})
        for day in rng.sample(days, min(2, len(days))):
            said = [i["id"] for i in items if i["at"].startswith(day) and i["speaker"] != "assistant"]
            asked_at = (_time(f"{day}T20:00+00:00") + timedelta(days=1)).isoformat()
            questions.append({"q": rng.choice(_ABOUT_YESTERDAY), "at": asked_at, "evidence": said[:4]})
        found.append({"scope": f"looked up/{number}", "items": items, "questions": questions})
    return found


def _abridged(scopes, filler):
    """LongMemEval takes an hour to embed. Each scope keeps what is most like its question, and is filled up
    with chats that other scopes and sets have already paid for."""
    kept = [_nearest(scope) for scope in scopes]
    found = []
    for number, scope in enumerate(scopes):
        others = [kept[(number + step) % len(kept)] for step in (5, 11, 17, 23)] + [
            filler[number % len(filler)]
        ]
        dates = sorted({item["at"] for item in scope["items"]})
        added = [item for place, items in enumerate(others) for item in _renamed(items, place)]
        added = [item | {"at": dates[zlib.crc32(item["session"].encode()) % len(dates)]} for item in added]
        found.append(scope | {"items": added + kept[number]})
    return found


def _nearest(scope, rivals=6, replies=5):
    [question], sessions = scope["questions"], defaultdict(list)
    for item in scope["items"]:
        sessions[item["session"]].append(item)
    asked = set(re.findall(r"\w+", question["q"].lower()))
    held = {
        item["id"]: asked.intersection(re.findall(r"\w+", item["text"][:500].lower()))
        for item in scope["items"]
    }
    counts = Counter(word for found in held.values() for word in found)

    def likeness(item):
        return sum(math.log(len(held) / counts[word]) for word in sorted(held[item["id"]]))

    chosen = [
        name for name, items in sessions.items() if any(item["id"] in question["evidence"] for item in items)
    ]
    chosen += sorted(
        (n for n in sessions if n not in chosen), key=lambda n: -max(map(likeness, sessions[n]))
    )[:rivals]
    said = [item for name in chosen for item in sessions[name]]
    best = sorted((item for item in said if item["speaker"] == "assistant"), key=likeness)[-replies:]
    ids = {*question["evidence"], *(item["id"] for item in best)}
    ids.update(item["id"] for item in said if item["speaker"] == "user" and len(item["text"]) < 1000)
    return [item for item in scope["items"] if item["id"] in ids]
