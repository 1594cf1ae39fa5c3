"""A message, embedded and read, ready to be put to an index."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import regex

from tiered_memory.entry import Vectors, to_micros
from tiered_memory.facts.profile import Profile
from tiered_memory.facts.requests import Request
from tiered_memory.models.calibration import Calibration, Chance
from tiered_memory.models.embedder import Embedder
from tiered_memory.recall.weights import Weights
from tiered_memory.text import english
from tiered_memory.text.dates import Period, periods
from tiered_memory.text.terms import QUESTION_MARKS, is_latin, names, terms, words

LIKELY = 0.5  # the probability at which a reading of the message is acted on

_QUERY_BYTES = 1000  # about what an embedder reads
_TINY_BYTES = 24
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
    request: Request
    words: frozenset[str]
    terms: Mapping[str, float]  # and how much each counts
    names: frozenset[str]  # those of the terms that look like a name or a code
    in_english: bool
    periods: Sequence[Period]
    looks_back: bool  # "What did I do today?" asks about the past, and "What is the weather today?" does not


def read(
    text: str, lead_up: str, *, embedder: Embedder, profile: Profile, now: datetime, weights: Weights
) -> Question | None:
    """None for a blank message. `lead_up` is the conversation's previous turn."""
    if not (text := _ends(text)):
        return None
    vector = mixed = embedder.query(text)
    request, found, named = profile.read(text, vector), words(text), names(text)
    in_english = 3 * len(english.STOP_WORDS.intersection(found)) > len(found)
    weighted = {term: 1.0 if in_english else _weight(term, weights) for term in terms(text, found)}
    if not found:
        request = request._replace(small_talk=1.0)
    elif (lead_up := _ends(lead_up)) and _points_back(text, request, in_english):
        share, before = weights.reading["lead_up"] / (1 + len(weighted)), words(lead_up)
        mixed = vector + np.float32(share) * embedder.query(lead_up)
        mixed /= np.linalg.norm(mixed) or 1
        request = profile.read(f"{lead_up}\n{text}", mixed)._replace(about_user=0.0, small_talk=0.0)
        weighted = (
            dict.fromkeys(terms(lead_up, before), min(share, 1))
            | dict.fromkeys(names(lead_up), 1.0)
            | weighted
        )
        found, named = found + before, named | names(lead_up)
    calibration, spans = embedder.calibration(), periods(text, now)
    aim = mixed - calibration.drift
    return Question(
        text=text,
        vector=vector,
        aim=aim,
        calibration=calibration,
        chance=calibration.chance(aim, is_latin=is_latin(text)),
        request=request,
        words=frozenset(found),
        terms=weighted,
        names=frozenset(named),
        in_english=in_english,
        periods=spans,
        looks_back=any(end <= to_micros(now) or english.PAST.intersection(found) for _, end in spans),
    )


def _points_back(text: str, request: Request, in_english: bool) -> bool:
    """In a language that the models cannot read, all that shows is that it is a tiny question."""
    if request.follow_up >= LIKELY or (in_english and english.has_loose_pronoun(words(text))):
        return True
    is_tiny = len(text.encode(errors="replace")) <= _TINY_BYTES and text.endswith(QUESTION_MARKS)
    return is_tiny and not in_english and request.small_talk < LIKELY and not names(text)


def _weight(term: str, weights: Weights) -> float:
    """We know no stop words outside English, but in any language they are the short ones."""
    if _WEAK_PAIR.fullmatch(term):  # letters that are sounds or grammar
        return weights.reading["weak_pair"]
    if term >= _FIRST_SYLLABIC:
        return weights.reading["one_letter"] if len(term) == 1 and term.isalpha() else 1.0
    return weights.reading["short_word"] if len(term) < 4 and term.isalpha() else 1.0


def _ends(text: str) -> str:
    """What a long paste asks is at its start or at its end."""
    text = text.strip()
    data = text.encode(errors="replace")
    if len(data) <= _QUERY_BYTES:
        return text
    half = _QUERY_BYTES // 2
    return (data[:half] + b"\n" + data[-half:]).decode(errors="ignore")
