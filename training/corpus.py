"""The examples with their labels, and the variations of them that people's typing calls for."""

import json
import random
import re
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from tiered_memory.facts.fitting import CLASSES, UNUSED
from tiered_memory.facts.sentences import own_sentences
from tiered_memory.facts.wording import cues, tokens

FOLDER = Path(__file__).with_name("examples")
FOLDS = 5
ABOUT_ANSWERS = ("how the assistant should write", "units, spelling and formats")
REQUESTS = {
    "about_me": "about_user",
    "past_replies": "past_reply",
    "follow_ups": "follow_up",
    "small_talk": "small_talk",
    "impersonal": "impersonal",
}
# These turn up in the examples, but are far more common in other languages.
NOT_ENGLISH = "de la el en es le les un que con die der das den hat war bin mir du je se si mi y e o soy"
OPENERS = (
    *(
        "By the way, ",
        "Also, ",
        "Oh, and ",
        "ok so ",
        "Actually, ",
        "Anyway, ",
        "btw ",
        "Well, ",
        "Hi, ",
        "So ",
    ),
    *(
        "On another note, ",
        "Honestly, ",
        "Thanks, and ",
        "But ",
        "And ",
        "Right, ",
        "hey ",
        "One more thing, ",
    ),
    *("FYI: ", "Note: ", "Update: ", "For context, ", "Just so you know, ", "Quick one: ", "PS "),
)
JOINS = (", and ", ", but ", ", so ", ", ", " and ", " so ", " because ", " - ", ", though ", " since ")
RELATED = 0.25  # the share of a request's need that goes to the facets related to its own
MIXTURES, EMBEDDED_MIXTURES = 5_000, 1_200


class Corpus:
    def __init__(self):
        self.labels = {}  # by text, then by model
        self.folds = {}  # a variation is in the same fold as its source
        self.written = []  # the examples themselves
        self.embedded = []  # those, and some variations
        self.pairs = []  # an older fact, a newer one, and whether it replaces the older

    def add(self, texts, **labels):
        """Where two files disagree about a text, its first label holds."""
        numbered = {
            model: CLASSES[model].index(to) if model in CLASSES else to for model, to in labels.items()
        }
        for text in texts:
            if text not in self.labels:
                self.written.append(text)
                self.embedded.append(text)
                self.folds[text] = zlib.crc32(text.encode()) % FOLDS
            self.labels[text] = numbered | self.labels.get(text, {})

    def vary(self, source, text, models):
        if text not in self.labels:
            self.labels[text] = {model: to for model, to in self.labels[source].items() if model in models}
            self.folds[text] = self.folds[source]

    def column(self, model, texts):
        return np.array([self.labels[text].get(model, UNUSED) for text in texts])


def read_corpus():
    corpus, chance = Corpus(), random.Random(0)
    facets = [records(f"facets/{file.stem}") for file in sorted((FOLDER / "facets").glob("*.json"))]
    instructions = [text for topic in records("instructions") for text in topic["examples"]]
    corpus.add(single(instructions), statement="instruction")
    corpus.add(single(lines("session_rules")), statement="session_rule")
    corpus.add(single(lines("withdrawals")), statement="withdrawal", forget="no")
    corpus.add(sentences(lines("one_off_orders") + lines("not_facts")), statement="nothing")
    corpus.add(lines("facts"), statement="fact")
    plain = [frame.format(word) for frame, words in records("plain_facts").items() for word in words]
    corpus.add(plain, statement="fact")
    for change in records("changes"):
        corpus.add([change["old"]], statement="fact", change="no")
        corpus.add([change["new"]], statement="fact", **{"change": "yes"} if change["replaces"] else {})
        corpus.pairs.append((change["old"], change["new"], change["replaces"]))
    for number, facet in enumerate(facets):
        corpus.add(facet["facts"], facet=number, needs=number)
        if facet["facet"] not in ABOUT_ANSWERS:  # those lie between facts and instructions
            corpus.add(facet["facts"], statement="fact")
            corpus.add(facet["facts"][:12], change="no")  # changes are mixed in among the rest
        corpus.add(facet["requests"], needs=number, request="personal")
        corpus.add(single(facet["requests"]), statement="nothing")
    for name, label in REQUESTS.items():
        corpus.add(lines(name), request=label)
        corpus.add(single(lines(name)), statement="nothing")
    corpus.add([request["text"] for request in records("forget")], forget="yes", statement="nothing")
    corpus.add(lines("not_forget"), forget="no")

    facts = [text for facet in facets for text in facet["facts"]]
    for old, new, replaces in list(corpus.pairs):
        if replaces:  # most later facts are about something else
            corpus.pairs += (old, chance.choice(facts), False), (chance.choice(facts), new, False)
    add_variations(corpus, chance)
    return corpus


def add_variations(corpus, chance):
    """So that length, an opening word or a missing question mark does not pass for a sign of a fact."""
    kinds = defaultdict(list)
    for text in corpus.written:
        kinds[corpus.folds[text], corpus.labels[text].get("statement")].append(text)
        corpus.vary(text, re.sub(r"[?!,.]", "", text).lower(), CLASSES)
        if chance.random() < 0.5:
            corpus.vary(text, chance.choice(OPENERS) + continued(text), CLASSES)
        if "facet" in corpus.labels[text] and (note := as_note(text)) and chance.random() < 0.6:
            corpus.vary(text, note, ("facet",))
            corpus.embedded.append(note)
    nothing, fact, instruction = map(CLASSES["statement"].index, ("nothing", "fact", "instruction"))
    for count in range(MIXTURES):
        fold = count % FOLDS
        main = chance.choice(kinds[fold, chance.choices((nothing, fact, instruction), (10, 7, 1))[0]])
        other = chance.choice(kinds[fold, nothing])
        first, second = chance.sample((main, other), 2)
        if cues(first)[0]:
            first, second = second, first
        text = first.rstrip(".!?") + chance.choice(JOINS) + continued(second)
        corpus.vary(main, text, ("statement", "change", "facet"))
        if count < EMBEDDED_MIXTURES:
            corpus.embedded.append(text)


def as_note(text):
    """A fact as an application would store it. The grammar is rough, which an embedding does not mind."""
    for mine, theirs in ("I'm|I am", "User is"), ("I've|I have", "User has"), ("My", "User's"), ("I", "User"):
        note, count = re.subn(rf"^(?:{mine}) ", f"{theirs} ", text)
        if count:
            return re.sub(r"\bmy\b", "their", note)
    return None


def related_facets():
    """For a request on each facet, how much of each facet it needs: a recipe must suit an allergy."""
    related = records("related_facets")
    names = sorted(file.stem for file in (FOLDER / "facets").glob("*.json"))
    others = np.array([[other in related[name] for other in names] for name in names], np.float32)
    return (1 - RELATED) * np.eye(len(names), dtype=np.float32) + RELATED * others / others.sum(
        1, keepdims=True
    )


def continued(text):
    return text if re.match(r"I\b", text) else text[0].lower() + text[1:]


def english_words():
    files = [*FOLDER.rglob("*.txt"), *FOLDER.rglob("*.json")]
    words = {word for file in files for word in tokens(file.read_text("utf-8"))} - set(NOT_ENGLISH.split())
    return sorted(word for word in words if word.isalpha() and word.isascii())


def lines(name):
    return (FOLDER / f"{name}.txt").read_text("utf-8").splitlines()


def records(name):
    return json.loads((FOLDER / f"{name}.json").read_text("utf-8"))


def sentences(texts):
    """Messages as noticing reads them: a sentence at a time, with no quotations."""
    return [sentence.text for text in texts for sentence in own_sentences(text)]


def single(texts):
    """Those of one sentence. Of two, there is no telling which the label is for."""
    return [found[0] for text in texts if len(found := sentences([text])) == 1]
