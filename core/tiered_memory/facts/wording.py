"""What a sentence's words alone say about it. This needs no embedder, and knows only English."""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress, pairwise
from pathlib import Path

import numpy as np
import regex
from numpy.typing import NDArray

from tiered_memory.entry import Vectors

FITTED = Path(__file__).with_name("fitted")

FORMS = 32


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


NEGATIONS = word_set("not no never stop quit without avoid skip drop")
FILLER = word_set(
    """i we my our me a an the am are is 's be been being have has do does to of in at on for as with and that
    it so oh well ok okay also just really very still currently now actually btw by way fyi these days hi hey
    hello please you your , ! : any more anymore longer"""
)
_I, _MY = word_set("i we"), word_set("my our me us")
_TOKEN = re.compile(r"[^\W\d_]+(?:'[a-z]+)?|\d+|\"\"|[?!,:]")
_SPELLED_OUT = {
    "im": "i am",
    "ive": "i have",
    "u": "you",
    "ur": "your",
    "pls": "please",
    "plz": "please",
    "cant": "can not",
    "can't": "can not",
    "cannot": "can not",
    "wont": "will not",
    "won't": "will not",
    **{f"{verb}nt": f"{verb} not" for verb in ("do", "does", "did", "is", "are", "was", "have", "has")},
    **{f"{word}s": f"{word} 's" for word in ("what", "that", "how", "where", "there", "she", "he")},
    "youre": "you are",
    "weve": "we have",
    "theyre": "they are",
    "bc": "because",
    "w": "with",
}
_ENDINGS = {"m": "am", "ve": "have", "re": "are", "ll": "will", "d": "would", "s": "'s"}
_OTHER_SCRIPT = regex.compile(r"[\p{L}--\p{Latin}]", regex.V1)
_NAME_OR_CODE = re.compile(r"(?<= )[A-Z][a-zA-Z]+\b|\b[a-zA-Z]*+\d\w*")
_ONLY_ENGLISH = word_set(
    "i my the and you your that this with have are not it what how be can our but from of"
)
_ENDING = re.compile(r"(?<=\w\w)(?:ing|ed|es|e|s)$")
_SUFFIX = re.compile(r"(?<=\w{3})(?:s|ed|ing|ly)$")
_QUESTION = re.compile(r"[?？؟¿]|[吗呢]\W*$")
# Words that make an order last. An embedding barely shows them, so they are listed for several languages.
_LASTING = re.compile(
    r"\b(?:always|never|ever|from (?:now|here|today|this point)|(?:going|moving) forward|in (?:the )?future"
    r"|henceforth|whenever|(?:every|each|any) ?time|by default|stop|quit|no more|any ?more(?! \w+s\b)"
    r"|prefer\w*|call me|address me|immer|nie(?:mals)?|ab (?:jetzt|sofort|heute)|von (?:nun|jetzt) an|künftig"
    r"|in zukunft|jedes mal|hör auf|siempre|nunca|a partir de (?:ahora|hoy|agora)|en adelante|cada vez"
    r"|deja de|sempre|daqui (?:em|para|pra)|toujours|jamais|désormais|dorénavant|à partir de maintenant"
    r"|chaque fois|arrête de|mai|d'ora in (?:poi|avanti)|altijd|nooit|voortaan|vanaf nu|zawsze|nigdy|od teraz"
    r"|всегда|никогда|отныне|впредь|bundan sonra|her zaman)\b"
)
_LASTING_UNSPACED = re.compile(
    "以后|今后|从现在|总是|每次|永远|これから|今後|いつも|常に|앞으로|항상|हमेशा|अब से|دائم|من الآن"
)


@dataclass(frozen=True, slots=True)
class Wording:
    """Linear models over a sentence's words and short phrases."""

    common: frozenset[str]  # the words that phrases are made of: any other stands as its shape
    columns: Mapping[str, int]  # of each feature, after those of the sentence forms
    weights: Mapping[str, Vectors]  # for each model, a row for each column and a number for each class

    @classmethod
    def of(cls, common: Iterable[str], names: Iterable[str], weights: Mapping[str, Vectors]) -> "Wording":
        return cls(frozenset(common), {name: column for column, name in enumerate(names, FORMS)}, weights)

    def row(self, text: str) -> tuple[list[int], Vectors]:
        """Its columns and their values. The values shrink as it grows, so that length is no evidence."""
        words, lasts = tokens(text), is_lasting(text)
        columns = sorted(filter(None, map(self.columns.get, features(words, self.common, lasts=lasts))))
        values = np.full(len(columns) + 1, (len(columns) + 4) ** -0.5, np.float32)
        values[0] = 1
        return [_form(words, lasts=lasts), *columns], values

    def logits(self, model: str, text: str) -> Vectors:
        columns, values = self.row(text)
        return values @ self.weights[model].take(columns, axis=0)


@functools.cache
def wording() -> Wording:
    with np.load(FITTED / "wording.npz") as file:
        arrays = dict(file)
    common, names = (unpack_lines(arrays.pop(name)) for name in ("common", "features"))
    return Wording.of(common, names, {name: array.astype(np.float32) for name, array in arrays.items()})


@functools.cache
def _english() -> frozenset[str]:
    """Every word of the examples."""
    with np.load(FITTED / "english.npz") as file:
        return frozenset(unpack_lines(file["words"]))


def pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE | re.MULTILINE)


def pack_lines(lines: Iterable[str]) -> NDArray[np.uint8]:
    return np.frombuffer("\n".join(lines).encode(), np.uint8)


def unpack_lines(packed: NDArray[np.uint8]) -> list[str]:
    return packed.tobytes().decode().split("\n")


def tokens(text: str, *, keep_numbers: bool = False) -> list[str]:
    """Words in lower case and some punctuation, with "I'm" and "im" both spelled out as "i am"."""
    found: list[str] = []
    for token in _TOKEN.findall(text.lower().replace("’", "'")):
        if token in _SPELLED_OUT:
            found += _SPELLED_OUT[token].split()
        elif token.endswith("n't"):
            found += token[:-3], "not"
        elif "'" in token:
            word, _, ending = token.partition("'")
            found += word, _ENDINGS.get(ending, ending)
        else:
            found.append("0" if token.isdigit() and not keep_numbers else token)
    return found


def stem(word: str) -> str:
    """Rough, but enough for "smoke" to meet "smoking"."""
    return _ENDING.sub("", word)


def features(words: list[str], common: frozenset[str], *, lasts: bool) -> set[str]:
    shapes = ["^", *(word if word in common else _shape(word) for word in words), "$"]
    found = {*words, *(f"{word[:5]}~" for word in words if len(word) > 5)}
    found.update(map(" ".join, pairwise(shapes)))
    found.update(map(" ".join, zip(shapes, shapes[1:], shapes[2:], strict=False)))
    if lasts:
        found.update(("<lasting>", f"<lasting> ^ {shapes[1]}"))
    return found


def _form(words: list[str], *, lasts: bool) -> int:
    """Which of FORMS it has: whom it speaks of, whether it asks, and whether it is long."""
    signs = (
        not _I.isdisjoint(words),
        not _MY.isdisjoint(words),
        "?" in words,
        lasts,
        len(words) > 14,
    )
    return sum(sign << place for place, sign in enumerate(signs))


def _shape(word: str) -> str:
    return next((f"-{ending}" for ending in ("ing", "ed", "ly", "s") if word.endswith(ending)), "-")


def cues(text: str) -> tuple[bool, bool]:
    """The two signs that are read in any language: that it asks, and that it says "always" or the like."""
    return bool(_QUESTION.search(text)), is_lasting(text)


def is_lasting(text: str) -> bool:
    return bool(_LASTING.search(text.lower()) or (not text.isascii() and _LASTING_UNSPACED.search(text)))


def is_foreign(text: str) -> bool:
    """Whether it is probably not English."""
    return _in_other_script(text) or _english_share(text)[0] < 0.55


def is_surely_foreign(text: str, *, least: int) -> bool:
    """Whether it has at least so many words, and hardly any are English."""
    if _in_other_script(text):
        return sum(map(str.isalpha, text)) >= least
    share, count = _english_share(text)
    return share < 0.3 and count >= least


def _in_other_script(text: str) -> bool:
    return not text.isascii() and 3 * len(_OTHER_SCRIPT.findall(text)) >= len(text)


def _english_share(text: str) -> tuple[float, int]:
    """The share of its words that are English, and how many there are. Other short words count little."""
    english = _english()
    words = [word for word in tokens(_NAME_OR_CODE.sub("", text)) if word.isalpha()]
    sizes = [3.0 if word in _ONLY_ENGLISH else 1.0 if len(word) > 2 else 0.3 for word in words]
    known = (word in english or _SUFFIX.sub("", word) in english for word in words)
    return (sum(compress(sizes, known)) / sum(sizes) if words else 1.0), len(words)
