"""When a later fact surely ends an earlier one. Only words can show that: a cosine cannot.

These rules read English. In other languages nothing is sure, so both facts are shown.
"""

import re
from typing import NamedTuple, TypeAlias

from tiered_memory.facts.sentences import told
from tiered_memory.facts.wording import FILLER, NEGATIONS, stem, tokens, word_set

Values: TypeAlias = frozenset[tuple[str, str]]  # subjects, each with its value

_LIGHT = word_set("own got driv tak us work big huge")  # "I sold my Golf" ends "I drive a Golf"

# The patterns read a sentence's tokens, joined by spaces.
_OPENING = (
    r"(?:(?:hi|hey|hello|so|oh|well|ok|okay|also|and|btw|by the way|fyi|actually|update|quick update"
    r"|big news|good news|just so you know|for context|for the record|[,:!]) )*"
)
_CLAUSE = rf"(?:^{_OPENING}|(?:,|and|but|so|now|days) )"
_ADVERBS = r"(?:(?:now|currently|just|recently|finally|actually|still|have|has|am|is|are|do) )*"
_WORD = r"(?!(?:and|but|with|so|because|since|wh\w+|for|on|as|last|this|now|in|from)\b)[^\s,:?!]+"
_VALUE = rf"(?P<value>{_WORD}(?: {_WORD}){{0,3}})"
# What people mostly have one of.
_SUBJECTS = {
    "home": rf"(?:i|we) {_ADVERBS}(?:(?:lives?|living|based) in|(?:moved|relocated)(?: back| from \w+)? to)",
    "workplace": rf"i {_ADVERBS}(?:works?|working|started working|(?:started|got|took) a new job) at",
    "employer": rf"i {_ADVERBS}(?:works?|working|started working) for",
    "occupation": rf"i {_ADVERBS}(?:works?|working) as an?",
    "car": rf"i {_ADVERBS}drives? an?",
    "my": r"my (?:new )?(?P<what>name|surname|manager|boss|landlord|dentist|doctor|address|postcode|zip code"
    r"|email(?: address)?|phone number|time ?zone|salary|rent|budget|favou?rite \w+)"
    r" (?:is|'s|(?:has )?changed to)(?: now| actually)?",
}
_NAMED = word_set("home workplace employer name surname manager boss landlord dentist doctor")
_MENTIONS = {name: re.compile(rf"{_CLAUSE}{words} {_VALUE}") for name, words in _SUBJECTS.items()}
_NOTHING_MORE = re.compile(r"(?: , \w+)?(?: (?:now|these days|last \w+|this \w+|btw|by the way|!))*")
_THE_USER = re.compile(r"^(?:the )?user( 's)?")  # as an application writes its memories
_CHANGED = re.compile(r"\b(?:now|these days|moved|relocated|new|changed|switched|actually|correction)\b")
_IN_DOUBT = re.compile(
    r"\b(?:also|too|as well|second|another|part time|if|might|maybe|will|would|wish|ago|once|when"
    r"|weekends|(?:live|work|drive)\b.* weekend"  # but "we moved at the weekend" only says when
    r"|used to|temporar\w+|for (?:now|the|a)|until|not|never|almost|nearly|in (?:19|20)\d\d|said|says)\b|\?"
)
_ENDS = re.compile(
    rf"{_CLAUSE}(?:i|we) {_ADVERBS}(?:not (?P<denied>[^,:?!]+?) any ?more\b"
    r"|(?P<verb>no longer|stopped|quit|left|gave up|given up|sold|got rid of) (?P<ended>[^,:?!]+?)"
    r"(?= (?:and|but|so|because|since|last|this|yesterday|recently|now|[,:!])(?: |$)|$))"
)


class Claim(NamedTuple):
    """What a fact's words say, in a form that can be compared."""

    mentions: Values
    holds: Values  # ways to put all that it says, so that nothing else is lost if it is hidden
    sets: Values  # what it says is so from now on


def claim(text: str) -> Claim:
    text = told(text)
    words = tokens(text, keep_numbers=True)
    line = _THE_USER.sub(lambda match: "my" if match[1] else "i", " ".join(words))
    same_words = f"= {text.casefold().rstrip('.! ')}"
    mentions, holds, sets = set(), {(same_words, "then")}, {(same_words, "now")}
    if NEGATIONS.isdisjoint(words) and (gist := _gist(words)):
        holds.add((gist, "true"))
    for name, pattern in _MENTIONS.items():
        if (match := pattern.search(line)) and (value := _value(name, match, text)):
            mentions.add(value)
            if match.start() == 0 and _NOTHING_MORE.fullmatch(line, match.end()):
                holds.add(value)
            if _CHANGED.search(line) and not _IN_DOUBT.search(line):
                sets.add(value)
            if name in ("workplace", "employer") and value in holds:
                holds.add((f"left {_gist(value[1].split())}", "true"))
    if {"?", "if", "said", "says"}.isdisjoint(words):
        for match in _ENDS.finditer(line):
            gist = _gist((match["ended"] or match["denied"]).split())
            sets.add((f"left {gist}" if match["verb"] == "left" else gist, "false"))
    return Claim(frozenset(mentions), frozenset(holds), frozenset(sets))


def conflict(old: Claim, new: Claim) -> bool:
    """Whether they give different values for something that people mostly have one of."""
    return any(ours == theirs and differs(a, b) for ours, a in old.mentions for theirs, b in new.mentions)


def differs(old: str, new: str) -> bool:
    """Whether two values are not the same, nor one a closer form of the other."""
    ours, theirs = set(old.split()), set(new.split())
    return not (ours <= theirs or theirs <= ours)


def _value(name: str, match: re.Match[str], text: str) -> tuple[str, str] | None:
    subject, value = match.groupdict().get("what") or name, match["value"]
    first = value.split()[0]
    if subject in _NAMED:  # "I work at Norte", but not "at night"
        is_name = re.search(rf"\b{re.escape(first[0].upper())}(?i:{re.escape(first[1:])})", text)
        # Where nothing has a capital, only a lone word is taken for a name.
        if not is_name and not (text.islower() and first == value and first not in ("home", "night")):
            return None
    elif name == "my" and not subject.startswith("favo") and not re.search(r"[\d@]|time ?zone", text):
        return None
    return subject.replace("favourite", "favorite"), value


def _gist(words: list[str]) -> str:
    return " ".join(sorted({stem(word) for word in words if word not in FILLER} - _LIGHT))
