"""The words of a text, in any script, reduced to the form in which they are matched."""

import re
import threading
import unicodedata
from itertools import pairwise

import regex
import Stemmer

_STOP_WORDS = """
a about above after again all also am an and any are aren as at be because been before being below between
both but by can cannot could couldn d did didn do does doesn doing don down during each few for from further
had hadn has hasn have haven having he her here hers herself him himself his how i if in into is isn it its
itself just ll m me more most my myself no nor not now of off on once only or other our ours ourselves out
over own re s same she should shouldn so some such t than that the their theirs them themselves then there
these they this those through to too under until up ve very was wasn we were weren what when where which
while who whom whose why will with would wouldn you your yours yourself yourselves
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())

# Scripts written without spaces, and Korean, whose particles join their words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_RUN = regex.compile(rf"[[{_UNSPACED}]&&[\p{{L}}\p{{M}}]]+", regex.V1)
_LETTER = regex.compile(r"\X")
_IDEOGRAPH = regex.compile(r"\p{Han}")
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*|\p{Emoji_Presentation}")
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{Mn}+")
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_CODE = re.compile(r"(?<![a-z0-9])[a-z0-9]++(?:[-_./:,][a-z0-9]++)+")
_DIGIT = re.compile(r"[0-9]")
_LANGUAGES = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi"}


class _Stemmers(threading.local):
    """A stemmer serves one thread, and has no cache in which a forgotten word could stay."""

    def __init__(self) -> None:
        self.of = {language: Stemmer.Stemmer(language, 0) for language in ("english", *_LANGUAGES.values())}


_stemmers = _Stemmers()


def words(text: str) -> list[str]:
    """Every word in order, without case or accents. Unspaced scripts give each pair of letters."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    found: list[str] = _WORD.findall(_RUN.sub(" ", text))
    for run in _RUN.findall(text):
        letters = _LETTER.findall(run)
        found += [a + b for a, b in pairwise(letters)] or letters
        found += _IDEOGRAPH.findall(run)  # one alone is often a word
    return found


def stems(found: list[str]) -> set[str]:
    """The stems of the words that carry meaning."""
    kept = set(found) - STOP_WORDS
    if "".join(kept).isascii():
        return set(_stemmers.of["english"].stemWords(kept))
    scripts = {word: unicodedata.name(word[0], "").partition(" ")[0] for word in kept}
    return {
        _stemmers.of[_LANGUAGES.get(script, "english")].stemWord(word) for word, script in scripts.items()
    }


def terms(text: str) -> set[str]:
    """What a text is found by. A code such as INV-2024-07 counts whole as well as in its parts."""
    found = stems(words(text))
    if _DIGIT.search(text):
        found.update("".join(words(code)) for code in _CODE.findall(text.lower()) if _DIGIT.search(code))
    return found
