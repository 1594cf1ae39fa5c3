"""The data sets: our own in data/, and public ones converted from their authors' files.

A set is a list of scopes. Each has `items`, its memories, and `questions`, whose `evidence` is the ids of the
items that answer them. A question may narrow that to `quotes`, and list `stale` values, now replaced.

The public sets are looked for anywhere under one folder, under the names that their authors gave them. A file
NAME.jsonl.gz there, with one scope a line, is taken as it is.
"""

import gzip
import json
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.common import Item

OWN = Path(__file__).with_name("data")

_LOCOMO_KINDS = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}  # 5 has no answer
_FIRST_DAY = datetime(2025, 1, 6, 9, tzinfo=UTC)  # for chats that come with no dates
_FILLER_CHATS = 20


def available(folder: Path) -> list[str]:
    """The names of the sets that can be loaded."""
    own = sorted(file.name.partition(".")[0] for file in OWN.glob("*.jsonl*") if not file.match("reading_*"))
    public = (name for name, (pattern, _) in PUBLIC.items() if _files(folder, pattern))
    converted = (name for name in (*PUBLIC, "ikat") if _converted(name, folder))
    return list(dict.fromkeys([*own, *public, *converted]))


def load(name: str, folder: Path) -> list[Item]:
    if file := _converted(name, OWN) or _converted(name, folder):
        with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]
    pattern, convert = PUBLIC[name]
    if not (files := _files(folder, pattern)):
        raise FileNotFoundError(f"There is neither {name}.jsonl.gz nor {pattern} under {folder}.")
    return list(convert(files))


def _converted(name: str, folder: Path) -> Path | None:
    return next(iter(sorted(folder.glob(f"{name}.jsonl*"))), None)


def _files(folder: Path, pattern: str) -> list[Path]:
    return sorted(folder.rglob(pattern))


def _read(file: Path) -> Any:
    return json.loads(file.read_text(encoding="utf-8"))


def _item(
    id: str, text: str, speaker: str | None = None, session: str | None = None, at: datetime | None = None
) -> Item:
    return {"id": id, "text": text, "speaker": speaker, "session": session, "at": at and at.isoformat()}


def _question(
    text: str, evidence: list[str], kind: str, at: str | None = None, answer: object = None
) -> Item:
    return {
        "q": text,
        "at": at,
        "evidence": evidence,
        "kind": kind,
        "answer": None if answer is None else str(answer),
    }


def _locomo_sessions(sample: Item) -> Iterator[tuple[str, datetime]]:
    chat = sample["conversation"]
    for number in count(1):
        if f"session_{number}" not in chat:
            return
        at = datetime.strptime(chat[f"session_{number}_date_time"], "%I:%M %p on %d %B, %Y")
        yield f"session_{number}", at.replace(tzinfo=UTC)


def _locomo_scope(sample: Item, items: list[Item], cites: dict[str, list[str]]) -> Item:
    """`cites` gives the turns that each item stands for."""
    questions = []
    for asked in sample["qa"]:
        turns = set(re.findall(r"D\d+:\d+", " ".join(asked.get("evidence", ()))))
        evidence = [id for id, own in cites.items() if turns.intersection(own)]
        if evidence and (kind := _LOCOMO_KINDS.get(asked["category"])):
            questions.append(
                _question(asked["question"], evidence, kind, items[-1]["at"], asked.get("answer"))
            )
    return {"scope": sample["sample_id"], "items": items, "questions": questions}


def _locomo(files: list[Path]) -> Iterator[Item]:
    for sample in _read(files[0]):
        items = []
        for session, at in _locomo_sessions(sample):
            for turn in sample["conversation"][session]:
                photo = f" [photo: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
                items.append(_item(turn["dia_id"], turn["text"] + photo, turn["speaker"], session, at))
        yield _locomo_scope(sample, items, {item["id"]: [item["id"]] for item in items})


def _locomo_facts(files: list[Path]) -> Iterator[Item]:
    for sample in _read(files[0]):
        items: list[Item] = []
        cites = {}
        for session, at in _locomo_sessions(sample):
            for observations in sample["observation"].get(f"{session}_observation", {}).values():
                for text, turns in observations:
                    items.append(_item(f"F{len(items)}", text, at=at))
                    cites[items[-1]["id"]] = re.findall(r"D\d+:\d+", str(turns))
        yield _locomo_scope(sample, items, cites)


def _longmemeval(files: list[Path]) -> Iterator[Item]:
    def moment(text: str) -> datetime:
        return datetime.strptime(text, "%Y/%m/%d (%a) %H:%M").replace(tzinfo=UTC)

    for case in _read(files[0]):
        items, evidence = [], []
        for number, (at, turns) in enumerate(
            zip(case["haystack_dates"], case["haystack_sessions"], strict=True)
        ):
            for place, turn in enumerate(turns):
                if turn["content"].strip():
                    items.append(
                        _item(f"s{number}:{place}", turn["content"], turn["role"], f"s{number}", moment(at))
                    )
                    evidence += [items[-1]["id"]] * bool(turn.get("has_answer"))
        if evidence and not case["question_id"].endswith("_abs"):  # those are meant to have no answer
            at = moment(case["question_date"]).isoformat()
            question = _question(case["question"], evidence, case["question_type"], at, case["answer"])
            yield {"scope": case["question_id"], "items": items, "questions": [question]}


def _everyday_long(files: list[Path]) -> Iterator[Item]:
    """Our everyday users, each among chats that LongMemEval took from ShareGPT and UltraChat as filler."""
    filler = {
        name: turns
        for case in _read(files[0])
        for name, turns in zip(case["haystack_session_ids"], case["haystack_sessions"], strict=True)
        if name.startswith(("sharegpt", "ultrachat")) and turns
    }
    chats = iter(filler.items())
    for scope in load("everyday", OWN):
        start, end = (datetime.fromisoformat(scope["items"][place]["at"]) for place in (0, -1))
        items = list(scope["items"])
        for number, (name, turns) in zip(range(_FILLER_CHATS), chats, strict=False):
            at = start + (end - start) * (number + 0.5) / _FILLER_CHATS
            said = (turn for turn in turns if turn["content"].strip())
            items += [
                _item(f"{name}:{n}", turn["content"], turn["role"], name, at) for n, turn in enumerate(said)
            ]
        yield scope | {"items": sorted(items, key=lambda item: item["at"])}


def _prefeval_users(files: list[Path]) -> Iterator[tuple[str, dict[str, Item]]]:
    """PrefEval has a file for each topic. The nth user has the nth case of every topic."""
    topics = {file.stem: _read(file) for file in files}
    for number in range(min(map(len, topics.values()))):
        yield f"user{number}", {topic: cases[number] for topic, cases in topics.items()}


def _prefeval(files: list[Path]) -> Iterator[Item]:
    for user, cases in _prefeval_users(files):
        items = [_item(topic, case["preference"]) for topic, case in cases.items()]
        yield {
            "scope": user,
            "items": items,
            "questions": [_question(c["question"], [t], t) for t, c in cases.items()],
        }


def _in_passing(files: list[Path]) -> Iterator[Item]:
    """The sentence that counts is the user's with the most words in common with the stated preference."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"\w{4,}", text.lower()))

    for user, cases in _prefeval_users(files):
        items, questions = [], []
        asked_at = (_FIRST_DAY + timedelta(weeks=len(cases))).isoformat()
        for week, (topic, case) in enumerate(cases.items()):
            chat = [
                _item(f"{topic}:{number}:{role}", turn[role], role, topic, _FIRST_DAY + timedelta(weeks=week))
                for number, turn in case["conversation"].items()
                for role in ("user", "assistant")
                if turn.get(role)
            ]
            said = [
                (s, i["id"])
                for i in chat
                if i["speaker"] == "user"
                for s in re.split(r"(?<=[.!?])\s+", i["text"])
            ]
            wanted = words(case["preference"])
            common, quote, id = max((len(words(sentence) & wanted), sentence, id) for sentence, id in said)
            items += chat
            if common >= 2:
                questions.append(_question(case["question"], [id], topic, asked_at) | {"quotes": [quote]})
        yield {"scope": user, "items": items, "questions": questions}


PUBLIC: dict[str, tuple[str, Callable[[list[Path]], Iterator[Item]]]] = {
    "everyday_long": ("longmemeval_s*.json", _everyday_long),
    "in_passing": ("persona-driven/*.json", _in_passing),
    "prefeval": ("explicit_preference/*.json", _prefeval),
    "locomo": ("locomo10.json", _locomo),
    "locomo_facts": ("locomo10.json", _locomo_facts),
    "longmemeval": ("longmemeval_s*.json", _longmemeval),
}
