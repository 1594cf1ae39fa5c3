"""A message, embedded and read, ready to be put to an index."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import regex

from tiered_memory.entry import FOREVER, Vectors, to_micros
from tiered_memory.models.calibration import Calibration, Chance
from tiered_memory.models.embedder import Embedder
from tiered_memory.models.reranker import Reranker
from tiered_memory.profile.profile import Profile
from tiered_memory.reading.reader import Needs, Reader
from tiered_memory.reading.subjects import SUBJECTS
from tiered_memory.recall.weights import Weights
from tiered_memory.settings import Settings
from tiered_memory.text import english
from tiered_memory.text.dates import Calendar, Period, periods
from tiered_memory.text.quoting import body_start
from tiered_memory.text.terms import is_latin, names, terms, words

_QUERY_BYTES = 1000  # about what an embedder reads
_POINTS_BACK = 0.25  # the chance from which a message is read with the turn before
_FIRST_SYLLABIC = "\u0900"  # from here on in Unicode, a letter is mostly a syllable or a word
_WEAK_PAIR = regex.compile(r"[\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{1,2}")


@dataclass(frozen=True, slots=True)
class Question:
    """What a message asks. For a follow-up, the previous turn is mixed into all but `text` and `vector`."""

    text: str
    vector: Vectors  # which `Hit.similarity` is measured from
    aim: Vectors  # less the part that says only that it is a question
    calibration: Calibration
    chance: Chance
    needs: Needs
    subjects: Vectors  # the chance that it needs each of SUBJECTS, or zeros if that cannot be told
    words: frozenset[str]
    terms: Mapping[str, float]  # and how much each counts
    names: frozenset[str]  # those of the terms that look like a name or a code
    periods: Sequence[Period]
    looks_back: bool  # "What did I do today?" asks about the past, and "What is the weather today?" does not

    def closeness(self, vectors: Vectors) -> Vectors:
        """In standard deviations above chance."""
        return (vectors.dot(self.aim) - self.chance.mean) / self.chance.spread  # type: ignore[no-any-return]


@dataclass(frozen=True, slots=True)
class Search:
    """What to look for. The scopes to look in are its sources."""

    question: Question | None  # None when the message is blank
    calendar: Calendar
    weights: Weights
    threshold: float | None = None
    as_of: int | None = None
    session: str | None = None
    reranker: Reranker | None = None
    settings: Settings = field(default_factory=Settings)
    notice: str = ""  # what the model is told of a request to forget

    @property
    def floor(self) -> float:
        """The least similarity of a hit. A threshold of 0 or below sets none."""
        return self.threshold if self.threshold is not None and self.threshold > 0 else -math.inf

    @property
    def at(self) -> int:
        """The time for which it asks what holds."""
        return FOREVER if self.as_of is None else self.as_of


def read(
    text: str,
    lead_up: str,
    embedder: Embedder,
    reader: Reader | None,
    profile: Profile,
    now: datetime,
    weights: Weights,
) -> Question | None:
    """None for a blank message. `lead_up` is the conversation's previous turn."""
    if not (text := _ends(text)):
        return None
    vector = mixed = embedder.query(text)
    needs, found, named = reader.needs(text) if reader else Needs(), words(text), names(text)
    in_english = 3 * len(english.STOP_WORDS.intersection(found)) > len(found)
    weighted = {term: 1.0 if in_english else _weight(term, weights) for term in terms(text, found)}
    subjects = _subjects(needs)
    if not found:
        needs = needs._replace(small_talk=1.0)
    elif reader and needs.follow_up >= _POINTS_BACK and (lead_up := _ends(lead_up)):
        share, before = weights.reading["lead_up"] / (1 + len(weighted)), words(lead_up)
        mixed = vector + np.float32(share) * embedder.query(lead_up)
        mixed /= np.linalg.norm(mixed) or 1
        earlier = reader.needs(lead_up)
        needs = needs._replace(about_user=0.0, small_talk=0.0, for_others=earlier.for_others)
        subjects = np.maximum(subjects, _subjects(earlier))
        borrowed = dict.fromkeys(terms(lead_up, before), min(share, 1)) | dict.fromkeys(names(lead_up), 1.0)
        weighted = borrowed | weighted
        found, named = found + before, named | names(lead_up)
    weighted |= dict.fromkeys(profile.aliases(weighted.keys()), 1.0)
    calibration, spans = embedder.calibration(), periods(text, now)
    aim = mixed - calibration.drift
    return Question(
        text=text,
        vector=vector,
        aim=aim,
        calibration=calibration,
        chance=calibration.chance(aim, is_latin=is_latin(text)),
        needs=needs,
        subjects=subjects,
        words=frozenset(found),
        terms=weighted,
        names=frozenset(named),
        periods=spans,
        looks_back=any(end <= to_micros(now) or english.PAST.intersection(found) for _, end in spans),
    )


def _subjects(needs: Needs) -> Vectors:
    return np.array([needs.subjects.get(subject, 0) for subject in SUBJECTS], np.float32)


def _weight(term: str, weights: Weights) -> float:
    """We know no stop words outside English, but in any language they are the short ones."""
    if _WEAK_PAIR.fullmatch(term):  # letters that are sounds or grammar
        return weights.reading["weak_pair"]
    if term >= _FIRST_SYLLABIC:
        return weights.reading["one_letter"] if len(term) == 1 and term.isalpha() else 1.0
    return weights.reading["short_word"] if len(term) < 4 and term.isalpha() else 1.0


def _ends(text: str) -> str:
    """What a long paste asks is at its start or at its end."""
    text = text[body_start(text) :].strip()
    data = text.encode(errors="replace")
    if len(data) <= _QUERY_BYTES:
        return text
    half = _QUERY_BYTES // 2
    return (data[:half] + b"\n" + data[-half:]).decode(errors="ignore")
