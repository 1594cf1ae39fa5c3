"""The examples' files, as examples/README.md describes them. Run this on a file to check it."""

import re
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tiered_memory.reading.network import PURPOSES
from tiered_memory.reading.subjects import SUBJECTS

EXAMPLES = Path(__file__).with_name("examples")
PARTS = {"*": "key", "~": "role", "^": "name"}
_MARK = re.compile(r"\[(F|T|I|W|S|XP|XA|X|P)(\d+)?(\?)?(?::(\w+))? ([^\]]+)\]")
_PART = re.compile(r"([*~^])(.+?)\1")


class Piece(NamedTuple):
    """A run of a message. `parts` are (start, end, which) within its text."""

    text: str
    mark: str | None = None
    subject: str | None = None
    days: int | None = None
    needs_question: bool = False
    parts: tuple = ()


class Message(NamedTuple):
    before: str
    pieces: tuple[Piece, ...]
    is_detailed: bool = True  # False if it marks only kinds: no subjects, parts or days

    @property
    def text(self):
        return "".join(piece.text for piece in self.pieces)


def lines(path):
    return [line for line in Path(path).read_text(encoding="utf-8").splitlines() if line.strip()]


def message(line, *, is_detailed=True):
    before, _, text = line.replace("\\n", "\n").rpartition(" >> ")
    pieces, done = [], 0
    for found in _MARK.finditer(text):
        mark, days, asked, subject, words = found.groups()
        words, parts = _parts(words) if is_detailed and mark != "P" else (words, ())
        pieces += (
            Piece(text[done : found.start()]),
            Piece(words, mark, subject, days and int(days), bool(asked), parts),
        )
        done = found.end()
        if is_detailed and (subject not in SUBJECTS if mark in "FT" else subject):
            raise ValueError(f"F and T need a known subject, and no other mark takes one: {found[0]}")
        if is_detailed and (mark == "T") != bool(days):
            raise ValueError(f"T needs its days, and no other mark takes them: {found[0]}")
        if is_detailed and ((asked and not before) or (mark == "X" and not parts)):
            raise ValueError(f"? needs a question before it, and X needs a *key*: {found[0]}")
    pieces = tuple(piece for piece in (*pieces, Piece(text[done:])) if piece.text)
    if any(re.search(r"\[(F|T\d*|X[PA]?)\??:|\[[FTIWSXP] ", piece.text) for piece in pieces):
        raise ValueError("a mark is malformed, or inside another")
    return Message(before, pieces, is_detailed)


def pairs(rows):
    """(relation, the earlier statement, the later)"""
    earlier = None
    for row in rows:
        mark, _, text = row.partition(" ")
        if mark == "=":
            earlier = text
        elif mark in ("R", "B", "S") and earlier and text:
            yield mark, earlier, text
        else:
            raise ValueError(f"a line starts with =, R, B or S: {row}")


def topics(rows):
    """(a user's messages, a topic, the numbers of the messages that are about it)"""
    said = {}
    for row in rows:
        mark, _, text = row.partition(" ")
        if mark == "#":
            said = {}
        elif mark == "?":
            topic, _, numbers = text.rpartition("=")
            if not topic or not {*numbers.split()} <= said.keys():
                raise ValueError(f"a topic ends with = and its messages' numbers: {row}")
            yield said, topic.strip(), set(numbers.split())
        elif mark.isdigit():
            said[mark] = text
        else:
            raise ValueError(f"a line starts with #, ? or a number: {row}")


class Slot(NamedTuple):
    """One attribute of a life. Each frame has {} where a value goes."""

    subject: str
    holds_one: bool
    topics: list[str]
    values: list[str]
    holds: list[str]
    changed: list[str]
    ended: list[str]
    other: list[str]


def slots(rows):
    for start in range(0, len(rows), 7):
        _, subject, count = rows[start].split()
        lists = {
            name: items.split(" ; ")
            for name, items in (row.split(": ", 1) for row in rows[start + 1 : start + 7])
        }
        yield Slot(subject, count == "one", **lists)


def request(line):
    """(its text, its purpose, the subjects that it needs)"""
    labels, _, text = line.partition(" | ")
    purpose, *subjects = labels.split()
    if not text or purpose not in PURPOSES or not {*subjects} <= {*SUBJECTS}:
        raise ValueError("a line is a purpose, known subjects, ' | ' and a request")
    return text.replace("\\n", "\n"), purpose, subjects


def _parts(marked):
    text, parts, done = "", [], 0
    for found in _PART.finditer(marked):
        text += marked[done : found.start()]
        parts.append((len(text), len(text) + len(found[2]), PARTS[found[1]]))
        text, done = text + found[2], found.end()
    return text + marked[done:], tuple(parts)


def _check(path):
    counts, rows, kind = Counter(), lines(path), Path(path).resolve().parent.name
    if kind == "pairs":
        return Counter(relation for relation, _, _ in pairs(rows))
    if kind == "slots":
        return Counter(slot.subject for slot in slots(rows))
    if kind in ("topics", "matters"):
        return Counter("some" if about else "none" for _, _, about in topics(rows))
    for row in rows:
        try:
            if kind == "requests":
                counts[request(row)[1]] += 1
            else:
                counts.update({piece.mark for piece in message(row).pieces if piece.mark} or ["unmarked"])
        except ValueError as error:
            print(f"{path}: {error}\n    {row}")
    return counts


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(name, len(lines(name)), "lines", dict(_check(name)))
