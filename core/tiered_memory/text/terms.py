"""The words of a text, in any script, reduced to the form in which they are matched."""

import re
import threading
import unicodedata
from collections.abc import Iterable
from itertools import filterfalse, pairwise

import regex
import Stemmer

from tiered_memory.text.english import STOP_WORDS

QUESTION_MARKS = ("?", "？", "؟")

# Scripts written without spaces, and Korean, whose particles join their words.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_RUN = regex.compile(rf"[[{UNSPACED}]&&[\p{{L}}\p{{M}}]]+", regex.V1)
_LETTER = regex.compile(r"\X")
_IDEOGRAPH = regex.compile(r"\p{Han}")
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*|\p{Emoji_Presentation}")
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{Mn}+")
_OTHER_SCRIPT = regex.compile(r"[\p{L}--\p{Latin}]+", regex.V1)
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_ASCII_LETTERS = bytes(code if bytes([code]).isalnum() else ord(" ") for code in range(256)).lower()
_CODE = re.compile(r"(?<![a-z0-9])[a-z0-9]++(?:[-_./:,][a-z0-9]++)+")
_JOINT = re.compile(r"[-_./:,]\w")  # which is far quicker to look for
_NAME = re.compile(r"[\w,] [\"'“‘(]?(?=([^\W\d_a-z]\w+))")
_DIGIT = re.compile(r"\d")
_LANGUAGES = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi"}


class _Stemmers(threading.local):
    """A stemmer serves one thread, and has no cache in which a forgotten word could stay."""

    def __init__(self) -> None:
        self.of = {language: Stemmer.Stemmer(language, 0) for language in ("english", *_LANGUAGES.values())}


_stemmers = _Stemmers()


def words(text: str) -> list[str]:
    """Every word in order, without case or accents. Unspaced scripts give each pair of letters."""
    if text.isascii():
        return text.encode().translate(_ASCII_LETTERS).decode().split()
    text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    found: list[str] = _WORD.findall(_RUN.sub(" ", text))
    for run in _RUN.findall(text):
        letters = _LETTER.findall(run)
        found += [a + b for a, b in pairwise(letters)] or letters
        found += _IDEOGRAPH.findall(run)  # one alone is often a word
    return found


def is_latin(text: str) -> bool:
    """Whether less than a third of it is letters of other scripts."""
    return text.isascii() or 3 * sum(map(len, _OTHER_SCRIPT.findall(text))) < len(text)


def stem_of(found: Iterable[str]) -> dict[str, str]:
    """The stem of each word that carries meaning."""
    kept = list(set(found) - STOP_WORDS)
    stems = dict(zip(kept, _stemmers.of["english"].stemWords(kept), strict=True))
    for word in filterfalse(str.isascii, kept):
        if language := _LANGUAGES.get(unicodedata.name(word[0], "").partition(" ")[0]):
            stems[word] = _stemmers.of[language].stemWord(word)
    return stems


def stems(found: Iterable[str]) -> set[str]:
    return set(stem_of(found).values())


def terms(text: str, found: list[str]) -> set[str]:
    """What a text with these words is found by."""
    return stems(found) | codes(text)


def terms_of(text: str) -> frozenset[str]:
    return frozenset(terms(text, words(text)))


def codes(text: str) -> set[str]:
    """A code such as INV-2024-07 counts whole, as well as in its parts."""
    if not (_JOINT.search(text) and _DIGIT.search(text)):
        return set()
    return {"".join(words(code)) for code in _CODE.findall(text.lower()) if _DIGIT.search(code)}


def names(text: str) -> set[str]:
    """The terms that look like a name or a code: capitalised within a sentence, or long and with a digit."""
    found = [word for word in _NAME.findall(text) if word[0].isupper()]
    if _DIGIT.search(text):
        found += [word for word in _ASCII_WORD.findall(text.lower()) if len(word) > 3 and not word.isalpha()]
    return stems(words(" ".join(found))) | codes(text)
