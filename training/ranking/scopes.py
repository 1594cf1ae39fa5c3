"""The data sets as scopes in RAM, indexed just as the engine would index them but with no store."""

import math
import random
import re
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks import datasets
from tiered_memory.entry import FOREVER, Entry, to_micros
from tiered_memory.facts.noticing import notice
from tiered_memory.filters import Filter
from tiered_memory.models.embedder import Embedder
from tiered_memory.models.tokens import as_token_counter
from tiered_memory.recall import query, search
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.records import Tier
from tiered_memory.text.dates import Calendar
from tiered_memory.text.passages import passage_texts, sentences, split
from tiered_memory.text.terms import stem_of, words

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SOURCES = (
    "everyday",
    "everyday_long",
    "in_passing",
    "prefeval",
    "locomo",
    "locomo_facts",
    "task_chats",
    "chinese_facts",
    "everyday_other",
)
UNDATED = datetime(2025, 6, 1, tzinfo=UTC)
# Messages that need no memory. The benchmark's own are kept for measuring.
UNRELATED, UNRELATED_CHINESE = (
    tuple(Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines())
    for name in ("messages.txt", "messages_zh.txt")
)
_ABOUT_YESTERDAY = ("Recap yesterday for me.", "What happened yesterday?", "What was I up to yesterday?")


@dataclass
class DataSet:
    name: str
    family: str  # sets that share their text are left out together
    scopes: list
    embedder: Embedder
    budget: int = 500
    unrelated: tuple = UNRELATED
    weight: float = 1.0  # in solving for the weights
    shared: str | None = None  # searched as a shared scope is, where no memory counts as the user's fact
    wordless: bool = False  # as if the questions were put in other words
    faceless: bool = False  # as with an embedder for which no facets have been fitted

    def __post_init__(self):
        self.indexes = {}

    def index(self, scope):
        if scope["scope"] not in self.indexes:
            entries = notice(map(self._entry, scope["items"], range(len(scope["items"]))), self.embedder)
            self.indexes[scope["scope"]] = ScopeIndex().changed((e, FOREVER) for e in entries)
        return self.indexes[scope["scope"]]

    def search(self, scope, question, weights):
        """The source and the search for one question."""
        index = self.index(scope)
        profile = index.profile(self.embedder)
        dates = (item["at"] for item in reversed(scope["items"]))
        now = _time(question.get("at") or next(filter(None, dates), None))
        read = query.read(
            question["q"],
            question.get("lead_up", ""),
            embedder=self.embedder,
            profile=profile,
            now=now,
            weights=weights,
        )
        if self.faceless:
            read = replace(read, request=read.request._replace(facets=np.zeros_like(read.request.facets)))
        if self.wordless:
            read = replace(read, terms={}, names=frozenset())
        source = search.Source(index, profile, index.select(Filter(), None, ()), self.shared)
        return source, search.Search(read, Calendar(now), weights)

    def _entry(self, item, seq):
        text, at = item["text"], to_micros(_time(item["at"]))
        spans = split(text)
        return Entry(
            id=item["id"],
            seq=seq,
            text=text,
            tier=Tier.EPISODIC if item["session"] else Tier.SEMANTIC,
            importance=0.5,
            at=at,
            created_at=at,
            valid_from=at,
            spans=spans,
            speaker=item["speaker"],
            session=item["session"],
            vectors=self.embedder.documents(passage_texts(text, item["speaker"], spans)),
        )


class Recaller:
    """Recall with given weights, as a system that the scorer can ask."""

    def __init__(self, data, weights):
        self._data, self._weights = data, weights
        self._scopes = {scope["scope"]: scope for scope in data.scopes}

    def load(self, scope, items):
        pass

    def ask(self, scope, question, budget):
        source, wanted = self._data.search(self._scopes[scope], question, self._weights)
        return search.fit(search.Scopes(source), wanted, budget, as_token_counter(None))[0].text


def load(folder, embedder_for):
    """The sets in `folder`, our own, and sets made from them for cases that none of them has."""
    default, rng = embedder_for(None), random.Random(0)
    own = {name: datasets.load(name, folder) for name in SOURCES}
    ours = {item["text"] for scope in own["everyday"] for item in scope["items"]}
    filler = [[item for item in scope["items"] if item["text"] not in ours] for scope in own["everyday_long"]]
    notes = own["prefeval"][:12] + own["locomo_facts"][:2]
    sets = [
        DataSet("everyday", "everyday", own["everyday"], default),
        DataSet("everyday_long", "everyday", own["everyday_long"], default),
        DataSet("in_passing", "prefeval", own["in_passing"], default),
        DataSet("prefeval", "prefeval", own["prefeval"], default, 150),
        DataSet("locomo", "locomo", own["locomo"], default),
        DataSet("locomo_facts", "locomo", own["locomo_facts"], default, 250),
        DataSet(
            "longmemeval",
            "longmemeval",
            _abridged(datasets.load("longmemeval", folder), filler),
            default,
            1000,
            weight=2,  # it has few questions, and only it quizzes a long chat with an assistant
        ),
        DataSet("everyday_other", "everyday", own["everyday_other"], embedder_for(MULTILINGUAL)),
        DataSet("task_chats", "task_chats", own["task_chats"], default),
        DataSet("chinese_facts", "chinese_facts", own["chinese_facts"], default, 250, UNRELATED_CHINESE),
        DataSet(
            "a few Chinese notes",
            "chinese_facts",
            _few(_direct(own["chinese_facts"]) * 12, rng),
            default,
            250,
            UNRELATED_CHINESE,
        ),
        DataSet("documents", "documents", _documents(filler) + _few(_documents(filler) * 3, rng), default),
        DataSet("follow-ups", "locomo", _follow_ups(own["locomo"][:2], rng), default, weight=0),
        DataSet("notes among chats", "prefeval", _among(own["prefeval"][:12], filler), default),
        DataSet("a few notes", "prefeval", _few(own["prefeval"] + own["locomo_facts"], rng), default),
        DataSet("no facets", "prefeval", _sampled(notes, 12, rng), default, 250, faceless=True),
        DataSet("shared notes", "prefeval", own["prefeval"][12:], default, shared="team"),
        DataSet(
            "no words",
            "documents",
            _documents(filler) + _few(_documents(filler), rng),
            default,
            wordless=True,
        ),
        DataSet(
            "no meaning",
            "locomo",
            _sampled(own["locomo_facts"], 30, rng)
            + _few(_direct(own["locomo_facts"] * 2 + own["prefeval"]), rng),
            _NOISE,
            250,
        ),
        DataSet(
            "looked up",
            "everyday",
            _looked_up(
                own["everyday_long"] + own["everyday"] + own["prefeval"][:6] + own["locomo_facts"], rng
            ),
            default,
        ),
    ]
    return sets


def _time(text):
    return datetime.fromisoformat(text) if text else UNDATED


_NOISE = Embedder(
    "noise", lambda texts: [np.random.default_rng(zlib.crc32(t.encode())).normal(size=64) for t in texts]
)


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
        item | {"id": f"{prefix}/{item['id']}", "session": f"{prefix}/{item['session']}"} for item in items
    ]


def _among(scopes, filler):
    """The application's notes, in a scope that also has many chats."""
    return [
        scope | {"items": scope["items"] + filler[number % len(filler)]}
        for number, scope in enumerate(scopes)
    ]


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
        others = [kept[(number + step) % len(kept)] for step in (11, 23, 37, 49)] + [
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
