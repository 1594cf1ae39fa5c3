"""What an instruction's words ask for and against, and so which earlier instruction it ends."""

import re
from typing import NamedTuple

from tiered_memory.facts.wording import FILLER, NEGATIONS, stem, tokens, word_set

# Ways of answering that exclude each other. Each group of words is one value.
_CHOICES = {
    "language": "english|french|spanish|german|italian|portuguese|dutch|polish|russian|chinese mandarin"
    "|japanese|korean|hindi|arabic|turkish|swedish|greek|hebrew|vietnamese|indonesian|ukrainian",
    "length": "short shorter brief concise terse briefly|long longer detailed thorough",
    "layout": "bullet bullets bulleted|prose paragraphs|numbered",
    "units": "metric|imperial",
    "temperature": "celsius|fahrenheit",
    "distance": "kilometres kilometers km|miles",
    "spelling": "british uk|american",
    "tone": "formal formally|casual casually informal informally",
    "currency": "dollars usd|euros eur|pounds gbp sterling|yen|rupees|pesos",
    "indent": "tabs|spaces",
    "code": "python|javascript|typescript|java|rust|kotlin|ruby",
}
_CHOICE_OF = {
    word: (subject, value)
    for subject, values in _CHOICES.items()
    for value in values.split("|")
    for word in value.split()
}
# Any instruction may have these, so they do not tell one from another.
_GENERAL = word_set(
    """always from going forward future answer reply replies respond response write give use keep make all
    every time when whenever ask only instead rather than switch prefer want would like can could need should
    say said told what about this those thing rule instruction request earlier previous before again fine free
    feel go ahead back normal usual forget ignore cancel scrap bother worry mind change take point format
    language unit style tone default everything ever them talk speak put include add end start full thanks
    code example spelling mention bring up plain"""
)
_GENERAL_STEMS = frozenset(map(stem, _GENERAL))
_ALL = re.compile(
    r"\b(?:all|every|any|previous|earlier|no special) (?:\w+ ){0,3}(?:rules|instructions|preferences)\b"
)
_CALLS = re.compile(r"\b(?:call|calling|address) me (?:as )?(.+)")


class Wish(NamedTuple):
    wanted: frozenset[str]
    unwanted: frozenset[str]
    choices: frozenset[tuple[str, str]]  # the subjects that it settles, each with the value wanted
    about: frozenset[str]  # its other words, which may limit it: "in emails"
    covers_all: bool  # "cancel all my instructions"

    @property
    def words(self) -> frozenset[str]:
        return self.wanted | self.unwanted

    def overrules(self, old: "Wish") -> bool:
        """Whether it goes against the old instruction, and leaves nothing of that to follow."""
        if not self.about <= old.about:
            return False  # "in emails, be formal" leaves "be casual" for the rest
        overruled = self.rivals(old) | (old.wanted & self.unwanted) | (old.unwanted & self.wanted)
        is_repeat = (self.wanted, self.unwanted) == (old.wanted, old.unwanted) and bool(self.words)
        return is_repeat or (bool(overruled) and (old.wanted or old.unwanted) <= self.words | overruled)

    def rivals(self, old: "Wish") -> frozenset[str]:
        """The old instruction's values for subjects that this one settles otherwise."""
        subjects = {subject for subject, _ in self.choices}
        return frozenset(value for subject, value in old.choices - self.choices if subject in subjects)


def wish(text: str) -> Wish:
    words = tokens(text, keep_numbers=True)
    line = " ".join(words).replace("instead of", "not").replace("rather than", "not")
    wanted: set[str] = set()
    unwanted: set[str] = set()
    choices, about = set(), set()
    side = wanted
    calls = _CALLS.search(line)
    for word in line[: calls.start() if calls else None].split():
        if word in NEGATIONS:
            side = unwanted
        elif word in (",", "but", "and", "always", ":"):
            side = wanted
        elif choice := ("number", word) if word.isdigit() else _CHOICE_OF.get(word):
            side.add(choice[1])
            if side is wanted:
                choices.add(choice)
        elif word not in FILLER and stem(word) not in _GENERAL_STEMS:
            side.add(stem(word))
            about.add(stem(word))
    if calls:
        name = next((word for word in calls[1].split() if word not in FILLER), "")
        side.add(name)
        choices.update([("name", name)] * (side is wanted))
    return Wish(
        frozenset(wanted), frozenset(unwanted), frozenset(choices), frozenset(about), bool(_ALL.search(line))
    )
