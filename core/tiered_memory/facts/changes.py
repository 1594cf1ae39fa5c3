"""When a later statement surely ends an earlier one. Only words can show that: a cosine cannot.

These rules read English. In other languages nothing is sure, so both statements are shown.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tiered_memory.facts.wording import tokens


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_FILLER = _set(
    """i we my our me a an the am are is 's be been being have has do does to of in at on for as with and that it
    so oh well ok okay also just really very still currently now actually btw by way fyi these days hi hey hello
    please you your , ! : any more anymore longer"""
)
_NEGATIONS = _set("not no never stop quit without avoid skip drop")
_LIGHT_VERBS = _set("own got driv tak us big huge")

# The patterns read a sentence's tokens, joined by spaces.
_OPENING = (
    r"(?:(?:hi|hey|hello|so|oh|well|ok|okay|also|and|btw|by the way|fyi|actually|update|quick update|big news"
    r"|good news|just so you know|for context|for the record|[,:!]) )*"
)
_WORD = r"(?!(?:and|but|with|so|because|since|which|who|where|when|while|for|on|as|last|this|now|in|from)\b)[^\s,:?!]+"
_VALUE = rf"(?P<value>{_WORD}(?: {_WORD}){{0,3}})"
_ADVERB = r"(?:(?:now|currently|just|recently|finally|actually|still|have|has|am|is|are) )*"
_SINGLE = (
    r"name|surname|last name|manager|boss|landlord|dentist|doctor|gp|address|postcode|zip code|email|email address"
    r"|phone number|number|time ?zone|salary|rent|budget|job title|favou?rite \w+"
)
_SLOTS = {
    "home": rf"(?:i|we) {_ADVERB}(?:lives? in|living in|based in|(?:moved|relocated)(?: back| from \w+(?: \w+)?)? to) {_VALUE}",
    "employer": rf"i {_ADVERB}(?:(?:works?|working|started working) (?:at|for)|(?:started|got|took) a new job at) {_VALUE}",
    "occupation": rf"i {_ADVERB}(?:works?|working) as an? {_VALUE}",
    "car": rf"i {_ADVERB}drives? an? {_VALUE}",
    "my": rf"my (?:new )?(?P<what>{_SINGLE}) (?:is|'s|has changed to|changed to) (?:now |actually )?{_VALUE}",
}
_STATES = {
    slot: re.compile(rf"(?:^{_OPENING}|(?:,|and|but|so|now|days) ){source}")
    for slot, source in _SLOTS.items()
}
_STATES_ONLY = {
    slot: re.compile(
        rf"{_OPENING}{source}(?: , \w+)?(?: (?:now|these days|last \w+|this \w+|btw|by the way|!))*"
    )
    for slot, source in _SLOTS.items()
}
_THE_USER = re.compile(r"^(?:the )?user( 's)?")  # as an application writes its memories
_NAMED = _set("home employer name surname manager boss landlord dentist doctor gp")
_CHANGED = re.compile(
    r"\b(?:now|these days|moved|relocated|new|changed|switched|no longer|any ?more|actually|correction)\b"
)
_IN_DOUBT = re.compile(
    r"\b(?:also|too|as well|second|another|part time|weekends?|if|might|maybe|will|would|wish|ago|once|when|used to"
    r"|temporar\w+|for (?:now|the|a)|until|not|never|almost|nearly|in 0)\b|\?"
)
_ENDS = re.compile(
    rf"(?:^{_OPENING}|(?:,|and|but|so) )(?:i|we) (?:(?:am|are|do|have|just|finally|recently|actually) )*"
    r"(?:(?:no longer|stopped|quit|gave up|given up|sold|got rid of) (?P<ended>[^,:?!]+?)"
    r"(?= (?:and|but|so|because|since|last|this|yesterday|recently|now|[,:!])(?: |$)|$)"
    r"|not (?P<denied>[^,:?!]+?) any ?more\b)"
)


class Claim(NamedTuple):
    """What a fact's words say, in a form that can be compared. Each item is a subject and its value."""

    mentions: frozenset[tuple[str, str]]
    holds: frozenset[tuple[str, str]]  # all that it says, so that nothing else is lost if it is hidden
    sets: frozenset[tuple[str, str]]  # subjects to which it gives a new value, or none


def claim(text: str) -> Claim:
    words = tokens(text, keep_numbers=True)
    line = _THE_USER.sub(lambda match: "my" if match[1] else "i", " ".join(words))
    mentions = set()
    plain = " ".join(sorted(_content(words) - _LIGHT_VERBS))
    holds, sets = {(f"= {line}", "then")}, {(f"= {line}", "now")}  # said again, the later one stands
    if plain and _NEGATIONS.isdisjoint(words):
        holds.add((f"that {plain}", "true"))
    for slot, pattern in _STATES.items():
        if (match := pattern.search(line)) and (stated := _stated(slot, match, text)):
            mentions.add(stated)
            if _STATES_ONLY[slot].fullmatch(line):
                holds.add(stated)
            if _CHANGED.search(line) and not _IN_DOUBT.search(re.sub(r"\b(?:19|20)\d\d\b", "0", line)):
                sets.add(stated)
    if "?" not in words and "if" not in words:
        for match in _ENDS.finditer(line):
            ended = _content((match["ended"] or match["denied"]).split()) - _LIGHT_VERBS
            sets.add((f"that {' '.join(sorted(ended))}", "false"))
    return Claim(frozenset(mentions), frozenset(holds), frozenset(sets))


def conflict(old: Claim, new: Claim) -> bool:
    """Whether they give different values for something that people mostly have one of."""
    return any(ours == theirs and differs(a, b) for ours, a in old.mentions for theirs, b in new.mentions)


def differs(old: str, new: str) -> bool:
    """Whether two values are not the same, nor one a closer form of the other."""
    ours, theirs = set(old.split()), set(new.split())
    return not (ours <= theirs or theirs <= ours)


def _stated(slot: str, match: re.Match[str], text: str) -> tuple[str, str] | None:
    subject, value = match.groupdict().get("what") or slot, match["value"]
    first = value.split()[0]
    if subject in _NAMED:  # "I work at Norte", not "at night". Without capitals, only a lone word is a name.
        is_name = re.search(rf"\b{re.escape(first[0].upper())}(?i:{re.escape(first[1:])})", text)
        if not is_name and not (
            text.islower() and first == value and first not in ("home", "night", "myself")
        ):
            return None
    elif slot == "my" and not subject.startswith("favo") and not re.search(r"[\d@]|time ?zone", text):
        return None
    return subject.replace("favourite", "favorite"), value


def _content(words: Iterable[str]) -> set[str]:
    return {_stem(word) for word in words if word not in _FILLER}


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w\w)(?:ing|ed|es|e|s)$", "", word) if word.isalpha() else word


# Ways of answering that exclude each other. Each group of words is one value.
_CHOICES = {
    "language": "english|french|spanish|german|italian|portuguese|dutch|polish|russian|chinese mandarin|japanese"
    "|korean|hindi|arabic|turkish|swedish|greek|hebrew|vietnamese|indonesian|ukrainian",
    "length": "short shorter brief concise terse briefly|long longer detailed thorough",
    "layout": "bullet bullets bulleted|prose paragraphs|numbered",
    "units": "metric|imperial",
    "temperature": "celsius|fahrenheit",
    "distance": "kilometres kilometers km|miles",
    "spelling": "british uk|american",
    "tone": "formal formally|casual casually informal informally",
    "currency": "dollars usd|euros eur|gbp sterling|yen|rupees|pesos",
    "indent": "tabs|spaces",
    "code": "python|javascript|typescript|java|rust|kotlin|ruby",
}
_CHOICE_OF = {
    word: (subject, value)
    for subject, values in _CHOICES.items()
    for value in values.split("|")
    for word in value.split()
}
_ABOUT_ANSWERS = _FILLER | {
    _stem(word)
    for word in _set(
        """always from going forward future answer reply replies respond response write give use keep make all every
        time when whenever ask only instead rather than switch prefer want would like can could need should say said
        told asked what about that this those thing rule instruction request earlier previous before again fine
        free feel go ahead back normal usual forget ignore cancel scrap bother worry mind changed change take point
        format language unit style tone default everything ever them talk speak put include add end start full
        thanks code example spelling"""
    )
}
_ALL_RULES = re.compile(
    r"\b(?:all|every|any|previous|earlier|no special) (?:\w+ ){0,3}(?:rules|instructions|preferences)\b"
)
_CALLS = re.compile(r"\b(?:call|calling|address) me (?:as )?(\w+)")


class Wish(NamedTuple):
    """What an instruction's words ask for and against."""

    wanted: frozenset[str]
    unwanted: frozenset[str]
    choices: frozenset[tuple[str, str]]
    about: frozenset[str]  # its other words, which may limit it: "in emails"
    covers_all: bool


def wish(text: str) -> Wish:
    words = tokens(text, keep_numbers=True)
    line = " ".join(words)
    wanted: set[str] = set()
    unwanted: set[str] = set()
    choices = set()
    side = wanted
    for word in words:
        if word in _NEGATIONS or (word in ("than", "of") and side is wanted and f"instead {word}" in line):
            side = unwanted
        elif word in (",", "but", "just", "and", "always", ":"):
            side = wanted
        elif word in _CHOICE_OF:
            side.add(_CHOICE_OF[word][1])
            if side is wanted:
                choices.add(_CHOICE_OF[word])
        elif word not in _FILLER and _stem(word) not in _ABOUT_ANSWERS:
            side.add(_stem(word))
    about = (wanted | unwanted) - {value for _, value in _CHOICE_OF.values()}
    if (name := _CALLS.search(line)) and _stem(name[1]) in wanted:
        choices.add(("name", name[1]))
        about = set()
    return Wish(
        *map(frozenset, (wanted, unwanted)),
        frozenset(choices),
        frozenset(about),
        bool(_ALL_RULES.search(line)),
    )


def overrules(new: Wish, old: Wish) -> bool:
    """Whether following the new instruction leaves nothing of the old one to follow."""
    if not new.about <= old.about | (old.wanted & new.unwanted):
        return False  # "in emails, be formal" leaves "be casual" for the rest
    chosen = {subject for subject, _ in new.choices}
    overruled = {value for subject, value in old.choices if subject in chosen}
    if any(subject == "name" for subject, _ in old.choices) and "name" in chosen:
        return True
    touched = new.wanted | new.unwanted | overruled
    return bool(old.wanted | old.unwanted) and (old.wanted or old.unwanted) <= touched
