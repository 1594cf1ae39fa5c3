"""A question, embedded and read, ready to be put to an index."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import regex

from tiered_memory.entry import Vectors, to_datetime
from tiered_memory.filters import Filter
from tiered_memory.models.calibration import Chance
from tiered_memory.models.embedder import Embedder
from tiered_memory.models.reranker import Reranker
from tiered_memory.recall import english, weights
from tiered_memory.recall.dates import Period, periods
from tiered_memory.recall.terms import QUESTION_MARKS, is_latin, names, terms, words

_NO_FILTER = Filter()
_TINY_BYTES = 24
_FIRST_SYLLABIC = "\u0900"  # from here on in Unicode, a letter is mostly a syllable or a word
_WEAK_PAIR = regex.compile(r"[\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{1,2}")
_QUERY_BYTES = 1000  # about what an embedder reads


@dataclass(frozen=True, slots=True)
class Question:
    """What a message asks. For a follow-up, the previous turn is mixed in."""

    text: str
    aim: Vectors
    baseline: float  # the cosine of unrelated texts
    chance: Chance
    words: frozenset[str]
    terms: Mapping[str, float]  # and how much each counts
    periods: Sequence[Period]
    asks_assistant: bool
    about_me: bool  # "What do you know about me?" is about everything
    small_talk: bool


@dataclass(frozen=True, slots=True)
class Search:
    text: str
    vector: Vectors  # of the message alone, which `similarity` is measured from
    now: int
    embedder: Embedder
    filter: Filter = _NO_FILTER
    threshold: float | None = None
    as_of: int | None = None
    exclude: Collection[str] = ()  # ids never to return
    lead_up: str = ""  # the conversation's previous turn
    reranker: Reranker | None = None
    question: Question | None = None  # None when the text is blank

    @property
    def floor(self) -> float:
        """The least similarity of a hit. A threshold of 0 or below sets none."""
        return self.threshold if self.threshold is not None and self.threshold > 0 else -math.inf


def prepare(
    text: str,
    *,
    embedder: Embedder,
    now: int,
    filter: Filter = _NO_FILTER,
    threshold: float | None = None,
    as_of: int | None = None,
    lead_up: str = "",
    reranker: Reranker | None = None,
) -> Search:
    """Does the part of a search that needs no index, and so no lock."""
    vector, question = np.zeros(0, np.float32), None
    if text := _ends(text):
        vector = embedder.query(text)
        question = _read(text, vector, _ends(lead_up), embedder, now)
    return Search(text, vector, now, embedder, filter, threshold, as_of, (), lead_up, reranker, question)


def _read(text: str, vector: Vectors, lead_up: str, embedder: Embedder, now: int) -> Question:
    found = words(text)
    plain = " ".join(found) + " "
    in_english = 3 * len(english.STOP_WORDS.intersection(found)) > len(found)
    weighted = {term: 1.0 if in_english else _weight(term) for term in terms(text, found)}
    small_talk = not found or (len(found) < 10 and bool(english.SMALL_TALK.fullmatch(plain)))
    # A follow-up is brief and points back. In other languages, all that we can see is that it is tiny.
    if lead_up and not small_talk:
        points_back = (
            len(weighted) <= 5 and english.FOLLOW_UP.search(plain) and not english.EMPTY_IT.search(plain)
        )
        if points_back or (not in_english and _is_tiny_question(text)):
            share, before = weights.LEAD_UP / (1 + len(weighted)), words(lead_up)
            mixed = vector + share * embedder.query(lead_up)
            vector = (mixed / (np.linalg.norm(mixed) or 1)).astype(np.float32)
            borrowed = dict.fromkeys(terms(lead_up, before), min(share, 1))
            weighted = borrowed | dict.fromkeys(names(lead_up), 1.0) | weighted
            found += before
    calibration = embedder.calibration()
    aim = vector - calibration.drift
    return Question(
        text=text,
        aim=aim,
        baseline=calibration.baseline,
        chance=calibration.chance(aim, is_latin=is_latin(text)),
        words=frozenset(found),
        terms=weighted,
        periods=periods(text, to_datetime(now)),
        asks_assistant=bool(english.ASKS_ASSISTANT.search(plain)),
        about_me=bool(english.ABOUT_ME.search(plain)),
        small_talk=small_talk,
    )


def _weight(term: str) -> float:
    """In any language, the words that carry no meaning are the short ones."""
    if _WEAK_PAIR.fullmatch(term):
        return weights.WEAK_PAIR
    shortest = 4 if term < _FIRST_SYLLABIC else 2
    return weights.SHORT_WORD if len(term) < shortest and term.isalpha() else 1.0


def _is_tiny_question(text: str) -> bool:
    return (
        len(text.encode(errors="replace")) <= _TINY_BYTES
        and text.endswith(QUESTION_MARKS)
        and not names(text)
    )


def _ends(text: str) -> str:
    """What a long paste asks is at its start or at its end."""
    text = text.strip()
    data = text.encode(errors="replace")
    if len(data) <= _QUERY_BYTES:
        return text
    half = _QUERY_BYTES // 2
    return (data[:half] + b"\n" + data[-half:]).decode(errors="ignore")
